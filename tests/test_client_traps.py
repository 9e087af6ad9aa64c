"""The ways in which a load client misleads. Numbers are those of docs/pitfalls.md."""

import asyncio
import resource
import signal
import time

import pytest

from helpers import bench, eventually, python, tunelab, warned
from tunelab import Lab, Load, Server
from tunelab.client.pool import Pool


def test_01_a_role_chunk_does_not_stop_the_ttft_clock(standin):
    run = bench(standin(first_s=0.2), api="chat", requests=2, warmup=0)
    assert run.requests.ttft_ms.min() >= 199
    assert [len(times) for times in run.table.chunk_s] == [4, 4]


def test_02_tokens_come_from_usage_not_from_chunks(standin):
    run = bench(standin(tokens_per_chunk=4, gap_s=0.005), output_tokens=40, requests=1)
    [request] = run.requests.itertuples()
    assert run.summary()["total_output_tokens"] == 40
    assert request.tpot_ms == pytest.approx((request.e2el_ms - request.ttft_ms) / 39)
    assert len(run.itl_ms()) == 9
    assert warned(run, "ITL is per chunk")


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        ("error_event", "stream", "the engine died"),
        ("no_finish", "stream", "no finish reason"),
        ("drop", "connection", "Error"),
        ("http", "http", "HTTP 500: overloaded"),
    ],
)
def test_03_a_broken_reply_is_a_failure(standin, fault, kind, message):
    run = bench(standin(fault=fault, fault_every=2), requests=6, concurrency=1, warmup=0)
    summary = run.summary()
    assert (summary["completed"], summary["failed"], summary["failures"]) == (3, 3, {kind: 3})
    assert summary["output_throughput"] == 3 * 4 / summary["duration"]
    assert run.requests.ttft_ms.isna().tolist() == [False, True] * 3
    assert len(run.itl_ms()) == 3 * 3
    assert warned(run, "3 of 6 requests failed") and warned(run, message)


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_04_reasoning_text_has_a_ttft(standin, field):
    run = bench(standin(text_field=field, first_s=0.05, usage=False), api="chat", requests=1)
    assert run.summary()["median_ttft_ms"] >= 49
    assert run.summary()["total_output_tokens"] == 4


@pytest.mark.parametrize("api", ["completions", "chat"])
def test_05_no_prompt_is_ever_sent_twice(standin, api):
    server = standin()
    load = Load(32, 2, requests=8, api=api, seed=7)
    runs = Lab(server.url).sweep(Server("m"), load, concurrency=[1, 4], repeats=2)
    prompts = [
        body.get("prompt") or body["messages"][0]["content"].split() for body in server.bodies
    ]
    assert len({tuple(prompt[:16]) for prompt in prompts}) == len(prompts) == 4 * 8 + 2
    assert [run.summary()["prefix_cache_hit_rate"] for run in runs] == [0, 0, 0, 0]


def test_05_sharing_that_was_asked_for_shows_in_the_hit_rate(standin):
    server = standin()
    assert bench(server, 64, prefix_tokens=48).summary()["prefix_cache_hit_rate"] == 0.75
    twice = [bench(server, reuse_prompts=True).summary()["prefix_cache_hit_rate"] for _ in "ab"]
    assert twice == [0, 1]


def test_06_prompts_are_token_ids_and_a_mismatch_is_reported(standin):
    honest, lossy = standin(), standin(prompt_scale=0.58)
    assert not warned(bench(honest, 1000), "mismatch")
    assert {len(body["prompt"]) for body in honest.bodies} == {1000}
    assert all(isinstance(token, int) for token in honest.bodies[0]["prompt"])
    run = bench(lossy, 1000)
    assert run.table[["target_input_tokens", "input_tokens"]].values.tolist() == [[1000, 580]] * 2
    assert warned(run, "asked for 1000 tokens on average, the server counted 580")


def test_07_short_replies_are_counted_as_they_are(standin):
    server = standin(most_tokens=6)
    run = bench(server, output_tokens=10, requests=3)
    assert all(body["ignore_eos"] for body in server.bodies)
    assert run.summary()["output_throughput"] == 18 / run.summary()["duration"]
    assert warned(run, "came back short (6 of 10")


def test_08_a_dropped_schema_is_noticed(standin):
    run = bench(standin(), api="chat", json_schema={"type": "object"})
    assert run.summary()["valid_share"] == 0 and warned(run, "follow the JSON schema")


