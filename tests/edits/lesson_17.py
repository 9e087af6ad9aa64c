from editing import Edit


def of_long_replies(lesson):
    assert lesson.full.provenance.origin == "simulated"
    assert 1 / lesson.request_s > 1.2 * lesson.limit  # the arithmetic promises too much
    assert lesson.legend(0) == ["p99", "Median"] and lesson.fleets.index.tolist() == ["h100"]


def of_a_goal_out_of_reach(lesson):
    assert "No fleet of h100 reaches a TPOT of 1 ms" in lesson.printed


def of_an_overload_and_a_longer_pause(lesson):
    assert lesson.p99_wait[1.1] > 100 * lesson.p99_wait[0.5]
    assert lesson.tested["holds the goal"].tolist() == [True, False, False]
    assert {run.provenance.origin for run in lesson.runs} == {"simulated"}
    assert "Copy:" not in lesson.printed  # no server counted it
    assert lesson.on_gpu["two small, by prefix"] < 50 < lesson.on_gpu["whole card"]


EDITS = [
    Edit(
        "a range of prompts, long replies, one limit and one card",
        {
            "Load(1024, 32,": "Load((64, 256), 128,",
            "Goal(ttft_ms=500, tpot_ms=50)": "Goal(tpot_ms=20)",
            ', "l40s": 1': "",
        },
        of_long_replies,
    ),
    Edit(
        "more traffic than the limit, and users who think for longer",
        {
            "[0.5, 0.7, 0.8, 0.9, 0.95]": "[0.5, 1.1]",
            "[25.65, 34.2]": "[25.65, 34.2, 45]",
            "think_time=2": "think_time=10",
        },
        of_an_overload_and_a_longer_pause,
    ),
    Edit(
        "a goal of one's own that is out of reach",
        {"Goal(ttft_ms=1000, tpot_ms=50)": "Goal(tpot_ms=1)"},
        of_a_goal_out_of_reach,
    ),
    Edit("more repeats", {"REPEATS = 1": "REPEATS = 3"}, refused="Use repeats=1"),
]
