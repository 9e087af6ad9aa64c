def conclusions(says, near, lesson):
    rise, starts, ready, killed, noticed = lesson.events.values()
    says("about 80 seconds after the load rose", near(ready - rise, 80))
    says("took 25 of them to decide", round(starts - rise) == 25)
    requests = lesson.run.requests
    during = lambda a, b: requests.e2el_ms[requests.sent_s.between(a, b)] / 1000  # noqa: E731
    says("from about 2 seconds", round(during(rise, starts).median()) == 2)
    says("to over 10", during(starts, ready).max() > 10)
    says("the queue drained", during(killed - 2, killed + 3).median() < 3)
    failed = requests[requests.failure != ""]
    says("Only the three requests", len(failed) == 3 and (failed.sent_s < killed).all())
    says("about 9 seconds to notice", near(noticed - killed, 9, 0.1))
    says("latency climbed until our load ended", requests.e2el_ms.iloc[-1] > 10_000)
    made, batched = (row for _, row in lesson.pace.iterrows())
    says("about 9 ms apart", round(made["median gap"]) == 9)
    says("TPOT hardly moves", near(batched.TPOT, made.TPOT))
    says("about five at once", round(50 / made.TPOT) == 5)
    says("most gaps are zero", batched["median gap"] == 0 and near(batched["longest gap"], 50))
