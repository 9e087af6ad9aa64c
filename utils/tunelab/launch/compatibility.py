"""Which vLLM releases a machine can run, known before anything is downloaded."""

from tunelab.errors import EngineError
from tunelab.releases.release import Release
from tunelab.releases.table import LAST_WITH_V0, NEWEST, number
from tunelab.specs.gpus import has_kernels
from tunelab.specs.hardware import Gpu, Machine


def obstacle(release: Release, machine: Machine) -> str | None:
    """Why the release, as we install it, cannot run here. None if it can."""
    if release.device == "cpu":
        if release.number == number(LAST_WITH_V0):
            return None
        return (
            f"On a CPU, only vLLM {LAST_WITH_V0} can be installed (the last release with both "
            f"engines there). Version {release.version} needs an NVIDIA GPU, or a `vllm` on PATH."
        )
    return wheel_obstacle(release, machine)


def wheel_obstacle(release: Release, machine: Machine) -> str | None:
    """Why the release's PyPI wheel cannot run on this machine's first GPU, if it has one."""
    if not machine.gpus:
        return None
    gpu = machine.gpus[0]
    return _card_obstacle(release, gpu) or _driver_obstacle(release, gpu)


def course_releases(device: str) -> list[Release]:
    """Those that the lessons ask for: the current one, and the one for V0."""
    versions = [NEWEST, LAST_WITH_V0] if device == "gpu" else [LAST_WITH_V0]
    return [Release(version, device) for version in versions]


def runnable(releases: list[Release], machine: Machine) -> list[Release]:
    """Those that this machine can run. Raises, with each reason, if there is none."""
    reasons = {release: obstacle(release, machine) for release in releases}
    if all(reasons.values()):
        way_out = "Every lesson still runs from recordings (`tunelab lab`)."
        raise EngineError("\n".join([*map(str, reasons.values()), way_out]))
    return [release for release, reason in reasons.items() if not reason]


def _card_obstacle(release: Release, gpu: Gpu) -> str | None:
    lowest, highest = release.traits.capabilities
    if has_kernels(release, gpu.compute_capability):
        return None
    return (
        f"vLLM {release.version} has kernels for compute capability {lowest} to {highest}, and "
        f"the {gpu.name} has {gpu.compute_capability}."
    )


def _driver_obstacle(release: Release, gpu: Gpu) -> str | None:
    major, traits = gpu.driver.partition(".")[0], release.traits
    if not major.isdecimal() or int(major) >= traits.least_driver:
        return None
    return (
        f"vLLM {release.version} needs CUDA {traits.cuda}, and so NVIDIA driver "
        f"{traits.least_driver} or later; this machine has {gpu.driver}."
    )
