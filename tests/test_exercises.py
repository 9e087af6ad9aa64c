"""Each check passes the solution, and fails both the blank and a likely mistake."""

import re

import nbformat
import pytest

from tunelab import check
from tunelab.course.lessons import find_lessons

MISTAKES = {
    "tpot_of": (lambda times: times[-1] / len(times), "three gaps"),
    "engine_in": (lambda lines: "V1" if "V1" in str(lines) else "V0", "fallback warning"),
    "users_for": (lambda rate, ms, pause: rate * ms / 1000, "pause after it"),
    "throughput_within": (lambda p, ms: [t for t, e in p if e <= ms][-1], "under overload"),
    "sequences_that_fit": (lambda blocks, n, shared: blocks * 16 // n, "whole new block"),
    "steps_to_first_token": (lambda n, budget, _: -(-n // budget), "one token of every"),
    "smallest_tensor_parallel": (lambda w, kv, gib, _: -(-(w + kv) // gib), "not a valid"),
    "next_step": (lambda r, w, budget, _: [1] * len(r) + w, "what is left of the budget"),
    "cost_per_million": (lambda r, s, p: p * s / 3.6e-3 / sum(n for n, _ in r), "met the goal"),
    "is_possible": (lambda users, rate, s: round(rate * s) == users, "a burst drains"),
    "rounds_needed": (lambda n, cache, size, _: -(-n // (cache // size)), "stored once"),
    "fastest_possible": (lambda gb, kv, context, speed: speed / gb, "also reads the KV"),
    "break_even": (lambda a, b: (b[0] - a[0]) / (a[1] - b[1]), "from the first token"),
    "full_at": (lambda cache, prompt, n: cache // n - prompt, "share one prompt"),
    "safe_sequences": (lambda cache, prompt, n: cache // (prompt + n), "for each"),
    "longest_reply": (lambda limit, ttft, tpot: (limit - ttft) // tpot, "comes with the TTFT"),
    "requests_that_fit": (lambda line, n: int(re.search(r"\d+", line)[0]) // n, "blocks of 16"),
    "hidden_wait": (lambda due, s: s - (due[1] - due[0]), "finds the slot free"),
    "knee": (lambda points: max(points, key=lambda p: p[1])[0], "From 64 to 256"),
    "cached_tokens": (lambda a, b, _: sum(map(str.__eq__, a, b)), "whole blocks"),
    "largest_budget": (
        lambda ms, floor, each, sizes: max((n for n in sizes if floor + n * each <= ms), default=0),
        "not added",
    ),
    "best_size": (lambda gpus, rows, ms: max(rows, key=lambda r: r[1])[0], "add up"),
    "step_ms": (lambda d, p, read, each, cpu: read + (d + p) * each + cpu, "overlap"),
    "goodput": (lambda rs, s, a, b: sum(r[0] <= a or r[1] <= b for r in rs) / s, "both limits"),
    "prefill_without_cache": (lambda n, a, b, c: a + (n - 1) * (b + c), "second prompt holds"),
    "gate": (lambda ratio, _, __, noise: "worse" if ratio > 1 + noise else "safe", "no proof"),
    "replicas_wanted": (lambda rate, s, target, *_: round(rate * s / target), "a whole one"),
    "seconds_to_recover": (lambda r, c, s: s + (r - c) * s / (2 * c), "keep coming"),
    "image_tokens": (lambda w, h: w * h // 512**2 * 64, "the thumbnail"),
    "hit_rate": (lambda t, r, prompt, prefix, _: prefix / prompt, "cache empty"),
    "users_to_touch": (lambda share, experts, each: share * experts / each, "the same expert"),
    "windowed_requests": (lambda c, n, t, w, k: c * 2**20 // (n * t + w * k), "does not fill"),
    "best_drafts": (lambda rates, _: sum(rate > 0 for rate in rates), "adds to the cost"),
    "gain_seen": (lambda plain, itl, drafts, taken: taken / drafts * plain / itl, "own token"),
    "gpus_to_buy": (lambda rate, limit, _, each, n: (rate // limit + 1 + n) * each, "usable share"),
    "scattered_hit_rate": (lambda turns, count: (turns - 1) / (turns + 1) / count, "more chances"),
    "arrival_rate": (lambda _, later: later[2] / 10, "The queue grew"),
    "share_within": (lambda _, later, limit: dict(later)[limit] / later[-1][1], "calm hours"),
}
each_lesson = pytest.mark.parametrize("lesson", find_lessons(), ids=lambda path: path.stem[:2])


def code_of(path):
    return [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


def exercises_of(lesson):
    return {m[1]: code for code in code_of(lesson) if (m := re.search(r"\ncheck\((\w+)\)", code))}


@each_lesson
def test_it_has_exercises_that_fail_blank_and_pass_solved(lesson, capsys):
    blanks = exercises_of(lesson)
    assert blanks and set(blanks) <= set(MISTAKES)
    exec("\n".join(blanks.values()), {"check": check})
    assert capsys.readouterr().out.count("Not answered yet") == len(blanks)
    solution = lesson.parent / "solutions" / lesson.name
    assert list(exercises_of(solution)) == list(blanks)
    exec("\n".join(code_of(solution)), {})
    assert capsys.readouterr().out.count("Correct on all") == len(blanks)


@pytest.mark.parametrize("name", MISTAKES)
def test_a_likely_mistake_is_told_what_is_off_and_a_hint_comes_on_request(name, capsys):
    mistake, feedback = MISTAKES[name]
    mistake.__name__ = name
    check(mistake)
    assert re.match(f"(?s)Not yet.* should give .*{feedback}", capsys.readouterr().out)
    check(mistake, hint=True)
    assert re.fullmatch(r"Hint: .{20,}\n", capsys.readouterr().out)


def test_an_answer_that_raises_is_reported(capsys):
    def tpot_of(times):
        return 1 / 0

    check(tpot_of)
    assert "raised ZeroDivisionError" in capsys.readouterr().out


def test_an_answer_that_prints_is_told_that_it_returned_nothing(capsys):
    def tpot_of(times):
        print(times[-1])

    check(tpot_of)
    said = capsys.readouterr().out
    assert "returned nothing" in said and "`return`" in said and "replace the" not in said
