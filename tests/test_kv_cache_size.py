"""The size of the weights and of the KV cache, across checkpoints, GPUs and releases."""

import json
import runpy

import pytest

from helpers import warned
from test_simulator import LLAMA as LLAMA_CONFIG
from tunelab import Load, Server, TunelabError, memory, model_shape, simulate
from tunelab.observe.log import read_settings
from tunelab.paths import DATA
from tunelab.releases.release import Release
from tunelab.simulator.startup import deploy
from tunelab.specs.gpus import find_gpu

LLAMA = Server("llama-3.1-8b", max_model_len=8192)
ON_A_4090 = {"gpu": "rtx-4090", "vllm_version": "0.19.0"}
MODELOPT = {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}


def started(server, **where):
    return simulate(server, Load(8, 2), **where)


def settings(server, **where):
    return started(server, **where).provenance.settings


def checkpoint(folder, inside=None, beside=None):
    (folder / "config.json").write_text(json.dumps(LLAMA_CONFIG | {"quantization_config": inside}))
    if beside:
        (folder / "hf_quant_config.json").write_text(json.dumps(beside))
    return LLAMA.replace(model=str(folder))


def test_published_logs_are_met_at_the_median_and_the_docs_give_the_error():
    benchmark = runpy.run_path(DATA.parent / "benchmarks/kv_cache_error.py")
    logs = benchmark["errors"]()
    assert benchmark["report"](logs) in (DATA.parent / "docs/simulator.md").read_text()
    for _, rows in logs.groupby("set"):
        assert rows.error.abs().median() <= 4 and (rows.error.abs() > 10).mean() <= 0.1
    by_size = logs.set_index("kv_tokens").error.abs()
    assert by_size[269_712] < 4 and by_size[93_872] < 4


def test_a_first_start_loses_cache_to_the_compiler_and_says_so():
    """41,408 tokens: casys-kaist/LLMServingSim, bench/examples/RTX4090/Llama-3.1-8B."""
    server = LLAMA.replace(max_model_len=32768, max_num_seqs=256)
    run = started(server, **ON_A_4090)
    assert run.provenance.settings.kv_cache_tokens == pytest.approx(41_408, rel=0.04)
    assert warned(run, "A second start")
    assert not warned(started(server.replace(enforce_eager=True), **ON_A_4090), "A second start")
    with pytest.raises(TunelabError, match=r"does not fit.*a second start"):
        started(server.replace(max_model_len=43_000), **ON_A_4090)


def test_a_small_cache_that_depends_on_flashinfer_says_so():
    server = Server("qwen2.5-7b", max_model_len=16384, gpu_memory_utilization=0.25)
    where = {"gpu": "a100", "vllm_version": "0.10.1.1"}
    assert warned(started(server, **where), "without FlashInfer")
    assert not warned(started(server.replace(gpu_memory_utilization=0.9), **where), "FlashInfer")


def test_from_0_34_the_cache_takes_the_whole_card_and_a_share_shrinks_it():
    """980,480 tokens were logged by 0.36.0 on an H200."""

    def tokens(share, version):
        server = LLAMA.replace(gpu_memory_utilization=share)
        return settings(server, gpu="h200", vllm_version=version).kv_cache_tokens

    assert tokens(None, "0.36.0") == pytest.approx(980_480, rel=0.02)
    assert tokens(0.95, "0.36.0") < tokens(None, "0.36.0")
    assert tokens(0.95, "0.33.0") > tokens(None, "0.33.0")


def test_a_suggested_length_leaves_a_margin():
    big = Server("qwen2.5-32b")
    lowered = settings(big)
    assert 0.85 < lowered.max_model_len / lowered.kv_cache_tokens <= 0.9
    with pytest.raises(TunelabError, match=f"would fit: max_model_len={lowered.max_model_len};"):
        started(big.replace(max_model_len=32768))


@pytest.mark.parametrize(
    "stored",
    [
        {"beside": {"producer": {"name": "modelopt"}, "quantization": MODELOPT}},
        {"inside": {"quant_method": "modelopt", **MODELOPT}},
        {"inside": {"quant_algo": "FP8", "kv_cache_scheme": {"type": "float", "num_bits": 8}}},
    ],
)
def test_a_modelopt_checkpoint_is_fp8_and_from_0_14_so_is_its_cache(tmp_path, stored):
    server = checkpoint(tmp_path, **stored)
    old, new = settings(server.replace(quantization="modelopt")), settings(server, **ON_A_4090)
    assert old.weights_gib == new.weights_gib == 8.46
    assert (old.kv_cache_dtype, new.kv_cache_dtype) == ("auto", "fp8")


@pytest.mark.parametrize(
    ("beside", "words"),
    [({"quantization": {"quant_algo": "INT3"}}, "INT3"), ([1], "not laid out")],
)
def test_a_checkpoint_of_unknown_width_is_refused(tmp_path, beside, words):
    with pytest.raises(TunelabError, match=words):
        started(checkpoint(tmp_path, beside=beside))


@pytest.mark.parametrize(
    ("name", "gib"),
    [("awq", 5.33), ("gptq_marlin", 5.33), ("int4", 5.33), ("fp8", 8.46), ("bfloat16", 14.96)],
)
def test_weights_are_sized_by_any_of_vllm_s_names(name, gib):
    assert round(memory.weight_bytes(model_shape("llama-3.1-8b"), name) / memory.GIB, 2) == gib


