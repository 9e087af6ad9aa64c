def conclusions(says, near, lesson):
    settings = lesson.settings
    says("128 KiB a token", lesson.per_token == 128 * 1024)
    says("About 9% fewer", round(100 * (1 - settings.kv_cache_tokens / lesson.at_most)) == 9)
    says("about 5 GiB here", round(lesson.left_gib - settings.kv_cache_gib) == 5)
    says("agree to within 0.1%", near(lesson.by_hand, settings.kv_cache_tokens, 0.001))
    v0 = lesson.lab.launch(lesson.server.replace(engine="v0"))
    says("has 79.18 GiB", "total_gpu_memory (79.18GiB)" in "".join(v0.log))
    table = lesson.cached.summary("prefix_cache_hit_rate", "mean_ttft_ms", "request_throughput")
    table = table.loc["V1"]
    says("equals the shared part", (table.prefix_cache_hit_rate == table.index / 2048).all())
    ttft = table.mean_ttft_ms / table.mean_ttft_ms[0]
    says("a little over a third of what it was", 1 / 3 < ttft[1536] < 0.4)
    says("at 94% a quarter", near(ttft[1920], 0.25))
    says(
        "about 2.4 times",
        round(table.request_throughput[1920] / table.request_throughput[0], 1) == 2.4,
    )
    half, whole = (row for _, row in lesson.squeezed.summary(*lesson.shown).iterrows())
    metrics = lesson.all_at_once.metrics
    says("All 48 start", metrics.running.max() == 48)
    says("after about two seconds", round(metrics.time_s[metrics.kv_cache_usage > 0.97].min()) == 2)
    says("17 are stopped and not 16", whole.preemptions == 48 - (1536 - 1) // (768 // 16) == 17)
    counted = metrics.time_s[metrics.preemptions > metrics.preemptions[0]].min()
    says("it rises seconds late", metrics.waiting[metrics.time_s.between(2, counted - 2)].max() > 0)
    says("there are no preemptions", half.preemptions == 0)
    says("no request fails", whole.failed == 0)
    says("a little higher", 1 < whole.output_throughput / half.output_throughput < 1.15)
    says("the median gap stays ordinary", near(whole.median_itl_ms, half.median_itl_ms, 0.15))
    says("for over three seconds", 3000 < whole.max_itl_ms < 4000)
    limited = lesson.squeeze()
    late = limited.requests.ttft_ms > 2000
    says(
        "Nobody is preempted, and 17 wait",
        limited.summary()["preemptions"] == 0 and late.sum() == 17,
    )
