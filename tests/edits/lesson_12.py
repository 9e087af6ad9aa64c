from editing import Edit


def of_chat_alone(lesson):
    assert [len(figure.axes) for figure in lesson.figures] == [1, 1]
    assert lesson.no_cache.index.tolist() == ["ChatQnA"]
    assert lesson.each_run.origin.tolist() == ["recorded"] * 7
    assert "Goal(ttft_ms=500" in lesson.printed and "--tensor-parallel-size 4" in lesson.printed


EDITS = [
    Edit(
        "one application, one repeat, four shards and another goal",
        {
            '("DocSum", "ChatQnA", "AgentQnA")': '("ChatQnA",)',
            "REPEATS = 3": "REPEATS = 1",
            "--num-shard 2": "--num-shard 4",
            "ttft_ms=2000": "ttft_ms=500",
            "users=[1, 4]": "users=[4]",
        },
        of_chat_alone,
    ),
    Edit(
        "more users at full size",
        {"in nine], concurrency=[32]": "in nine], concurrency=[64]"},
        refused='target "live"',
    ),
    Edit(
        "a small budget for chat",
        {'"ChatQnA": [today, few]': '"ChatQnA": [today, few, chunked]'},
        refused='target "live"',
    ),
    Edit("an unknown application", {'"AgentQnA")': '"Search")'}, refused="SearchQnA"),
]