@pytest.mark.parametrize("size", [memory.weight_bytes, memory.kv_bytes_per_token])
@pytest.mark.parametrize("name", ["bitsandbytes", "int3", "fp8 "])
def test_a_name_of_unknown_width_is_never_taken_for_16_bits(size, name):
    with pytest.raises(TunelabError, match=repr(name)):
        size(model_shape("llama-3.1-8b"), name)


@pytest.mark.parametrize("device", ["CUDA", "cuda", "GPU"])
def test_a_v0_log_gives_its_blocks_and_its_whole_quantization(device):
    logged = read_settings(
        "INFO 01-01 00:00:00 llm_engine.py:1] Initializing a V0 LLM engine (v0.7.1) with config: "
        "max_seq_len=8000, quantization=compressed-tensors, enforce_eager=False\n"
        f"INFO 01-01 00:00:09 executor_base.py:1] # {device} blocks: 1000, # CPU blocks: 500\n"
    )
    assert (logged.kv_cache_tokens, logged.quantization) == (16_000, "compressed-tensors")


def test_a_length_past_the_model_s_own_needs_stretched_positions():
    yarn = ["--hf-overrides", '{"rope_scaling": {"rope_type": "yarn", "factor": 4}}']
    stretched = Server("qwen2.5-7b", max_model_len=65536, extra_args=yarn)
    assert settings(stretched).max_model_len == 65536 and not warned(started(stretched), "ignores")
    with pytest.raises(TunelabError, match="131072 positions"):
        started(stretched.replace(max_model_len=131073))


def test_a_hybrid_starts_only_with_a_block_for_each_sequence():
    """856 blocks: the fp8 checkpoint of this shape on an H100, in vllm-project/recipes, PR 551."""
    hybrid = Server("qwen3.5-27b", quantization="fp8", gpu_memory_utilization=0.95)
    run = started(hybrid, vllm_version="0.20.0")
    assert 0.8 * 856 < run.server.max_num_seqs <= 856 and warned(run, "default max_num_seqs")
    crowded = hybrid.replace(max_num_seqs=1024)
    with pytest.raises(TunelabError, match="lower max_num_seqs from 1024 to"):
        started(crowded, vllm_version="0.20.0")
    assert started(crowded, vllm_version="0.19.0").server.max_num_seqs == 1024
    assert started(crowded.replace(enforce_eager=True)).server.max_num_seqs == 1024


def test_a_hybrid_s_peak_holds_the_states_that_its_log_counts():
    """0.36.0 logged 1,571 blocks and a concurrency of 32.06, so 49 blocks for a request."""
    server = Server("qwen3.5-27b", max_model_len=32768, max_num_seqs=256)
    given = server.replace(num_gpu_blocks_override=1571)
    assert settings(given, gpu="h200").kv_cache_tokens == 1_050_582
    assert settings(given, gpu="h200", vllm_version="0.32.0").kv_cache_tokens > 1_050_582


def test_triton_s_kernels_for_a_gated_delta_net_take_memory_for_each_sequence():
    """0.36.0 logged 3.22 GiB allocated at the peak of its warm-up, with 256 sequences."""
    stock = Server("qwen3.5-27b", max_model_len=32768, max_num_seqs=256)
    triton = stock.replace(extra_args=["--gdn-prefill-backend", "triton"])

    def peak_gib(server, gpu="h200", version="0.36.0"):
        return deploy(server, find_gpu(gpu), Release(version)).working.step / memory.GIB

    assert peak_gib(triton) == pytest.approx(3.22, rel=0.05)
    assert peak_gib(stock) < peak_gib(triton.replace(max_num_seqs=64)) < peak_gib(triton)
    assert peak_gib(stock, "a100") == peak_gib(triton, "a100")
    assert peak_gib(stock, version="0.32.0") == peak_gib(triton, version="0.32.0")
    assert not warned(started(triton, gpu="h200"), "ignores")
    other = stock.replace(extra_args=["--gdn-prefill-backend", "cutedsl"])
    assert warned(started(other, gpu="h200"), "ignores")


def test_latent_attention_takes_memory_to_expand_eight_requests_of_context_or_64k_tokens():
    def step_bytes(length):
        server = Server("glm-4.7-flash", max_model_len=length)
        return deploy(server, find_gpu("h100"), Release("0.36.0")).working.step

    each_token = 2 * (20 * (192 + 256) + 576)  # 20 heads' keys and values, and the cached vector
    assert step_bytes(4096) - step_bytes(2048) == 8 * 2048 * each_token
    assert step_bytes(8192) == step_bytes(32768)


@pytest.mark.parametrize(("version", "tokens"), [("0.20.0", 6400), ("0.20.2", 6250)])
def test_the_logged_size_leaves_out_the_unused_end_of_each_request_s_last_block(version, tokens):
    server = Server("llama-3.1-8b", max_model_len=125, block_size=16, num_gpu_blocks_override=400)
    assert deploy(server, find_gpu("h100"), Release(version)).kv_cache_tokens == tokens


@pytest.mark.parametrize(
    ("model", "sequences", "logged_gib"),
    [("llama-3.1-8b", 1024, 0.65), ("qwen3-32b", 1024, 1.28), ("llama-3.1-8b", 16, 0.09)],
)
def test_cuda_graphs_take_memory_for_each_layer(model, sequences, logged_gib):
    def resident_gib(**settings):
        server = Server(model, max_model_len=8192, max_num_seqs=sequences, **settings)
        return deploy(server, find_gpu("h100"), Release("0.36.0")).working.resident / memory.GIB

    assert resident_gib() - resident_gib(enforce_eager=True) == pytest.approx(logged_gib, abs=0.06)
