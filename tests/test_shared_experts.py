"""Data-parallel engines of a model with experts, which share them and step together."""

import numpy as np
import pytest

from simulated_evidence import log_of, scrape_of
from tunelab import Load, Server, TunelabError, plan, simulate
from tunelab.simulator.setups import prepare
from tunelab.specs.trace import Arrival, Trace
from tunelab.triage.examination import examine
from tunelab.triage.identity import Given
from tunelab.triage.sources import read_sources

EXPERTS = Server("qwen3-30b-a3b", max_model_len=8192, vllm_version="current")
DENSE = EXPERTS.replace(model="llama-3.1-8b")


def config_of(server, **settings):
    return prepare(server.replace(**settings), Load(64, 4), "h100", None).config


@pytest.mark.parametrize("whole", [True, None])
@pytest.mark.parametrize(("ranks", "engines"), [(1, 4), (2, 2)])
def test_each_gpu_holds_its_share_of_the_experts_and_its_engines_other_layers(
    ranks, engines, whole
):
    experts = 48 * 128 * 3 * 2048 * 768 * 2  # layers, experts, matrices, their sides, and bytes
    alone = config_of(EXPERTS, tensor_parallel_size=ranks, enable_expert_parallel=whole)
    shared = config_of(alone.server, data_parallel_size=engines)
    assert alone.weight_bytes - shared.weight_bytes == experts / ranks - experts / 4
    assert shared.kv_bytes_per_token == alone.kv_bytes_per_token


def test_a_dense_models_engines_share_nothing():
    alone, several = (config_of(DENSE, data_parallel_size=size) for size in (1, 4))
    assert several.kv_cache_tokens == alone.kv_cache_tokens


def test_experts_that_cannot_be_sliced_can_be_dealt_out():
    with pytest.raises(TunelabError, match=r"sliced among 5 .* enable_expert_parallel"):
        config_of(EXPERTS, data_parallel_size=5)
    assert config_of(EXPERTS, data_parallel_size=5, enable_expert_parallel=True).kv_cache_tokens


def test_a_model_too_large_for_one_engines_gpus_fits_among_several():
    server = Server("deepseek-v3", data_parallel_size=8, enable_expert_parallel=True)
    found = plan(server, gpu="h200")
    assert found.options[0].gpus == 8 and "--tensor-parallel" not in found.options[0].command
    assert found.weights_gib == plan(Server("deepseek-v3"), gpu="h200").weights_gib


@pytest.mark.parametrize(("server", "stalls"), [(EXPERTS, True), (DENSE, False)])
def test_one_engines_long_prompt_stalls_the_others_only_if_they_share_experts(server, stalls):
    arrivals = (Arrival(0, 50, 400, ()), Arrival(0.5, 8000, 2, ()))
    run = simulate(server.replace(data_parallel_size=2), Load._replaying(Trace("t", arrivals, 16)))
    gaps = np.diff(run.table.chunk_s[0])
    assert (gaps.max() > 10 * np.median(gaps)) == stalls


def test_the_experts_that_a_step_reads_follow_from_every_engines_tokens():
    def step_ms(users):
        server = EXPERTS.replace(data_parallel_size=8, enable_expert_parallel=True)
        return simulate(server, Load(64, 200, concurrency=users)).summary()["median_itl_ms"]

    assert step_ms(8) > 1.1 * step_ms(1)  # though no engine has more than one request


@pytest.mark.parametrize(("server", "gpus"), [(EXPERTS, "4 x H100"), (DENSE, ": H100")])
def test_diagnose_simulates_every_engine_that_shares_experts(tmp_path, server, gpus):
    run = simulate(server, Load(256, (100, 300), concurrency=8, requests=200))
    start = log_of(run).replace("args: {", "args: {'data_parallel_size': 4, ")
    (path := tmp_path / "server.log").write_text(start + scrape_of(run))

    found = examine(read_sources([str(path)], 0), Given(model=server.model, gpu="h100"))

    assert any(gpus in note for note in found.notes if note.startswith("The simulation keeps"))
