"""One engine's requests: its API process, its scheduler, and the work of its current step."""

import math
from collections.abc import Callable

from tunelab.simulator.api_process import ApiProcess, BatchingApiProcess, Output
from tunelab.simulator.connectors import Connector
from tunelab.simulator.constants import Constants
from tunelab.simulator.cost import CostModel, StepTime
from tunelab.simulator.deployment import Deployment
from tunelab.simulator.gauges import Gauges
from tunelab.simulator.layer_costs import Work
from tunelab.simulator.request import Request
from tunelab.simulator.scheduler import scheduler_for
from tunelab.specs.server import tokens_in_chunk

_REPEATS_SAVED = 0.5  # of the time to read a block again, as the GPU's L2 cache may still hold it


class EngineCore:
    """It knows what each step has to do. Its `Instance` knows when."""

    def __init__(
        self,
        config: Deployment,
        constants: Constants,
        on_reply: Callable[[Request, float], object],
        connector: Connector | None = None,
    ) -> None:
        """`on_reply` is given each request whose reply has ended, and the time of that."""
        self.scheduler = scheduler_for(config, connector)
        self.gauges = Gauges(self.scheduler)
        self.api = ApiProcess(constants)
        if (interval := tokens_in_chunk(config.server)) > 1:
            self.api = BatchingApiProcess(constants, interval, self.scheduler.acceptance_length)
        self.batch: list[Request] = []
        self.work = Work(0, 0, 0, 0)
        self._sampling: list[Request] = []  # those that the step takes far enough to get a token
        self._output: Output | None = None  # of the last step, until it is handed over
        self._cost, self._on_reply = CostModel(config, constants), on_reply
        self._window = max((window for window, _ in config.cache.windows), default=0)
        self._width = 1 + config.num_speculative_tokens  # tokens in a request's decoding step

    def schedule(self, now: float) -> bool:
        """Take new requests, and choose the next step's batch. False if it has none."""
        scheduler = self.scheduler
        for request in self.api.arrivals(now):
            scheduler.add(request)
        has_requests = scheduler.running or scheduler.waiting or scheduler.loading
        self.batch = scheduler.schedule(now) if has_requests else []
        if self.batch:
            self._survey()
        return bool(self.batch)

    def step_time(self) -> StepTime:
        return self._cost.step(self.work)

    def has_preempted(self) -> bool:
        return bool(self.scheduler.preempted)

    def start_loads(self, gpu_free: float) -> None:
        if self.scheduler.to_load:
            self.scheduler.start_loads(gpu_free)

    def next_arrival(self) -> float:
        """Of a request, or of the blocks that one is waiting for."""
        request, loading = self.api.next_event(), self.scheduler.loading
        return min(request, loading[0][0]) if loading else request

    def is_settled(self) -> bool:
        """Whether its next steps will be like this one, until a request arrives or ends."""
        scheduler, work = self.scheduler, self.work
        if scheduler.preempted or scheduler.to_load:
            return False
        if not self.batch:
            return True
        all_decode = work.tokens - work.drafts == len(self._sampling) == len(scheduler.running)
        return all_decode and work.tokens == self._width * len(self.batch)

    def steps_unchanged(self) -> int:
        """How long all can decode before one ends or the blocks may run out."""
        pool, batch = self.scheduler.pool, self.batch
        room = self._width + pool.num_free_blocks // len(batch) * pool.block_size
        if room == self._width:  # nearly full: stop short of the first new block
            room = min([r.num_blocks * pool.block_size - r.num_computed_tokens for r in batch])
        return min(self.scheduler.steps_left(batch), room // self._width)

    def stride(self, count: int) -> None:
        """Take the blocks for `count` steps. Its `work` becomes that of the middle one."""
        pool, grown = self.scheduler.pool, (count - 1) * self.scheduler.acceptance_length
        more, first = math.ceil(grown) + self._width, self.work
        for request in self.batch:
            slots = request.num_computed_tokens + more
            if slots > request.num_blocks * pool.block_size:
                pool.allocate_slots(request, slots)
        context = first.context_tokens + first.requests * grown / 2
        pairs = first.attention_pairs + first.tokens * grown / 2
        self.work = Work(first.requests, first.tokens, context, pairs, first.drafts)
        if self._window:
            self._add_windows(grown / 2)

    def note_step(self, start: float, end: float, count: int) -> None:
        self.gauges.note_step(start, end, count * len(self._sampling))

    def update(self, count: int, first_ready: float, period: float) -> None:
        """After `count` steps. The last one's tokens are kept until `hand_over`."""
        if count > 1:
            self.api.stream(Output(self._sampling, [], count - 1, period), first_ready)
        self._output = Output(self._sampling, self.scheduler.update(self.batch, count))

    def hand_over(self, ready: float) -> bool:
        """Returns whether a reply has ended."""
        if not (output := self._output):
            return False
        self._output, ended = None, self.api.stream(output, ready)
        for request in output.finished:
            self._on_reply(request, ended)
        return bool(output.finished)

    def _survey(self) -> None:
        tokens = context = pairs = prompt_pairs = drafts = 0
        batch, sampling = self.batch, []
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
        self._sampling = sampling
        self.work = Work(len(batch), tokens, read, pairs + prompt_pairs, drafts, prompt_pairs)
        self.work.new_requests = self.scheduler.admitted
        if self._window:
            self._add_windows()

    def _add_windows(self, grown: float = 0) -> None:
        """What the sliding-window layers have to do, once contexts have `grown` by so much."""
        window, context, pairs = self._window, 0.0, 0.0
        for request in self.batch:
            new = request.num_scheduled_tokens
            reached = request.num_computed_tokens + new + grown
            context += min(reached, window + new - 1)
            pairs += new * min(reached - new // 2, window)
        self.work.window_tokens, self.work.window_pairs = context, pairs
