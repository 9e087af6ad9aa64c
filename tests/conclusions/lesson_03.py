def conclusions(says, near, lesson):
    for engine in ("V0", "V1"):
        curve = lesson.defaults.summary().loc[engine, ["output_throughput", "mean_e2el_ms"]]
        flat, steep = curve.loc[16] / curve.loc[1], curve.loc[256] / curve.loc[64]
        says("throughput grows about twelvefold", near(flat.output_throughput, 12))
        says("latency grows by about a third", near(flat.mean_e2el_ms, 4 / 3))
        says("at most half as much again in throughput", steep.output_throughput <= 1.5)
        says("more than 2.5 times the latency", steep.mean_e2el_ms > 2.5)

    def lead(runs):
        return runs.ratio("output_throughput", "V1", over="V0")

    defaults, equal = lead(lesson.defaults), lead(lesson.equal)
    says("V1 leads at every point", (defaults.low > 1).all())
    ends = defaults.ratio.round(1).iloc[[0, -1]].tolist()
    says("about 1.1 times for one user and about 1.5 times for 256", ends == [1.1, 1.5])
    shared, shared_equal = (
        lead(r).ratio.item() for r in (lesson.shared_defaults, lesson.shared_equal)
    )
    says("about 3.4 times as fast", round(shared, 1) == 3.4)
    says("falls to about 1.15 times", round(shared_equal, 2) == 1.15)
    hits = lesson.shared_defaults.summary("prefix_cache_hit_rate").prefix_cache_hit_rate["V1"]
    says("skipped the shared 94%", round(hits, 2) == 0.94)
    says("at 1.2 to 1.5 times", equal.ratio.round(1).agg(["min", "max"]).tolist() == [1.2, 1.5])
    says("that interval reaches down to 1", equal.low.iloc[-1] <= 1)
    says("one default was worth about 3", near(shared / shared_equal, 3))
