"""Installing one vLLM release into an environment of its own."""

import asyncio
import hashlib
import os
import re
import shutil
import sys
import tempfile
import tomllib
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
from tqdm.auto import tqdm

from tunelab.errors import EngineError
from tunelab.launch import llama_cpp, router
from tunelab.launch.compatibility import obstacle
from tunelab.launch.engines import FINISHED_MARK, IMPORT_CHECK, RAY_MARK, Engine, environment_dir
from tunelab.launch.processes import Guarded
from tunelab.paths import DATA
from tunelab.releases.release import Release
from tunelab.releases.table import LAST_WITH_V0
from tunelab.specs.hardware import Machine

_UV = [sys.executable, "-m", "uv"]
_PYTHONS = ">=3.11,<3.13"  # what both the pinned packages and vLLM's wheels support
_BYTES_PER_COMPILER = 4 * 2**30
_LOG_TAIL = 15


def install(release: Release, machine: Machine) -> Engine:
    """Does nothing if the release is there already. A failed install leaves no engine behind."""
    if reason := machine.cannot_serve():
        raise EngineError(reason)
    if reason := obstacle(release, machine):
        raise EngineError(reason)
    home = environment_dir(release)
    with _locked(home):
        if not (home / FINISHED_MARK).exists():
            shutil.rmtree(home, ignore_errors=True)
            _Installer(release, machine, home).run()
    return Engine(release, home / "bin/vllm")


def release_for_ray(releases: list[Release]) -> Release:
    """The one of these that Ray can be added to."""
    for release in releases:
        if _ray_pins(release).exists():
            return release
    versions = " or ".join(release.version for release in releases)
    raise EngineError(f"Ray is pinned for vLLM {LAST_WITH_V0} only, not {versions}.")


def add_ray(release: Release, machine: Machine) -> None:
    pins = _ray_pins(release_for_ray([release]))
    with _locked(home := environment_dir(release)):
        if not (home / RAY_MARK).exists():
            installer = _Installer(release, machine, home)
            installer._pip("Installing Ray Serve", "--no-deps", "-r", str(pins))
            installer.log.replace(home / RAY_MARK)


def add_llama_cpp() -> None:
    with _locked(home := llama_cpp.home()):
        if not (home / FINISHED_MARK).exists():
            _conda("Installing llama.cpp from conda-forge", [llama_cpp.PACKAGE], home)
            (home / FINISHED_MARK).write_text(llama_cpp.PACKAGE, encoding="utf-8")


def add_router() -> None:
    with _locked(home := router.home()):
        if not (home / FINISHED_MARK).exists():
            shutil.rmtree(home, ignore_errors=True)
            log, pins = home.parent / f"{home.name}.log", DATA / "engines/vllm-router.txt"
            _run("Creating the environment", [*_UV, "venv", "-p", _PYTHONS, str(home)], log)
            pip = [*_UV, "pip", "install", "-p", str(home / "bin/python"), "--no-deps"]
            _run(f"Installing vllm-router {router.VERSION}", [*pip, "-r", str(pins)], log)
            log.replace(home / FINISHED_MARK)


def _ray_pins(release: Release) -> Path:
    return DATA / "engines" / f"{release.version}-ray.txt"


@contextmanager
def _locked(home: Path) -> Iterator[None]:
    import fcntl  # Windows lacks it, and must get as far as our refusal

    home.parent.mkdir(parents=True, exist_ok=True)
    with (home.parent / f"{home.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # a second installer waits, then finds it done
        yield


def _conda(title: str, specs: list[str], home: Path) -> None:
    import rattler  # installed on Linux only

    async def create() -> None:
        virtual = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=virtual)
        await rattler.install(records, home)

    tqdm.write(title, sys.stderr)
    try:
        asyncio.run(create())
    except Exception as error:  # rattler's errors share no base class
        raise EngineError(f"{title} failed: {error}") from None


