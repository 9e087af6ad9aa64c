"""Replicas of one server behind vllm-router, all on loopback."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from tunelab.client.monitors import Probe
from tunelab.errors import EndpointError, EngineError, OutOfTimeError, SettingsError
from tunelab.launch.engines import FINISHED_MARK, Engine
from tunelab.launch.machine import usable_cores, visible_cards
from tunelab.launch.ports import HOST, Port
from tunelab.launch.processes import Guarded
from tunelab.launch.replicas import sharing_cards
from tunelab.launch.served import Served, read_page, served_models
from tunelab.launch.serving import Serving, new_log
from tunelab.paths import cache_dir
from tunelab.specs.hardware import Machine
from tunelab.specs.server import Server, engines_in_replica, replica_count

VERSION = "0.1.17"
_POLICIES = {"round_robin": "round_robin", "prefix": "cache_aware"}
_DECISIONS = "vllm_router_prefix_routing_decisions_total"
_MOST_UNREAD = 0.02  # of the prompts that it should have routed by prefix
_FIRST_UNREAD = 1  # a cold vLLM may not give its first prompt's tokens in time
_READY_LIMIT_S = 60
_POLL_S = 0.1


def home() -> Path:
    return cache_dir() / f"vllm-router-{VERSION}"


def executable() -> Path:
    """The one that we installed, or else the one on PATH."""
    if (home() / FINISHED_MARK).exists():
        return home() / "bin/vllm-router"
    if found := shutil.which("vllm-router"):
        return Path(found)
    raise SettingsError("vllm-router is not installed. Run `tunelab engine install --router`.")


def adapt(server: Server, machine: Machine) -> Server:
    """The server with each replica's share of a GPU, or an error if it cannot run."""
    if server.router not in _POLICIES:
        raise SettingsError(
            f'vllm-router has no policy like "{server.router}", which can only be simulated. '
            'Use router="round_robin" or "prefix".'
        )
    if engines_in_replica(server) > 1 or (server.tensor_parallel_size > 1 and not machine.gpus):
        raise SettingsError(
            "Behind a router, a replica is one engine, and on a CPU it has one rank. Leave out "
            "data_parallel_size or tensor_parallel_size, or simulate it."
        )
    shared = sharing_cards(server, machine)
    executable()
    return shared


def placed(server: Server, machine: Machine, number: int) -> dict[str, str]:
    """The variables that give one replica its own GPUs or cores. GPUs are shared in turn."""
    if not machine.gpus:
        cores = usable_cores()[number :: replica_count(server)]
        return {"VLLM_CPU_OMP_THREADS_BIND": ",".join(map(str, cores))}
    cards, ranks = visible_cards(machine), server.tensor_parallel_size
    own = (cards[(number * ranks + rank) % len(cards)] for rank in range(ranks))
    return {"CUDA_VISIBLE_DEVICES": ",".join(own)}


