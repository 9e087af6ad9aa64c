"""Servers, models and GPUs as the simulator takes them, and its results as any other `Run`."""

import json
import re

import matplotlib.pyplot as plt
import pytest

from helpers import tunelab, warned
from tunelab import (
    Lab,
    Load,
    NoRecordingError,
    Runs,
    Server,
    TunelabError,
    plot,
    read_runs,
    simulate,
)
from tunelab.paths import DATA
from tunelab.specs.model_configs import find_model

V1 = Server("llama-3.1-8b", max_model_len=8192)
CHAT = Load(512, 128, concurrency=4)
FLAGS = ["--input-tokens", 512, "--output-tokens", 128, "--requests", 8, "--concurrency", 4]
LLAMA = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
}


@pytest.fixture
def config(tmp_path):
    def write(encoding="utf-8", **changes):
        (tmp_path / "config.json").write_text(json.dumps(LLAMA | changes), encoding=encoding)
        return V1.replace(model=str(tmp_path / "config.json"))

    return write


def tpot(server, load=CHAT, **where):
    return simulate(server, load, **where).summary()["median_tpot_ms"]


def test_the_kv_cache_and_defaults_match_every_gpu_log():
    starts = [json.loads(path.read_bytes()) for path in DATA.glob("**/start-*.json")]
    starts = [each for each in starts if not each["provenance"]["hardware"].startswith("CPU")]
    starts = [each for each in starts if "replicas" not in each["experiment"]["server"]]
    # A start on a shared card was given less than the KV cache that it would have alone.
    starts = [each for each in starts if not each["experiment"].get("shared")]
    assert len(starts) > 15
    weights_missed = []
    for start in starts:
        logged, server = start["provenance"]["settings"], Server(**start["experiment"]["server"])
        server = server.replace(offline=False)  # this does not change its memory
        server = server.replace(load_format="dummy")  # which has no picture encoder
        where = {"gpu": start["provenance"]["hardware"], "vllm_version": logged["vllm_version"]}
        run = simulate(server, Load(8, 2), **where)
        predicted = vars(run.provenance.settings)
        off = predicted["kv_cache_tokens"] / logged["kv_cache_tokens"] - 1
        assert abs(off) <= (0.01 if server.shape.plain else 0.03), server
        if abs(off := predicted["weights_gib"] / logged["weights_gib"] - 1) > 0.01:
            weights_missed.append(f"{run.provenance.model}, by {off:.1%}")
        for name in ("max_num_batched_tokens", "enable_chunked_prefill", "enable_prefix_caching"):
            assert predicted[name] == logged[name], server
    page = " ".join((DATA.parent / "docs/simulator.md").read_text().split())
    assert f"The weights are within 1%, except for {' and '.join(sorted(weights_missed))}." in page


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_gives_what_the_built_in_shape_gives(config, tmp_path, encoding):
    server = config(encoding, sliding_window=4096, use_sliding_window=False, num_experts=None)
    assert tpot(server) == tpot(V1.replace(model=str(tmp_path))) == tpot(V1)
    assert "<YOUR_MODEL>" in simulate(server, CHAT).provenance.command


def test_gpt2s_own_field_names_are_read(tmp_path):
    fields = {"n_embd": 768, "n_head": 12, "n_layer": 12, "n_inner": None, "n_positions": 1024}
    (tmp_path / "g.json").write_text(
        json.dumps(fields | {"model_type": "gpt2", "vocab_size": 50257})
    )
    shape, _ = find_model(Server(str(tmp_path / "g.json")))
    assert shape.layer_parameters + shape.embedding_parameters == 84_934_656 + 38_597_376


@pytest.mark.parametrize(
    ("stored", "scheme"),
    [
        ({"quant_method": "fp8"}, "fp8"),
        ({"quant_method": "awq", "bits": 4}, "int4"),
        (
            {
                "quant_method": "compressed-tensors",
                "config_groups": {"group_0": {"weights": {"type": "int", "num_bits": 4}}},
            },
            "int4",
        ),
    ],
)
def test_a_quantised_checkpoint_says_how_it_is_stored(config, stored, scheme):
    assert find_model(config(quantization_config=stored))[1] == scheme


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "mamba"}, "'mamba'"),
        ({"quantization_config": {"quant_method": "gptq", "bits": 8}}, "8-bit gptq"),
        ({"hidden_size": None}, "no hidden_size"),
        ({"num_hidden_layers": "32"}, "whole number"),
        ({"num_key_value_heads": 7}, "evenly"),
        ({"max_position_embeddings": 4096}, "4096 positions"),
        ({"layer_types": 3}, "not laid out"),
    ],
)
def test_a_model_that_is_not_modelled_is_refused_by_name(config, changes, words):
    with pytest.raises(TunelabError, match=words):
        simulate(config(**changes), CHAT)


