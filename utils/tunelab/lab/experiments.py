"""The three things that a lesson can ask of a server.

The `gpu` of each is the card whose recording must answer it, once that has been chosen.
"""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

from tunelab.specs.load import Load, Mix, load_to_dict
from tunelab.specs.server import Server
from tunelab.specs.values import non_default

_CPU_VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


@dataclass(frozen=True)
class Start:
    """Start the server and keep its log. `shared` is a start with less than its own KV cache."""

    server: Server
    shared: bool = False
    gpu: str | None = None


@dataclass(frozen=True)
class Measurement:
    """Send a load. `fresh` asks for a server that has not yet seen a request.

    With `beside_llama_cpp`, each repeat is a round in which llama.cpp gets the same requests.
    `kill_after` is the seconds from when all of Ray's replicas run until one is killed.
    With `transcript`, the server's own log and /metrics are kept beside its one run.
    """

    server: Server
    load: Load | Mix
    repeats: int = field(default=1, compare=False)
    fresh: bool = False
    beside_llama_cpp: bool = False
    kill_after: float | None = None
    gpu: str | None = None
    transcript: bool = False

    @property
    def count(self) -> int:
        """How many runs it makes."""
        return self.repeats * (1 + self.beside_llama_cpp)


@dataclass(frozen=True)
class ApiCall:
    """Send one request, and keep the reply's text. `body` is JSON with no `model` in it."""

    server: Server
    route: str
    body: str
    gpu: str | None = None


Experiment = Start | Measurement | ApiCall
KINDS = {Start: "start", Measurement: "measurement", ApiCall: "request"}  # as files are named


def device_for(server: Server) -> str:
    """CPU-sized models are recorded on a CPU with real weights, all others on a GPU."""
    small = server.shape.cpu_sized if server.shape else server.model == _CPU_VISION_MODEL
    return "cpu" if small else "gpu"


def identity(experiment: Experiment) -> dict[str, Any]:
    """All that decides a result on one GPU and release; labels and the number of repeats do not."""
    settings = non_default(experiment.server.replace(label=None, vllm_version=None))
    if settings.get("kv_cache_dtype") == "auto":  # vLLM's name for its default
        del settings["kv_cache_dtype"]
    facts: dict[str, Any] = {
        "kind": KINDS[type(experiment)],
        "server": settings,
    }
    if isinstance(experiment, Measurement):
        facts |= {"load": load_to_dict(experiment.load, defaults=False), "fresh": experiment.fresh}
        rare = ("beside_llama_cpp", "kill_after", "transcript")
        facts |= {name: value for name in rare if (value := getattr(experiment, name))}
    elif isinstance(experiment, ApiCall):
        facts |= {"route": experiment.route, "body": json.loads(experiment.body)}
    elif experiment.shared:
        facts["shared"] = True
    result: dict[str, Any] = json.loads(json.dumps(facts))  # tuples become lists, as on disk
    return result


def digest(facts: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:10]
