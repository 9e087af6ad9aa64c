"""The simulated target."""

from collections.abc import Iterator

from tunelab.errors import SettingsError
from tunelab.lab.connection import Connection
from tunelab.lab.experiments import Measurement
from tunelab.lab.recorded import Recorded
from tunelab.lab.target import Target
from tunelab.releases.release import Release
from tunelab.releases.table import DEFAULT_VERSION
from tunelab.results.launch import Launch
from tunelab.results.run import Run
from tunelab.simulator.simulation import simulate
from tunelab.specs.server import Server


class Simulated(Target):
    """A simulation gives the same result each time, so it runs once. Logs are the recorded ones."""

    def __init__(self, recorded: Recorded, gpu: str, vllm_version: str | None) -> None:
        self._recorded = recorded
        self._gpu, self._version = gpu, vllm_version

    def __str__(self) -> str:
        return f"simulated: vLLM {Release(self._version or DEFAULT_VERSION).version} on {self._gpu}"

    def launch(self, server: Server, port: int | None) -> Launch:
        return self._recorded.launch(server, port)

    def connect(self, server: Server) -> Connection:
        return self._recorded.connect(server)

    def check_llama_cpp(self, server: Server) -> None:
        raise SettingsError("The simulator does not model llama.cpp.")

    def runs(self, experiment: Measurement) -> Iterator[Run]:
        if experiment.kill_after is not None:
            raise SettingsError("The simulator does not model the loss of a replica.")
        yield simulate(
            experiment.server, experiment.load, gpu=self._gpu, vllm_version=self._version
        )
