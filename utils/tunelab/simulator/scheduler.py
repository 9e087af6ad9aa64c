"""Who runs in the next step: the policies of vLLM's two engines.

They follow vllm/v1/core/sched/scheduler.py and vllm/core/scheduler.py of 0.9.2, for first come,
first served requests of one sequence each.
"""

import math
from collections import deque

from tunelab.simulator.blocks import BlockPool
from tunelab.simulator.checkpoints import Checkpoints
from tunelab.simulator.connectors import Connector
from tunelab.simulator.deployment import Deployment
from tunelab.simulator.request import Request

V0_WATERMARK = 0.01  # the share of blocks that V0 keeps free when it admits a request


class Scheduler:
    """The two queues, and the two moves that both engines are made of."""

    def __init__(self, config: Deployment, connector: Connector | None) -> None:
        self.config, self.connector = config, connector
        # A model of only windows or states has nothing that grows, so its blocks are a mere unit.
        self.block_bytes = config.cache.block_size * max(1, config.kv_bytes_per_token)
        self.pool = BlockPool(
            config.usable_cache_bytes // self.block_bytes,
            config.cache.block_size,
            enable_prefix_caching=config.enable_prefix_caching,
        )
        self.has_bounded_layers = not config.cache.plain  # sliding windows or states
        sparse = self.has_bounded_layers and config.traits.sparse_retention
        self.checkpoints = Checkpoints(config.cache) if sparse else None
        self.waiting: deque[Request] = deque()
        self.running: list[Request] = []
        self.to_load: list[tuple[int, Request]] = []  # that many tokens, from the connector
        self.loading: deque[tuple[float, Request]] = deque()  # until then
        self.now = 0.0  # when the current step is scheduled, in seconds
        self.preempted: list[Request] = []  # in the current step
        self.admitted = 0  # in the current step
        self.preemptions = 0
        self.token_budget = 0  # what is left of it in the current step
        self.longest_chunk = config.max_model_len  # the most tokens that one request may take
        self.prefix_cache_queries = self.prefix_cache_hits = self.external_hits = 0  # tokens
        self.acceptance_length = 1.0  # the tokens that a request's decoding step yields
        self.accepted_drafts = 0

    def add(self, request: Request) -> None:
        if self.has_bounded_layers:
            states = 1 + self.config.num_speculative_tokens
            bounded = self.config.cache.bounded_bytes(request.final_tokens, states=states)
            request.num_bounded_blocks = bounded // self.block_bytes
        self.waiting.append(request)

    def warm(self, request: Request) -> None:
        """Leave in the cache what a request that ended before the run would have."""
        if self.checkpoints:
            self.checkpoints.save(request, self.pool.num_cached_tokens(request))
        self.pool.allocate_slots(request, request.num_computed_tokens)
        self.pool.free(request)
        if self.connector:
            self.connector.store(request, finished=True)

    def schedule(self, now: float) -> list[Request]:
        """The next step's requests, each with its `num_scheduled_tokens` set."""
        self.token_budget, self.preempted = self.config.max_num_batched_tokens, []
        self.now, self.admitted = now, 0
        while self.loading and self.loading[0][0] <= now:
            self.running.append(self.loading.popleft()[1])
        batch = self.policy()
        self.waiting.extendleft(self.preempted)  # they go first when there is room again
        return batch

    def policy(self) -> list[Request]:
        raise NotImplementedError

    def allocate_new(self, request: Request, tokens: int) -> bool:
        """Give a waiting request the blocks that it needs to compute its first `tokens`."""
        raise NotImplementedError

    def schedule_running(self) -> list[Request]:
        """Oldest first. When the blocks run out, the newest requests give theirs up."""
        batch, budget, block_size = [], self.token_budget, self.pool.block_size
        longest_chunk = self.longest_chunk
        for request in self.running:
            tokens = request.num_tokens + request.num_spec_tokens - request.num_computed_tokens
            if tokens > longest_chunk:
                tokens = longest_chunk
            if tokens > budget:
                tokens = budget
            if not tokens:
                break
            slots = request.num_computed_tokens + tokens
            if slots > request.num_blocks * block_size and not self.make_room(request, slots):
                break
            request.num_scheduled_tokens = tokens
            budget -= tokens
            batch.append(request)
        self.token_budget = budget
        return batch

    def make_room(self, request: Request, slots: int) -> bool:
        """False if the request was itself the newest, and so was preempted."""
        while not self.pool.allocate_slots(request, slots):
            if self.preempt_newest() is request:
                return False
        return True

    def schedule_waiting(self) -> list[Request]:
        """In order of arrival, until one does not fit: nobody jumps the queue."""
        batch = []
        while self.waiting and self.token_budget and self.has_free_slot():
            request = self.waiting[0]
            cached = matched = self.pool.num_cached_tokens(request)
            if self.checkpoints:
                cached = self.checkpoints.num_resumable_tokens(request, matched)
            external = self.connector.num_external_tokens(request) if self.connector else 0
            if external > cached:
                if not self.reserve_for_load(request, cached, external):
                    break
            elif self.start_running(request, cached):
                batch.append(request)
            else:
                break
            self.waiting.popleft()
            if self.connector:
                self.connector.store(request)
            if self.pool.enable_prefix_caching and not request.num_preemptions:
                self.prefix_cache_queries += request.num_tokens
                self.prefix_cache_hits += cached
                self.external_hits += max(0, external - cached)
                if self.checkpoints:
                    self.checkpoints.save(request, matched)
        return batch

    def has_free_slot(self) -> bool:
        admitted = len(self.running) + len(self.to_load) + len(self.loading)
        return admitted < self.config.max_num_seqs

    def start_running(self, request: Request, cached: int) -> bool:
        tokens = min(request.num_tokens - cached, self.longest_chunk)
        if tokens > self.token_budget:
            if not self.config.enable_chunked_prefill:
                return False
            tokens = self.token_budget
        if not self.allocate_new(request, cached + tokens):
            return False
        request.num_computed_tokens, request.num_scheduled_tokens = cached, tokens
        self.token_budget -= tokens
        self.running.append(request)
        self.admitted += 1
        return True

    def reserve_for_load(self, request: Request, cached: int, external: int) -> bool:
        """It takes blocks for its whole prompt now, so that it can run once they are filled."""
        if not self.pool.allocate_slots(request, request.num_tokens):
            return False
        request.num_computed_tokens = external
        self.to_load.append((external - cached, request))
        return True

    def start_loads(self, gpu_free: float) -> None:
        """Once the step in which they were admitted has been launched."""
        assert self.connector
        start = max(self.now, gpu_free) if self.connector.waits_for_gpu else self.now
        for tokens, request in self.to_load:
            self.loading.append((self.connector.load(tokens, start), request))
        self.to_load.clear()

    def preempt_newest(self) -> Request:
        request = self.running.pop()
        self.pool.free(request)
        request.num_computed_tokens = request.num_spec_tokens = 0
        request.num_preemptions += 1
        self.preemptions += 1
        self.preempted.append(request)
        return request

    def update(self, batch: list[Request], steps: int) -> list[Request]:
        """After `steps` steps of this batch, returns the requests that have finished."""
        finished = []
        for request in batch:
            request.num_computed_tokens += steps * request.num_scheduled_tokens
            if request.num_computed_tokens >= request.num_tokens:  # caught up, so it samples
                request.num_tokens += steps
                if request.num_tokens == request.final_tokens:
                    finished.append(self.finish(request))
        return finished

    def finish(self, request: Request) -> Request:
        self.running.remove(request)
        self.pool.free(request)
        if self.connector:
            self.connector.store(request, finished=True)
        return request

    def steps_left(self, batch: list[Request]) -> int:
        """Of decoding, until the first of these requests ends."""
        return min([request.final_tokens - request.num_tokens for request in batch])


