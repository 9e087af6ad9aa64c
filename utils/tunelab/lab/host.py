"""This machine's one running server, replaced when an experiment needs another."""

import atexit
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from tunelab.client.endpoint import Endpoint
from tunelab.client.rounds import Side, rounds
from tunelab.client.runner import measure
from tunelab.errors import EngineError, SettingsError
from tunelab.lab.experiments import Measurement
from tunelab.launch import replicas, request_fields, router
from tunelab.launch.compatibility import obstacle
from tunelab.launch.engines import Engine, find_engine, usable_engines
from tunelab.launch.llama_cpp import LlamaCpp
from tunelab.launch.machine import detect
from tunelab.launch.preflight import adapt
from tunelab.launch.served import Served
from tunelab.launch.serving import Serving
from tunelab.releases import commands
from tunelab.releases.release import Release
from tunelab.releases.table import CURRENT
from tunelab.results.run import Run
from tunelab.specs.hardware import Machine
from tunelab.specs.load import Load
from tunelab.specs.server import Server


class Host:
    """One at a time, because each server takes most of the GPU's memory."""

    _last: ClassVar["Host | None"] = None  # running a notebook's first cell again makes a new Host

    def __init__(
        self,
        engine: Engine,
        machine: Machine,
        *,
        deadline: float | None = None,
        build: str | None = None,
        ray_address: str | None = None,
        chosen: bool = False,
    ) -> None:
        """`chosen` says that the user named this engine, which then also answers for "current"."""
        self._ray_address = ray_address
        self.engine, self.machine, self.deadline, self.build = engine, machine, deadline, build
        self._engines = {None: engine, engine.release.version: engine}
        self.chosen = chosen
        self._serving: Served | None = None
        self._used = False
        atexit.register(self.stop)

    @property
    def current(self) -> Engine:
        """The engine for "current": the one that was chosen, else the newest that can run."""
        return self.engine if self.chosen else next(iter(usable_engines(self.machine)), self.engine)

    def check(self, server: Server) -> Server:
        """Raises if this machine and engine cannot run `server`; returns it as it would run."""
        engine = self.engine_for(server)
        if reason := engine.obstacle(self.machine):
            raise SettingsError(reason)
        adapted = adapt(server.replace(label=None), self.machine, engine.release)
        commands.arguments(adapted, engine.release)
        if adapted.router:
            return router.adapt(adapted, self.machine)
        if adapted.replicas:
            return replicas.adapt(adapted, engine, self.machine, self._ray_address)
        return adapted

    def engine_for(self, server: Server) -> Engine:
        version = server.vllm_version or (CURRENT if commands.needs_current(server) else None)
        if version == CURRENT:
            return self.current
        if version not in self._engines:
            try:
                self._engines[version] = find_engine(self.machine.device, version)
            except EngineError as error:
                # Advice to install it is no use where the installer would refuse.
                reason = obstacle(Release(str(version), self.machine.device), self.machine)
                raise SettingsError(reason or str(error)) from None
        return self._engines[version]

    def is_running(self, server: Server) -> bool:
        serving = self._serving
        return bool(serving and serving.server == self.check(server) and serving.is_alive())

    def serve(self, server: Server, *, fresh: bool = False, port: int | None = None) -> Served:
        if not self.is_running(server) or (fresh and self._used) or port:
            self.check(server)
            self.clear()
            self.adopt(self.start(server, port=port))
        assert self._serving
        return self._serving

    def clear(self) -> None:
        """Stop whichever lab's server is running, to free the GPU."""
        if Host._last:
            Host._last.stop()
        Host._last = self

    def start(self, server: Server, **options: Any) -> Served:
        """Beside whatever is running. The caller stops it, or has it adopted."""
        adapted, engine = self.check(server), self.engine_for(server)
        print(f"Starting {adapted.command(engine.release.version)}", flush=True)
        kind: Callable[..., Served] = router.RoutedServing if adapted.router else Serving
        if commands.behind_ray(adapted):
            kind = partial(replicas.RayServing, address=self._ray_address)
        return kind(
            adapted,
            engine,
            self.machine,
            deadline=self.deadline,
            build=self.build if engine == self.engine else None,
            **options,
        )

    def adopt(self, serving: Served) -> None:
        """Make it the running server."""
        self.stop()
        self._serving, self._used = serving, False

    def use(self, server: Server, *, fresh: bool = False) -> Served:
        """`serve`, for a caller that is about to send requests."""
        serving = self.serve(server, fresh=fresh)
        self._used = True
        return serving

    def measure(self, experiment: Measurement, *, progress: bool = True) -> Iterator[Run]:
        release = self.engine_for(experiment.server).release
        experiment = replace(experiment, load=request_fields.translated(experiment.load, release))
        if experiment.beside_llama_cpp:
            yield from self._beside_llama_cpp(experiment, progress)
            return
        server, previous = experiment.server, None
        for repeat in range(1, experiment.repeats + 1):
            serving = self.use(server, fresh=experiment.fresh)
            caption = f"{server.name}, run {repeat} of {experiment.repeats}"
            run = measure(
                Endpoint(serving.url),
                experiment.load,
                warm=serving is previous,
                progress=caption if progress else None,
                deadline=self.deadline,
                check=serving.check_workers,
                probe=serving.probe(experiment.kill_after),
            )
            serving.check_run()
            previous = serving
            yield _made_by(serving, run, serving.launch.settings.engine.upper())

    def _beside_llama_cpp(self, experiment: Measurement, progress: bool) -> Iterator[Run]:
        serving, load = self.use(experiment.server), experiment.load
        assert isinstance(load, Load)
        engine = self.engine_for(serving.server)
        with LlamaCpp(serving.server, load, engine, self.machine) as other:
            a, b = Side(Endpoint(other.url), "llama.cpp"), Side(Endpoint(serving.url), "vLLM")
            for run in rounds(a, b, load, experiment.repeats, progress, self.deadline):
                theirs = replace(run, provenance=other.provenance)
                yield theirs if run.label == a.label else _made_by(serving, run, b.label)

    def pids(self) -> list[int]:
        return self._serving.pids() if self._serving else []

    def stop(self) -> None:
        if self._serving:
            self._serving.stop()
            self._serving = None


def _made_by(serving: Served, run: Run, label: str) -> Run:
    provenance = replace(serving.launch.provenance, date=run.provenance.date)
    return replace(run, provenance=provenance, server=serving.server, label=label)


def local_host(vllm_version: str | None, ray_address: str | None = None) -> Host:
    """This machine with an installed engine, or the reason why it cannot serve."""
    machine = detect()
    if reason := machine.cannot_serve():
        raise EngineError(reason)
    engine = find_engine(machine.device, vllm_version, machine)
    return Host(engine, machine, ray_address=ray_address, chosen=bool(vllm_version))
