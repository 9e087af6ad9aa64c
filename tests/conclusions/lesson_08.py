from tunelab.paths import CALIBRATION
from tunelab.releases.release import Release
from tunelab.releases.resolution import resolve
from tunelab.results.runs import read_runs
from tunelab.simulator.known_error import named_in
from tunelab.specs.gpus import find_gpu


def conclusions(says, near, lesson):
    recorded = lesson.runs[0].provenance.settings.vllm_version
    says(f"The figures here are of vLLM {recorded}", recorded == Release("current").version)
    says("a median TPOT of about 11 ms", near(lesson.before.summary()["median_tpot_ms"], 11))
    says("About a third.", near(lesson.goal.met(lesson.before).mean(), 1 / 3))
    says("Here are both servers", lesson.tuning.command() == lesson.tuned.command())
    best, fp8 = lesson.tried.iloc[0], lesson.tried[lesson.tried.kv_dtype == "fp8"].iloc[0]
    quicker = fp8.p90_ttft_ms < best.p90_ttft_ms and fp8.p90_itl_ms < best.p90_itl_ms
    says("a little quicker than the winner, but no more", quicker and fp8.met == best.met)
    on_the_gpu(says, near, lesson)
    one_step(says, near, lesson)
    modes(says, lesson)
    says('That result says "not calibrated"', "not calibrated" in repr(lesson.my_tuning))


def on_the_gpu(says, near, lesson):
    before, after = (lesson.result.loc[name, "recorded"] for name in ("default", "tuned"))
    says("from 32% to 100%", (round(before.met, 2), after.met) == (0.32, 1))
    says("from 5.4 to 16.5", (round(before.goodput, 1), round(after.goodput, 1)) == (5.4, 16.5))
    fitted = (read_runs(path)[0] for path in named_in(CALIBRATION / lesson.gpu / "fit.txt"))
    says("was not fitted to these runs", not any(run.load.trace for run in fitted))
    shares = lesson.result.met.unstack()
    says("to within 3 points", (shares.simulated - shares.recorded).abs().max() < 0.03)
    arriving = lesson.traffic.count / lesson.traffic.trace.duration
    says("leaves out the seconds after the last", near(lesson.tried.goodput[0], arriving, 0.01))
    says("the same to within 1%", near(after.output_throughput, before.output_throughput, 0.01))
    says("We traded some TTFT", after.median_ttft_ms > before.median_ttft_ms)
    loose = lesson.Goal(ttft_ms=500, itl_ms=200)
    says("already meet it for every request", all(loose.met(run).all() for run in lesson.runs))
    warned = ["too short" in " ".join(run.summary()["warnings"]) for run in lesson.runs]
    says("Heed the warning too", any(warned))
    says("Our replay lasts 22 seconds", round(lesson.traffic.trace.duration) == 22)
    later = lesson.longer.load
    says("The traffic gets busier", later.count / later.trace.duration > 1.05 * arriving)
    says("a queue builds up", "still growing" in " ".join(lesson.longer.summary()["warnings"]))
    missed = 1 - lesson.goal.met(lesson.longer).mean()
    says("about a third of the requests miss", near(missed, 1 / 3, 0.1))


def one_step(says, near, lesson):
    step = lesson.quiet.summary("median_tpot_ms").median_tpot_ms
    usual, reading = step["default"], lesson.reading_ms["bfloat16"]
    assert find_gpu("h200").bandwidth_gb_s * 1e6 == lesson.H200_BYTES_PER_MS
    says("a token every 4.7 ms", round(usual, 1) == 4.7)
    says("3.3 go to reading the weights", round(reading, 1) == 3.3)
    says("The other 1.4", round(usual - reading, 1) == 1.4)
    saved = reading - lesson.reading_ms["fp8"]
    says("mainly shortens the reading", near(saved, usual - step["fp8 weights"], 0.15))
    says("a step takes 3.1 ms", round(step["fp8 weights"], 1) == 3.1)
    says("Scheduling takes 1.3 ms", round(step["no async"] - usual, 1) == 1.3)
    says("8 ms for a step in pieces, and 25", (round(step["-O1"]), round(step["-O0"])) == (8, 25))
    says("idle about four fifths", near(1 - usual / step["-O0"], 4 / 5))
    in_turns, pieces, eager, fp8 = lesson.worth.ratio.to_numpy().reshape(4, 3)
    says("from a fifth of the default's", near(eager[0], 1 / 5, 0.06))
    says("to over a third", 1 / 3 < eager[2] < 0.4)
    says("from 57% to 77%", pieces[::2].round(2).tolist() == [0.57, 0.77])
    says("nearly a quarter at every size", ((in_turns > 0.75) & (in_turns < 0.8)).all())
    says("fp8 gains about a third", near(fp8[1:], 4 / 3, 0.02).all())


def modes(says, lesson):
    def resolved(server):
        return resolve(server, Release("current"), ("H200", 140), None)

    default = resolved(lesson.default)
    in_turns, level_1, level_0, _ = map(resolved, lesson.variants)
    says("| `-O0` | No | `NONE` |", level_0.cudagraph_mode == "NONE")
    says("| `-O1` | Yes | `PIECEWISE` |", level_1.cudagraph_mode == "PIECEWISE")
    says("`-O2`, the default", default.optimization_level == 2)
    says("| Yes | `FULL_AND_PIECEWISE`", default.cudagraph_mode == "FULL_AND_PIECEWISE")
    says("By default, vLLM hides", default.async_scheduling > in_turns.async_scheduling)
    busy = resolved(lesson.default.replace(extra_args=["--performance-mode", "throughput"]))
    for limit in ("max_num_batched_tokens", "max_num_seqs"):
        doubled = getattr(busy, limit) == 2 * getattr(default, limit)
        says("doubles the default budget and sequence limit", doubled)
