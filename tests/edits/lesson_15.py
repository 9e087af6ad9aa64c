from editing import Edit


def of_other_crowds(lesson):
    assert lesson.added.index.tolist() == [4, 64]
    assert "It is simulated instead" in lesson.printed
    assert {run.provenance.origin for run in lesson.curves} == {"recorded", "simulated"}


def of_two_kinds(lesson):
    assert lesson.fits.index.tolist() == lesson.growth.index.tolist() == ["Full", "Hybrid"]
    assert lesson.hits.columns.tolist() == [500] and lesson.ttft.columns.tolist() == [1000, 16000]


EDITS = [
    Edit("other crowds", {"[1, 2, 4, 8, 32, 128]": "[4, 64]"}, of_other_crowds),
    Edit(
        "two kinds, another length and one prefix",
        {
            "long = [": "kinds = [kinds[0], kinds[-1]]\nlong = [",
            "(1000, 8000, 32000)": "(1000, 16000)",
            "(500, 6000)": "(500,)",
        },
        of_two_kinds,
    ),
    Edit("a prompt past the limit", {"8000, 32000)": "8000, 64000)"}, refused="max_model_len"),
]
