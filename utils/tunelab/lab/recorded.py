"""The recorded target. A load that has no recording is simulated, and says so."""

from collections.abc import Iterator

from tunelab.errors import NoRecordingError, TunelabError
from tunelab.lab import connection
from tunelab.lab.connection import Connection
from tunelab.lab.experiments import Measurement, Start, device_for
from tunelab.lab.recordings import Recordings
from tunelab.lab.target import Target
from tunelab.results.launch import Launch
from tunelab.results.run import Run
from tunelab.simulator.simulation import simulate
from tunelab.specs.gpus import DEFAULT_GPU
from tunelab.specs.load import parts_of
from tunelab.specs.server import Server


class Recorded(Target):
    def __init__(self, recordings: Recordings) -> None:
        self.recordings = recordings

    def __str__(self) -> str:
        return "recorded: answers come from recordings of real vLLM"

    def launch(self, server: Server, port: int | None) -> Launch:
        return self.recordings.launch(Start(server))

    def connect(self, server: Server) -> Connection:
        provenance = self.recordings.launch(Start(server)).provenance
        return connection.replay(server, provenance, self.recordings.exchange)

    def chosen(self, experiments: list[Measurement]) -> list[Measurement]:
        return self.recordings.on_one_gpu(experiments)

    def for_section(self, experiments: list[Measurement]) -> Target:
        return Recorded(self.recordings.preferring_card_of(experiments)) if experiments else self

    def lacks(self, experiment: Measurement) -> bool:
        return not self.recordings.find(experiment)

    def runs(self, experiment: Measurement) -> Iterator[Run]:
        if self.recordings.find(experiment) or not _can_simulate(experiment):
            yield from self.recordings.runs(experiment)
            return
        lack = self.recordings.lack(experiment)
        gpu = experiment.gpu or DEFAULT_GPU
        version = self.recordings.release_for(experiment.server).version
        try:
            run = simulate(experiment.server, experiment.load, gpu=gpu, vllm_version=version)
        except TunelabError as refusal:
            raise NoRecordingError(f"{lack}\nNor can it be simulated. {refusal}") from None
        print(f"{lack}\nIt is simulated instead [{run.provenance}]")
        yield run


def _can_simulate(experiment: Measurement) -> bool:
    """Not a cold start, a cache left by an earlier run, or a model that is recorded on a CPU."""
    reused = any(part.reuse_prompts for part in parts_of(experiment.load).values())
    special = experiment.fresh or reused or experiment.beside_llama_cpp
    kills = experiment.kill_after is not None
    return not (special or kills) and device_for(experiment.server) == "gpu"
