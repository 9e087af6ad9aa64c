"""The machine that a server runs on."""

import re
from dataclasses import dataclass


def several(count: int, name: str) -> str:
    return name if count == 1 else f"{count} x {name}"


def one_gpu(hardware: str) -> str:
    return re.sub(r"^\d+ x ", "", hardware)


@dataclass(frozen=True)
class Gpu:
    name: str
    memory_gib: float
    compute_capability: float
    driver: str


@dataclass(frozen=True)
class Machine:
    system: str  # as platform.system() gives it
    architecture: str
    cpu: str
    cores: int
    gpus: tuple[Gpu, ...] = ()
    cpu_model: str = ""  # a virtual machine often gives all its CPUs one name
    id: str | None = None  # of this boot

    @property
    def device(self) -> str:
        return "gpu" if self.gpus else "cpu"

    def describe(self, ranks: int = 1) -> str:
        """The hardware that a server of so many tensor-parallel ranks uses."""
        if not self.gpus:
            return f"CPU ({self.cpu}, {self.cores} cores)"
        return several(ranks, self.gpus[0].name.removeprefix("NVIDIA "))

    @property
    def host(self) -> str:
        model = f" ({self.cpu_model})" if self.cpu_model else ""
        return f"{self.cpu}{model}, {self.cores} cores"

    def cannot_serve(self) -> str | None:
        """Why no engine can be installed here, if none can."""
        if self.system != "Linux":
            reason = f"Live servers need Linux (on Windows, WSL), and this is {self.system}."
        elif not self.gpus and self.architecture != "x86_64":
            reason = f"With no NVIDIA GPU, vLLM needs an x86 CPU, and this is {self.architecture}."
        else:
            return None
        return (
            f"{reason} Every lesson still runs from recordings (`tunelab lab`), or against a "
            "server elsewhere with the URL target: `tunelab lab --target http://HOST:8000`."
        )
