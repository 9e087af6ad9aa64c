from editing import Edit

BUDGETS = "(512, 2048, 8192)"
# The what-if then simulates two budgets, and not six.
SHORT_LADDER = {"(256, 512, 1024, 2048, 4096, 8192)": "(2048, 8192)"}


def between_its_neighbours(lesson):
    assert 2048 < lesson.budget < 8192 and "by recorded and simulated runs" in lesson.printed
    assert lesson.budget_for(5) is None and lesson.budget_for(5000) == 16384


def of_one_budget(lesson):
    assert "Even 2,048, the largest budget swept, meets 100 ms, by recorded" in lesson.printed
    assert lesson.budget_for(50) is None


def of_short_documents(lesson):
    assert "Even 8,192, the largest budget swept, meets 100 ms, by simulated" in lesson.printed
    assert 512 < lesson.budget_for(20) < 2048


def with_the_longest_gap(lesson):
    hidden = lesson.gaps.loc[8192]
    assert hidden.p99_itl_ms < lesson.limit_ms < hidden.max_itl_ms
    assert f"Its longest gap is {hidden.max_itl_ms:.0f} ms" in lesson.printed


def with_stalls_in_view(lesson):
    assert "Even 512, the smallest budget swept, misses 10 ms" in lesson.printed
    small, large = lesson.budget_curve().summary("p99_itl_ms").p99_itl_ms
    assert large > 2 * small


EDITS = [
    Edit(
        "a larger budget, out of order",
        {BUDGETS: "(16384, 512, 2048, 8192)"} | SHORT_LADDER,
        between_its_neighbours,
    ),
    Edit("one budget", {BUDGETS: "(2048,)"} | SHORT_LADDER, of_one_budget),
    Edit(
        "documents that fit one step",
        {"8000, output_tokens=8, rate": "2000, output_tokens=8, rate"} | SHORT_LADDER,
        of_short_documents,
    ),
    Edit(
        "few chats, and a limit below the floor",
        {"chat_rate=chats.rate": "chat_rate=2", "limit_ms = 100": "limit_ms = 10"} | SHORT_LADDER,
        with_stalls_in_view,
    ),
    Edit(
        "stalls too rare for a p99",
        {"rate=16, requests=96": "rate=2, requests=96", BUDGETS: "(8192,)"} | SHORT_LADDER,
        with_the_longest_gap,
    ),
    Edit("no chunking on 0.9.2's V1", {'engine="v0"': 'engine="v1"'}, refused="chunks anyway"),
]
