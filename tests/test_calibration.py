"""The simulator's stated error, and fitting it to another GPU."""

import json
import runpy
from dataclasses import asdict, replace

import pandas as pd
import pytest

from helpers import tunelab, warned
from tunelab import Load, Runs, Server, TunelabError, simulate
from tunelab.course import calibration_runs
from tunelab.paths import CALIBRATION, DATA
from tunelab.releases.release import Release
from tunelab.simulator.calibration import find_calibration, shipped
from tunelab.simulator.known_error import ERRORS, engine_name, gpu_folders, named_in, with_errors
from tunelab.simulator.simulated_run import run_of
from tunelab.simulator.startup import deploy
from tunelab.specs.gpus import find_gpu
from tunelab.tuner.calibrator import calibrate
from tunelab.tuner.least_squares import fit

ROOT = DATA.parent
SERVER = Server("qwen2.5-3b", max_model_len=8192)
LOADS = [
    Load(16, 16, concurrency=1),
    Load(4096, 2, concurrency=1),
    Load(256, 16, concurrency=16),
    Load(3000, 24, requests=8),
]
BENCHMARK = runpy.run_path(ROOT / "benchmarks/simulator_error.py")


def test_the_docs_give_the_held_out_error_and_every_missed_target():
    tables = {folder.name: BENCHMARK["points"](folder) for folder in gpu_folders()}
    for folder in gpu_folders():
        pd.testing.assert_frame_equal(tables[folder.name], pd.read_csv(folder / ERRORS), rtol=0.002)
    for report in ("report", "report_on_kinds"):
        assert BENCHMARK[report](tables) in (ROOT / "docs/simulator.md").read_text()


def test_an_error_just_past_its_target_is_a_miss():
    errors = {"output_throughput": [-4.1], "median_tpot_ms": [5], "median_ttft_ms": [1]}
    table = pd.DataFrame(errors).add_prefix("error_")
    missed = BENCHMARK["missed_targets"](BENCHMARK["LATER_TARGETS"], table)
    assert list(missed) == ["Throughput is 4.1% off, against 4%"]


@pytest.mark.parametrize("folder", gpu_folders(), ids=lambda folder: folder.name)
def test_each_fit_is_tested_on_runs_and_a_shape_that_it_never_saw(folder):
    fitted, errors = named_in(folder / "fit.txt"), pd.read_csv(folder / ERRORS)
    assert not set(fitted) & set(named_in(folder / "held-out.txt"))
    assert not any(path.parent.name.startswith(BENCHMARK["UNSEEN_SHAPES"]) for path in fitted)
    unseen = set(errors.engine[errors.model.str.startswith(BENCHMARK["UNSEEN_SHAPES"])])
    ours = [each for each in shipped() if each.gpu.name == find_gpu(folder.name).name]
    assert ours and {engine_name(each.vllm_version, each.engine) for each in ours} == unseen


def as_if_measured(loads):
    """Runs of a made-up card and host, whose truth the fit does not know."""
    card, ours = find_calibration("l40s", "v1", Release("0.9.2"))
    card = replace(card, name="Made-up", memory_gib=32, bandwidth_gb_s=500, bf16_tflops=150)
    truth = replace(ours.constants, step_ms=1, piecewise_layer_us=90, prefill_layer_us=400)
    runs = (run_of(deploy(SERVER, card, Release("0.9.2")), truth, load) for load in loads)
    return Runs(replace(r, provenance=replace(r.provenance, origin="measured")) for r in runs)


def test_a_fit_to_an_unknown_gpu_predicts_a_load_that_it_never_saw(tmp_path):
    as_if_measured(LOADS).save(tmp_path / "runs.parquet")
    assert tunelab("calibrate", tmp_path / "runs.parquet", "--out", tmp_path / "my").returncode == 0
    [truth] = as_if_measured([Load((100, 2000), (10, 90), rate=3, requests=45)])
    run = simulate(SERVER, truth.load, gpu=str(tmp_path / "my"))
    for name in ("mean_e2el_ms", "median_tpot_ms"):
        assert run.summary()[name] == pytest.approx(truth.summary()[name], rel=0.1)
    assert "Made-up" in str(run.provenance) and not run.summary()["warnings"]
    assert warned(simulate(SERVER.replace(engine="v0"), truth.load, gpu=tmp_path / "my"), "Made-up")
    [saved] = (tmp_path / "my").iterdir()
    fields = json.loads(saved.read_text())
    for damage in ({"constants": {"step_ms": -1}}, {"gpu": {}}, {"engine": 1}, {"vllm_version": 1}):
        saved.write_text(json.dumps(fields | damage))
        with pytest.raises(TunelabError, match="damaged"):
            simulate(SERVER, truth.load, gpu=str(tmp_path / "my"))


@pytest.mark.parametrize(
    ("runs", "words"),
    [
        (lambda: Runs(simulate(SERVER, load) for load in LOADS), "is simulated"),
        (lambda: as_if_measured(LOADS[:2]), "4 or more"),
        (lambda: Runs(replace(run, server=None) for run in as_if_measured(LOADS)), "from a URL"),
    ],
)
def test_runs_that_cannot_calibrate_are_refused(tmp_path, runs, words):
    runs().save(tmp_path / "runs.parquet")
    with pytest.raises(TunelabError, match=words):
        list(calibrate([tmp_path / "runs.parquet"]))


def test_the_suite_runs_on_one_start_of_a_shape_that_fits_and_is_not_repeated(
    stub, tmp_path, monkeypatch
):
    stub.gpus(1, "NVIDIA L4", 16000, 8.9)
    monkeypatch.setattr(calibration_runs, "SUITE", LOADS[:2])
    for _ in range(2):
        calibration_runs.record_suite(None, "v1", None, tmp_path / "runs")
    [start] = stub.starts()
    assert start["argv"][1] == "random-weights/qwen2.5-3b"
    assert len(list((tmp_path / "runs").rglob("measurement-*.parquet"))) == 2


def test_a_result_quotes_the_error_of_its_own_kind_or_none():
    def accuracy(model, gpu="h200", **flags):
        server = Server(model, max_model_len=8192, vllm_version="current", **flags)
        return simulate(server, Load(8, 2), gpu=gpu).provenance.accuracy

    errors = with_errors(pd.read_csv(CALIBRATION / "h200" / ERRORS))
    for model, alike in {"qwen2.5-7b": "plain", "gemma-3-27b": "sliding windows"}.items():
        ttft = errors.error_median_ttft_ms[errors.kinds == alike].abs().median()
        assert accuracy(model).endswith(f" {ttft:.0f}% on TTFT")
    assert accuracy("gpt-oss-20b").startswith("median error")
    assert accuracy("qwen3-30b-a3b", quantization="awq") == "not calibrated"  # no fit has these
    assert accuracy("qwen3.5-9b", gpu="h100") == "not calibrated"  # nor these layers, on that card


def test_runs_with_experts_move_only_the_constants_of_experts():
    card, ours = find_calibration("h200", "v1", Release("0.36.0"))
    slower = replace(ours.constants, expert_bandwidth_share=0.6)

    def point(model, truth):
        config = deploy(Server(model, max_model_len=256), card, Release("0.36.0"))
        return config, LOADS[0], [run_of(config, truth, LOADS[0])]

    dense = [point("qwen2.5-3b", ours.constants)]
    alone, both = (asdict(fit(each)) for each in (dense, [*dense, point("qwen3-30b-a3b", slower)]))
    moved = {name for name in alone if alone[name] != both[name]}
    assert moved and all("expert" in name for name in moved)
