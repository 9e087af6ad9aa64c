from editing import Edit


def of_that_model(lesson):
    assert lesson.shape.name == "qwen2.5-7b"
    assert lesson.steps.groupby("step").size().max() == 2
    assert {run.provenance.model for run in lesson.overlap} == {"qwen2.5-7b"}


def simulated_for_those_users(lesson):
    table = lesson.overlap.summary("median_tpot_ms", keep="concurrency")
    assert table.index.tolist() == [("in turns", 4), ("async", 4)]
    assert set(table.origin) == {"simulated"}
    assert table.median_tpot_ms["async", 4] < table.median_tpot_ms["in turns", 4]


EDITS = [
    Edit(
        "another model, with two requests at a time",
        {
            '"llama-3.1-8b"': '"qwen2.5-7b"',
            "max_num_seqs=256": "max_num_seqs=2",
            "[1, 4, 16, 64, 256]": "[1, 2]",
        },
        of_that_model,
    ),
    Edit(
        "async scheduling on an older release, for other users",
        {'"current"': '"0.26.0"', "concurrency=[1, 16]": "concurrency=[4]"},
        simulated_for_those_users,
    ),
    Edit("async scheduling on 0.9.2", {'"current"': '"0.9.2"'}, refused="arrived in 0.10.0"),
    Edit("a prompt too long", {"input_tokens=1000": "input_tokens=3000"}, refused="allows 2048"),
]
