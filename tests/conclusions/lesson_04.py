from tunelab.releases.release import Release


def conclusions(says, near, lesson):
    settings = lesson.settings
    says(f"The figures here are of vLLM {settings.vllm_version}", settings.engine == "v1")
    says("128 KiB a token", lesson.per_token == 128 * 1024)
    says("By default that is all of it", lesson.share == 1)
    says("has 79.18 GiB", "/79.18 GiB) on startup" in "".join(lesson.launch.log))
    says("About 8% fewer", round(100 * (1 - settings.kv_cache_tokens / lesson.at_most)) == 8)
    says("about 5 GiB of its own", round(lesson.left_gib - settings.kv_cache_gib) == 5)
    [estimate] = [line for line in lesson.launch.log if "Available KV cache memory" in line]
    says("is an early estimate", float(estimate.split()[-2]) > settings.kv_cache_gib + 1)
    says("agree to within 0.1%", near(lesson.by_hand, settings.kv_cache_tokens, 0.001))
    says("of 64 tokens each", lesson.defaults.block_size == 64)
    prefix_caching(says, near, lesson)
    preemption(says, lesson)
    older_releases(says, lesson)


def prefix_caching(says, near, lesson):
    table = lesson.cached.summary("prefix_cache_hit_rate", "mean_ttft_ms", "request_throughput")
    table = table.loc["V1"]
    says("equals the shared part", (table.prefix_cache_hit_rate == table.index / 2048).all())
    ttft = table.mean_ttft_ms / table.mean_ttft_ms[0]
    says("two fifths of what it was", near(ttft[1536], 2 / 5))
    says("at 94% about a fifth", near(ttft[1920], 1 / 5, 0.1))
    gain = table.request_throughput[1920] / table.request_throughput[0]
    says("only about 3 times", near(gain, 3))


def preemption(says, lesson):
    run = lesson.all_at_once
    room, metrics = run.provenance.settings.kv_cache_tokens, run.metrics
    says("24,576 tokens, or 384 blocks", room == 24_576 == 384 * lesson.defaults.block_size)
    says("All 48 start", metrics.running.max() == 48)
    says("after about a second", round(metrics.time_s[metrics.kv_cache_usage > 0.97].min()) == 1)
    filling = metrics[metrics.time_s.between(1, 3)]
    counted = filling.preemptions - metrics.preemptions[0]
    says("counter of preemptions rises", (counted == filling.waiting).all() and counted.any())
    each = lesson.squeezed.each("failed", *lesson.shown)
    says("17 are stopped and not 16", (each.preemptions == 48 - (384 - 1) // (768 // 64)).all())
    says("No request fails", (each.failed == 0).all())
    says("the median gap is under 8 ms", (each.median_itl_ms < 8).all())
    says("the p99 is only 12 ms", round(each.p99_itl_ms.mean()) == 12)
    says("over two and a half seconds", each.max_itl_ms.between(2500, 3000).all())
    says("hide among 18,000", round(len(run.itl_ms()), -3) == 18_000)
    limited = lesson.squeeze()
    late = limited.requests.ttft_ms > 2000
    says("Nobody is preempted", limited.summary()["preemptions"] == 0)
    says("17 wait for their first token", late.sum() == 17)


def older_releases(says, lesson):
    def room(**changes):
        run = lesson.simulate(lesson.server.replace(**changes), lesson.Load(16, 1, requests=1))
        return run.provenance.settings.kv_cache_tokens

    helps = [
        room(vllm_version=version, gpu_memory_utilization=0.95) > room(vllm_version=version)
        for version in ("0.9.2", "0.33.0", "0.34.0", "current")
    ]
    for words in ("Before 0.34, vLLM took a fixed share", "0.95 makes the cache smaller"):
        says(words, helps == [True, True, False, False])
    says("Blocks were smaller", lesson.by_release.block_size.tolist() == [16, 16, 64])
    flag = ["--kv-cache-memory-bytes"]
    lacks = [bool(Release(each).lacking(flag)) for each in ("0.10.1", "0.10.2")]
    says("arrived in 0.10.2", lacks == [True, False])
    same_room = {"kv_cache_memory_bytes": None, "num_gpu_blocks_override": 1536}
    old = lesson.tight.replace(vllm_version="0.9.2", **same_room)
    metrics = lesson.lab.sweep(old, lesson.growing, concurrency=[48])[0].metrics
    counted = metrics.time_s[metrics.preemptions > metrics.preemptions[0]].min()
    waited = metrics.time_s[(metrics.waiting > 0) & (metrics.kv_cache_usage > 0.97)].min()
    says("0.9.2 counts a preemption seconds late", counted - waited > 2)
