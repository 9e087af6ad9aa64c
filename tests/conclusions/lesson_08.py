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
    fp8, eager = (rows.ratio.tolist() for _, rows in lesson.worth.groupby("server", sort=False))
    says("about half the speed", near(eager[0], 0.5))
    says("only about 4%", round(fp8[0], 2) == 1.04)
    says("64 users about a third more", near(fp8[2], 4 / 3, 0.02))
