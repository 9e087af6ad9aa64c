"""One server, which makes 40 tokens at 100 ms and every 20 ms after, delivers them in many ways.

Most replies are scripted, stamps included, so that no figure depends on this machine's speed.
"""

from dataclasses import replace
from time import perf_counter

import pytest

from helpers import bench, warned
from standin import event
from tunelab import Goal, Load, Runs, Server, read_runs, simulate
from tunelab.client.pool import Pool
from tunelab.client.stream import RawReply
from tunelab.results.comparison import Comparison
from tunelab.results.delivery import delivery_cautions, pace_is_hidden
from tunelab.results.run import ClientHealth

WORD = {"content": " a"}
CALL = {"tool_calls": [{"index": 0, "function": {"arguments": "a"}}]}
HIDDEN = {"completion_tokens_details": {"reasoning_tokens": 30}}


def stream(deltas, tokens=40, gap_s=0.02, **usage):
    """(seconds, bytes) for `deltas`, which are keyed by the token at which each is sent."""
    opener = {"role": "assistant", "content": "", "refusal": None, "tool_calls": []}
    choices = [(0.001, {"delta": opener})]
    choices += [(0.1 + gap_s * token, {"delta": delta}) for token, delta in deltas.items()]
    end = 0.1 + gap_s * (tokens - 1)
    choices.append((end + 1e-5, {"delta": {}, "finish_reason": "length"}))
    counts = {"prompt_tokens": 32, "completion_tokens": tokens} | usage
    events = [(time, event({"id": "x" * 180, "choices": [choice]})) for time, choice in choices]
    return [*events, (end + 2e-5, event({"choices": [], "usage": counts}))]


def plain(tokens=40, gap_s=0.02):
    return stream(dict.fromkeys(range(tokens), WORD), tokens, gap_s)


def packed():
    return stream(dict.fromkeys(range(9, 40, 10), WORD))


def buffered(pieces, size, spacing_s=0.0):
    """As a proxy passes them on, each time that it holds `size` bytes."""
    passed, held = [], []
    for number, (time, data) in enumerate(pieces, 1):
        held.append(data)
        if sum(map(len, held)) >= size or number == len(pieces):
            passed += [(time + spacing_s * place, each) for place, each in enumerate(held)]
            held = []
    return passed


@pytest.fixture
def measured(standin, monkeypatch):
    server = standin(metrics=False)

    def measure(pieces, tokens=40):
        async def send(*_):
            now = perf_counter()
            times, reads = [now + time for time, _ in pieces], [data for _, data in pieces]
            return RawReply(now, times[-1], 200, "", times, reads)

        monkeypatch.setattr(Pool, "send", send)
        run = bench(server, 32, tokens, api="chat", requests=1, concurrency=1, warmup=0)
        on_time = run.table.assign(planned_s=run.table.sent_s, ready_s=run.table.sent_s)
        return replace(run, table=on_time, client=ClientHealth())

    return measure


def latencies(run):
    figures = [run.summary()[f"median_{name}_ms"] for name in ("ttft", "tpot", "e2el")]
    return pytest.approx(figures, abs=0.05)


@pytest.mark.parametrize(
    "delta",
    [
        WORD,
        CALL,
        {"content": None, "function_call": {"arguments": "a"}},
        {"role": "assistant", "content": "a"},
        {"refusal": "a"},
        {"reasoning": "a"},
        {"content": "", "reasoning_content": "a"},
        {"reasoning_content": {"text": "a"}},
        {"reasoning_details": [{"type": "reasoning.text", "text": "a"}]},
        {"thinking_blocks": [{"type": "thinking", "thinking": "a"}]},
        {"audio": {"transcript": "a"}},
    ],
    ids=str,
)
def test_every_delta_that_carries_tokens_is_timed(measured, delta):
    run = measured(stream(dict.fromkeys(range(40), delta), completion_tokens=None))
    assert latencies(run) == [100, 20, 880] and run.summary()["total_output_tokens"] == 40


@pytest.mark.parametrize("calls", [range(1, 40, 2), range(2, 40, 2), range(1, 30), [39]], ids=str)
def test_a_word_and_then_a_tool_call_ends_at_the_last_token(measured, calls):
    run = measured(stream({0: WORD} | dict.fromkeys(calls, CALL)))
    assert latencies(run) == [100, 20, 880] and not warned(run, "buffer")


def test_an_empty_tool_call_does_not_stop_the_ttft_clock(measured):
    empty = {"tool_calls": [{"index": 0, "id": "1", "type": "function", "function": {"name": ""}}]}
    assert latencies(measured(stream({-4: empty} | dict.fromkeys(range(40), CALL)))) == [
        100,
        20,
        880,
    ]


@pytest.mark.parametrize(
    "usage",
    [HIDDEN, {"reasoning_tokens": 30}, HIDDEN | {"completion_tokens": 10, "total_tokens": 72}],
    ids=["OpenAI", "SGLang", "xAI"],
)
def test_reasoning_that_is_not_streamed_is_in_ttft_and_not_in_tpot(measured, usage):
    run = measured(stream(dict.fromkeys(range(30, 40), WORD), **usage))
    assert latencies(run) == [700, 20, 880] and run.summary()["total_output_tokens"] == 40
    [warning] = run.summary()["warnings"]
    assert "reasoning" in warning and "(30 tokens" in warning and "TTFT holds" in warning


