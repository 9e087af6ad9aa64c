def conclusions(says, near, lesson):
    settings = lesson.settings
    says("128 KiB a token", lesson.per_token == 128 * 1024)
    says("About 9% less", round(100 * (1 - settings.kv_cache_tokens / lesson.at_most)) == 9)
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
    four, eight = (row for _, row in lesson.squeezed.summary(*lesson.shown).iterrows())
    metrics = lesson.all_eight.metrics
    everyone = metrics[metrics.running == 8]
    says(
        "All eight start, and the cache is soon more than 80% full",
        everyone.kv_cache_usage.max() > 0.8,
    )
    says("Four are stopped", metrics.waiting.max() == eight.preemptions == 4)
    says("The gauge never shows 100%", metrics.kv_cache_usage.max() < 1)
    says(
        "the counter rises late",
        metrics.preemptions[metrics.waiting.idxmax()] == metrics.preemptions[0],
    )
    says("there are no preemptions", four.preemptions == 0 < eight.preemptions)
    says("no request fails", eight.failed == 0)
    says("over ten times the median", eight.max_itl_ms > 10 * eight.median_itl_ms)
