"""A folder of recordings, looked up by GPU, release, resolved settings and load."""

import re
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from tunelab.errors import NoRecordingError
from tunelab.lab import recording_files
from tunelab.lab.experiments import (
    ApiCall,
    Experiment,
    Measurement,
    Start,
    device_for,
    digest,
    identity,
)
from tunelab.lab.near_misses import most_alike, nearest
from tunelab.lab.recording_files import Result, completed, header
from tunelab.lab.shelves import Shelf, read_shelves
from tunelab.lab.transcripts import Transcript
from tunelab.releases.commands import names_no_release, needs_current
from tunelab.releases.release import Release
from tunelab.releases.table import CURRENT, DEFAULT_VERSION
from tunelab.results.exchange import Exchange
from tunelab.results.launch import Launch
from tunelab.results.provenance import Provenance
from tunelab.results.run import Run
from tunelab.results.storage import load_runs
from tunelab.specs.gpus import find_gpu
from tunelab.specs.hardware import one_gpu
from tunelab.specs.server import Server

E = TypeVar("E", bound=Experiment)


class Recordings:
    """`gpu` and `vllm_version` are those that a lab was asked for, if any.

    `current` is the GPU release that "current" stands for, if not the newest in the folder.
    """

    def __init__(
        self,
        folder: Path,
        gpu: str | None = None,
        vllm_version: str | None = None,
        *,
        current: str | None = None,
    ) -> None:
        self.folder, self._version, self._current = folder, vllm_version, current
        card = find_gpu(gpu) if gpu else None
        self._gpu = card.name if card else gpu
        self._preferred_gpu: str | None = None  # where several cards have an experiment

    @cached_property
    def shelves(self) -> list[Shelf]:
        return read_shelves(self.folder)

    def files(self) -> list[Path]:
        kinds = ("start-*.json", "request-*.json", "measurement-*.parquet")
        return sorted(path for kind in kinds for path in self.folder.rglob(kind))

    def release_for(self, server: Server) -> Release:
        """The newest recorded for "current", and the folder's default for no name at all."""
        device = device_for(server)
        here = [shelf for shelf in self.shelves if shelf.release.device == device]
        version = server.vllm_version
        if version in (None, CURRENT):
            version = self._version or version
        if version == CURRENT or (version is None and needs_current(server)):
            if self._current and device == "gpu":
                return Release(self._current)
            releases = (shelf.release for shelf in here)
            return max(releases, key=lambda each: each.number, default=Release(CURRENT, device))
        if version is None:
            defaults = (shelf.release.version for shelf in here if shelf.by_default)
            version = next(defaults, DEFAULT_VERSION)
        return Release(version, device)

    def on_one_gpu(self, experiments: Sequence[E]) -> list[E]:
        """The experiments, tied to one card: a comparison across two would mislead."""
        gpu = self._gpu or self._best_gpu([e for e in experiments if device_for(e.server) == "gpu"])
        return [replace(each, gpu=gpu) for each in experiments]

    def preferring_card_of(self, experiments: Sequence[Experiment]) -> "Recordings":
        """The same recordings, where the card that has all these answers whatever else it can."""
        tied = self.on_one_gpu(experiments)
        if not (tied and all(map(self.has, tied))):
            return self
        preferring = copy(self)
        preferring._preferred_gpu = tied[0].gpu
        return preferring

    def find(self, experiment: Experiment) -> Path | None:
        facts = identity(experiment)
        found = [path for shelf in self._holding(experiment) if (path := shelf.find(facts))]
        enough = (path for path in found if _has_repeats(path, experiment))
        return next(enough, found[0] if found else None)

    def has(self, experiment: Experiment) -> bool:
        path = self.find(experiment)
        return path is not None and _has_repeats(path, experiment)

    def launch(self, experiment: Start) -> Launch:
        saved = header(self._existing(experiment))
        return Launch(tuple(saved["log"]), saved["startup_s"], self._provenance(saved))

    def exchange(self, experiment: ApiCall) -> Exchange:
        saved = header(self._existing(experiment))
        pieces = tuple((time, text) for time, text in saved["pieces"])
        return Exchange(saved["content_type"], pieces, self._provenance(saved))

    def runs(self, experiment: Measurement) -> list[Run]:
        runs = load_runs(self._existing(experiment))
        if (there := len(runs) * experiment.repeats // experiment.count) < experiment.repeats:
            raise NoRecordingError(
                f"This experiment was recorded {there} times, not {experiment.repeats}. "
                f"Use repeats={there}, or the live target."
            )
        return [
            replace(run, provenance=completed(run.provenance, self.folder))
            for run in runs[: experiment.count]
        ]

    def transcript(self, experiment: Measurement) -> Transcript:
        return recording_files.read_transcript(self._existing(experiment))

    def save(self, experiment: Experiment, result: Result, started: Provenance) -> None:
        """`started` is that of the server, which says on which shelf the result belongs."""
        assert started.settings and started.hardware
        facts, server = identity(experiment), experiment.server
        hardware = "cpu" if started.on_cpu else one_gpu(started.hardware).lower()
        shelf = f"{_file_name(server.model)}-{server.engine}-{digest(facts['server'])}"
        folder = self.folder / _file_name(started.settings.vllm_version) / _file_name(hardware)
        suffix = "parquet" if isinstance(experiment, Measurement) else "json"
        path = folder / shelf / f"{facts['kind']}-{digest(facts)}.{suffix}"
        about = {"experiment": facts, "by_default": names_no_release(server)}
        if not (isinstance(experiment, Start) and path.exists()):
            recording_files.write(path, result, about)
        vars(self).pop("shelves", None)

    def lack(self, experiment: Experiment) -> str:
        """Says that the experiment has no recording, and which are the nearest."""
        release, gpu = self.release_for(experiment.server), self._gpu_for(experiment)
        what = f"{experiment.load!r} on " if isinstance(experiment, Measurement) else ""
        what = "this request to " if isinstance(experiment, ApiCall) else what
        where = f"vLLM {release.version} on the {gpu}" if gpu else f"vLLM {release.version}"
        asked: dict[str, Any] = identity(experiment) | {"vllm_version": release.version, "gpu": gpu}
        lines = nearest(asked, self._identities(asked["kind"], with_gpu=bool(gpu)))
        hint = "\n  - ".join([" The nearest recordings have:", *lines]) if lines else ""
        return f"There is no recording of {what}{experiment.server!r}, with {where}.{hint}"

    def _gpu_for(self, experiment: Experiment) -> str | None:
        return (experiment.gpu or self._gpu) if device_for(experiment.server) == "gpu" else None

    def _holding(self, experiment: Experiment) -> list[Shelf]:
        """The shelves of this server. Where it was recorded twice, its own spelling comes first."""
        server, gpu = experiment.server, self._gpu_for(experiment)
        release, model = self.release_for(server), server.shape or server.model
        shelves = [
            shelf
            for shelf in self.shelves
            if (shelf.release, shelf.model) == (release, model) and gpu in (None, shelf.hardware)
        ]
        one_of_each_gpu = {shelf.hardware: shelf for shelf in shelves}
        wanted = {hardware: shelf.resolved(server) for hardware, shelf in one_of_each_gpu.items()}
        shelves = [shelf for shelf in shelves if shelf.settings == wanted[shelf.hardware]]
        if isinstance(experiment, ApiCall):  # a flag that leaves speed alone may change the text
            shelves = [shelf for shelf in shelves if shelf.server.extra_args == server.extra_args]
        spelled, named = server.replace(label=None, vllm_version=None), bool(server.vllm_version)

        def rank(shelf: Shelf) -> tuple[bool, bool, bool, int]:
            elsewhere, depth = shelf.hardware != self._preferred_gpu, len(shelf.folder.parts)
            return elsewhere, shelf.server != spelled, shelf.by_default == named, depth

        return sorted(shelves, key=rank)

    def _best_gpu(self, experiments: list[E]) -> str | None:
        """One that has them all, else the first choice, else the most, else the nearest."""
        releases = {self.release_for(each.server) for each in experiments}
        shelves = [shelf for shelf in self.shelves if shelf.release in releases]
        gpus = sorted({shelf.hardware for shelf in shelves})
        if len(gpus) < 2:
            return next(iter(gpus), None)
        counts = {gpu: sum(self.has(replace(e, gpu=gpu)) for e in experiments) for gpu in gpus}
        if not any(counts.values()):
            return self._nearest_gpu(experiments[0], gpus) or gpus[0]
        defaults = (shelf.hardware for shelf in shelves if shelf.by_default)
        first = self._preferred_gpu or next(defaults, None)

        def rank(gpu: str) -> tuple[bool, bool, int]:
            count = counts[gpu]
            return count == len(experiments), gpu == first and count > 0, count

        return max(gpus, key=rank)

    def _nearest_gpu(self, experiment: Experiment, gpus: list[str]) -> str | None:
        """So that an edited lesson is simulated on the card that its other figures are from."""
        version = self.release_for(experiment.server).version
        asked: dict[str, Any] = identity(experiment) | {"vllm_version": version}
        known = self._identities(asked["kind"], with_gpu=True)
        found = most_alike(asked, (each for each in known if each["gpu"] in gpus))
        return found["gpu"] if found else None

    def _identities(self, kind: str, *, with_gpu: bool) -> Iterator[dict[str, Any]]:
        for shelf in self.shelves:
            gpu = shelf.hardware if with_gpu else None
            for facts in shelf.identities(kind):
                if not (facts.get("shared") or facts.get("transcript")):
                    yield facts | {"vllm_version": shelf.release.version, "gpu": gpu}

    def _existing(self, experiment: Experiment) -> Path:
        if not (path := self.find(experiment)):
            raise NoRecordingError(
                f'{self.lack(experiment)}\nTo measure it yourself, use the target "live" or a URL.'
            )
        return path

    def _provenance(self, saved: dict[str, Any]) -> Provenance:
        return completed(Provenance.from_dict(saved["provenance"]), self.folder)


def _has_repeats(path: Path, experiment: Experiment) -> bool:
    return not isinstance(experiment, Measurement) or header(path)["repeats"] >= experiment.count


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip("-.")[-60:]
