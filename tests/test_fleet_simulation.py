"""Conversations, replicas and their routers, offloading and disaggregation, as simulated."""

import runpy
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tunelab import Load, Mix, Runs, Server, TunelabError, read_runs, simulate, simulate_steps
from tunelab.paths import DATA
from tunelab.simulator import connectors
from tunelab.simulator.cluster import Cluster
from tunelab.simulator.engine_core import EngineCore
from tunelab.simulator.instance import Instance
from tunelab.simulator.known_error import named_in
from tunelab.simulator.playback import playback_of
from tunelab.simulator.request import Request
from tunelab.simulator.routers import CacheAware, DataParallel
from tunelab.simulator.setups import prepare
from tunelab.specs.server import ROUTERS
from tunelab.specs.trace import Arrival, Trace

SERVER = Server("llama-3.1-8b", max_model_len=4096, block_size=16, vllm_version="current")
BLOCK_GIB = 2**-9  # 16 tokens of this model
NGRAM = {"method": "ngram", "num_speculative_tokens": 3, "synthetic_acceptance_length": 2.5}
CHAT = Load((300, 500), (20, 60), turns=4, api="chat", requests=96, concurrency=12)


def play(server, load):
    setup = prepare(server, load, "h100", None)
    return playback_of(setup.config, setup.constants, load)


def hit_rate(server, load):
    totals = play(server, load).samples[-1]
    hits = totals.prefix_cache_hits + totals.external_prefix_cache_hits
    return hits / totals.prefix_cache_queries


def times(server, load):
    return [(call.sent, *call.token_times) for call in play(server, load).calls]


def replay(*rows):
    """Each row is (seconds, input tokens, output tokens, the ids of its 16-token blocks)."""
    return Load._replaying(Trace("test", tuple(Arrival(*row) for row in rows), 16))


def cluster_for(server, load, **options):
    setup = prepare(server, load, "h100", None)
    return Cluster(setup.config, setup.constants, load, **options)


@st.composite
def loads(draw):
    turns = draw(st.integers(1, 3))
    return Load(
        (33, draw(st.integers(33, 90))),
        (1, draw(st.integers(1, 50))),
        prefix_tokens=draw(st.sampled_from([0, 20, 32])),
        requests=draw(st.integers(1, 24)),
        concurrency=draw(st.none() | st.integers(1, 9)),
        rate=draw(st.sampled_from([None, 4, 300])),
        api="chat",
        turns=turns,
        think_time=draw(st.sampled_from([0, 0.05, 2])) * (turns - 1),
        seed=draw(st.integers(0, 99)),
    )


@st.composite
def engines(draw):
    return SERVER.replace(
        max_model_len=432,
        num_gpu_blocks_override=draw(st.sampled_from([29, 40, 400])),
        max_num_seqs=draw(st.integers(1, 16)),
        max_num_batched_tokens=draw(st.sampled_from([24, 512])),
        async_scheduling=draw(st.booleans()),
        speculative_config=draw(st.sampled_from([None, None, NGRAM])),
    )


@st.composite
def fleets(draw):
    transfers = [{}, {"prefill_replicas": 1}, {"prefill_replicas": 2}]
    transfers += [{"kv_offloading_size": blocks * BLOCK_GIB} for blocks in (0.5, 9, 999)]
    return draw(engines()).replace(
        model=draw(st.sampled_from([SERVER.model, "qwen3-30b-a3b"])),
        replicas=draw(st.integers(1, 3)),
        router=draw(st.sampled_from([*ROUTERS, None])),
        data_parallel_size=draw(st.integers(1, 2)),
        **draw(st.sampled_from(transfers)),
    )


