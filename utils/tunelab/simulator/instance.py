"""The engine's loop: take new requests, schedule a step, run it, hand over its tokens."""

import math
import sys
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass

from tunelab.simulator.api_process import ApiProcess, BatchingApiProcess, Output
from tunelab.simulator.connectors import Connector
from tunelab.simulator.cost import Constants, CostModel, StepTime
from tunelab.simulator.deployment import Deployment
from tunelab.simulator.gauges import Gauges
from tunelab.simulator.layer_costs import Work
from tunelab.simulator.request import Request
from tunelab.simulator.scheduler import scheduler_for
from tunelab.specs.server import tokens_in_chunk

_LONGEST_STRIDE_S = 0.5  # its steps are given one length, and no metric is sampled between them
_REPEATS_SAVED = 0.5  # of the time to read a block again, as the GPU's L2 cache may still hold it


@dataclass(slots=True)
class Step:
    """One step, or a stride of `steps` in which the same requests decode."""

    start: float
    end: float
    steps: int
    batch: list[Request]


class Instance:
    """One engine and its API process. It accepts requests, and advances to a time, in seconds.

    Its loop is a generator, which yields each step that it runs. Where it would pass the time that
    it may advance to, it yields the time that it needs, and so pauses there.
    """

    def __init__(
        self,
        config: Deployment,
        constants: Constants,
        on_reply: Callable[[Request, float], object],
        connector: Connector | None = None,
        *,
        strides: bool = True,
    ) -> None:
        """`on_reply` is given each request whose reply has ended, and the time of that."""
        self.scheduler = scheduler_for(config, connector)
        self.gauges = Gauges(self.scheduler)
        self.next_event = math.inf  # before this time, `advance` has nothing to do
        self._api = ApiProcess(constants)
        if (interval := tokens_in_chunk(config.server)) > 1:
            self._api = BatchingApiProcess(constants, interval, self.scheduler.acceptance_length)
        self._cost = CostModel(config, constants)
        self._on_reply, self._strides = on_reply, strides
        self._window = max((window for window, _ in config.cache.windows), default=0)
        self._width = 1 + config.num_speculative_tokens  # tokens in a request's decoding step
        self._overlaps = config.async_scheduling
        # These two handle a step's output only once they have launched the next step.
        self._holds_output = self._overlaps or config.engine == "v0"
        self._held: Output | None = None
        self._now = self._gpu_free = self._until = 0.0
        self._events = self._loop()

    def accept(self, request: Request, sent: float) -> None:
        """In the order of `sent`, which must be after the time that it has advanced to."""
        self._api.accept(request, sent)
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
        scheduler = self.scheduler
        while True:
            while self._now > self._until:
                yield self._now
            for request in self._api.arrivals(self._now):
                scheduler.add(request)
            has_requests = scheduler.running or scheduler.waiting or scheduler.loading
            if has_requests and (batch := scheduler.schedule(self._now)):
                yield from self._run(batch)
            elif scheduler.to_load:
                scheduler.start_loads(self._gpu_free)
            elif self._held:
                yield from self._hand_over(self._gpu_free)
            elif not scheduler.preempted:
                while (arrival := self._next_arrival()) > self._until:
                    yield arrival
                self._now = arrival

    def _next_arrival(self) -> float:
        """Of a request, or of the blocks that one is waiting for."""
        request, loading = self._api.next_event(), self.scheduler.loading
        return min(request, loading[0][0]) if loading else request

    def _run(self, batch: list[Request]) -> Iterator[Step | float]:
        work, sampling = self._survey(batch)
        time = self._cost.step(work)
        if self._held:
            yield from self._hand_over(self._now + time.prepare + time.launch)
        count, period = 1, 0.0
        all_decode = work.tokens - work.drafts == len(sampling) == len(self.scheduler.running)
        if self._strides and all_decode and work.tokens == self._width * len(batch):
            count = yield from self._steps_undisturbed(batch, time)
        if count > 1:
            time = self._stride(batch, work, count)
            period = self._period(time)

        start, begun = max(self._now, self._gpu_free), self._now + time.prepare
        first_end = max(begun + time.launch, begun + time.gpu, self._gpu_free + time.gpu)
        later = (count - 1) * period
        # Async scheduling prepares the next step while this one runs, but no further ahead.
        self._now = later + (max(begun + time.launch, start) if self._overlaps else first_end)
        self._gpu_free = later + first_end
        if self.scheduler.to_load:
            self.scheduler.start_loads(self._gpu_free)
        self.gauges.note_step(start, self._gpu_free, count * len(sampling))
        yield Step(start, self._gpu_free, count, batch)

        finished = self.scheduler.update(batch, count)
        if count > 1:  # all but the stride's last tokens; V0 sends each after the next launch
            lag = time.prepare + time.launch if self._holds_output and not self._overlaps else 0
            self._api.stream(Output(sampling, [], count - 1, period), first_end + lag)
        self._held = Output(sampling, finished)
        if not self._holds_output:
            yield from self._hand_over(self._gpu_free)

    def _survey(self, batch: list[Request]) -> tuple[Work, list[Request]]:
        """The step's work, and the requests that it takes far enough to sample a token."""
        tokens = context = pairs = prompt_pairs = drafts = 0
        sampling = []
        for request in batch:
            new = request.num_scheduled_tokens
            reached = request.num_computed_tokens + new
            tokens += new
            context += reached
            if new == 1:
                pairs += reached
            elif request.num_spec_tokens:
                pairs += new * reached
                drafts += new - 1
            else:  # each token attends only to those before it
                prompt_pairs += new * (reached - new // 2)
            if reached >= request.num_tokens:
                sampling.append(request)
        pool = self.scheduler.pool
        held = pool.num_blocks - pool.num_free_blocks
        if self.scheduler.has_bounded_layers:
            held -= sum([request.num_bounded_blocks for request in batch])
        stored = held * pool.block_size
        repeated = max(0, context - stored)  # shared blocks, which several requests read
        read = context - _REPEATS_SAVED * repeated
        work = Work(len(batch), tokens, read, pairs + prompt_pairs, drafts, prompt_pairs)
        if self._window:
            self._add_windows(work, batch)
        return work, sampling

    def _add_windows(self, work: Work, batch: list[Request], grown: float = 0) -> None:
        """What the sliding-window layers have to do, once contexts have `grown` by so much."""
        window, context, pairs = self._window, 0.0, 0.0
        for request in batch:
            new = request.num_scheduled_tokens
            reached = request.num_computed_tokens + new + grown
            context += min(reached, window + new - 1)
            pairs += new * min(reached - new // 2, window)
        work.window_tokens, work.window_pairs = context, pairs

    def _steps_undisturbed(
        self, batch: list[Request], time: StepTime
    ) -> Generator[float, None, int]:
        """Waits for the last step of a stride to begin, as a new request would cut it short."""
        begun, period = max(self._now + time.prepare, self._gpu_free), self._period(time)
        quiet = self._next_arrival() - begun
        if self.scheduler.preempted or self.scheduler.to_load or quiet < period:
            return 1
        count = self._steps_unchanged(batch)
        while True:
            count = int(min(count, 1 + quiet / period, 1 + _LONGEST_STRIDE_S / period))
            last_begins = begun + (count - 1) * period
            if count <= 1 or last_begins <= self._until:
                return max(1, count)
            yield last_begins
            quiet = self._next_arrival() - begun

    def _steps_unchanged(self, batch: list[Request]) -> int:
        """How long all can decode before one ends or the blocks may run out."""
        pool = self.scheduler.pool
        room = self._width + pool.num_free_blocks // len(batch) * pool.block_size
        if room == self._width:  # nearly full: stop short of the first new block
            room = min([r.num_blocks * pool.block_size - r.num_computed_tokens for r in batch])
        return min(self.scheduler.steps_left(batch), room // self._width)

    def _stride(self, batch: list[Request], work: Work, count: int) -> StepTime:
        """Take the blocks for `count` steps, and price the middle one."""
        pool, grown = self.scheduler.pool, (count - 1) * self.scheduler.acceptance_length
        more = math.ceil(grown) + self._width
        for request in batch:
            slots = request.num_computed_tokens + more
            if slots > request.num_blocks * pool.block_size:
                pool.allocate_slots(request, slots)
        context = work.context_tokens + work.requests * grown / 2
        pairs = work.attention_pairs + work.tokens * grown / 2
        middle = Work(work.requests, work.tokens, context, pairs, work.drafts)
        if self._window:
            self._add_windows(middle, batch, grown / 2)
        return self._cost.step(middle)

    def _period(self, time: StepTime) -> float:
        if self._overlaps:
            return max(time.prepare + time.launch, time.gpu)
        return time.prepare + max(time.launch, time.gpu)

    def _hand_over(self, earliest: float) -> Iterator[float]:
        assert self._held
        ready = max(earliest, self._gpu_free)
        while ready > self._until:  # the API process first reads what is sent before then
            yield ready
        ended = self._api.stream(self._held, ready)
        for request in self._held.finished:
            self._on_reply(request, ended)
            self._until = ready
        self._held = None
