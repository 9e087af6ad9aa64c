"""Kinds of GPU, by their makers' peak figures."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from typing import Any

from tunelab.paths import DATA
from tunelab.releases.release import Release
from tunelab.releases.table import NEWEST, number

DEFAULT_GPU = "h100"
NVIDIA, AMD = "NVIDIA", "AMD"
AMPERE = 8.0  # compute capability from which bfloat16, and V1 in 0.9.2, work
HOPPER = 9.0
BLACKWELL = 10  # the whole part, for the B200 and B300; the RTX cards are 12
GPUS_IN_A_NODE = 8


@dataclass(frozen=True)
class GpuModel:
    name: str  # as nvidia-smi gives it, without "NVIDIA"
    memory_gib: float  # that a process can use
    bandwidth_gb_s: float
    bf16_tflops: float
    fp8_tflops: float  # 0 where there is no fp8 arithmetic
    link_gb_s: float  # to the other GPUs, in one direction
    capability: float  # as PyTorch reports it, which for NVIDIA's is the compute capability
    fp4_tflops: float = 0  # 0 where there is no fp4 arithmetic
    maker: str = NVIDIA

    @property
    def notes(self) -> tuple[str, ...]:
        """What to tell whoever gets a result for this card."""
        if self.maker == NVIDIA:
            return ()
        return (
            f"The {self.name} runs another build of vLLM, with other kernels. This result takes "
            "its defaults, working memory and shares of peak speed from the build for NVIDIA.",
        )


@cache
def built_in_gpus() -> dict[str, GpuModel]:
    return {
        key: GpuModel(**{name: value for name, value in row.items() if name != "also"})
        for key, row in _table().items()
    }


def find_gpu(name: str) -> GpuModel | None:
    """By its short name, such as "h100", a usual spelling, or the name that nvidia-smi gives it."""
    for key, row in _table().items():
        if _plain(str(name)) in map(_plain, (key, row["name"], *row.get("also", ()))):
            return built_in_gpus()[key]
    return None


def runs_on(gpu: GpuModel, release: Release) -> bool:
    """False if the release's wheel has no kernels for the card. We know only NVIDIA's wheels."""
    return gpu.maker != NVIDIA or has_kernels(release, gpu.capability)


def has_kernels(release: Release, capability: float) -> bool:
    lowest, highest = release.traits.capabilities
    # A kernel also runs on the later cards of its own major version.
    too_new = int(capability) > int(highest) and release.number <= number(NEWEST)
    return capability >= lowest and not too_new


@cache
def _table() -> dict[str, dict[str, Any]]:
    return tomllib.loads((DATA / "gpus.toml").read_text(encoding="utf-8"))


def _plain(name: str) -> str:
    return re.sub(r"nvidia|amd|[^a-z0-9]", "", name.lower())
