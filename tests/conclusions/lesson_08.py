from tunelab.releases.release import Release
from tunelab.releases.resolution import resolve


def conclusions(says, near, lesson):
    says("a median TPOT of about 20 ms", near(lesson.before.summary()["median_tpot_ms"], 20))
    says("Under a tenth", lesson.goal.met(lesson.before).mean() < 0.1)
    says("The simulator chose these flags", lesson.tuning.command() == lesson.tuned.command())
    tried = lesson.tried
    gain = tried[tried.kv_dtype == "fp8"].goodput.max() / tried.goodput[0]
    says("scores a little higher than the winner", 1 < gain < 1.05)
    before, after = (lesson.result.loc[name, "recorded"] for name in ("default", "tuned"))
    says("from 7% to over 99%", round(before.met, 2) == 0.07 and after.met > 0.99)
    says("from 0.7 to 9.5", (round(before.goodput, 1), round(after.goodput, 1)) == (0.7, 9.5))
    says("within 3%", near(lesson.result.goodput["tuned", "simulated"], after.goodput, 0.03))
    says("rose by 2%", round(after.output_throughput / before.output_throughput, 2) == 1.02)
    says("We traded some TTFT", after.median_ttft_ms > before.median_ttft_ms)
    loose = lesson.Goal(ttft_ms=500, itl_ms=200)
    says("already meet it for every request", all(loose.met(run).all() for run in lesson.runs))
    warned = ["too short" in " ".join(run.summary()["warnings"]) for run in lesson.runs]
    says("too short to show steady state", all(warned))
    says("Our replay lasts 15 seconds", round(lesson.traffic.trace.duration) == 15)
    rates = [load.count / load.trace.duration for load in (lesson.traffic, lesson.longer.load)]
    says("The traffic gets a little busier", 1 < rates[1] / rates[0] < 1.15)
    says("a queue builds up", "still growing" in " ".join(lesson.longer.summary()["warnings"]))
    says(
        "over a quarter of the requests miss",
        1 / 4 < (~lesson.goal.met(lesson.longer)).mean() < 1 / 3,
    )
    fp8, eager = (rows.ratio.tolist() for _, rows in lesson.worth.groupby("server", sort=False))
    says("about half the speed", near(eager[0], 0.5))
    says("only about 4%", round(fp8[0], 2) == 1.04)
    says("64 users about a third more", near(fp8[2], 4 / 3, 0.02))
    says('That result says "not calibrated"', "not calibrated" in repr(lesson.my_tuning))
    today(says, near, lesson)


def today(says, near, lesson):
    now, recorded = Release("current"), lesson.runs[0].provenance.settings.vllm_version
    says(f"The figures here are of vLLM {recorded}", recorded != now.version)
    later = [
        lesson.simulate(server, lesson.traffic, vllm_version="0.36.0")
        for server in (lesson.default, lesson.tuned)
    ]
    says("fitted to other recordings", "median error" in later[0].provenance.accuracy)
    start, end = (lesson.goal.met(run).mean() for run in later)
    says("about seven in eight requests", near(start, 7 / 8))
    says("still helps, but by far less", 1.1 < end / start < 1.5)

    def on(server, release=now):
        return resolve(server, release, ("H100", 80), None)

    default, level_1, level_0, in_turns, _ = map(on, lesson.variants)
    says(f"the source of vLLM {now.version}", default.optimization_level == 2)
    says("| `-O0` | No | `NONE` |", level_0.cudagraph_mode == "NONE")
    says("| `-O1` | Yes | `PIECEWISE` |", level_1.cudagraph_mode == "PIECEWISE")
    says("as in 0.9.2", on(lesson.default, Release("0.9.2")).cudagraph_mode == "PIECEWISE")
    says("default | Yes | `FULL_AND_PIECEWISE`", default.cudagraph_mode == "FULL_AND_PIECEWISE")
    says("Async scheduling is on by default", default.async_scheduling > in_turns.async_scheduling)
    for words, flag, before, since in (
        ("From 0.12, one flag", "--optimization-level", "0.11.2", "0.12.0"),
        ("`--performance-mode`**, from 0.17", "--performance-mode", "0.16.0", "0.17.0"),
    ):
        says(words, Release(before).lacking([flag]) and not Release(since).lacking([flag]))
    busy = on(lesson.today.replace(extra_args=["--performance-mode", "throughput"]))
    for limit in ("max_num_batched_tokens", "max_num_seqs"):
        says(
            "doubles the default budget and sequence limit",
            getattr(busy, limit) == 2 * getattr(default, limit),
        )
