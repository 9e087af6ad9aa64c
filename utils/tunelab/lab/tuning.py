"""The tuner and the calibration on this machine's real servers."""

import time
from pathlib import Path

from tunelab.engine.installed import find_engine
from tunelab.engine.machine import detect
from tunelab.engine.preflight import check_load
from tunelab.errors import EngineError, OutOfTimeError, SettingsError
from tunelab.lab import recorder
from tunelab.lab.experiments import Measurement
from tunelab.lab.fitting import fit
from tunelab.lab.host import Host, local_host
from tunelab.lab.recordings import Recordings
from tunelab.predict.calibrate import SUITE, SUITE_MODEL_LEN
from tunelab.results.run import Run
from tunelab.specs.load import Load, Mix
from tunelab.specs.models import built_in
from tunelab.specs.server import Server


class LiveRunner:
    """Measures one server at a time, and never puts another model in its place.

    A built-in GPU-sized name is served with random weights, so nothing is downloaded.
    """

    def __init__(self, vllm_version: str | None, minutes: float) -> None:
        self._seconds = 60 * minutes
        self.host = local_host(vllm_version)

    def __call__(self, server: Server, load: Load | Mix) -> Run:
        self.host.deadline = self.host.deadline or time.monotonic() + self._seconds
        if (shape := built_in().get(server.model.lower())) and not shape.cpu_sized:
            if not self.host.machine.gpus:
                raise SettingsError(f"{shape.name} needs a GPU. On this CPU, try smollm2-135m.")
            server = server.replace(load_format="dummy")
        check_load(server, load)
        try:
            return next(self.host.measure(Measurement(server, load), progress=False))
        except KeyboardInterrupt:  # ends the search as its deadline does, so results are kept
            raise OutOfTimeError from None


def record_suite(server: Server | None, engine: str, vllm_version: str | None, out: Path) -> None:
    """Into `out`, beside any earlier runs. With no `server`, a Qwen2.5 shape that fits the GPU."""
    machine = detect()
    if not machine.gpus:
        raise SettingsError("The simulator models NVIDIA GPUs, and this machine has none.")
    host = Host(find_engine(machine.device, vllm_version), machine)
    server = server or fit(Server("llama-3.1-8b", engine), machine).server
    server = server.replace(max_model_len=server.max_model_len or SUITE_MODEL_LEN)
    for load in SUITE:
        check_load(server, load)
    recordings = Recordings(out / host.engine.release.version)
    work = recorder.missing((Measurement(server, load) for load in SUITE), recordings)
    try:
        report = recorder.record(work, recordings, host)
    finally:
        host.stop()
    if report.errors:
        raise EngineError(report.errors[0])
