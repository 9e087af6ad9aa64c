"""The vLLM installations that this machine can start."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tunelab.errors import EngineError
from tunelab.launch.compatibility import wheel_obstacle
from tunelab.paths import cache_dir
from tunelab.releases.release import Release
from tunelab.releases.table import CURRENT, DEFAULT_VERSION, ON_PATH
from tunelab.specs.hardware import Machine

FINISHED_MARK = "installed.txt"  # written last; lists the environment's packages
RAY_MARK = "ray-installed.txt"
ADAPTATIONS = "adaptations.txt"  # how an engine differs from the stock release, a line for each
# For the engine's Python: loads all that `vllm serve` does. Its module arrived in 0.7.3.
IMPORT_CHECK = """
import importlib.util
if importlib.util.find_spec("vllm.entrypoints.cli"):
    import vllm.entrypoints.cli.serve
else:
    import vllm.entrypoints.openai.api_server
print("vLLM imports")
"""


@dataclass(frozen=True)
class Engine:
    release: Release
    executable: Path

    @property
    def python(self) -> Path:
        """The interpreter of the engine's own environment."""
        if not (python := self.executable.resolve().with_name("python")).exists():
            raise EngineError(
                f"This run needs the engine's Python, and there is none beside "
                f"{self.executable}. Run `tunelab engine install {self.release.version}`."
            )
        return python

    @property
    def adaptations(self) -> list[str]:
        """The first is short, for the captions of figures."""
        file = self.executable.parent.parent / ADAPTATIONS
        return file.read_text(encoding="utf-8").splitlines() if file.exists() else []

    def obstacle(self, machine: Machine) -> str | None:
        """Why it cannot run on this card or driver. We know that only of PyPI's builds."""
        if self.release.device == "cpu" or self.adaptations or self._is_another_build():
            return None
        return wheel_obstacle(self.release, machine)

    def _is_another_build(self) -> bool:
        """PyPI allows no local version, such as the +cu128 of a torch from another index."""
        home = self.executable.resolve().parent.parent
        patterns = (f"lib/python*/*-packages/{name}-*+*.dist-info" for name in ("torch", "vllm"))
        return any(any(home.glob(pattern)) for pattern in patterns)


def environment_dir(release: Release) -> Path:
    return cache_dir() / "engines" / f"{release.version}-{release.device}"


def installed_engines() -> list[Engine]:
    """Newest first."""
    folders = (mark.parent for mark in (cache_dir() / "engines").glob(f"*/{FINISHED_MARK}"))
    engines = [Engine(Release(*f.name.rsplit("-", 1)), f / "bin/vllm") for f in folders]
    return sorted(engines, key=lambda engine: engine.release.number, reverse=True)


def usable_engines(machine: Machine) -> list[Engine]:
    """The installed engines that this machine can start, newest first."""
    ours = (engine for engine in installed_engines() if engine.release.device == machine.device)
    return [engine for engine in ours if not engine.obstacle(machine)]


def engine_on_path(device: str) -> Engine | None:
    if not (executable := shutil.which("vllm")):
        return None
    command = [executable, "--version"]
    answer = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    versions = re.findall(r"^\d+\.\d+\S*$", answer.stdout, re.MULTILINE)
    if answer.returncode or not versions:
        last_words = " ".join(answer.stderr.strip().splitlines()[-1:])
        raise EngineError(f"`{executable} --version` failed. {last_words}")
    return Engine(Release(versions[-1].partition("+")[0], device), Path(executable))


def find_engine(device: str, version: str | None = None, machine: Machine | None = None) -> Engine:
    """`version` is a release, "current" for the newest that is installed, or "path".

    With none: the default release, else the newest. With nothing installed: the `vllm` on PATH.
    Where there is a choice, engines that `machine` cannot run are passed over.
    """
    ours = [engine for engine in installed_engines() if engine.release.device == device]
    if machine and version in (None, CURRENT):
        ours = usable_engines(machine) or ours
    wanted = [engine for engine in ours if engine.release.version == (version or DEFAULT_VERSION)]
    if wanted or (ours and version in (None, CURRENT)):
        return (wanted or ours)[0]
    on_path = engine_on_path(device)
    if on_path and version in (None, CURRENT, ON_PATH, on_path.release.version):
        return on_path
    if version == ON_PATH:
        raise EngineError("There is no `vllm` on PATH.")
    name, argument = ("vLLM", "all") if version in (None, CURRENT) else (f"vLLM {version}", version)
    raise EngineError(
        f"{name} is not installed for this {device.upper()}. Run "
        f"`tunelab engine install {argument}`, or use the recorded target."
    )
