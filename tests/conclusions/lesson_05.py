from tunelab import simulate_steps
from tunelab.releases.release import Release
from tunelab.releases.resolution import default_limits


def conclusions(says, near, lesson):
    runs = [*lesson.stalled, *lesson.smoothed, *lesson.budgets]
    [version] = {run.provenance.settings.vllm_version for run in runs}
    says(f"The figures here are of vLLM {version}", len(runs) == 15)
    stall(says, near, lesson)
    sweep(says, near, lesson)
    what_if(says, near, lesson)


def long_gaps(run, over_ms=40):
    """Of the first reader."""
    return [gap for gap in run.only("chat").itl_ms()[:255] if gap > over_ms]


def stall(says, near, lesson):
    both = (lesson.stalled, lesson.smoothed)
    off, on = (runs.only("chat").summary(*lesson.gap_sizes).iloc[0] for runs in both)
    says("about 7 ms apart", round(off.median_itl_ms) == round(on.median_itl_ms) == 7)
    says("for about 190 ms", round(off.max_itl_ms, -1) == 190)
    says("one long gap in 255", all(len(long_gaps(run)) == 1 for run in lesson.stalled))
    says("The p99 ITL does not see it", off.p99_itl_ms < 2 * off.median_itl_ms)
    for run in lesson.smoothed:
        first, second, *others = gaps = long_gaps(run, over_ms=20)
        says("five long gaps in 255", len(gaps) == 5)
        says("shows as two shorter gaps", max(first, second) < 0.6 * min(others))
        says("of about 50 ms each", all(near(ms, 50, 0.25) for ms in (first + second, *others)))
        says("about as long as the one stall", near(sum(gaps), off.max_itl_ms, 0.15))
    says("The p99 ITL got **worse**", on.p99_itl_ms > 2 * off.p99_itl_ms)
    says("on different H100 machines", len({runs[0].provenance.machine for runs in both}) == 2)

    says("Both ran on one machine", len({run.provenance.machine for run in lesson.old}) == 1)
    default = lesson.simulate(lesson.v0, lesson.readers).provenance.settings
    says("in V0 it was off by default", not default.enable_chunked_prefill)
    stalled, smoothed = map(long_gaps, lesson.examples)
    says("the same stall", near(max(stalled), off.max_itl_ms, 0.1))
    says("the same cure", len(smoothed) == 4 and max(smoothed) < max(stalled) / 2)
    ttft_off, ttft_on = lesson.old.only("document").summary().median_ttft_ms
    says("rose by about an eighth", near(ttft_on / ttft_off, 9 / 8, 0.02))


def sweep(says, near, lesson):
    cards = [("H100", 80), ("A100", 80), ("L40S", 45), ("B200", 160)]
    h100, a100, smaller, largest = (default_limits(Release("current"), "v1", c)[1] for c in cards)
    says("The default budget on an H100 is 8,192", h100 == 8192)
    says("2,048 on an A100 or a smaller card", a100 == smaller == 2048)
    says("16,384 with 160 GiB or more", largest == 16384)

    at_512, at_2048, at_8192 = (row for _, row in lesson.table.iterrows())
    says("from about 170 ms", round(at_8192.p99_itl_ms, -1) == 170)
    says("to about 55 ms", round(at_2048.p99_itl_ms) == 55)
    for key in ("median_ttft_ms", "p99_ttft_ms", "document_ttft_ms"):
        says("no TTFT moves by a tenth", near(at_2048[key], at_8192[key], 0.1))
    says("falls to about 17 ms", round(at_512.p99_itl_ms) == 17)
    says("about a fifth longer", near(at_512.document_ttft_ms / at_2048.document_ttft_ms, 1.2))
    says("So do the unluckiest chat users", near(at_512.p99_ttft_ms / at_2048.p99_ttft_ms, 1.2))
    steps = simulate_steps(lesson.servers[0], lesson.document)
    says("takes 16 steps or more", (steps.work == "prefill").sum() == 16)
    says("lasts only six seconds", lesson.chats.count / lesson.chats.rate == 6)
    says("a budget of about 4,400", round(lesson.budget_for(100), -2) == 4400)
    slopes = lesson.gaps.ms_per_1000_more_tokens
    says("add 19 to 25 ms", sorted(slopes.dropna().round()) == [19, 25])


def what_if(says, near, lesson):
    def curve(**sliders):
        table = lesson.budget_curve(**sliders).summary("p99_itl_ms", "p99_ttft_ms")
        return table.rename(lambda name: int(name.removeprefix("budget="))).iloc[:, :2]

    start = curve()
    swept = lesson.simulate(lesson.servers[0], lesson.traffic).only("chat").summary()
    says("It starts at the traffic of our sweep", start.p99_ttft_ms[512] == swept["p99_ttft_ms"])
    says("gains a few ms of ITL", 0 < start.p99_itl_ms[512] - start.p99_itl_ms[256] < 8)
    says("over half as long again", 1.5 < start.p99_ttft_ms[256] / start.p99_ttft_ms[512] < 1.8)
    short = curve(document_tokens=2000).loc[2048:].p99_itl_ms
    says("from 2,048 up have the same ITL", short.max() < 1.02 * short.min())
    rare = curve(document_rate=lesson.texts.rate / 3).p99_itl_ms
    says("seem to be as good as the small ones", rare[[4096, 8192]].max() < 1.05 * rare[1024])
    capped = curve(threshold=512).p99_ttft_ms
    says("the chat users' TTFT falls", capped[8192] < start.p99_ttft_ms[8192] / 2)
