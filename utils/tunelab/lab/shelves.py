"""The index of a folder of recordings. A shelf holds one server's, on one GPU and release."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from tunelab.errors import FileError
from tunelab.lab.recording_files import header
from tunelab.releases.flags import accounted_for, read_flags, words_of
from tunelab.releases.release import Release
from tunelab.releases.resolution import resolve
from tunelab.specs.gpus import find_gpu
from tunelab.specs.hardware import one_gpu
from tunelab.specs.load import Load
from tunelab.specs.server import Server
from tunelab.specs.values import non_default

_UNKNOWN_GPU_GIB = 0  # so it gets a small card's limits, in what is asked and what is stored alike
_KEPT_HEADERS = 8192


@dataclass(frozen=True)
class Shelf:
    folder: Path
    server: Server  # as the lesson wrote it
    hardware: str  # one GPU's name, or the CPU's
    release: Release
    by_default: bool  # it was recorded for a server that named no release

    @cached_property
    def model(self) -> object:
        """Its shape, if that is known, as one model has several names."""
        return self.server.shape or self.server.model

    @cached_property
    def settings(self) -> dict[str, Any]:
        return self.resolved(self.server)

    def resolved(self, server: Server) -> dict[str, Any]:
        """All of a server's settings here, so that one which spells out a default is the same."""
        shape, gpu = server.shape, find_gpu(self.hardware)
        settings = non_default(server.replace(label=None, vllm_version=None))
        settings = {name: value for name, value in settings.items() if value != "auto"}
        settings["model"] = shape.name if shape else server.model
        card = (self.hardware, gpu.memory_gib if gpu else _UNKNOWN_GPU_GIB)
        positions = shape.max_position_embeddings if shape else None
        on_gpu = self.release.device == "gpu"
        defaults = asdict(resolve(server, self.release, card if on_gpu else None, positions))
        if on_gpu and settings.get("dtype") == "bfloat16":  # what GPU-sized models ship in
            del settings["dtype"]
        if server.offline or server.replicas:  # these have other limits than `vllm serve`
            del defaults["max_num_seqs"], defaults["max_num_batched_tokens"]
        sure_of_engine = on_gpu and shape and "dtype" not in settings
        if server.engine == "auto" and self.release.has_v0 and not sure_of_engine:
            defaults["engine"] = "auto"  # it may yet fall back to V0
        in_effect = [flag for flag in read_flags(server.extra_args) if not accounted_for(flag)]
        return settings | defaults | {"extra_args": words_of(in_effect)}

    def identities(self, kind: str) -> list[dict[str, Any]]:
        """Of its experiments of one kind, as they were spelled."""
        paths = sorted(self.folder.glob(f"{kind}-*"))
        return [_spelled_identity(path, _stamp(path)) for path in paths]

    def find(self, facts: dict[str, Any]) -> Path | None:
        """The file for this `identity`, whichever way its server and load were spelled."""
        wanted = _without_spelling(facts)
        for path in sorted(self.folder.glob(f"{facts['kind']}-*")):
            if _stored_identity(path, _stamp(path)) == wanted:
                return path
        return None


def read_shelves(folder: Path) -> list[Shelf]:
    """The recorder saves a start-up log first, so each shelf has one."""
    starts = {path.parent: path for path in sorted(folder.rglob("start-*.json"))}
    return [_shelf(path, folder) for path in starts.values()]


def _shelf(start: Path, top: Path) -> Shelf:
    saved = header(start)
    try:
        hardware, settings = saved["provenance"]["hardware"], saved["provenance"]["settings"]
        device = "cpu" if hardware.startswith("CPU") else "gpu"
        return Shelf(
            folder=start.parent,
            server=Server(**saved["experiment"]["server"]),
            hardware=one_gpu(hardware),
            release=Release(settings["vllm_version"].partition("+")[0], device),
            by_default=saved.get("by_default", start.parents[1] == top),  # as they were first kept
        )
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise FileError(f"{start} is not a recording, or is damaged: {error!r}") from None


@lru_cache(_KEPT_HEADERS)
def _spelled_identity(path: Path, stamp: object) -> dict[str, Any]:
    """A header is read once for each `stamp` of its file."""
    facts: dict[str, Any] = header(path)["experiment"]
    return facts


@lru_cache(_KEPT_HEADERS)
def _stored_identity(path: Path, stamp: object) -> dict[str, Any]:
    return _without_spelling(_spelled_identity(path, stamp))


def _stamp(path: Path) -> object:
    """It changes when the file does."""
    with suppress(OSError):  # which `header` reports
        status = path.stat()
        return status.st_ino, status.st_ctime_ns, status.st_size
    return None


def _without_spelling(facts: dict[str, Any]) -> dict[str, Any]:
    plain = {name: value for name, value in facts.items() if name != "server"}
    if "load" in facts:
        plain["load"] = {name: _plain_load(part) for name, part in facts["load"].items()}
    return plain


def _plain_load(fields: dict[str, Any]) -> str:
    if "trace" not in fields:
        # A schema has no bearing on the count, and its checker takes a second to import.
        load = Load(**{name: value for name, value in fields.items() if name != "json_schema"})
        fields = fields | {"requests": load.count}
        for name in ("input_tokens", "output_tokens"):
            fields[name] = fields[name] if isinstance(fields[name], list) else [fields[name]] * 2
    return json.dumps(fields, sort_keys=True)
