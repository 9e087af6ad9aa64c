from editing import Edit


def of_chat_alone(lesson):
    assert [len(figure.axes) for figure in lesson.figures] == [1, 1]
    assert lesson.by_cache.index.tolist() == [("ChatQnA", "base"), ("ChatQnA", "no prefix caching")]
    assert lesson.by_limit.origin.tolist() == ["recorded"] * 7
    assert "Goal(ttft_ms=500" in lesson.printed and "--tensor-parallel-size 4" in lesson.printed


EDITS = [
    Edit(
        "one application, one repeat, four shards and another goal",
        {
            '("DocSum", "ChatQnA", "AgentQnA")': '("ChatQnA",)',
            '["SearchQnA", "ChatQnA", "AgentQnA"]': '["ChatQnA"]',
            "REPEATS = 3": "REPEATS = 1",
            "--num-shard 2": "--num-shard 4",
            "ttft_ms=2000": "ttft_ms=500",
            "users=[1, 4]": "users=[4]",
        },
        of_chat_alone,
    ),
    Edit(
        "more users at full size",
        {"concurrency=[32]": "concurrency=[64]"},
        refused='target "live"',
    ),
    Edit(
        "a small budget for chat",
        {'"ChatQnA": [usual, few]': '"ChatQnA": [usual, few, chunked]'},
        refused='target "live"',
    ),
    Edit("an unknown application", {'"AgentQnA")': '"Search")'}, refused="SearchQnA"),
]
