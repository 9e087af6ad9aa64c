"""What a rule gives, what it may ask the simulator, and the thresholds that rules share."""

from typing import NamedTuple, Protocol

WORTHWHILE = 1.15  # times the throughput, that a remedy must bring
MUCH = 0.25  # share of a request's time, or of the GPU's
NOTABLE = 0.1  # share of the requests
PAUSE_S = 0.1  # the least that a reader notices


class Lead(NamedTuple):
    cause: str
    evidence: tuple[str, ...]
    sure: bool = True


class Expectation(Protocol):
    """What the simulator makes of the same server and traffic."""

    def slowness(self) -> float | None:
        """The server's step over the simulated one, if the model and GPU are certain."""

    def gain(self, cause: str) -> float | None:
        """The throughput with this cause's best remedy, over that without."""
