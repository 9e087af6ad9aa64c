"""Speculative decoding: reading vLLM's configuration, and simulating it."""

import json

import pytest

from helpers import tunelab, warned
from test_simulator import LLAMA as LLAMA_CONFIG
from tunelab import Lab, Load, Runs, Server, TunelabError, read_runs, simulate, simulate_steps
from tunelab.paths import cache_dir
from tunelab.simulator.cluster import Cluster
from tunelab.simulator.setups import prepare

LLAMA = Server("llama-3.1-8b", max_model_len=8192, vllm_version="current")
ONE_USER = Load(512, 201, concurrency=1)
NGRAM = {"method": "ngram", "num_speculative_tokens": 3}


def drafting(length=2.5, **keys):
    return LLAMA.replace(speculative_config=NGRAM | {"synthetic_acceptance_length": length} | keys)


@pytest.fixture
def eagle(tmp_path):
    (tmp_path / "draft.json").write_text(json.dumps(LLAMA_CONFIG | {"num_hidden_layers": 1}))
    return drafting(method="eagle", model=str(tmp_path / "draft.json"))


def figure(server, name, load=ONE_USER):
    return simulate(server, load).summary()[name]


@pytest.mark.parametrize(
    "flags",
    [
        """--speculative-config '{"num_speculative_tokens": 3, "method": "ngram"}'""",
        """--speculative_config='{"method":"ngram","num_speculative_tokens":3}'""",
        "--speculative-config.method ngram -sc.num_speculative_tokens=3",
    ],
)
def test_every_spelling_is_one_server_whose_command_reads_back(flags):
    server = Server.from_command(f"vllm serve meta-llama/Llama-3.1-8B-Instruct {flags}")
    assert server == Server("llama-3.1-8b", "auto", speculative_config=NGRAM)
    assert Server.from_command(server.command()) == server


def test_it_may_still_be_given_in_extra_args():
    old = Server("gpt2", extra_args=["--speculative-config", json.dumps(NGRAM)])
    assert old == Server("gpt2", speculative_config=NGRAM)


def test_a_step_verifies_every_draft_and_yields_the_acceptance_length():
    steps = simulate_steps(drafting(), ONE_USER.replace(requests=1))
    assert steps.tokens.tolist() == [512, *[4] * 80]  # 200 tokens after the first, 2.5 at a time
    run = simulate(drafting(), ONE_USER)
    summary = run.summary()
    assert summary["total_output_tokens"] == run.metrics.generation_tokens.iloc[-1] == 402
    assert summary["mean_itl_ms"] / summary["mean_tpot_ms"] == pytest.approx(2.5)
    assert warned(run, "acceptance length of 2.5") and run.provenance.accuracy == "not calibrated"


def test_rates_are_chances_that_a_draft_and_all_before_it_are_kept():
    by_rates = drafting(None, synthetic_acceptance_rates=[0.8, 0.5, 0.2])
    assert figure(by_rates, "mean_e2el_ms") == pytest.approx(figure(drafting(2.5), "mean_e2el_ms"))


def test_an_eagle_draft_takes_one_layer_of_memory_and_no_embeddings(eagle):
    """vLLM 0.36.0 logged 15.46 GiB of weights, and 921,600 tokens, for this server on an H200."""
    logged = simulate(eagle, ONE_USER, gpu="h200").provenance.settings
    assert logged.weights_gib == pytest.approx(15.46, rel=0.005)
    assert logged.kv_cache_gib * 2**30 / logged.kv_cache_tokens == pytest.approx(
        33 * 4096, rel=1e-3
    )
    assert logged.kv_cache_tokens == pytest.approx(921_600, rel=0.03)


def test_it_gains_for_one_user_and_loses_when_arithmetic_or_acceptance_runs_out(eagle):
    def gain(length, load):
        config = json.loads(eagle.speculative_config) | {"synthetic_acceptance_length": length}
        with_drafts = figure(eagle.replace(speculative_config=config), "output_throughput", load)
        return with_drafts / figure(LLAMA, "output_throughput", load)

    assert 1.6 < gain(2.5, ONE_USER) < 2.5
    assert gain(1.5, Load(2048, 128, concurrency=256)) < 1 < gain(1.5, ONE_USER)
    assert gain(1, ONE_USER) < 0.9


