"""llama.cpp's server on a CPU, as a second real server to compare vLLM with."""

import os
import shlex
import time
from dataclasses import replace
from pathlib import Path
from typing import Self

from tunelab.errors import EngineError, SettingsError
from tunelab.launch import to_gguf
from tunelab.launch.engines import FINISHED_MARK, Engine
from tunelab.launch.ports import Port
from tunelab.launch.processes import Guarded
from tunelab.launch.served import served_models
from tunelab.launch.serving import new_log
from tunelab.observe import log
from tunelab.paths import cache_dir
from tunelab.results.files import replacing
from tunelab.results.provenance import Provenance
from tunelab.specs.hardware import Machine
from tunelab.specs.load import Load, longest_request
from tunelab.specs.server import Server

BUILD = "9222"
PACKAGE = f"llama.cpp =={BUILD} cpu*"
_MODEL = "smollm2-135m"  # the one that to_gguf.py is checked on
_LIMIT_S = 600
_SPARE_TOKENS = 256  # in each slot, for a chat template


def home() -> Path:
    return cache_dir() / f"llama.cpp-{BUILD}"


def check(server: Server) -> None:
    if server.model.lower() != _MODEL:
        raise SettingsError(f"Only {_MODEL} can be converted for llama.cpp, not {server.model}.")
    if not (home() / FINISHED_MARK).exists():
        raise SettingsError("llama.cpp is not installed. Run `tunelab engine install --llama-cpp`.")


class LlamaCpp:
    """Serves the model of `server` with a slot for each of the load's users, inside a `with`."""

    def __init__(self, server: Server, load: Load, engine: Engine, machine: Machine) -> None:
        check(server)
        slots, self._port = load.concurrency or 1, Port()
        context = slots * (longest_request(load) + _SPARE_TOKENS)
        self.url = self._port.url
        self._arguments = [
            *("--model", _converted(server, engine).name, *self._port.flags),
            *("--parallel", str(slots), "--ctx-size", str(context)),
            *("--threads", str(machine.cores)),
        ]
        self.provenance = Provenance(
            "measured",
            server.model,
            hardware=replace(machine, gpus=()).describe(),
            host=machine.host,
            machine=machine.id,
            random_weights=False,
            build=f"llama.cpp b{BUILD}",
            command=shlex.join(["llama-server", *self._arguments]),
        )

    def __enter__(self) -> Self:
        command = [str(home() / "bin/llama-server"), *self._arguments]
        self._process = process = Guarded(command, os.environ, new_log(), home())
        give_up = time.monotonic() + _LIMIT_S
        try:
            while served_models(self.url) is None:
                if process.wait(0.2) is not None or time.monotonic() > give_up:
                    raise EngineError(f"llama.cpp did not start. Its log: {process.log}")
        except BaseException:
            process.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._process.stop()
        self._port.release()


def _converted(server: Server, engine: Engine) -> Path:
    if not (file := home() / f"{_MODEL}-f32.gguf").exists():
        with replacing(file) as scratch:
            command = [str(engine.python), "-P", to_gguf.__file__, server.source, str(scratch)]
            process = Guarded(command, os.environ, new_log())
            try:
                if process.wait(_LIMIT_S) != 0:
                    cause = log.explain_exit(process.output())
                    raise EngineError(f"Converting {_MODEL} for llama.cpp failed. {cause}")
            finally:
                process.stop()
    return file
