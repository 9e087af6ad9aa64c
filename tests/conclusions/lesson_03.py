from tunelab.releases.release import Release
from tunelab.releases.resolution import resolve


def conclusions(says, near, lesson):
    for engine in ("V0", "V1"):
        curve = lesson.defaults.summary().loc[engine, ["output_throughput", "mean_e2el_ms"]]
        flat, steep = curve.loc[16] / curve.loc[1], curve.loc[256] / curve.loc[64]
        says("throughput grows about twelvefold", near(flat.output_throughput, 12))
        says("latency grows by about a third", near(flat.mean_e2el_ms, 4 / 3))
        says("at most 1.5 times the throughput", steep.output_throughput <= 1.5)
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
    releases(says, near, lesson)
    today(says, lesson)


def releases(says, near, lesson):
    runs, steps = lesson.by_release, (lesson.new_engine.ratio, lesson.new_release.ratio)
    machines = {(run.provenance.machine, run.provenance.hardware) for run in runs}
    says("all its sides from one machine", [card for _, card in machines] == ["H200"])
    for step in steps:
        says("Each step gives 1.2 to 1.3 times", set(step.round(1)) == {1.2, 1.3})
    both = runs.ratio("output_throughput", "0.36.0", over="V0 of 0.9.2").ratio
    says("about 1.5 times V0's", near(both, 1.5).all())
    first, again = (each.summary().output_throughput for each in (lesson.defaults, runs))
    for engine in ("V0", "V1"):
        says(
            "Even 0.9.2 is faster there", (again[f"{engine} of 0.9.2"] > 1.15 * first[engine]).all()
        )
    before = lesson.defaults.ratio("output_throughput", "V1", over="V0").ratio
    says("On the first machine it grew", before.is_monotonic_increasing)
    says("on this one it does not", steps[0].iloc[-1] < steps[0].iloc[0])
    for server in lesson.releases:
        curve = runs.summary().loc[server.label, ["output_throughput", "mean_e2el_ms"]]
        growth = (curve / curve.shift()).dropna()
        pays = growth.output_throughput > growth.mean_e2el_ms
        says("the knee in the same place", pays.tolist() == [True, True, True, False])


def today(says, lesson):
    def on(version, **settings):
        return resolve(lesson.v1.replace(**settings), Release(version), ("H100", 80), None)

    now = on("current")
    says(f"the source of vLLM {Release('current').version}", not Release("current").has_v0)
    says("Prefix caching is still on by default", now.enable_prefix_caching)
    says("now hold 64 tokens", now.block_size == 64)
    says("exactly 30 of them", lesson.assistant.prefix_tokens == 30 * now.block_size)
    full = ["FULL" in on(each).cudagraph_mode for each in ("0.10.2", "0.11.0", "current")]
    says("From 0.11, a whole decode step", full == [False, True, True])
    overlaps = [on(each).async_scheduling for each in ("0.13.0", "0.14.0", "current")]
    says("From 0.14, the next step is prepared", overlaps == [False, True, True])
    optional = [Release(each).traits.v1_chunking_optional for each in ("0.11.0", "0.11.1")]
    says("turned off**, from 0.11.1", optional == [False, True])
    before = {name: getattr(on("0.9.2"), name) for name in lesson.as_before}
    says("the new defaults have to be named too", lesson.as_before == before)
