"""Experts, windows, latent attention and recurrent layers in the simulator."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import warned
from tunelab import Load, Server, TunelabError, memory, model_shape, simulate
from tunelab.simulator.cache_layout import cache_layout
from tunelab.simulator.cluster import Cluster
from tunelab.simulator.launches import Launches
from tunelab.simulator.layer_costs import Work
from tunelab.simulator.setups import prepare
from tunelab.specs.layers import Attention, Experts, Recurrent

CHAT = Load(512, 64)
EXPERTS = Experts(count=1, hidden_size=8, width=8, experts=128, per_token=8)
MODELS = (
    *("llama-3.1-8b", "qwen3-30b-a3b", "gpt-oss-20b", "gemma-3-27b"),
    *("deepseek-v2-lite", "qwen3.5-27b"),
)
NGRAM = {"method": "ngram", "num_speculative_tokens": 3, "synthetic_acceptance_length": 2.3}


def tpot(model, users, load=CHAT, **settings):
    run = simulate(
        Server(model, **settings), load.replace(concurrency=users), vllm_version="current"
    )
    return run.summary()["median_tpot_ms"]


def attention(count, window=None):
    sizes = {"hidden_size": 8, "heads": 1, "kv_heads": 1, "head_dim": 1, "value_dim": 1}
    return Attention(count=count, window=window, **sizes)  # 4 bytes a token in each layer


@pytest.mark.parametrize("tokens", [1, 8, 32, 128])
def test_the_experts_touched_are_what_random_routing_touches(tokens):
    picks = np.random.default_rng(0).random((400, tokens, 128)).argsort()[:, :, :8]
    counted = np.mean([len(np.unique(batch)) for batch in picks])
    assert EXPERTS.touched(tokens) == pytest.approx(counted, rel=0.01)


def test_few_active_parameters_beat_a_dense_model_for_one_user_and_lose_for_thirty():
    assert tpot("qwen3-30b-a3b", 1) < tpot("llama-3.1-8b", 1)
    assert tpot("qwen3-30b-a3b", 30) > 1.5 * tpot("llama-3.1-8b", 30)


@pytest.mark.parametrize("gpu", ["h100", "h200"])
def test_fp8_experts_read_a_long_prompt_sooner_than_16_bit_ones(gpu):
    def ttft(quantization):
        server = Server("qwen3-30b-a3b", quantization=quantization)
        return simulate(server, Load(8000, 2), gpu=gpu).summary()["median_ttft_ms"]

    assert ttft("fp8") < ttft(None)


@pytest.mark.parametrize(
    ("model", "gpu", "constant", "layers", "in_pieces_too"),
    [
        ("deepseek-v2-lite", "h200", "latent_launch_us", 27, True),
        ("deepseek-v2-lite", "h200", "shared_expert_launch_us", 26, False),
        ("qwen3-30b-a3b", "h200", "shared_expert_launch_us", 0, False),
        ("gpt-oss-20b", "h200", "mxfp4_launch_us", 24, False),
        ("gpt-oss-20b", "b200", "mxfp4_launch_us", 0, False),  # it has fp4 arithmetic
    ],
)
def test_a_launch_costs_the_cpu_where_no_graph_holds_it(
    model, gpu, constant, layers, in_pieces_too
):
    setup = prepare(Server(model), CHAT, gpu, "current")

    def added_ms(tokens):
        work = Work(1, tokens, tokens, tokens, prompt_pairs=tokens if tokens > 1 else 0)
        both = (replace(setup.constants, **{constant: us}) for us in (0, 1000))
        free, costly = (Launches(setup.config, each).seconds(work) for each in both)
        return round(1000 * (costly - free))

    assert [added_ms(tokens) for tokens in (1, 100, 9000)] == [0, layers * in_pieces_too, layers]


def test_routing_is_uniform_unless_told_otherwise():
    command = "VLLM_MOE_ROUTING_SIMULATION_STRATEGY=uniform_random vllm serve Qwen/Qwen3-30B-A3B"
    server = Server.from_command(command)
    assert server.moe_routing == "uniform_random" and server.command() == command
    uniform = tpot("qwen3-30b-a3b", 32)
    assert tpot("qwen3-30b-a3b", 32, moe_routing="uniform_random") == uniform
    assert tpot("qwen3-30b-a3b", 32, moe_routing=0.25) < 0.7 * uniform
    with pytest.raises(TunelabError, match="share of the experts"):
        Server("qwen3-30b-a3b", moe_routing=25)


def test_expert_parallelism_holds_as_much_and_waits_for_the_busiest_gpu():
    sliced = Server("qwen3-30b-a3b", tensor_parallel_size=4)
    dealt = Server.from_command("vllm serve Qwen/Qwen3-30B-A3B -tp 4 -ep")
    one, other = (simulate(server, CHAT.replace(concurrency=1)) for server in (sliced, dealt))
    assert one.provenance.settings.weights_gib == other.provenance.settings.weights_gib
    assert one.summary()["median_tpot_ms"] < other.summary()["median_tpot_ms"]
    with pytest.raises(TunelabError, match="has no experts"):
        simulate(Server("llama-3.1-8b", enable_expert_parallel=True), CHAT)


def test_a_window_stops_growing():
    cache = cache_layout([attention(2), attention(2, window=32)], None, 16)
    assert (cache.token_bytes, cache.windows) == (8, ((32, 8),))
    assert cache.request_bytes(16) == 16 * 8 + (16 + 16) * 8
    assert cache.request_bytes(1600) == 1600 * 8 + (32 + 16) * 8


def test_kinds_of_layer_are_padded_to_whole_groups():
    """Gemma 3 27B's 52 windowed layers take the room of 60, in groups as large as its 10 others."""
    cache = cache_layout([attention(10), attention(52, window=1024)], None, 16)
    assert (cache.token_bytes, cache.windows, cache.page_bytes) == (40, ((1024, 240),), 16 * 40)


