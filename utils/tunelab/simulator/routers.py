"""Which replica, and which of its engines, gets a request. docs/fleets.md gives the sources."""

import heapq
import random
from bisect import bisect_left
from collections.abc import Hashable, Sequence

from tunelab.releases.commands import behind_ray
from tunelab.simulator.engine_core import EngineCore
from tunelab.simulator.request import Request
from tunelab.specs.server import Server, engines_in_replica

# The defaults of vllm-router 0.1.17.
CACHE_THRESHOLD = 0.3  # the share of a prompt that must match
BALANCE_ABS_THRESHOLD = 64  # open requests
BALANCE_REL_THRESHOLD = 1.5


class Router:
    def __init__(self, choices: int) -> None:
        self.open = [0] * choices  # requests that each has been sent, and has not finished
        self.routed = 0

    def route(self, request: Request) -> int:
        choice = self.policy(request)
        self.open[choice] += 1
        self.routed += 1
        return choice

    def policy(self, request: Request) -> int:
        raise NotImplementedError


class RoundRobin(Router):
    def policy(self, request: Request) -> int:
        return self.routed % len(self.open)


class LeastLoaded(Router):
    def policy(self, request: Request) -> int:
        return self.open.index(min(self.open))


class PowerOfTwo(Router):
    """Ray Serve's default: the less loaded of two that are picked at random."""

    def __init__(self, choices: int) -> None:
        super().__init__(choices)
        self._random = random.Random(0)

    def policy(self, request: Request) -> int:
        pair = self._random.sample(range(len(self.open)), 2)
        return min(pair, key=self.open.__getitem__)


class CacheAware(Router):
    """It remembers where it sent each prompt. It never learns what a replica has evicted."""

    def __init__(self, choices: int, block_size: int) -> None:
        super().__init__(choices)
        self._block_size = block_size
        self._sent_to: dict[Hashable, tuple[int, ...]] = {}  # for each block

    def policy(self, request: Request) -> int:
        """The longest match, unless it is short or the load is uneven. Then the least loaded."""
        prompt = request.block_hashes[: request.num_tokens // self._block_size]
        # A block's name stands for all before it, so the known blocks are an opening.
        matched = bisect_left(prompt, True, key=lambda block: block not in self._sent_to)
        candidates: Sequence[int] = range(len(self.open))
        if matched * self._block_size > CACHE_THRESHOLD * request.num_tokens and self._balanced():
            candidates = sorted(self._sent_to[prompt[matched - 1]])
        choice = min(candidates, key=self.open.__getitem__)
        for block in reversed(prompt):
            replicas = self._sent_to.get(block, ())
            if choice in replicas:
                break
            self._sent_to[block] = (*replicas, choice)
        return choice

    def _balanced(self) -> bool:
        least, most = min(self.open), max(self.open)
        return most - least <= BALANCE_ABS_THRESHOLD or most <= BALANCE_REL_THRESHOLD * least


class DataParallel(Router):
    """vLLM's own, among one server's engines: DPLBAsyncMPClient in v1/engine/core_client.py."""

    def __init__(self, engines: Sequence[EngineCore]) -> None:
        super().__init__(len(engines))
        self._schedulers = [engine.scheduler for engine in engines]

    def policy(self, request: Request) -> int:
        """The lowest score. The search starts one further on each time, to share out ties."""
        count = len(self.open)
        return min([(self.routed + turn) % count for turn in range(count)], key=self._score)

    def _score(self, engine: int) -> float:
        """A queue drains slowly where the cache is nearly full, so it counts up to four times."""
        scheduler = self._schedulers[engine]
        pressure = 6 * max(0, scheduler.pool.usage - 0.5)
        return self.open[engine] + pressure * len(scheduler.waiting)


class Replicas:
    """Engines that do the same job, with the routing in front of them."""

    def __init__(self, server: Server, engines: Sequence[EngineCore], block_size: int) -> None:
        self._is_alone = len(engines) == 1  # no choice to make, so no loads to count
        self._size = size = engines_in_replica(server)
        groups = [engines[first : first + size] for first in range(0, len(engines), size)]
        self._router = _router_for(server, len(groups), block_size)
        self._balancers = [DataParallel(g) if size > 1 else RoundRobin(1) for g in groups]
        self._ends: list[tuple[float, int]] = []  # a heap of (time, place), not yet counted

    def route(self, request: Request, now: float) -> int:
        """The place in `engines` of the one that is to serve it."""
        if self._is_alone:
            return 0
        while self._ends and self._ends[0][0] <= now:
            replica, engine = divmod(heapq.heappop(self._ends)[1], self._size)
            self._router.open[replica] -= 1
            self._balancers[replica].open[engine] -= 1
        replica = self._router.route(request)
        return replica * self._size + self._balancers[replica].route(request)

    def note_end(self, place: int, time: float) -> None:
        """An engine knows of a reply's end before its API process has sent all of it."""
        if not self._is_alone:
            heapq.heappush(self._ends, (time, place))


def _router_for(server: Server, replicas: int, block_size: int) -> Router:
    if replicas == 1 or server.router == "round_robin":
        return RoundRobin(replicas)
    if server.router == "prefix":
        return CacheAware(replicas, block_size)
    return PowerOfTwo(replicas) if behind_ray(server) else LeastLoaded(replicas)
