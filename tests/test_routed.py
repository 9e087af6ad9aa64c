"""Replicas behind a router, and KV offloading, on the live target. vLLM is a stub throughout.

The tests that are marked `live` run the real vllm-router: `tunelab engine install --router`.
"""

import psutil
import pytest

from helpers import alive, eventually
from tunelab import Lab, Load, Server, TunelabError, simulate
from tunelab.client.endpoint import Endpoint
from tunelab.client.runner import measure
from tunelab.course import recorder
from tunelab.lab.experiments import Measurement
from tunelab.lab.host import local_host
from tunelab.lab.recordings import Recordings
from tunelab.launch import router
from tunelab.observe.metrics import parse_metrics
from tunelab.specs.hardware import Gpu, Machine

PAIR = Server("qwen2.5-0.5b", load_format="dummy", replicas=2, router="prefix", block_size=16)
CHAT = Load(160, 16, api="chat", turns=4, think_time=0.1, rate=100, requests=160)


def machine(gpus):
    return Machine("Linux", "x86_64", "a CPU", 2, gpus * (Gpu("H100", 79.6, 9.0, "580"),))


def recorded(server, load, folder, monkeypatch):
    work = {server: [Measurement(server, load, 1)]}
    progress = recorder.record(work, Recordings(folder), local_host("path"))
    assert (progress.recorded, progress.errors) == (1, [])
    monkeypatch.setenv("TUNELAB_RECORDINGS", str(folder))
    return Lab("recorded").sweep(server, load, repeats=1)[0]


def short_routed_run():
    with Lab("live", vllm_version="path") as lab:
        (run,) = lab.sweep(PAIR, CHAT.replace(requests=8), repeats=1)
    return run


def test_the_replicas_counters_are_added_up(standin):
    used, idle = standin(), standin()
    load = Load(64, 4, prefix_tokens=32, requests=8)
    run = measure(Endpoint(used.url), load, probe=(used.url, idle.url))
    assert run.summary()["prefix_cache_hit_rate"] == 0.5
    assert run.metrics.generation_tokens.iloc[-1] == 2 * 500 + 9 * 4
    mute = standin(metrics=False)  # half a fleet's counters would be a wrong number
    run = measure(Endpoint(used.url), load, probe=(used.url, mute.url))
    assert run.summary()["prefix_cache_hit_rate"] is None