class RoutedServing(Served):
    """Its own process is the router. Its log and settings are those of the first replica."""

    def __init__(
        self,
        server: Server,
        engine: Engine,
        machine: Machine,
        *,
        port: int | None = None,
        cancelled: Event | None = None,
        **options: Any,
    ) -> None:
        self.server, self.model = server, server.source
        self._cancelled = cancelled or Event()
        self._port, self._metrics_port = Port(port), Port()
        self.url = self._port.url
        self._replicas: list[Serving] = []
        self._router: Guarded | None = None
        began = time.monotonic()
        try:
            self._start_replicas(engine, machine, options)
            self._start_router()
        except BaseException:
            self.stop()
            raise
        first, gpus = self._replicas[0].launch, replica_count(server) * server.tensor_parallel_size
        notes = [f"{replica_count(server)} replicas behind {_described(server)}"]
        if gpus > len(machine.gpus) > 0:
            notes.append("its replicas shared a GPU, so its times are not those of a fleet")
        provenance = replace(
            first.provenance,
            hardware=machine.describe(min(gpus, len(machine.gpus))),
            adaptations=(*first.provenance.adaptations, *notes),
        )
        self.launch = replace(first, startup_s=time.monotonic() - began, provenance=provenance)

    def pids(self) -> list[int]:
        return [pid for part in self._parts() for pid in part.pids()]

    def output(self) -> str:
        return self._replicas[0].output()

    def is_alive(self) -> bool:
        routes = self._router is not None and self._router.wait() is None
        return routes and all(replica.is_alive() for replica in self._replicas)

    def check_workers(self) -> None:
        """The router would hide a replica's death, and send everything to the others."""
        for replica in self._replicas:
            replica.check_workers()
            if not replica.is_alive():
                raise EngineError(f"A replica has exited. Its log: {replica.log}")

    def check_run(self) -> None:
        """The router asks a replica for each prompt's tokens. With none, it routes by load."""
        if self.server.router != "prefix":
            return
        try:
            page = read_page(f"{self._metrics_port.url}/metrics", timeout_s=5)
        except EndpointError as error:
            raise EngineError(f"vllm-router does not answer ({error}): {self.log}") from None
        families = text_string_to_metric_families(page)
        decisions = [s for family in families for s in family.samples if s.name == _DECISIONS]
        unread = sum(s.value for s in decisions if s.labels.get("outcome") == "missing_tokens")
        allowed = _FIRST_UNREAD + _MOST_UNREAD * sum(s.value for s in decisions)
        if not decisions or unread > allowed:
            raise EngineError(
                f"vllm-router did not route this run by prefix. That takes its version {VERSION}, "
                f"and replicas that answer /render or /tokenize. Its log: {self.log}"
            )

    def probe(self, kill_after: float | None) -> Probe:
        if kill_after:
            raise SettingsError("kill_replica_after is for Ray Serve's replicas: leave out router.")
        return tuple(replica.url for replica in self._replicas)

    def stop(self) -> None:
        for part in self._parts():
            part.stop()
        self._port.release()
        self._metrics_port.release()

    def _parts(self) -> list[Guarded | Serving]:
        return [*filter(None, [self._router]), *self._replicas]

    def _start_replicas(self, engine: Engine, machine: Machine, options: dict[str, Any]) -> None:
        """Side by side, unless each would measure its cache on a card that another is filling."""
        server, count = self.server, replica_count(self.server)
        measures_free_memory = not server.kv_cache_memory_bytes
        in_turn = measures_free_memory and count > len(machine.gpus) > 0
        given_up = Event()

        def start(number: int) -> None:
            if not given_up.is_set():
                own = placed(server, machine, number)
                replica = Serving(server, engine, machine, own=own, cancelled=given_up, **options)
                self._replicas.append(replica)

        with ThreadPoolExecutor(1 if in_turn else count) as pool:
            try:
                starting = {pool.submit(start, number) for number in range(count)}
                while starting and not self._cancelled.is_set():
                    ended, starting = wait(starting, _POLL_S)
                    for each in ended:
                        each.result()
            finally:  # one failure, or an interrupt, ends the other starts
                given_up.set()
        if starting:
            raise OutOfTimeError("The replicas were not ready in time.")

    def _start_router(self) -> None:
        command = [
            *(str(executable()), *self._port.flags),
            *("--prometheus-host", HOST, "--prometheus-port", str(self._metrics_port.number)),
            *("--policy", _POLICIES[str(self.server.router)]),
            "--disable-retries",  # a request that fails must count as failed
            *("--worker-urls", *(replica.url for replica in self._replicas)),
        ]
        # A proxy would be sent its requests to the replicas.
        variables = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        self.log = new_log()
        self._router = Guarded(command, variables, self.log)
        give_up = time.monotonic() + _READY_LIMIT_S
        while self.model not in (served_models(self.url) or ()):
            if self._router.wait(_POLL_S) is not None or time.monotonic() > give_up:
                raise EngineError(f"vllm-router did not start. Its log: {self.log}")


def _described(server: Server) -> str:
    """The router cannot be asked for its version, so that is read where pip left it."""
    root, name = executable().resolve().parent.parent, "vllm_router-*.dist-info"
    found = [*root.glob(name), *root.glob(f"lib/python*/*-packages/{name}")]
    program = found[0].stem.replace("vllm_router-", "vllm-router ") if found else "vllm-router"
    return f"{program} --policy {_POLICIES[str(server.router)]}"