@settings(max_examples=150)
@given(fleets(), loads(), st.booleans())
def test_a_fleet_conserves_tokens_and_blocks_and_keeps_time_in_order(server, load, strides):
    cluster, computed = cluster_for(server, load, strides=strides), 0
    for step in cluster.steps():
        computed += step.steps * sum(request.num_scheduled_tokens for request in step.batch)
        assert all(cluster.clients.calls[r.index].sent < step.start for r in step.batch)
        assert all(len(engine.batch) <= server.max_num_seqs for engine in cluster.engines)
    calls, samples = cluster.clients.calls, cluster.samples()
    for before, call in zip([None, *calls], calls, strict=False):
        assert (np.diff([call.sent, *call.token_times]) > 0).all()
        assert server.speculative_config or len(call.token_times) == call.output_tokens
        assert not call.turn or -1e-9 < call.sent - before.ended - load.think_time < 0.01
    schedulers = [engine.scheduler for engine in cluster.engines]
    assert all(each.pool.usage == 0 and not each.loading for each in schedulers)
    assert all(np.diff(column).min() >= 0 for column in list(zip(*samples, strict=True))[:-3])
    totals = samples[-1]
    assert totals[-3:] == (0, 0, 0)
    assert totals.generation_tokens == sum(call.output_tokens for call in calls)
    assert totals.prefix_cache_queries == sum(call.input_tokens for call in calls)
    if not (totals.preemptions or server.speculative_config):
        needed = sum(call.input_tokens + call.output_tokens - 1 for call in calls)
        again = len(calls) if server.prefill_replicas else 0  # each prompt's last token
        saved = totals.prefix_cache_hits + totals.external_prefix_cache_hits
        assert computed == needed + again - saved


@given(engines(), loads(), st.sampled_from([*ROUTERS, None]))
def test_one_replica_behind_any_router_is_the_server_alone(server, load, router):
    assert times(server.replace(replicas=1, router=router), load) == times(server, load)


@given(engines(), st.integers(2, 4), st.integers(0, 99))
def test_round_robin_gives_each_replica_what_it_would_do_alone_with_its_share(server, count, seed):
    load = Load((9, 99), (1, 99), requests=20, rate=40, seed=seed)
    calls = play(server.replace(replicas=count, router="round_robin"), load).calls
    for replica in range(count):
        share = calls[replica::count]
        alone = replay(*[(call.sent, call.input_tokens, call.output_tokens, ()) for call in share])
        assert {call.engine for call in share} == {replica}
        assert [(call.sent, *call.token_times) for call in share] == times(server, alone)


@pytest.mark.parametrize(
    "fleet",
    [
        {"router": "least_loaded"},
        {"prefill_replicas": 1},
        {"model": "qwen3-30b-a3b", "data_parallel_size": 2, "router": "round_robin"},
    ],
)
def test_strides_do_not_change_a_fleets_result(fleet):
    server, load = SERVER.replace(replicas=3, **fleet), CHAT.replace(requests=20, concurrency=4)
    ends = []
    for strides in (True, False):
        cluster = cluster_for(server, load, strides=strides)
        cluster.run()
        ends.append([call.ended for call in cluster.clients.calls])
    assert ends[0] == pytest.approx(ends[1], abs=0.01)


def test_an_instance_gives_the_same_however_finely_its_clock_is_advanced():
    setup, results = prepare(SERVER, CHAT, "h100", None), []
    for tick in (1, 0.001):
        engine = EngineCore(setup.config, setup.constants, lambda *_: None)
        instance = Instance(setup.config, [engine])
        requests = [Request(index, 100, 400) for index in range(3)]
        for second in range(9):
            if second < len(requests):
                instance.accept(requests[second], second + 1e-6)
            for until in second + tick * np.arange(1, 1 / tick + 1):
                while instance.next_event <= until:
                    list(instance.advance(until))
        results.append([list(request.token_times) for request in requests])
    assert results[0] == results[1] and [len(each) for each in results[0]] == [300, 300, 300]


def test_a_later_turn_finds_its_history_and_the_last_reply_in_the_cache():
    run = simulate(SERVER, Load(100, 61, turns=2, requests=2, api="chat", think_time=3))
    assert run.table.input_tokens.tolist() == [100, 261]
    assert run.table.sent_s[1] == pytest.approx(run.table.ended_s[0] + 3)
    assert run.metrics.prefix_cache_hits.iloc[-1] == 160


def test_a_conversation_keeps_its_slot_while_its_user_thinks():
    calls = play(SERVER, CHAT.replace(requests=8, concurrency=1, think_time=1)).calls
    assert calls[4].sent == calls[3].ended


@given(st.integers(2, 5), st.integers(1, 30), st.integers(0, 99))
@settings(max_examples=15)
def test_prefix_routing_hits_as_much_as_one_large_cache_and_no_router_more(count, users, seed):
    load = CHAT.replace(concurrency=users, seed=seed, requests=48)
    rates = {r: hit_rate(SERVER.replace(replicas=count, router=r), load) for r in ROUTERS}
    assert rates["prefix"] == hit_rate(SERVER, load) == max(rates.values())


