from editing import Edit


def of_long_replies(lesson):
    assert lesson.full.provenance.origin == "simulated"
    assert 1 / lesson.request_s > 1.2 * lesson.limit  # the arithmetic promises too much
    assert lesson.legend(0) == ["p99", "Median"] and lesson.fleets.index.tolist() == ["h100"]


def of_a_goal_out_of_reach(lesson):
    assert "No fleet of h100 reaches a TPOT of 1 ms" in lesson.printed


def of_one_repeat_and_an_overload(lesson):
    assert len(lesson.hits) == 4 and lesson.p99_wait[1.1] > 100 * lesson.p99_wait[0.5]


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
        "one repeat, and more traffic than the limit",
        {"REPEATS = 3": "REPEATS = 1", "[0.5, 0.7, 0.8, 0.9, 0.95]": "[0.5, 1.1]"},
        of_one_repeat_and_an_overload,
    ),
    Edit(
        "a goal of one's own that is out of reach",
        {"Goal(ttft_ms=1000, tpot_ms=50)": "Goal(tpot_ms=1)"},
        of_a_goal_out_of_reach,
    ),
    Edit("a shorter pause", {"think_time=12": "think_time=2"}, refused='target "live"'),
]