def test_09_warm_up_has_the_same_shape_and_is_left_out(standin):
    server = standin(on_request=lambda number: time.sleep(1.0 * (number == 1)))
    run = bench(server, 40, 5, requests=3, prefix_tokens=16)
    warmup, *measured = server.bodies
    assert (len(warmup["prompt"]), warmup["max_tokens"]) == (40, 5)
    assert all(body["prompt"][:16] == warmup["prompt"][:16] for body in measured)
    assert all(body["prompt"][16:] != warmup["prompt"][16:] for body in measured)
    assert run.summary()["completed"] == len(measured) == 3
    assert run.summary()["duration"] < 1.0


def test_09_a_long_reply_is_not_waited_for_in_the_warm_up(standin):
    server = standin()
    bench(server, 40, 100, requests=1)
    assert [body["max_tokens"] for body in server.bodies] == [64, 100]


def test_10_256_requests_are_open_together(standin):
    server = standin(hold_until_open=256)
    run = bench(server, requests=300, concurrency=256, warmup=0, timeout=20)
    assert (server.most_open, run.summary()["completed"]) == (256, 300)


def test_11_a_stalled_client_says_so(standin, monkeypatch):
    calls, send = [], Pool.send

    async def stalling(*arguments):
        calls.append(None)
        time.sleep(0.6 * (len(calls) == 15))
        return await send(*arguments)

    monkeypatch.setattr(Pool, "send", stalling)
    run = bench(standin(), requests=20, rate=100, warmup=0)
    assert warned(run, "client-bound")
    assert run.summary()["max_send_lag_ms"] >= 500
    assert run.summary()["achieved_rate"] < 19 / 0.59


def test_12_timeouts_are_their_own_kind_of_failure(standin):
    run = bench(standin(fault="hang", fault_every=2), requests=4, warmup=0, timeout=1)
    assert run.summary()["failures"] == {"timeout": 2}
    assert run.load.timeout == 1
    assert warned(run, "hit the 1 s timeout") and warned(run, "percentiles omit them")


def test_13_waiting_in_the_client_is_reported(standin):
    run = bench(standin(first_s=0.1), requests=6, rate=1000, concurrency=1, warmup=0)
    last = run.requests.iloc[-1]
    assert last.planned_s == pytest.approx(0.005)
    assert last.client_wait_ms >= 490
    assert last.e2el_from_plan_ms == pytest.approx(last.e2el_ms + 1000 * (last.sent_s - 0.005))
    assert warned(run, "waited") and run.summary()["max_ttft_from_plan_ms"] >= 590


@pytest.mark.parametrize(("hard", "status"), [(1000, 0), (200, 2)])
def test_14_the_limit_on_open_files_is_raised_or_named(standin, hard, status):
    server = standin(hold_until_open=300)
    done = tunelab(
        *f"bench --url {server.url} --input-tokens 8 --output-tokens 2 --requests 300".split(),
        *["--warmup", "0", "--timeout", "20"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, hard)),
    )
    assert done.returncode == status
    if status:
        assert "ulimit -n" in done.stderr and not server.paths
    else:
        assert "300 completed, 0 failed" in done.stdout


def test_15_loopback_traffic_avoids_the_proxy(standin, monkeypatch):
    server, proxy = standin(), standin()
    for name in ("http_proxy", "all_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert bench(server).summary()["completed"] == 2
    link = Lab(server.url).connect(Server("m"))
    assert link.client.models.list().data[0].id == "stand-in"
    assert proxy.paths == []


def test_16_the_same_call_works_inside_a_running_loop(standin):
    async def cell():
        return bench(standin())

    policy = type(asyncio.get_event_loop_policy())
    assert asyncio.run(cell()).summary()["completed"] == 2
    assert type(asyncio.get_event_loop_policy()) is policy


def test_17_an_interrupt_closes_every_request_and_keeps_finished_runs(standin):
    server = standin(hold_until_open=0)
    server.on_request = lambda number: setattr(server, "first_s", 600 * (2 < number <= 10))
    script = python(
        f"""
import signal
from tunelab import Lab, Load, Server
signal.signal(signal.SIGINT, signal.default_int_handler)
lab = Lab({server.url!r})
sweep = lambda: lab.sweep(Server("m"), Load(8, 2, warmup=0), concurrency=[1, 8], repeats=1)
try:
    sweep()
except KeyboardInterrupt:
    print(len(lab.finished), flush=True)
    input()
print([run.summary()["completed"] for run in sweep()])
""",
        stdin=-1,
    )
    assert eventually(lambda: server.open == 8)
    script.send_signal(signal.SIGINT)
    assert eventually(lambda: server.open == 0)
    output, _ = script.communicate("\n", timeout=60)
    assert "1 finished runs are in lab.finished" in output
    assert "\n1\n" in output and output.endswith("[2, 16]\n")
    assert len(server.bodies) == 2 + 8 + 16  # the finished point was not measured again