def test_round_robin_sends_a_conversation_away_from_its_cache():
    load = CHAT.replace(concurrency=1, requests=4)
    assert hit_rate(SERVER.replace(replicas=4, router="round_robin"), load) == 0
    assert hit_rate(SERVER.replace(replicas=4, router="prefix"), load) > 0.5


def test_prefix_routing_needs_over_three_tenths_of_a_prompt_to_match():
    for matching, expected in ((3, 1), (4, 0)):
        router = CacheAware(2, 16)
        assert router.route(Request(0, 160, 161, range(10))) == 0
        assert router.route(Request(1, 160, 161, range(matching))) == expected


def test_prefix_routing_leaves_a_popular_prefix_on_one_replica_until_it_is_65_ahead():
    router = CacheAware(2, 16)
    choices = [router.route(Request(index, 160, 161, range(9))) for index in range(130)]
    assert choices[:66] == [0] * 65 + [1] and router.open == [65, 65]


@pytest.mark.parametrize(
    "fleet", [{"replicas": 2, "router": "least_loaded"}, {"replicas": 2}, {"data_parallel_size": 2}]
)
def test_balancing_keeps_short_requests_away_from_a_long_one(fleet):
    load = replay((0, 50, 2000, ()), *[(1 + index / 2, 50, 5, ()) for index in range(6)])
    long, *short = [call.engine for call in play(SERVER.replace(**fleet), load).calls]
    assert short == [1 - long] * 6


def test_vllms_balancer_shares_out_ties_and_shuns_a_queue_at_a_full_cache():
    engines = cluster_for(SERVER.replace(data_parallel_size=2), CHAT).engines
    balancer, request, scheduler = DataParallel(engines), Request(0, 9, 10), engines[0].scheduler
    assert [balancer.route(request) for _ in range(4)] == [0, 1, 0, 1]
    balancer.open[1] += 2
    scheduler.waiting.append(request)
    assert balancer.policy(request) == 0
    scheduler.pool.num_free_blocks = 0
    assert balancer.policy(request) == 1


def test_a_fleets_run_adds_up_its_engines_and_survives_storage(tmp_path):
    server = SERVER.replace(replicas=2, router="prefix", data_parallel_size=2, kv_offloading_size=1)
    run = simulate(server, Mix(chat=CHAT.replace(think_time=0.1), long=Load(9, 900, requests=8)))
    assert run.provenance.hardware.startswith("4 ") and "vllm serve" in run.provenance.command
    assert 12 < run.metrics.running.max() <= 20 and 0 < run.metrics.kv_cache_usage.max() < 1
    Runs([run]).save(tmp_path / "run.parquet")
    (again,) = read_runs(tmp_path / "run.parquet")
    assert (again.server, again.load, again.summary()) == (server, run.load, run.summary())


def test_offloading_recovers_hits_only_when_it_is_larger_than_the_gpus_cache():
    small, load = SERVER.replace(num_gpu_blocks_override=300), CHAT.replace(think_time=5)
    load = load.replace(concurrency=24)
    without, most = hit_rate(small, load), hit_rate(SERVER, load)
    assert without < 0.1 and most > 0.5
    assert hit_rate(small.replace(kv_offloading_size=150 * BLOCK_GIB), load) < 0.1
    large = small.replace(kv_offloading_size=64)
    assert 0.8 * most < hit_rate(large, load) < most  # the last reply is not in CPU memory
    assert simulate(large, load).summary()["prefix_cache_hit_rate"] < 0.1


def test_a_prompt_comes_back_from_cpu_memory_at_the_host_links_rate(monkeypatch):
    server = SERVER.replace(num_gpu_blocks_override=260, kv_offloading_size=8)
    first = (4001, 1, tuple(range(250)))
    load = replay((0, *first), (5, 4090, 1, ()), (10, *first))

    def waits(gb_s):
        monkeypatch.setattr(connectors, "host_gb_s", lambda gpu: gb_s)
        return [call.first_token - call.sent for call in play(server, load).calls]

    fast, slow = waits(50), waits(1)
    loaded = play(server, load).samples[-1].external_prefix_cache_hits
    assert 3900 < loaded <= 4000 and fast[2] < fast[0] / 2 and fast[0] == slow[0]
    assert slow[2] - fast[2] == pytest.approx(loaded * 2**17 * (1 / 1e9 - 1 / 50e9))


