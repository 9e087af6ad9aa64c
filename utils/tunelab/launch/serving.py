"""One running `vllm serve`: started, checked against what was asked for, and stopped."""

import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from threading import Event

from tunelab import offline
from tunelab.client.descriptors import raise_descriptor_limit
from tunelab.errors import EngineError, OutOfTimeError
from tunelab.launch import preflight
from tunelab.launch.engines import Engine
from tunelab.launch.ports import Port
from tunelab.launch.processes import Guarded, crashed
from tunelab.launch.random_weights import write_model_folder
from tunelab.launch.served import Served, served_models
from tunelab.observe import log
from tunelab.paths import cache_dir
from tunelab.releases import commands
from tunelab.results.launch import Launch
from tunelab.results.provenance import Provenance
from tunelab.specs.hardware import Machine
from tunelab.specs.server import Server, described
from tunelab.specs.speculation import draft_model, random_draft

STARTUP_LIMIT_S = 3600  # a first start may download the weights
_POLL_S = 0.2


class Serving(Served):
    _scratch: Path | None = None  # a folder that lasts as long as the server

    def __init__(
        self,
        server: Server,
        engine: Engine,
        machine: Machine,
        *,
        port: int | None = None,
        deadline: float | None = None,
        build: str | None = None,
        adaptations: tuple[str, ...] = (),
        cancelled: Event | None = None,
        own: Mapping[str, str] = {},
    ) -> None:
        """`cancelled` ends a start that is on another thread, which no interrupt reaches.

        `own` holds variables that set it apart from other replicas.
        """
        self._cancelled = cancelled or Event()
        self.server = server = preflight.adapt(server, machine, engine.release)
        arguments = commands.arguments(server, engine.release)
        if engine.release.traits.logs_requests and not server.offline:
            arguments.append("--disable-log-requests")  # printing prompts slows the API process
        if server.router == "prefix" and not engine.release.lacking(["--enable-scale-out"]):
            arguments.append("--enable-scale-out")  # or the router is refused each prompt's tokens
        self._port = Port(port)
        arguments += self._port.flags
        self.url = self._port.url
        self.model = server.source
        self._workers: list[int] = []
        began = time.monotonic()
        self._process = self._start(engine, machine, arguments, own)
        self.log = self._process.log
        try:
            self._wait_until_ready(deadline or began + STARTUP_LIMIT_S)
            output = self._process.output()
            settings = log.read_settings(output)
            log.check_applied(server, settings)
        except BaseException:
            self.stop()
            raise
        self._workers = self.pids()
        provenance = Provenance(
            origin="measured",
            model=described(server, server.model, server.quantization),
            hardware=machine.describe(server.tensor_parallel_size),
            driver=machine.gpus[0].driver if machine.gpus else None,
            host=machine.host,
            random_weights=server.random_weights,
            build=build or next(iter(engine.adaptations), None),
            command=commands.line(server, engine.release, arguments),
            settings=settings,
            machine=machine.id,
            adaptations=(*engine.adaptations[1:], *preflight.users_variables(), *adaptations),
        )
        self.launch = Launch(log.logger_lines(output), time.monotonic() - began, provenance)

    def pids(self) -> list[int]:
        return self._process.pids()

    def output(self) -> str:
        return self._process.output()

    def is_alive(self) -> bool:
        return self._process.wait() is None and not self._crashed_worker()

    def check_workers(self) -> None:
        """An API process can outlive its engine, and then holds every request open for ever."""
        if pid := self._crashed_worker():
            raise EngineError(f"vLLM's process {pid} crashed. The log: {self._process.log}")

    def stop(self) -> None:
        self._process.stop()
        self._port.release()

    def _start(
        self, engine: Engine, machine: Machine, arguments: list[str], own: Mapping[str, str]
    ) -> Guarded:
        server, cwd = self.server, None
        if server.random_weights and server.shape:
            cwd = cache_dir()  # so that the command and the log name the folder by a relative path
            write_model_folder(cwd / server.source, server.shape, server.quantization)
            draft = draft_model(server.speculative_config)
            if layer := random_draft(draft):
                write_model_folder(cwd / str(draft), layer, None)
        variables = preflight.variables(server, machine, engine.release) | dict(own)
        raise_descriptor_limit()  # the server inherits it
        command = [*map(str, self._program(engine, machine, variables)), *arguments]
        return Guarded(command, variables, new_log(), cwd, self._scratch)

    def _program(self, engine: Engine, machine: Machine, variables: dict[str, str]) -> list[object]:
        # -P keeps the script's neighbours, such as our `memory`, from hiding the engine's modules.
        if self.server.offline:
            return [engine.python, "-P", offline.__file__]
        return [engine.executable, "serve"]

    def _crashed_worker(self) -> int | None:
        return next(filter(crashed, self._workers), None)

    def _wait_until_ready(self, deadline: float) -> None:
        while self._process.wait(_POLL_S) is None:
            if (served := self._served_models()) is not None and self.is_alive():
                if self.model not in served:
                    raise EngineError(
                        f"Another server answers at {self.url}: it serves {served}, "
                        f"not {self.model}. Try again, on another port."
                    )
                return
            if time.monotonic() > deadline or self._cancelled.is_set():
                raise OutOfTimeError(f"vLLM was not ready in time. Its log: {self._process.log}")
        cause = log.explain_exit(self._process.output())
        raise EngineError(f"vLLM exited while starting.\n{cause}\nIts log: {self._process.log}")

    def _served_models(self) -> list[str] | None:
        return served_models(self.url)


def new_log() -> Path:
    (logs := cache_dir() / "logs").mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(
        prefix=time.strftime("%Y%m%d-%H%M%S-"), suffix=".log", dir=logs, delete=False
    ) as file:
        return Path(file.name)
