def conclusions(says, near, lesson):
    times = [seconds for seconds, _ in lesson.arrivals]
    tpot = (times[-1] - times[0]) / (len(times) - 1)
    says("The first token took more than twice as long", times[0] > 2 * tpot)
    table = lesson.runs.summary().loc["V1"]
    grown = table.loc[512].iloc[:3] / table.loc[32].iloc[:3]
    says("TTFT grew more than fivefold", grown.median_ttft_ms > 5)
    says("TPOT moved by less than a third", near(grown.median_tpot_ms, 1, 1 / 3))
