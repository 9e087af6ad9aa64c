"""`diagnose` on runs whose bottleneck we chose, and the report of a broken environment."""

import os
import venv

import pytest

from helpers import bench, tunelab
from tunelab import Lab, Load, Server, TunelabError, diagnose, simulate

EIGHT_B = Server("llama-3.1-8b", max_model_len=8192)


@pytest.mark.parametrize(
    ("settings", "load", "expected"),
    [
        ({}, Load(128, 256, concurrency=4), "decode"),
        ({}, Load(6000, 4, concurrency=4), "prefill"),
        ({"max_num_batched_tokens": 2048}, Load(2048, 32, concurrency=32), "prefill"),
        ({"max_num_seqs": 4}, Load(128, 256, concurrency=32), "the sequence limit"),
        ({"num_gpu_blocks_override": 512}, Load(512, 512, concurrency=32), "the KV cache"),
        ({"num_gpu_blocks_override": 512}, Load(2000, 40, requests=64), "the KV cache"),
        (  # nearly full at the end, but the queue was there all along
            {"num_gpu_blocks_override": 530, "max_num_seqs": 4},
            Load(16, 2000, requests=8),
            "the sequence limit",
        ),
        ({}, Load(16, 6000, requests=64), "growing context"),
        ({}, Load(128, 128, rate=20, concurrency=2, requests=40), "the client"),
    ],
)
def test_it_names_the_bottleneck_that_was_built_in(settings, load, expected):
    found = diagnose(simulate(EIGHT_B.replace(**settings), load))
    assert found.bottleneck == expected and found.origin.startswith("simulated")


def test_failures_come_first_and_missing_metrics_are_named(standin):
    found = diagnose(bench(standin(fault="http", fault_every=2, metrics=False), requests=8))
    assert found.bottleneck == "failures" and "4 of 8" in found.evidence[0]
    assert "no server metrics" in found.evidence[-1]


def test_it_takes_one_run():
    with pytest.raises(TunelabError, match=r"such as runs\[0\]"):
        diagnose(Lab().sweep(EIGHT_B, Load(512, 128, concurrency=1)))


def test_doctor_reports_a_vllm_that_does_not_import_and_hides_keys(tmp_path, monkeypatch):
    venv.create(tmp_path)
    package = next(tmp_path.glob("lib/*/site-packages")) / "vllm"
    package.mkdir()
    (package / "__init__.py").write_text("raise ImportError('undefined symbol: _ZN3c10')")
    (script := tmp_path / "bin/vllm").write_text(f"#!{tmp_path}/bin/python\nimport vllm\n")
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{script.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("VLLM_API_KEY", "sk-hidden")
    monkeypatch.setenv("VLLM_MIRROR", "https://me:hidden2@example.com")
    monkeypatch.setenv("VLLM_USE_V1", "0")
    done = tunelab("doctor")
    assert done.returncode == 0 and "ImportError: undefined symbol: _ZN3c10" in done.stdout
    assert "VLLM_USE_V1=0" in done.stdout
    assert "sk-hidden" not in done.stdout and "hidden2" not in done.stdout
