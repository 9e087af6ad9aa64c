"""What every target does: answer the experiments of a lab."""

from collections.abc import Iterator

from tunelab.lab.connection import Connection
from tunelab.lab.experiments import Measurement
from tunelab.results.launch import Launch
from tunelab.results.run import Run
from tunelab.specs.load import Load, Mix
from tunelab.specs.server import Server

REPEATS = 3


class Target:
    """The defaults suit a target that starts no server."""

    gpus = 0
    starts_servers = False

    def launch(self, server: Server, port: int | None) -> Launch:
        raise NotImplementedError

    def connect(self, server: Server) -> Connection:
        raise NotImplementedError

    def runs(self, experiment: Measurement) -> Iterator[Run]:
        raise NotImplementedError

    def experiments(
        self, servers: list[Server], loads: list[Load | Mix], repeats: int | None, fresh: bool
    ) -> list[Measurement]:
        """The measurements that answer a sweep here."""
        return [Measurement(s, load, repeats or REPEATS, fresh) for s in servers for load in loads]

    def chosen(self, experiments: list[Measurement]) -> list[Measurement]:
        """One sweep's experiments, with any choice that they must share."""
        return experiments

    def for_section(self, experiments: list[Measurement]) -> "Target":
        """The target for several calls whose results will be compared, among them these."""
        return self

    def lacks(self, experiment: Measurement) -> bool:
        """Whether only the simulator could answer."""
        return False

    def fit(self, server: Server) -> Server:
        """The server that would run here; raises if none can."""
        return server

    def check(self, server: Server, loads: list[Load | Mix]) -> None:
        """Raises if this server cannot run here, or cannot take one of these loads."""
        self.fit(server)

    def check_llama_cpp(self, server: Server) -> None:
        """Raises if this target cannot set llama.cpp beside the server."""

    def is_running(self, server: Server) -> bool:
        return False

    def pids(self) -> list[int]:
        return []

    def stop(self) -> None:
        return None
