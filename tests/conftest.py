import json
import os
import shlex
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from standin import StandIn
from tunelab import read_runs
from tunelab.lab.host import Host
from tunelab.paths import DATA, cache_dir

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Only tests that download weights reach the Hub. A hook covers wider fixtures too."""
    with pytest.MonkeyPatch.context() as patch:
        if not any(map(item.get_closest_marker, ("live", "delivery"))):
            patch.setenv("HF_HUB_OFFLINE", "1")
            patch.delenv("HF_TOKEN", raising=False)
        return (yield)


@pytest.fixture(autouse=True)
def clean_environment(request, monkeypatch, tmp_path):
    """No test sees the user's keys or choices, and only live tests see the user's engines."""
    kept = ("TUNELAB_SAMPLES", "TUNELAB_CACHE")
    for name in [n for n in os.environ if n.startswith(("TUNELAB_", "VLLM_", "OPENAI_", "CUDA_"))]:
        if name not in kept:
            monkeypatch.delenv(name)
    monkeypatch.setenv("TUNELAB_PROGRESS", str(tmp_path / "progress"))
    if not request.node.get_closest_marker("live"):
        monkeypatch.setenv("TUNELAB_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def standin():
    started = []

    def start(**behaviour):
        started.append(StandIn(**behaviour))
        return started[-1]

    yield start
    for server in started:
        server.close()


class StubMachine:
    """Puts a stub `vllm` and a stub `nvidia-smi` first on PATH."""

    def __init__(self, folder, monkeypatch):
        self._folder, self._monkeypatch = folder, monkeypatch
        self._record = folder / "starts.jsonl"
        stub = shlex.join([sys.executable, str(Path(__file__).with_name("stub_vllm.py"))])
        self._script("vllm", f'exec {stub} "$@"')
        self.gpus(1)
        monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.setenv("STUB_RECORD", str(self._record))

    def gpus(self, count, name="NVIDIA H100 80GB HBM3", mib=81559, capability=9.0, driver=580.1):
        card = f"{name}, {mib}, {capability}, {driver}"
        lines = [f"echo '{i}, GPU-{i}, {card}'" for i in range(count)]
        self._script("nvidia-smi", "\n".join(lines))

    def install(self, *names):
        """As if `tunelab engine install` had made these, such as "0.9.2-gpu"."""
        for name in names:
            (folder := cache_dir() / "engines" / name / "bin").mkdir(parents=True)
            (folder.parent / "installed.txt").touch()
            command = shlex.quote(str(self._folder / "vllm"))
            self._script(
                folder / "vllm", f'STUB_VERSION={name.partition("-")[0]} exec {command} "$@"'
            )

    def set(self, **options):
        for name, value in options.items():
            self._monkeypatch.setenv(f"STUB_{name.upper()}", str(value))

    def starts(self):
        text = self._record.read_text() if self._record.exists() else ""
        return [json.loads(line) for line in text.splitlines()]

    def pids(self):
        return [pid for start in self.starts() for pid in start["pids"]]

    def _script(self, name, body):
        (self._folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (self._folder / name).chmod(0o755)


@pytest.fixture
def stub(tmp_path, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("live servers need Linux")
    (tmp_path / "bin").mkdir()
    yield StubMachine(tmp_path / "bin", monkeypatch)
    if Host._last:
        Host._last.stop()


@pytest.fixture(scope="session")
def recorded_runs():
    """Every run that ships with the course. Reading them takes seconds."""
    return [run for path in sorted(DATA.glob("recordings/**/*.parquet")) for run in read_runs(path)]


@pytest.fixture
def samples():
    """Real vLLM logs and result files that are not part of this repository."""
    if not (folder := os.environ.get("TUNELAB_SAMPLES")):
        pytest.skip("TUNELAB_SAMPLES is not set")
    return Path(folder)