class V1Scheduler(Scheduler):
    def policy(self) -> list[Request]:
        """One token budget: running requests spend it first, and new prompts get the rest."""
        if self.config.long_prefill_token_threshold:
            self.longest_chunk = self.threshold()
        batch = self.schedule_running()
        if self.waiting and not self.preempted:
            batch += self.schedule_waiting()
        return batch

    def threshold(self) -> int:
        """A long prompt leaves some of the budget to others. Recent releases first look for any."""
        alone = len(self.running) + len(self.waiting) == 1
        waived = alone and self.config.traits.lone_prompt_ignores_threshold
        if waived or not self.config.enable_chunked_prefill:
            return self.config.max_model_len
        return self.config.long_prefill_token_threshold

    def allocate_new(self, request: Request, tokens: int) -> bool:
        """Blocks for this chunk only. Recent releases first check that the whole prompt fits."""
        if self.config.traits.scheduler_reserve_full_isl:
            needed = self.pool.num_blocks_to_allocate(request, request.num_tokens)
            if needed > self.pool.num_free_blocks:
                return False
        return self.pool.allocate_slots(request, tokens)


class SpeculativeScheduler(V1Scheduler):
    """A decoding request brings drafts. Its step verifies them all, and keeps the first few."""

    def __init__(self, config: Deployment, connector: Connector | None) -> None:
        super().__init__(config, connector)
        assert config.speculation
        self.lengths = config.speculation.acceptance_lengths()
        self.acceptance_length = self.lengths[-1]

    def update(self, batch: list[Request], steps: int) -> list[Request]:
        """No dice are thrown: with an average of 2.5, steps yield 2 and 3 tokens in turn."""
        finished = []
        for request in batch:
            reached = request.num_computed_tokens + request.num_scheduled_tokens
            if reached < request.num_tokens:  # still in its prompt
                request.num_computed_tokens = reached
                continue
            drafts = reached - request.num_tokens
            earned = request.acceptance_credit + steps * self.lengths[drafts]
            tokens = min(int(earned), request.final_tokens - request.num_tokens)
            request.acceptance_credit = earned % 1
            request.num_tokens += tokens
            request.num_computed_tokens = request.num_tokens - 1  # rejected drafts are forgotten
            request.num_spec_tokens = self.config.num_speculative_tokens
            self.accepted_drafts += tokens - steps
            if request.num_tokens == request.final_tokens:
                finished.append(self.finish(request))
        return finished

    def steps_left(self, batch: list[Request]) -> int:
        tokens = min([r.final_tokens - r.num_tokens - r.acceptance_credit for r in batch])
        return max(1, math.ceil(tokens / self.acceptance_length - 1e-9))  # less a rounding error


class V0Scheduler(Scheduler):
    def policy(self) -> list[Request]:
        """Prefill first: nobody decodes while a prompt can be admitted. Chunking mixes the two."""
        if self.config.enable_chunked_prefill:
            return self.schedule_running() + self.schedule_waiting()
        return self.schedule_waiting() or self.schedule_running()

    def allocate_new(self, request: Request, tokens: int) -> bool:
        """Blocks for the whole prompt, with a margin, and with no credit for a cached prefix."""
        left = self.pool.num_free_blocks - self.pool.blocks_for(request.num_tokens)
        if self.running and left < int(V0_WATERMARK * self.pool.num_blocks):
            return False
        return self.pool.allocate_slots(request, request.num_tokens)


def scheduler_for(config: Deployment, connector: Connector | None) -> Scheduler:
    if config.engine == "v0":
        return V0Scheduler(config, connector)
    return (SpeculativeScheduler if config.speculation else V1Scheduler)(config, connector)