def test_each_replica_gets_its_own_cards_or_cores(monkeypatch):
    def places(server, gpus):
        return [v for n in range(2) for v in router.placed(server, machine(gpus), n).values()]

    assert places(PAIR, 1) == ["0", "0"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    assert places(PAIR.replace(tensor_parallel_size=2), 4) == ["4,5", "6,7"]
    monkeypatch.setattr(router, "usable_cores", lambda: [0, 1, 2, 3])
    assert places(PAIR, 0) == ["0,2", "1,3"]


@pytest.mark.parametrize(
    ("gpus", "settings", "words"),
    [
        (1, {"router": "least_loaded"}, "can only be simulated"),
        (1, {"gpu_memory_utilization": 0.6}, "too much for each"),
        (2, {"tensor_parallel_size": 2}, "need 4 GPUs"),
        (4, {"data_parallel_size": 2}, "a replica is one engine"),
        (0, {"replicas": 3}, "needs a core"),
        (1, {}, "engine install --router"),
    ],
)
def test_a_fleet_that_cannot_run_is_refused(gpus, settings, words, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(TunelabError, match=words):
        router.adapt(PAIR.replace(**settings), machine(gpus))


@pytest.mark.parametrize(("mode", "words"), [("", "did not start"), ("v1_too_long", "exited")])
def test_a_start_that_fails_leaves_no_process(mode, words, stub, tmp_path):
    (broken := tmp_path / "bin/vllm-router").write_text("#!/bin/sh\nexit 1\n")
    broken.chmod(0o755)
    stub.gpus(2)
    stub.set(mode=mode)
    with pytest.raises(TunelabError, match=words):
        Lab("live").launch(PAIR)
    assert stub.pids() and alive(stub.pids()) == []


def test_an_offloading_server_records_its_hits_and_copy_rate(stub, tmp_path, monkeypatch):
    stub.set(version="0.36.0")
    server = Server("qwen2.5-0.5b", kv_offloading_size=4)
    run = recorded(server, Load(64, 2, prefix_tokens=32, requests=4), tmp_path, monkeypatch)
    assert run.summary()["prefix_cache_hit_rate"] == 0.5
    assert run.summary()["external_prefix_cache_hit_rate"] == 0.25
    assert run.summary()["kv_offload_load_gb_s"] == pytest.approx(30)


def test_the_external_counters_have_vllms_names(samples):
    row = parse_metrics((samples / "vllm_metrics_0.36.0.txt").read_text())
    assert {"external_prefix_cache_queries", "external_prefix_cache_hits"} <= set(row)


def test_a_simulated_external_hit_rate_is_of_what_the_gpu_lacked():
    small = Server("llama-3.1-8b", max_model_len=2048, num_gpu_blocks_override=128, block_size=16)
    load = CHAT.replace(think_time=3, rate=20)
    assert simulate(small, load).summary()["external_prefix_cache_hit_rate"] is None
    run = simulate(small.replace(kv_offloading_size=8), load)
    last, rate = run.metrics.iloc[-1], run.summary()["external_prefix_cache_hit_rate"]
    lacked = last.prefix_cache_queries - last.prefix_cache_hits
    assert 0.3 < rate == pytest.approx(last.external_prefix_cache_hits / lacked)


@pytest.mark.live
def test_routing_by_prefix_recovers_the_hits_that_round_robin_loses(stub, tmp_path, monkeypatch):
    runs = {
        name: recorded(PAIR.replace(router=name), CHAT, tmp_path, monkeypatch)
        for name in ("round_robin", "prefix")
    }
    rates = {name: run.summary()["prefix_cache_hit_rate"] for name, run in runs.items()}
    kept_together = simulate(PAIR, CHAT).summary()["prefix_cache_hit_rate"]
    assert rates["prefix"] == pytest.approx(kept_together, abs=0.05)
    assert rates["round_robin"] < rates["prefix"] - 0.1
    notes = " ".join(runs["prefix"].provenance.adaptations)
    assert f"vllm-router {router.VERSION} --policy cache_aware" in notes and "shared a GPU" in notes
    assert len(stub.starts()) == 4 and alive(stub.pids()) == []


@pytest.mark.live
def test_a_current_release_is_started_so_that_the_router_can_read_its_prompts(stub):
    stub.set(version="0.36.0")
    run = short_routed_run()
    assert run.summary()["prefix_cache_hit_rate"] > 0.5
    assert "--enable-scale-out" in run.provenance.command


@pytest.mark.live
def test_the_fleet_listens_on_loopback_and_a_replicas_death_is_noticed(stub):
    host = local_host("path")
    serving = host.serve(PAIR)
    pids = serving.pids()
    sockets = [each for pid in pids for each in psutil.Process(pid).net_connections()]
    listening = [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]
    assert listening == 4 * ["127.0.0.1"]  # two replicas, the router, and its metrics
    psutil.Process(stub.starts()[0]["pids"][0]).kill()
    assert eventually(lambda: not host.is_running(PAIR), 10)
    with pytest.raises(TunelabError, match=r"replica has exited|crashed"):
        serving.check_workers()
    host.stop()
    assert alive(pids) == []


@pytest.mark.live
def test_a_run_that_the_router_could_not_route_by_prefix_is_refused(stub):
    stub.set(mode="no_tokenize")
    with pytest.raises(TunelabError, match="did not route this run by prefix"):
        short_routed_run()


@pytest.mark.live
def test_a_short_run_stands_if_only_its_first_prompt_was_routed_by_load(stub):
    stub.set(mode="cold_tokenizer")
    assert short_routed_run().summary()["prefix_cache_hit_rate"] > 0.5