def test_a_whole_draft_model_and_a_built_in_layer_take_their_own_memory():
    def more_gib(server, **keys):
        both = server, server.replace(speculative_config=drafting(**keys).speculative_config)
        plain, drafted = (simulate(each, ONE_USER, gpu="b200").provenance.settings for each in both)
        return drafted.weights_gib - plain.weights_gib

    qwen = Server("qwen2.5-7b")
    assert more_gib(qwen, method=None, model="qwen2.5-0.5b") == pytest.approx(0.92, abs=0.02)
    deepseek = Server("deepseek-v3", tensor_parallel_size=8)  # 11.6 billion more weights, in fp8
    assert more_gib(deepseek, method="deepseek_mtp") == pytest.approx(11.6e9 / 8 / 2**30, rel=0.05)


@pytest.mark.parametrize("blocks", [None, 12])
def test_strides_give_what_single_steps_give(blocks):
    server = drafting(2.3).replace(max_model_len=256, num_gpu_blocks_override=blocks)
    load = Load((20, 99), (50, 150), rate=10)
    setup, ends, counts = prepare(server, load, "h100", None, 10**6), [], []
    for strides in (True, False):
        steps = list(Cluster(setup.config, setup.constants, load, strides=strides).steps())
        ends.append({request.index: step.end for step in steps for request in step.batch})
        counts.append(len(steps))
    assert ends[0] == pytest.approx(ends[1], abs=0.002) and counts[0] < counts[1] / 2


@pytest.mark.parametrize(
    ("server", "words"),
    [
        (lambda: drafting(None), "depends on your text.*synthetic_acceptance_length"),
        (lambda: drafting(4.1), "from 1 to 4"),
        (lambda: drafting("2"), "from 1 to 4"),
        (lambda: drafting(synthetic_acceptance_rates=[1, 1, 1]), "not both"),
        (lambda: drafting(None, synthetic_acceptance_rates=[0.5, 0.6, 0.1]), "from 1 down to 0"),
        (lambda: drafting(None, synthetic_acceptance_rates=[0.5]), "lists 3 chances"),
        (lambda: drafting(num_speculative_tokens=0), "num_speculative_tokens"),
        (lambda: drafting(method="medusa"), "not 'medusa'"),
        (lambda: drafting(method="eagle"), 'needs a "model"'),
        (lambda: drafting(method="eagle", model="qwen2.5-7b"), "hidden_size of 3584"),
        (lambda: drafting(method="mtp"), "no multi-token-prediction layer"),
        (lambda: drafting().replace(vllm_version=None, engine="v0"), "of V1"),
        (lambda: LLAMA.replace(speculative_config="{method: ngram}"), "single quotes"),
    ],
)
def test_what_cannot_be_simulated_says_why(server, words):
    with pytest.raises(TunelabError, match=words):
        simulate(server(), ONE_USER)


def test_a_key_that_is_not_modelled_is_named():
    assert warned(simulate(drafting(enforce_eager=True), ONE_USER), "config.enforce_eager")


def test_predict_takes_vllm_s_flag_and_its_result_opens_again(eagle, tmp_path):
    load = ["--input-tokens", 64, "--output-tokens", 26, "--requests", 2, "--concurrency", 1]
    server = ["--model", "llama-3.1-8b", "--speculative-config", eagle.speculative_config]
    done = tunelab("predict", *server, *load, "--json", "--out", tmp_path / "run.parquet")
    printed, saved = json.loads(done.stdout), read_runs(tmp_path / "run.parquet")
    assert printed["provenance"]["settings"]["vllm_version"] == "0.36.0" and not done.stderr
    assert (
        isinstance(saved, Runs) and saved[0].server.speculative_config == eagle.speculative_config
    )
    assert saved[0].summary()["mean_tpot_ms"] == pytest.approx(printed["mean_tpot_ms"])


def test_a_random_weight_draft_is_one_layer_when_simulated_and_when_served(eagle, stub):
    named = drafting(method="eagle", model="random-weights/llama-3.1-8b-eagle")
    assert figure(named, "median_tpot_ms") == figure(eagle, "median_tpot_ms")
    stub.install("0.36.0-gpu")
    with Lab("live", weights="random") as lab:
        lab.launch(named)
    folders = (cache_dir() / "random-weights").glob("*/config.json")
    layers = {f.parent.name: json.loads(f.read_bytes())["num_hidden_layers"] for f in folders}
    assert layers == {"llama-3.1-8b": 32, "llama-3.1-8b-eagle": 1}
    with pytest.raises(TunelabError, match="no random-weight draft"):
        simulate(drafting(method="eagle", model="random-weights/gpt-oss-20b-eagle"), ONE_USER)