def test_a_saved_run_keeps_its_unstreamed_reasoning(measured, tmp_path):
    run = measured(stream(dict.fromkeys(range(30, 40), WORD), **HIDDEN))
    Runs([run]).save(tmp_path / "run.parquet")
    [saved] = read_runs(tmp_path / "run.parquet")
    assert latencies(saved) == [700, 20, 880] and warned(saved, "TTFT holds")


def test_a_reply_of_nothing_but_unstreamed_reasoning_has_no_tpot(measured):
    run = measured(stream({}, reasoning_tokens=40))
    assert latencies(run) == [880, None, 880] and warned(run, "TTFT holds")


@pytest.mark.parametrize(
    "thinking",
    [
        dict.fromkeys(range(30), WORD),
        {token: {"reasoning": "a"} for token in range(30)},
        {token: {} for token in range(30)},
    ],
    ids=["in the content", "in its field", "as blank chunks"],
)
def test_reasoning_that_is_streamed_counts_like_any_token(measured, thinking):
    run = measured(stream(thinking | dict.fromkeys(range(30, 40), WORD), **HIDDEN))
    assert latencies(run) == [100, 20, 880] and run.summary()["warnings"] == []


def test_packed_chunks_are_not_taken_for_unstreamed_reasoning(measured):
    run = measured(stream(dict.fromkeys([0, 10, 20, 30, 39], WORD), **HIDDEN))
    assert latencies(run) == [100, 20, 880] and not warned(run, "reasoning")


def test_ten_tokens_a_chunk_keep_vllms_formula_with_a_warning(measured):
    run = measured(packed())
    assert latencies(run) == [280, 15.38, 880]
    assert warned(run, "understates the pace: the server took 20.0 ms a token")
    assert warned(run, "ITL is per chunk") and not warned(run, "buffer")


@pytest.mark.parametrize("spacing_s", [0, 0.0001])
@pytest.mark.parametrize("size", [2048, 4096, 8192, 10**9])
@pytest.mark.parametrize(("tokens", "gap_s"), [(40, 0.02), (40, 0.005), (1000, 0.02)])
def test_a_buffer_is_named(measured, tokens, gap_s, size, spacing_s):
    run = measured(buffered(plain(tokens, gap_s), size, spacing_s), tokens)
    assert pace_is_hidden(run) and warned(run, "buffer")


def test_a_whole_reply_in_one_chunk_is_a_buffer(measured):
    assert warned(measured(stream({39: WORD})), "buffer")


def test_a_buffer_is_seen_over_a_real_connection_and_in_the_saved_file(standin, tmp_path):
    run = bench(standin(buffered=True, gap_s=0.02), 32, 40, warmup=0)
    Runs([run]).save(tmp_path / "run.parquet")
    assert warned(read_runs(tmp_path / "run.parquet")[0], "buffer")


def test_bursts_with_another_cause_are_no_buffer(measured):
    steps = [(0.1 + 0.08 * ((number + 2) // 4), data) for number, (_, data) in enumerate(plain())]
    assert not pace_is_hidden(measured(steps))  # speculative decoding, with an event a token
    assert not pace_is_hidden(measured(plain(gap_s=0.001)))
    late = measured([(max(time, 0.4), data) for time, data in plain()])
    assert pace_is_hidden(late)
    assert not pace_is_hidden(replace(late, client=ClientHealth(0.35, 0.35)))


def test_no_recording_or_simulation_raises_a_false_alarm(recorded_runs):
    runs = [*recorded_runs, simulate(Server("gpt2"), Load(64, 32, concurrency=4))]
    assert len(runs) > 400
    warnings = {warning for run in runs for warning in delivery_cautions(run)}
    assert [warning for warning in warnings if "ITL is per chunk" not in warning] == []


def compared(a, b):
    runs = [replace(a, label="A"), replace(b, label="B")] * 3
    return Comparison(Runs(runs), Goal(ttft_ms=500, tpot_ms=200))


@pytest.mark.parametrize("size", [4096, 10**9])
def test_compare_gives_no_verdict_on_latency_behind_a_buffer(measured, size):
    healthy, held = measured(plain()), measured(buffered(plain(), size))
    for result in (compared(held, healthy), compared(healthy, held)):
        assert list(result.table.verdict[:2]) == ["unclear"] * 2 and result.verdict == "unclear"
        assert any("buffer" in warning and "no verdict" in warning for warning in result.warnings)


def test_a_buffer_does_not_excuse_a_server_that_finishes_fewer_requests(measured):
    result = compared(measured(plain()), measured(buffered(plain(gap_s=0.04), 4096)))
    assert list(result.table.verdict) == ["unclear", "unclear", "worse"]


def test_packed_chunks_do_not_win_on_tpot_but_a_real_difference_stands(measured):
    a = measured(packed())
    assert compared(a, measured(plain())).table.verdict[1, "median_tpot_ms"] == "unclear"
    assert compared(a, measured(plain(gap_s=0.04))).table.verdict[1, "median_tpot_ms"] == "worse"
