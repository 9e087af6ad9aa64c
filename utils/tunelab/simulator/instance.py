"""The engine's loop: take new requests, schedule a step, run it, hand over its tokens."""

import math
import sys
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

from tunelab.simulator.cost import StepTime
from tunelab.simulator.deployment import Deployment
from tunelab.simulator.engine_core import EngineCore
from tunelab.simulator.lockstep import Lockstep
from tunelab.simulator.request import Request

_LONGEST_STRIDE_S = 0.5  # its steps are given one length, and no metric is sampled between them


@dataclass(slots=True)
class Step:
    """One step, or a stride of `steps` in which the same requests decode."""

    start: float
    end: float
    steps: int
    batch: list[Request]


class Instance:
    """One engine, or several that share experts and so take each step together.

    It accepts requests, and advances to a time, in seconds. Its loop is a generator, which yields
    each step that it runs. Where it would pass the time that it may advance to, it yields the time
    that it needs, and so pauses there.
    """

    def __init__(
        self, config: Deployment, engines: Sequence[EngineCore], *, strides: bool = True
    ) -> None:
        self.next_event = math.inf  # before this time, `advance` has nothing to do
        self._engines, self._strides = engines, strides
        self._engine = engines[0] if len(engines) == 1 else Lockstep(engines)
        self._overlaps = config.async_scheduling
        # These two handle a step's output only once they have launched the next step.
        self._holds_output = self._overlaps or config.engine == "v0"
        self._has_output = False
        self._now = self._gpu_free = self._until = 0.0
        self._events = self._loop()

    def accept(self, request: Request, sent: float, engine: int = 0) -> None:
        """In the order of `sent`, which must be after the time that it has advanced to."""
        self._engines[engine].api.accept(request, sent)
        self.next_event = min(self.next_event, sent)

    def advance(self, until: float) -> Iterator[Step]:
        """Run the steps up to a time. Each is yielded while its requests still hold their blocks.

        It stops sooner where a reply ends, as that may cause another request to be sent.
        """
        self._until = min(until, sys.float_info.max)  # an idle engine waits for infinity
        for event in self._events:
            if not isinstance(event, Step):
                self.next_event = event
                return
            yield event

    def _loop(self) -> Iterator[Step | float]:
        engine = self._engine
        while True:
            while self._now > self._until:
                yield self._now
            if engine.schedule(self._now):
                yield from self._run()
                continue
            engine.start_loads(self._gpu_free)
            if self._has_output:
                yield from self._hand_over(self._gpu_free)
            elif not engine.has_preempted():
                while (arrival := engine.next_arrival()) > self._until:
                    yield arrival
                self._now = arrival

    def _run(self) -> Iterator[Step | float]:
        engine = self._engine
        time = engine.step_time()
        if self._has_output:
            yield from self._hand_over(self._now + time.prepare + time.launch)
        count, period = 1, 0.0
        if self._strides and engine.is_settled():
            count = yield from self._steps_undisturbed(time)
        if count > 1:
            engine.stride(count)
            time = engine.step_time()
            period = self._period(time)

        start, begun = max(self._now, self._gpu_free), self._now + time.prepare
        first_end = max(begun + time.launch, begun + time.gpu, self._gpu_free + time.gpu)
        later = (count - 1) * period
        # Async scheduling prepares the next step while this one runs, but no further ahead.
        self._now = later + (max(begun + time.launch, start) if self._overlaps else first_end)
        self._gpu_free = later + first_end
        engine.start_loads(self._gpu_free)
        engine.note_step(start, self._gpu_free, count)
        yield Step(start, self._gpu_free, count, engine.batch)

        # V0 sends a step's tokens after the next launch.
        lag = time.prepare + time.launch if self._holds_output and not self._overlaps else 0
        engine.update(count, first_end + lag, period)
        self._has_output = True
        if not self._holds_output:
            yield from self._hand_over(self._gpu_free)

    def _steps_undisturbed(self, time: StepTime) -> Generator[float, None, int]:
        """Waits for the last step of a stride to begin, as a new request would cut it short."""
        begun, period = max(self._now + time.prepare, self._gpu_free), self._period(time)
        quiet = self._engine.next_arrival() - begun
        if quiet < period:
            return 1
        count = self._engine.steps_unchanged()
        while True:
            count = int(min(count, 1 + quiet / period, 1 + _LONGEST_STRIDE_S / period))
            last_begins = begun + (count - 1) * period
            if count <= 1 or last_begins <= self._until:
                return max(1, count)
            yield last_begins
            quiet = self._engine.next_arrival() - begun

    def _period(self, time: StepTime) -> float:
        if self._overlaps:
            return max(time.prepare + time.launch, time.gpu)
        return time.prepare + max(time.launch, time.gpu)

    def _hand_over(self, earliest: float) -> Iterator[float]:
        ready = max(earliest, self._gpu_free)
        while ready > self._until:  # the API process first reads what is sent before then
            yield ready
        if self._engine.hand_over(ready):
            self._until = ready
        self._has_output = False