@pytest.mark.parametrize(
    ("server", "where", "words"),
    [
        (V1.replace(model="llama-9"), {}, "config.json, or one of"),
        (V1.replace(model="absent.json"), {}, "Cannot read"),
        (V1, {"gpu": "h1000"}, "Try h100"),
        (V1, {"gpu": "t4"}, "compute capability 8.0"),
        (V1.replace(kv_cache_dtype="fp8"), {"gpu": "a100"}, "with an fp8 KV cache"),
        (V1.replace(engine="v0"), {"vllm_version": "0.26.0"}, "no V0"),
        (V1.replace(quantization="bitsandbytes"), {}, "not 'bitsandbytes'"),
        (V1.replace(max_model_len=600), {}, "max_model_len=640"),
        (V1.replace(num_gpu_blocks_override=10**6), {}, "for num_gpu_blocks_override"),
    ],
)
def test_a_server_that_could_not_run_is_refused(server, where, words):
    with pytest.raises(TunelabError, match=words):
        simulate(server, CHAT, **where)


def test_a_huge_load_is_refused():
    with pytest.raises(TunelabError, match="at most 30,000,000 output tokens"):
        simulate(V1, Load(8, 1000, requests=100_000))
    with pytest.raises(TunelabError, match="days"):
        simulate(V1, Load(8, 8, requests=2, rate=1e-300))


@pytest.mark.parametrize(("quantization", "short"), [(None, "67.6"), ("fp8", "3.8")])
def test_a_model_that_does_not_fit_says_by_how_much_and_its_ways_out_work(quantization, short):
    server = Server("llama-3-70b", quantization=quantization)
    with pytest.raises(TunelabError, match=f"by {short} GiB") as refusal:
        simulate(server, CHAT)
    ways = str(refusal.value).partition("What would fit: ")[2].split("; ")
    assert len(ways) >= 2
    for way in ways:
        change = {k: int(v) if v.isdigit() else v for k, v in re.findall(r"(\w+)=(\w+)", way)}
        assert not warned(simulate(server.replace(**change), CHAT), "too high")


def test_a_default_that_vllm_would_refuse_is_lowered_and_the_command_has_it():
    run = simulate(Server("llama-3.1-8b", max_num_batched_tokens=700), CHAT)
    assert warned(run, "max_num_seqs=700") and "--max-num-seqs 700" in run.provenance.command
    run = simulate(Server("llama-3.1-8b", num_gpu_blocks_override=900), CHAT)
    assert warned(run, "max_model_len=14400")
    settings = simulate(Server("llama-3.1-8b", "v0"), CHAT, gpu="l4").provenance.settings
    assert 8192 < settings.max_model_len <= settings.kv_cache_tokens


def test_decoding_on_a_slow_card_takes_the_time_to_read_the_weights():
    where = {"gpu": "NVIDIA L4", "vllm_version": "0.26.0"}
    for quantization, gigabytes in ((None, 15.0), ("fp8", 8.03), ("awq", 4.68)):
        took = tpot(V1.replace(quantization=quantization), Load(8, 32, requests=1), **where)
        assert 1 < took / (1000 * gigabytes / 300) < 1.3


def test_an_fp8_kv_cache_doubles_the_room_and_speeds_long_contexts():
    fp8, load = V1.replace(kv_cache_dtype="fp8"), Load(8000, 128, requests=32)
    plain, small = (simulate(server, load) for server in (V1, fp8))
    rooms = [run.provenance.settings.kv_cache_tokens for run in (plain, small)]
    assert rooms[1] == pytest.approx(2 * rooms[0], abs=16)
    assert small.summary()["median_itl_ms"] < 0.85 * plain.summary()["median_itl_ms"]


def test_all_reduces_cost_more_than_one_ranks_share_and_most_on_slow_links():
    def slowdown(gpu):
        pair = (V1.replace(**{name: 4}) for name in ("tensor_parallel_size", "one_rank_of"))
        split, share = (simulate(s, Load(8000, 1), gpu=gpu).summary()["mean_ttft_ms"] for s in pair)
        return split / share

    assert 1.05 < slowdown("h100") < slowdown("l40s") / 1.2


