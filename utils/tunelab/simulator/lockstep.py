"""Data-parallel engines that share a model's experts. They meet in every layer of every step."""

from collections.abc import Sequence

from tunelab.simulator.cost import StepTime
from tunelab.simulator.engine_core import EngineCore
from tunelab.simulator.request import Request


class Lockstep:
    """It has the methods of one `EngineCore`, so that one loop can run them all."""

    def __init__(self, engines: Sequence[EngineCore]) -> None:
        self._engines = engines
        self._busy: list[EngineCore] = []  # the others run an empty step, to serve their experts

    @property
    def batch(self) -> list[Request]:
        return [request for engine in self._busy for request in engine.batch]

    def schedule(self, now: float) -> bool:
        self._busy = [engine for engine in self._engines if engine.schedule(now)]
        return bool(self._busy)

    def step_time(self) -> StepTime:
        """The experts get every engine's tokens, and all wait for the slowest engine."""
        tokens = sum(engine.work.tokens for engine in self._busy)
        for engine in self._busy:
            engine.work.other_tokens = tokens - engine.work.tokens
        times = [engine.step_time() for engine in self._busy]
        return StepTime(
            prepare=max(time.prepare for time in times),
            launch=max(time.launch for time in times),
            gpu=max(time.gpu for time in times),
        )

    def has_preempted(self) -> bool:
        return any(engine.has_preempted() for engine in self._engines)

    def start_loads(self, gpu_free: float) -> None:
        for engine in self._engines:
            engine.start_loads(gpu_free)

    def next_arrival(self) -> float:
        return min(engine.next_arrival() for engine in self._engines)

    def is_settled(self) -> bool:
        return all(engine.is_settled() for engine in self._engines)

    def steps_unchanged(self) -> int:
        return min(engine.steps_unchanged() for engine in self._busy)

    def stride(self, count: int) -> None:
        for engine in self._busy:
            engine.stride(count)

    def note_step(self, start: float, end: float, count: int) -> None:
        for engine in self._busy:
            engine.note_step(start, end, count)

    def update(self, count: int, first_ready: float, period: float) -> None:
        for engine in self._busy:
            engine.update(count, first_ready, period)

    def hand_over(self, ready: float) -> bool:
        ended = [engine.hand_over(ready) for engine in self._engines]
        return any(ended)