class _Installer:
    def __init__(self, release: Release, machine: Machine, home: Path) -> None:
        self.release, self.machine, self.home = release, machine, home
        self.python = str(home / "bin/python")
        self.log = home.parent / f"{home.name}.log"
        self.pins = DATA / "engines" / f"{home.name}.txt"

    def run(self) -> None:
        if self.release.device == "gpu":
            self._step("Creating the environment", [*_UV, "venv", "-p", _PYTHONS, str(self.home)])
            pinned = self.pins.exists() and self.machine.architecture == "x86_64"
            wanted = ["-r", str(self.pins)] if pinned else self._unpinned()
            self._pip(f"Installing vLLM {self.release.version} (several GB)", *wanted)
        else:
            recipe = tomllib.loads(self.pins.with_suffix(".toml").read_text(encoding="utf-8"))
            title = "Installing Python, PyTorch and a compiler from conda-forge (2.6 GB)"
            _conda(title, recipe["conda"], self.home)
            self._pip("Installing vLLM's dependencies", "--no-deps", "-r", str(self.pins))
            self._pip("Installing vLLM", "--no-deps", str(self._cpu_wheel(recipe)))
        self._step("Checking that vLLM imports", [self.python, "-I", "-c", IMPORT_CHECK])
        self._step("Listing packages", [*_UV, "pip", "freeze", "-q", "-p", self.python])
        self.log.replace(self.home / FINISHED_MARK)

    def _unpinned(self) -> list[str]:
        return [f"vllm=={self.release.version}", *self.release.traits.requirements]

    def _pip(self, title: str, *what: str) -> None:
        self._step(title, [*_UV, "pip", "install", "-p", self.python, *what])

    def _cpu_wheel(self, recipe: Mapping[str, Any]) -> Path:
        """Kept beside the environments, so that a reinstall does not compile again."""
        wheels, pattern = self.home.parent / "wheels", f"vllm-{self.release.version}+cpu-*.whl"
        if not any(wheels.glob(pattern)):
            wheels.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.home.parent) as scratch:
                source = _fetch_source(recipe["source_url"], recipe["source_sha256"], Path(scratch))
                build = ["wheel", "-v", "--no-deps", "--no-build-isolation", "-w", scratch]
                title = "Compiling vLLM (about 3 minutes on 2 cores)"
                self._step(title, [self.python, "-m", "pip", *build, str(source)], self._compiler())
                built = next(Path(scratch).glob(pattern))
                built.replace(wheels / built.name)
        return next(wheels.glob(pattern))

    def _compiler(self) -> dict[str, str]:
        jobs = min(self.machine.cores, psutil.virtual_memory().available // _BYTES_PER_COMPILER)
        return {
            "PATH": f"{self.home / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}",
            "CONDA_PREFIX": str(self.home),
            "CC": str(self.home / "bin/gcc"),
            "CXX": str(self.home / "bin/g++"),
            "MAX_JOBS": str(max(1, jobs)),
            "CMAKE_BUILD_TYPE": "None",
            "CXXFLAGS": "-O2 -DNDEBUG",  # vLLM's default, less the debug symbols that slow a build
            "VLLM_TARGET_DEVICE": "cpu",
            "VLLM_CPU_DISABLE_AVX512": "true",  # that build clones oneDNN, and runs on fewer CPUs
        }

    def _step(self, title: str, command: list[str], variables: Mapping[str, str] = {}) -> None:
        _run(title, command, self.log, variables)


def _run(title: str, command: list[str], log: Path, variables: Mapping[str, str] = {}) -> None:
    """Run a command, showing the time taken and its latest line of output."""
    process = Guarded(command, {**os.environ, **variables}, log)
    try:
        with tqdm(desc=title, bar_format="{desc} [{elapsed}] {postfix}", disable=None) as bar:
            if bar.disable:
                tqdm.write(title, sys.stderr)
            while (status := process.wait(0.5)) is None:
                latest = process.output().strip().rpartition("\n")[2]
                bar.set_postfix_str(re.sub(r"\s+", " ", latest)[:50])
    finally:
        process.stop()
    if status:
        tail = "\n".join(process.output().splitlines()[-_LOG_TAIL:])
        raise EngineError(f"{title} failed. The end of {log}:\n{tail}")


def _fetch_source(url: str, sha256: str, folder: Path) -> Path:
    archive = folder / "source.tar.gz"
    try:
        urllib.request.urlretrieve(url, archive)
    except OSError as error:
        raise EngineError(f"Cannot download {url}: {error}") from None
    if hashlib.sha256(archive.read_bytes()).hexdigest() != sha256:
        raise EngineError(f"{url} does not match its pinned SHA-256, so it was not built.")
    shutil.unpack_archive(archive, folder)
    return next(folder.glob("vllm-*/"))
