def conclusions(says, near, lesson):
    small, large = (lesson.short.loc[name] for name in ("qwen2.5-0.5b", "qwen2.5-14b"))
    says("reaches two thirds of its bound", near(large.share_of_bound, 2 / 3))
    says("the 0.5B model under a sixth", small.share_of_bound < 1 / 6)
    says("it is most of the step", small.other_ms > 0.8 * 1000 / small.output_throughput)
    says("64 to 78 tokens", (round(large.h100_careful), round(large.h100_hopeful)) == (64, 78))
    says("the two differ by half", near(small.h100_hopeful / small.h100_careful, 1.5, 0.06))
    speed = lesson.one_user[0].summary()["output_throughput"]
    says("65 tokens a second, near", round(speed) == 65 and near(speed, large.h100_careful))
    changes = lesson.changes.reset_index().set_index(["metric", "concurrency"])
    gains = changes.ratio["output_throughput"].round(1)
    says("1.3 to 1.5 times the throughput", set(gains[[1, 16, 64]]) == {1.3, 1.5})
    worse = set(changes.index[changes.verdict == "worse"])
    says(
        "later for one user and for 64, and 256 users get slower tokens",
        worse == {("median_ttft_ms", 1), ("median_ttft_ms", 64), ("median_tpot_ms", 256)},
    )
    says("no more throughput", changes.verdict["output_throughput", 256] == "same")
    fp8, auto = lesson.post.loc["fp8"], lesson.post.loc["auto"]
    says("The slope nearly halves", 0.5 < fp8.slope_ms / auto.slope_ms < 0.6)
    says("the intercept rises a little", 1 < fp8.intercept_ms / auto.intercept_ms < 1.05)
    itl = lesson.itl
    says("within 2% of the published line", near(itl.median_itl_ms, itl.published_line, 0.02).all())
    says("Nothing simulated stands in", not (lesson.ours or lesson.long_prompts))
