from editing import Edit


def of_fewer_runs(lesson):
    assert lesson.by_users.columns.tolist() == [16]
    assert lesson.by_length.index.tolist() == ["4 drafts", "8 drafts"]
    assert lesson.gains["90% right"].idxmax() == 2
    assert "26 users with 7 drafts" in lesson.printed


def of_other_drafts(lesson):
    assert "It is simulated instead" in lesson.printed
    assert lesson.gpu_gain.loc["4 drafted, 80% right", 1] > 2


EDITS = [
    Edit(
        "one repeat, one crowd, fewer lengths and dearer drafts",
        {
            "REPEATS = 3": "REPEATS = 1",
            "[1, 4, 16]": "[16]",
            '"2 drafts": drafting(2),': "",
            "cost_of_one=0.15": "cost_of_one=0.7",
            "drafts = 3": "drafts = 7",
        },
        of_fewer_runs,
    ),
    Edit("other drafts on the GPU", {"eagle(6, 0.7)": "eagle(4, 0.8)"}, of_other_drafts),
    Edit("another length", {"drafting(8)": "drafting(6)"}, refused='target "live"'),
    Edit("another story", {"lighthouse": "bee"}, refused="no recording of this request"),
]