@pytest.mark.parametrize(
    ("server", "where", "what"),
    [
        (V1, {"gpu": "l40s"}, "the L40S"),
        (V1, {"vllm_version": "0.20.0"}, "vLLM 0.20.0"),
        (V1.replace(tensor_parallel_size=2), {}, "tensor_parallel_size=2"),
        (V1.replace(quantization="gptq"), {}, "int4 weights"),
    ],
)
def test_what_was_never_measured_says_not_calibrated(server, where, what):
    run = simulate(server, CHAT, **where)
    assert warned(run, f"not calibrated for {what},") and "not calibrated" in str(run.provenance)
    assert "median error" in str(simulate(V1, CHAT).provenance)


@pytest.mark.parametrize(
    "fleet", [{"replicas": 1}, {"replicas": 2, "router": "prefix"}, {"data_parallel_size": 2}]
)
def test_a_fleet_does_not_claim_one_engines_error_as_its_own(fleet):
    alone = simulate(V1, CHAT).provenance.accuracy
    assert simulate(V1.replace(**fleet), CHAT).provenance.accuracy == f"{alone} for a lone engine"


def test_the_recorded_target_falls_back_visibly_and_figures_tell_the_points_apart(capsys):
    runs = Lab().sweep(V1, CHAT, concurrency=[16, 50, 64])
    assert runs.summary().origin.tolist() == ["recorded", "simulated", "recorded"]
    said = capsys.readouterr().out
    assert "have:\n  - concurrency=64\n  - concurrency=16\n" in said and "simulated instead" in said
    assert [bar.get_hatch() for bar in plot.bars(runs, "mean_e2el_ms").patches] == [
        None,
        "//",
        None,
    ]
    assert "simulated" in plot.pressure(runs[3])[0].get_title("left")
    plt.close("all")


@pytest.mark.parametrize(
    ("server", "load", "fresh"),
    [
        (V1, CHAT, True),
        (V1, CHAT.replace(reuse_prompts=True), False),
        (Server("gpt2"), CHAT, False),
        (V1.replace(quantization="bitsandbytes"), CHAT, False),
    ],
)
def test_what_cannot_be_simulated_still_has_no_recording(server, load, fresh):
    with pytest.raises(NoRecordingError, match="nearest"):
        Lab().sweep(server, load, fresh=fresh)


def test_predict_prints_the_summary_of_a_run_that_opens_again(tmp_path):
    out = tmp_path / "run.parquet"
    server = ["--model", "llama-3.1-8b", "--engine", "v0", "--enable-prefix-caching"]
    answer = tunelab("predict", *server, "--gpu", "h100", *FLAGS, "--json", "--out", out)
    printed, saved = json.loads(answer.stdout), read_runs(out)
    assert (printed["origin"], printed["total_output_tokens"]) == ("simulated", 1024)
    assert printed["provenance"]["settings"]["enable_prefix_caching"] is True
    assert saved[0].summary()["mean_e2el_ms"] == pytest.approx(printed["mean_e2el_ms"])
    assert isinstance(saved, Runs) and saved[0].provenance.accuracy == "not calibrated"
    refused = tunelab("predict", "--model", "llama-3-70b", *FLAGS)
    assert refused.returncode == 2 and "does not fit" in refused.stderr and not refused.stdout


def test_a_slider_redraws_its_figure_or_says_why_not(monkeypatch):
    import ipywidgets

    shown, widgets, box = [], [], ipywidgets.VBox
    handle = type("Handle", (), {"update": shown.append})
    monkeypatch.setattr("IPython.display.display", lambda it, **_: shown.append(it) or handle)
    monkeypatch.setattr(ipywidgets, "VBox", lambda each: widgets.extend(each) or box(each))

    def draw(length=8192):
        plot.tokens(simulate(V1.replace(max_model_len=length, label=str(length)), CHAT))

    plot.what_if(draw, length=[100, 4096, 8192])
    _, slider, redrawn = widgets
    assert shown[1].get_suptitle() == "length=8192" and redrawn.value == ""
    slider.value = 4096
    assert 'alt="length=4096. 4096 (simulated).' in redrawn.value
    slider.value = 100
    assert "max_model_len=640" in redrawn.value and plt.get_fignums() == []


@pytest.mark.parametrize(
    ("blocks", "words"), [(None, "use max_model_len=1100"), (65, "KV cache has room for 1025")]
)
def test_a_request_that_is_too_long_is_refused_with_the_limit_that_it_meets(blocks, words):
    server = Server("llama-3.1-8b", max_model_len=1024, num_gpu_blocks_override=blocks)
    with pytest.raises(TunelabError, match=words):
        simulate(server, Load(1000, 100))