def test_blocks_grow_until_one_holds_a_state():
    sizes = {"heads": 1, "projection_width": 8, "conv_values": 5, "state_value_bytes": 4}
    recurrent = Recurrent(count=3, hidden_size=8, state_values=60, **sizes)  # 250 bytes a layer
    cache = cache_layout([attention(1), recurrent], None, 16)
    assert (cache.block_size, cache.state_bytes) == (64, 3 * 256)
    assert cache.request_bytes(65, states=2) == 128 * 4 + 2 * 3 * 256


def test_latent_attention_is_cached_whole_on_every_rank():
    shape = model_shape("deepseek-v3")
    assert {memory.kv_bytes_per_token(shape, ranks=ranks) for ranks in (1, 8)} == {61 * 576 * 2}


@pytest.mark.parametrize("model", ["gemma-3-27b", "qwen3.5-27b"])
def test_as_many_requests_run_as_the_cache_has_room_for(model):
    server, load = Server(model, max_model_len=4096), Load(3000, 500, requests=200)
    room = prepare(server, load, "h100", None, 10**6).config.requests_that_fit(3250)
    assert simulate(server, load).metrics.running.max() == pytest.approx(room, rel=0.2)


def test_a_long_context_costs_a_windowed_model_less_than_its_cache_suggests():
    def slope(model):  # in ms for each byte that a token would add with no window
        short, long = (tpot(model, 1, Load(length, 32)) for length in (2000, 30_000))
        return (long - short) / memory.kv_bytes_per_token(model_shape(model))

    assert slope("gemma-3-27b") / slope("llama-3.1-8b") == pytest.approx(10 / 62, rel=0.1)


@pytest.mark.parametrize(
    ("server", "gpu", "version"),
    [
        (Server("llama-3.1-8b"), "h100", "0.9.2"),
        (Server("llama-3.1-8b"), "b200", "0.36.0"),
        (Server("gpt-oss-20b"), "h100", "0.36.0"),
        (Server("llama-3.1-8b", speculative_config=NGRAM), "h100", "0.36.0"),
    ],
)
def test_what_0_9_2_lacks_is_answered_for_the_current_release(server, gpu, version):
    assert simulate(server, CHAT, gpu=gpu).provenance.settings.vllm_version == version


@pytest.mark.parametrize(
    ("model", "what"),
    [
        ("qwen3-30b-a3b", "experts"),
        ("gemma-3-27b", "sliding windows"),
        ("deepseek-v2-lite", "latent attention"),
        ("qwen3.5-27b", "recurrent layers"),
    ],
)
def test_a_kind_of_layer_that_was_never_measured_says_so(model, what):
    run = simulate(Server(model), CHAT, vllm_version="0.26.0")
    assert run.provenance.accuracy == "not calibrated" and warned(run, what)