def test_a_copy_from_cpu_memory_waits_for_the_steps_already_launched(monkeypatch):
    server = SERVER.replace(num_gpu_blocks_override=280, kv_offloading_size=8)
    first = (4001, 1, tuple(range(250)))
    load = replay((0, *first), (3, 4090, 1, ()), (6, 4090, 1, ()), (9.5, 16, 200, ()), (10, *first))
    monkeypatch.setattr(connectors, "host_gb_s", lambda gpu: 1e6)

    *_, streaming, returning = play(server, load).calls
    monkeypatch.setattr(connectors.Offloading, "waits_for_gpu", False)
    *_, at_once = play(server, load).calls

    step = streaming.token_times[2] - streaming.token_times[1]
    assert returning.first_token - at_once.first_token == pytest.approx(2 * step, rel=0.1)


def test_disaggregation_pays_for_its_transfer_before_the_first_token(monkeypatch):
    def wait(gb_s):
        monkeypatch.setattr(connectors, "network_gb_s", lambda gpu: gb_s)
        (call,) = play(SERVER.replace(prefill_replicas=1), Load(2048, 9, requests=1)).calls
        return call.first_token

    assert wait(1) - wait(2) == pytest.approx(2048 * 2**17 / 2e9)
    assert wait(1e6) > play(SERVER, Load(2048, 9, requests=1)).calls[0].first_token


def test_disaggregation_keeps_long_prompts_out_of_the_streams():
    load = Load(4000, 90, requests=60, rate=5)
    together, apart = (
        simulate(SERVER.replace(**fleet), load).summary()["p99_itl_ms"]
        for fleet in ({"replicas": 2, "router": "least_loaded"}, {"prefill_replicas": 1})
    )
    assert apart < together / 3


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"kv_offloading_size": 8}, "KV offloading"),
        ({"prefill_replicas": 1}, "disaggregated"),
        ({"model": "qwen3-30b-a3b", "data_parallel_size": 2}, "data parallelism with experts"),
    ],
)
def test_what_was_never_measured_says_so(changes, words):
    run = simulate(SERVER.replace(**changes), Load(64, 4))
    assert run.provenance.accuracy == "not calibrated"
    assert any(f"not calibrated for {words}" in note for note in run.notes)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"replicas": (1, 2)}, "autoscaler"),
        ({"replicas": 10**9}, "at most 4,096 engines"),
        ({"kv_offloading_size": 8, "prefill_replicas": 1}, "replace the connector"),
        ({"kv_offloading_size": 8, "enable_prefix_caching": False}, "only with prefix caching"),
        ({"kv_offloading_size": 8, "vllm_version": "0.9.2"}, "arrived in 0.11.1"),
        ({"engine": "v0", "vllm_version": None, "prefill_replicas": 1}, "on V1"),
    ],
)
def test_a_fleet_that_is_not_modelled_is_refused(changes, words):
    with pytest.raises(TunelabError, match=words):
        simulate(SERVER.replace(**changes), Load(64, 4))


def test_a_table_of_steps_is_for_one_engine():
    with pytest.raises(TunelabError, match="one engine"):
        simulate_steps(SERVER.replace(data_parallel_size=2), Load(64, 4))


WITHOUT_TABLES = """
import sys
sys.modules.update(numpy=None, pandas=None)  # so that importing either fails
from tunelab import Load, Server
from tunelab.simulator.playback import playback_of
from tunelab.simulator.setups import prepare

server = Server("llama-3.1-8b", replicas=2, router="prefix")
load = Load((9, 99), 5, rate=9, requests=6)
setup = prepare(server, load, "h100", None)
playback = playback_of(setup.config, setup.constants, load)
print([len(call.token_times) for call in playback.calls], playback.samples[-1].generation_tokens)
"""


def test_the_core_runs_without_numpy_and_pandas():
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_TABLES], text=True)
    assert printed == "[5, 5, 5, 5, 5, 5] 30\n"


def test_the_docs_give_the_error_on_recorded_conversations():
    benchmark = runpy.run_path(DATA.parent / "benchmarks/fleet_error.py")
    conversations = [read_runs(path) for path in named_in(benchmark["CONVERSATIONS"])]
    for table in ("hit_rate_table", "round_robin_table", "offloading_table"):
        assert "\n".join(benchmark[table](conversations)) in benchmark["PAGE"].read_text()
