"""Replicas of one server behind Ray Serve, on a private cluster unless an address is given."""

import json
import math
import secrets
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from tunelab.errors import EngineError, SettingsError
from tunelab.launch import ray_app
from tunelab.launch.engines import FINISHED_MARK, RAY_MARK, Engine
from tunelab.launch.machine import visible_cards
from tunelab.launch.serving import Serving
from tunelab.observe import log
from tunelab.ray_serve import llm_config
from tunelab.releases.resolution import default_limits
from tunelab.specs.hardware import Machine
from tunelab.specs.server import Server, replica_count

_ANSWER_LIMIT_S = 30
_CARD_SHARE = 0.9  # of a GPU's memory, for all its replicas together
_CPUS_A_REPLICA = 3  # in Ray's LLM API: one for itself, and one for each of two routers
_OBJECT_STORE_BYTES = 2**28  # it carries only requests; Ray would take 30% of the memory


def adapt(server: Server, engine: Engine, machine: Machine, address: str | None) -> Server:
    """The server with each replica's share of a GPU, or an error if it cannot run."""
    home = engine.executable.parents[1]
    if (home / FINISHED_MARK).exists() and not (home / RAY_MARK).exists():
        raise SettingsError("Ray Serve is not installed. Run `tunelab engine install --ray`.")
    if address and "://" in address:
        raise SettingsError(
            f'Run this on the cluster\'s head node, with its HOST:PORT or "auto", not {address!r}.'
        )
    return sharing_cards(server, machine, address)


def sharing_cards(server: Server, machine: Machine, address: str | None = None) -> Server:
    """With a lower gpu_memory_utilization, if this machine has fewer GPUs than replicas."""
    most = replica_count(server)
    if not (address or machine.gpus) and most > machine.cores:
        raise SettingsError(f"Each replica needs a core. Use {machine.cores} replicas or fewer.")
    if (sharing := _on_each_card(server, machine, address)) == 1:
        return server
    if server.tensor_parallel_size > 1:
        raise SettingsError(
            f"{most} replicas with tensor_parallel_size={server.tensor_parallel_size} need "
            f"{most * server.tensor_parallel_size} GPUs, and this machine has {len(machine.gpus)}."
        )
    share = server.gpu_memory_utilization or round(_CARD_SHARE / sharing, 3)
    if share * sharing >= 1:
        raise SettingsError(
            f"{sharing} replicas would share a GPU, so gpu_memory_utilization={share} is too much "
            "for each. Lower it, or leave it unset."
        )
    return server.replace(gpu_memory_utilization=share)


def _on_each_card(server: Server, machine: Machine, address: str | None) -> int:
    """More than 1 where a cluster of our own has fewer GPUs than its replicas need."""
    needed = replica_count(server) * server.tensor_parallel_size
    return math.ceil(needed / len(machine.gpus)) if machine.gpus and not address else 1


class RayServing(Serving):
    def __init__(self, *arguments: Any, address: str | None, **options: Any) -> None:
        self._address, self._deployed_at = address, 0.0
        super().__init__(*arguments, **options)
        self._workers = []  # Ray replaces a replica that dies

    def probe(self, kill_after: float | None) -> Callable[[], dict[str, float]]:
        if kill_after and self._address:
            raise SettingsError("A replica is killed only on a cluster that this lab started.")
        most, due, killed = replica_count(self.server), None, False

        def sample() -> dict[str, float]:
            nonlocal due, killed
            states = self._status()["replicas"]
            running = states.get("RUNNING", [])
            if kill_after and due is None and len(running) == most:
                due = time.monotonic() + kill_after
            if due and not killed and time.monotonic() >= due:
                killed = self._kill(running)
            starting = len(states.get("STARTING", []))
            return {"replicas": len(running), "replicas_starting": starting, "killed": killed}

        return sample

    def _program(self, engine: Engine, machine: Machine, variables: dict[str, str]) -> list[object]:
        self._scratch = folder = Path(tempfile.mkdtemp(prefix="ray"))  # short, for its Unix sockets
        self._status_file = folder / "status.json"
        most = replica_count(self.server)
        plan: dict[str, Any] = {
            "name": f"tunelab-{secrets.token_hex(4)}",  # never that of a cluster's own application
            "address": self._address,
            "status": str(self._status_file),
            "llm_config": llm_config(self.server),
            "cores": 0 if machine.gpus else max(1, machine.cores // most),
            "node": private_node(self.server, machine),
        }
        if (sharing := _on_each_card(self.server, machine, self._address)) > 1:
            # Ray 2.48's LLM API fails on a fraction of a GPU (ray-project/ray#54996), so the
            # cluster is told of each card several times.
            cards = visible_cards(machine)
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(cards * sharing)
            plan["node"]["num_gpus"] = len(cards) * sharing
        if not machine.gpus:  # such a replica has the limits of `vllm serve`
            seqs, _ = default_limits(engine.release, self.server.engine, None)
            deployment = plan["llm_config"]["deployment_config"]
            deployment["max_ongoing_requests"] = self.server.max_num_seqs or seqs
            # Workers on an existing cluster do not inherit our variables.
            wanted = ("VLLM_CPU_", "TORCHDYNAMO_", "VLLM_NO_USAGE", "GLOO_", "VLLM_HOST_IP")
            passed = {name: value for name, value in variables.items() if name.startswith(wanted)}
            # Left to vLLM, every replica would pin a thread to every core.
            threads = {"VLLM_CPU_OMP_THREADS_BIND": "all", "OMP_NUM_THREADS": str(plan["cores"])}
            plan["llm_config"]["runtime_env"]["env_vars"] |= passed | threads
        private = private_ray(folder, variables)
        if self._address:  # the cluster's owner has chosen where it listens
            del private["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
        variables |= private | {"TUNELAB_RAY_PLAN": json.dumps(plan)}
        return [engine.python, "-P", ray_app.__file__]

    def _served_models(self) -> list[str] | None:
        try:
            self.url = self._status()["url"]
            log.read_settings(self._process.output())  # Ray forwards a replica's log late
            served = super()._served_models()
        except FileNotFoundError:
            return None
        except EngineError:
            served = None
        self._deployed_at = self._deployed_at or time.monotonic()
        if served is None and time.monotonic() - self._deployed_at > _ANSWER_LIMIT_S:
            raise EngineError(f"Ray deployed vLLM, which does not answer: {self._process.log}")
        return served

    def _status(self) -> Any:
        return json.loads(self._status_file.read_bytes())

    def _kill(self, running: list[int]) -> bool:
        """As if its machine had failed: the replica and its engine, with no warning."""
        for pid in sorted(set(running) & set(self.pids()))[-1:]:
            replica = psutil.Process(pid)
            for process in [replica, *replica.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            return True
        return False


def private_node(server: Server, machine: Machine) -> dict[str, int]:
    """What a cluster of our own offers. Ray waits for ever for CPUs, but only counts them."""
    needed = _CPUS_A_REPLICA * replica_count(server) if machine.gpus else 0
    return {"num_cpus": max(machine.cores, needed), "object_store_memory": _OBJECT_STORE_BYTES}


def private_ray(home: Path, variables: dict[str, str]) -> dict[str, str]:
    """What keeps Ray on loopback, and from contacting anything outside."""
    # Without this file, Ray asks the cloud providers' metadata addresses where it is running.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n", encoding="utf-8")
    return {
        "HOME": str(home),
        "XDG_CACHE_HOME": variables.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means a node at 127.0.0.1
        "RAY_DEDUP_LOGS": "0",
        "RAY_COLOR_PREFIX": "0",
    }