@st.composite
def deployments(draw):
    model, ranks = draw(st.sampled_from(MODELS)), draw(st.sampled_from([1, 2, 4]))
    has_experts, quantised = model_shape(model).has_experts, model_shape(model).quantization
    server = Server(
        model,
        tensor_parallel_size=ranks,
        max_model_len=8192,
        quantization=None if quantised else draw(st.sampled_from([None, "fp8"])),
        max_num_batched_tokens=draw(st.sampled_from([256, 2048, 8192])),
        kv_cache_dtype=draw(st.sampled_from([None, "fp8"])),
        kv_cache_memory_bytes=draw(st.sampled_from([None, 5 * 2**30])),
        enable_expert_parallel=has_experts and draw(st.booleans()),
        speculative_config=draw(st.sampled_from([None, NGRAM])),
    )
    prompts = (1, draw(st.integers(1, 6000)))
    load = Load(prompts, (1, 40), requests=draw(st.integers(1, 40)), seed=draw(st.integers(0, 9)))
    gpu = draw(st.sampled_from(["h100", "h200", "b200"]))
    return prepare(server, load, gpu, "current", 10**6), load


@settings(max_examples=80)
@given(deployments(), st.booleans())
def test_no_step_beats_the_bandwidth_or_the_arithmetic_and_every_block_comes_back(case, strides):
    setup, load = case
    config, cluster = setup.config, Cluster(setup.config, setup.constants, load, strides=strides)
    gpu, layers, pool = config.gpu, config.shape.layers, cluster.engines[0].scheduler.pool
    peak_flops = 1e12 * max(gpu.bf16_tflops, gpu.fp8_tflops if config.quantization else 0)
    # Whatever the routing, a step reads the weights of one token, and every request's cache.
    weights = sum(group.active_parameters * group.stored.bytes_per_weight for group in layers)
    for step in cluster.steps():
        each_step = (step.end - step.start) / step.steps
        read = weights + len(step.batch) * sum(group.state_bytes for group in layers)
        for group in layers:
            window = getattr(group, "window", None) or config.max_model_len
            cached = sum(min(request.num_computed_tokens, window) for request in step.batch)
            read += cached * memory.cache_bytes(group, config.server.kv_cache_dtype)
        tokens = sum(request.num_scheduled_tokens for request in step.batch)
        assert each_step >= read / (gpu.bandwidth_gb_s * 1e9)
        assert each_step >= 2 * tokens * sum(g.active_parameters for g in layers) / peak_flops
        assert tokens <= config.max_num_batched_tokens and pool.num_free_blocks >= 0
    assert cluster.samples()[-1].generation_tokens == sum(
        c.output_tokens for c in cluster.clients.calls
    )
    assert pool.num_free_blocks == pool.num_blocks


@pytest.mark.parametrize(
    ("gpu", "version", "settings", "tokens"),
    [
        ("h100", "0.36.0", {}, 512),
        ("h100", "0.36.0", {"max_num_seqs": 64}, 128),
        ("h100", "0.19.0", {"max_num_seqs": 64, "max_cudagraph_capture_size": 2048}, 2048),
        ("h100", "0.36.0", {"max_cudagraph_capture_size": 2048, "enforce_eager": True}, 0),
        ("b200", "0.27.0", {}, 512),
        ("b200", "0.28.0", {}, 1024),
        ("b300", "0.35.0", {"max_num_seqs": 64}, 8192),
        ("b200", "0.36.0", {"max_cudagraph_capture_size": 256}, 256),
        ("rtx-pro-6000", "0.36.0", {}, 512),
    ],
)
def test_the_largest_cuda_graph_is_vllms(gpu, version, settings, tokens):
    setup = prepare(Server("llama-3.1-8b", **settings), CHAT, gpu, version)
    assert setup.config.max_cudagraph_tokens == tokens


@pytest.mark.parametrize(
    ("gpu", "settings", "tokens"),
    [
        ("h200", {"max_num_seqs": 64}, 1024),  # as in our logs of it
        ("h200", {"max_cudagraph_capture_size": 256}, 256),
        ("b200", {}, 8192),
    ],
)
def test_gpt_oss_has_larger_cuda_graphs(gpu, settings, tokens):
    setup = prepare(Server("gpt-oss-20b", **settings), CHAT, gpu, "0.36.0")
    assert setup.config.max_cudagraph_tokens == tokens


def test_a_prompt_that_fits_a_cuda_graph_starts_sooner_on_a_small_model():
    def ttft(size):
        server = Server("qwen2.5-1.5b", max_cudagraph_capture_size=size)
        return simulate(server, Load(1000, 4)).summary()["median_ttft_ms"]

    assert ttft(2048) < 0.7 * ttft(512) and ttft(992) == ttft(512)
