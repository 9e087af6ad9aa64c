def conclusions(says, near, lesson):
    chat = lesson.stall.only("chat").summary("median_itl_ms", "p99_itl_ms", "median_tpot_ms")
    says("about 12 ms apart", (chat.median_itl_ms.round() == 12).all())
    off, on = (
        [gap for gap in run.only("chat").itl_ms()[:255] if gap > 40] for run in lesson.examples
    )
    says("the longest gap is about 180 ms", near(max(off), 180))
    says("A shorter one comes just before it", len(off) == 2 and off[0] < off[1])
    says("four gaps of 50 to 80 ms", len(on) == 4 and all(50 <= gap <= 80 for gap in on))
    ttft_off, ttft_on = lesson.stall.only("document").summary().median_ttft_ms
    says("rose by about an eighth", near(ttft_on / ttft_off, 9 / 8, 0.02))
    says("TPOT hardly moved", near(*chat.median_tpot_ms))
    says("The p99 ITL got **worse**", chat.p99_itl_ms.iloc[1] > 2 * chat.p99_itl_ms.iloc[0])

    at_256, at_512, at_2048, at_8192 = (row for _, row in lesson.table.iterrows())
    itl = lesson.table.p99_itl_ms.round().tolist()
    says("from about 210 ms to about 63 ms", itl[2:] == [63, 210])
    for key in ("median_ttft_ms", "p99_ttft_ms", "document_ttft_ms"):
        says("neither kind of TTFT moves by 15%", near(at_2048[key], at_8192[key], 0.15))
    says("falls to about 21 ms", itl[1] == 21)
    says("about a third longer", near(at_512.document_ttft_ms / at_2048.document_ttft_ms, 4 / 3))
    says("gains only 4 ms more", itl[1] - itl[0] == 4)
    says("documents' TTFT is twice", near(at_256.document_ttft_ms / at_2048.document_ttft_ms, 2))
    says("about ten times", near(at_256.median_ttft_ms / at_2048.median_ttft_ms, 10))
    says("a budget of about 3,600", round(lesson.budget_for(100), -2) == 3600)
    simulated = lesson.simulate(lesson.servers[0], lesson.traffic).only("chat").summary()
    recorded = lesson.table.iloc[0]
    worse = [simulated[name] > 1.15 * recorded[name] for name in ("p99_itl_ms", "p99_ttft_ms")]
    says("too pessimistic at the smallest budget", all(worse))
    near_700 = (lesson.v1.replace(max_num_batched_tokens=budget) for budget in (512, 700, 1024))
    waits = [lesson.simulate(s, lesson.traffic).summary()["p99_ttft_ms"] for s in near_700]
    says("700 is worse than both its neighbours", max(waits) == waits[1])
