"""The policies on small cases worked out by hand, and what must hold for any server and load."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tunelab import Load, Mix, Server, simulate, simulate_steps
from tunelab.simulator.cluster import Cluster
from tunelab.simulator.setups import prepare
from tunelab.specs.trace import Arrival, Trace

V1 = Server("llama-3.1-8b", max_model_len=256, max_num_seqs=8)
V0 = V1.replace(engine="v0")


def replay(*arrivals, block_tokens=32):
    return Load._replaying(Trace("t", tuple(Arrival(*each) for each in arrivals), block_tokens))


def batches(server, load, **where):
    """Each step as {request: tokens}; a preempted request has 0."""
    steps = simulate_steps(server, load, **where).groupby("step")
    return [dict(zip(rows.request, rows.tokens, strict=True)) for _, rows in steps]


SECOND_ARRIVES = replay((0, 16, 4), (0.001, 100, 1))


@pytest.mark.parametrize(
    ("server", "expected"),
    [
        (V0, [{1: 16}, {2: 100}, {1: 1}, {1: 1}, {1: 1}]),
        (V1, [{1: 16}, {1: 1, 2: 100}, {1: 1}, {1: 1}]),
        (V1.replace(max_num_batched_tokens=64), [{1: 16}, {1: 1, 2: 63}, {1: 1, 2: 37}, {1: 1}]),
        (
            V0.replace(enable_chunked_prefill=True, max_num_batched_tokens=64),
            [{1: 16}, {1: 1, 2: 63}, {1: 1, 2: 37}, {1: 1}],
        ),
        (V1.replace(max_num_seqs=1), [{1: 16}, {1: 1}, {1: 1}, {1: 1}, {2: 100}]),
    ],
)
def test_who_runs_when_a_prompt_arrives_in_mid_reply(server, expected):
    assert batches(server, SECOND_ARRIVES) == expected


def test_a_threshold_caps_one_prompt_and_leaves_the_rest_of_the_budget_to_the_next():
    server = V1.replace(max_num_batched_tokens=64, long_prefill_token_threshold=40)
    two = replay((0, 16, 4), (0.001, 100, 1), (0.001, 20, 1))
    assert batches(server, two)[1:] == [{1: 1, 2: 40, 3: 20}, {1: 1, 2: 40}, {1: 1, 2: 20}]


@pytest.mark.parametrize(("version", "chunks"), [("0.30.0", [40, 40, 20]), ("0.31.0", [64, 36])])
def test_from_0_31_a_prompt_that_is_alone_ignores_the_threshold(version, chunks):
    server = V1.replace(max_num_batched_tokens=64, long_prefill_token_threshold=40)
    steps = batches(server, replay((0, 100, 1)), vllm_version=version)
    assert [step[1] for step in steps] == chunks


@pytest.mark.parametrize(
    ("settings", "version", "blocks"),
    [({}, "0.33.0", 5), ({}, "0.34.0", 2), ({"block_size": 32}, "0.34.0", 3)],
)
def test_a_request_holds_whole_blocks_of_its_release_s_size(settings, version, blocks):
    steps = simulate_steps(V1.replace(**settings), replay((0, 70, 2)), vllm_version=version)
    assert steps.blocks_in_use[0] == blocks


def test_a_cache_given_in_bytes_ignores_gpu_memory_utilization():
    server = V1.replace(kv_cache_memory_bytes=2**30, gpu_memory_utilization=0.5)
    assert simulate(server, Load(8, 2)).provenance.settings.kv_cache_tokens == 2**30 // (128 * 1024)


def test_async_scheduling_hides_the_cpu_s_part_of_a_step():
    def tpot_ms(overlapped):
        server = V1.replace(async_scheduling=overlapped)
        return simulate(server, Load(16, 64, concurrency=1)).summary()["median_tpot_ms"]

    constants = prepare(V1, Load(16, 64), "h100", "current", 10**6).constants
    assert tpot_ms(False) - tpot_ms(True) == pytest.approx(constants.step_ms, rel=0.1)


def test_only_v1_of_0_9_2_starts_a_prompt_that_it_has_no_room_to_finish():
    tight = {"num_gpu_blocks_override": 17, "max_num_batched_tokens": 128}
    load = replay((0, 100, 6), (0.001, 200, 1))
    assert batches(V1.replace(**tight), load)[1:3] == [{1: 1, 2: 127}, {1: 1, 2: 0}]
    for steps in (
        batches(V1.replace(**tight), load, vllm_version="0.26.0"),
        batches(V0.replace(enable_chunked_prefill=True, **tight), load),
    ):
        assert steps[5:] == [{1: 1}, {2: 128}, {2: 72}]


@pytest.mark.parametrize(("caching", "recomputed"), [(False, 129), (True, 17)])
def test_the_newest_is_preempted_and_resumes_from_what_is_still_cached(caching, recomputed):
    server = V1.replace(num_gpu_blocks_override=17, enable_prefix_caching=caching)
    steps = simulate_steps(server, replay((0, 120, 20), (0.001, 127, 20)))
    assert steps[steps.work == "preempted"].request.tolist()[0] == 2
    assert steps[steps.work == "recompute"].tokens.tolist()[-1] == recomputed


@pytest.mark.parametrize(("warmup", "first"), [(1, 36), (0, 100)])
def test_a_shared_prefix_hits_in_whole_blocks_and_the_warm_up_leaves_it_cached(warmup, first):
    load = Load(100, 1, prefix_tokens=70, concurrency=1, warmup=warmup)
    assert batches(V1, load) == [{1: first}, {2: 36}]
    assert batches(V0, load) == [{1: 100}, {2: 100}]


def test_hash_ids_hit_only_after_the_same_beginning():
    load = replay(
        (0, 96, 1, (1, 2, 3)), (1, 96, 1, (1, 2, 4)), (2, 96, 1, (9, 2, 3)), (3, 96, 1, (1, 2, 3))
    )
    assert batches(V1, load) == [{1: 96}, {2: 32}, {3: 96}, {4: 16}]
    assert simulate(V1, load).summary()["prefix_cache_hit_rate"] == (64 + 80) / (4 * 96)


def test_the_oldest_cached_prompt_is_evicted_from_its_end():
    load = replay((0, 128, 1, (1, 2, 3, 4)), (1, 192, 1), (2, 128, 1, (1, 2, 3, 4)))
    assert batches(V1.replace(num_gpu_blocks_override=17), load)[-1] == {3: 64}


def test_two_parts_of_a_mix_do_not_share_a_prefix():
    part = Load(64, 1, prefix_tokens=48, requests=1, warmup=0)
    assert batches(V1, Mix(a=part, b=part.replace(delay=1))) == [{1: 64}, {2: 64}]


@st.composite
def cases(draw):
    engine, version = draw(st.sampled_from([("v0", "0.9.2"), ("v1", "0.9.2"), ("v1", "0.26.0")]))
    chunked = (engine, version) == ("v1", "0.9.2") or draw(st.booleans())
    seqs = draw(st.integers(1, 12))
    server = V1.replace(
        engine=engine,
        max_num_seqs=seqs,
        max_num_batched_tokens=draw(st.integers(seqs if chunked else 256, 400)),
        enable_chunked_prefill=chunked,
        enable_prefix_caching=draw(st.booleans()),
        num_gpu_blocks_override=draw(st.integers(17, 60)),
    )
    shortest = draw(st.integers(1, 190))
    load = Load(
        (shortest, draw(st.integers(shortest, 190))),
        (1, draw(st.integers(1, 66))),
        requests=draw(st.integers(1, 24)),
        concurrency=draw(st.none() | st.integers(1, 24)),
        rate=draw(st.none() | st.floats(1, 500)),
        prefix_tokens=draw(st.integers(0, shortest)),
        seed=draw(st.integers(0, 99)),
    )
    ids = st.lists(st.integers(0, 1), max_size=6).map(tuple)
    rows = st.tuples(st.floats(0, 0.3), st.integers(1, 190), st.integers(1, 66), ids)
    traced = st.lists(rows, min_size=1, max_size=16).map(lambda each: replay(*sorted(each)))
    return server, draw(st.just(load) | traced | traced.map(lambda t: Mix(a=load, b=t))), version


@settings(max_examples=150)
@given(cases(), st.booleans())
def test_no_step_exceeds_a_limit_and_tokens_and_blocks_are_conserved(case, strides):
    server, load, version = case
    setup = prepare(server, load, "h100", version, 10**6)
    cluster = Cluster(setup.config, setup.constants, load, strides=strides)
    scheduler = cluster.engines[0].scheduler
    pool = scheduler.pool
    computed, ended = Counter(), 0
    for step in cluster.steps():
        assert ended <= step.start < step.end
        ended = step.end
        assert sum(r.num_scheduled_tokens for r in step.batch) <= server.max_num_batched_tokens
        assert len(step.batch) <= len(scheduler.running) <= server.max_num_seqs
        held = {
            r.block_hashes[i] if i < len(r.block_hashes) else (r.index, i)
            for r in scheduler.running
            for i in range(r.num_blocks)
        }
        assert len(held) == pool.num_blocks - pool.num_free_blocks <= server.num_gpu_blocks_override
        assert 0 <= sum(pool._evictable.values()) <= pool.num_free_blocks
        for request in step.batch:
            new = step.steps * request.num_scheduled_tokens
            assert 0 < new <= 16 * request.num_blocks - request.num_computed_tokens
            computed[request] += new
    requests = list(computed)
    assert len(requests) == len(cluster.clients.calls)
    assert all(r.num_computed_tokens + 1 == r.num_tokens == r.final_tokens for r in requests)
    assert pool.num_free_blocks == pool.num_blocks
    needed = sum(r.final_tokens - 1 for r in requests) - scheduler.prefix_cache_hits
    if any(r.num_preemptions for r in requests):
        assert computed.total() >= needed or server.enable_prefix_caching
    else:
        assert computed.total() == needed


@given(cases())
def test_every_request_gets_its_tokens_in_order_and_a_seed_fixes_the_result(case):
    server, load, version = case
    run, again = (simulate(server, load, vllm_version=version) for _ in range(2))
    pd.testing.assert_frame_equal(run.table, again.table)
    assert run.summary()["failed"] == 0
    for row in run.table.itertuples():
        assert len(row.chunk_s) == row.target_output_tokens
        assert (np.diff([row.sent_s, *row.chunk_s]) > 0).all()
    assert run.metrics.generation_tokens.iloc[-1] == run.table.target_output_tokens.sum()
    if isinstance(load, Load) and load.concurrency:
        table = run.table
        assert max(((table.sent_s <= t) & (table.ended_s > t)).sum() for t in table.sent_s) <= (
            load.concurrency
        )


@pytest.mark.parametrize(("server", "version"), [(V0, "0.9.2"), (V1, "0.9.2"), (V1, "0.26.0")])
def test_strides_give_what_single_steps_give(server, version):
    server, load = server.replace(num_gpu_blocks_override=40), Load((20, 99), (50, 150), rate=6)
    setup, ends, counts = prepare(server, load, "h100", version, 10**6), [], []
    for strides in (True, False):
        steps = list(Cluster(setup.config, setup.constants, load, strides=strides).steps())
        ends.append({request.index: step.end for step in steps for request in step.batch})
        counts.append(len(steps))
    assert ends[0] == pytest.approx(ends[1], abs=0.002) and counts[0] < counts[1] / 2


def test_another_seed_gives_other_traffic():
    runs = [simulate(V1, Load((10, 99), 4, rate=9, seed=seed)).summary() for seed in (0, 1)]
    assert runs[0]["mean_ttft_ms"] != runs[1]["mean_ttft_ms"]
