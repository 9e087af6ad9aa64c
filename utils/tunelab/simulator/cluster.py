"""A load's clients and the instances that serve them, on one clock."""

import heapq
import math
from collections.abc import Iterator
from functools import partial

from tunelab.simulator.clients import Clients
from tunelab.simulator.connectors import connector_for
from tunelab.simulator.constants import Constants
from tunelab.simulator.deployment import Deployment
from tunelab.simulator.engine_core import EngineCore
from tunelab.simulator.gauges import Sample, summed
from tunelab.simulator.instance import Instance, Step
from tunelab.simulator.request import Request
from tunelab.simulator.routers import Replicas
from tunelab.specs.load import Load, Mix
from tunelab.specs.server import engine_count, engines_in_replica


class Cluster:
    """Whatever is due first happens first: a request is routed, or one instance advances.

    The engines that reply come first in `engines`, and any that only prefill come after them.
    """

    def __init__(
        self,
        config: Deployment,
        constants: Constants,
        load: Load | Mix,
        *,
        strides: bool = True,
        prefill_config: Deployment | None = None,
    ) -> None:
        """`prefill_config` is for the engines that only prefill, if theirs is another."""
        server, block_size = config.server, config.cache.block_size
        self.clients = Clients(load, block_size if config.enable_prefix_caching else None)
        prefilling = (server.prefill_replicas or 0) * engines_in_replica(server)
        self._replying = engine_count(server) - prefilling
        self.engines: list[EngineCore] = []
        self._instances: list[Instance] = []
        self._together = together = config.engines_sharing_experts
        for number in range(engine_count(server)):
            replies = number < self._replying
            own = config if replies else prefill_config or config
            connector = connector_for(own, only_decodes=replies and prefilling > 0)
            on_end = partial(self._replied if replies else self._prefilled, number)
            self.engines.append(EngineCore(own, constants, on_end, connector))
            if len(self.engines) % together == 0:
                group = self.engines[-together:]
                self._instances.append(Instance(own, group, strides=strides))
        self._repliers = Replicas(server, self.engines[: self._replying], block_size)
        self._prefillers = None
        if prefilling:
            self._prefillers = Replicas(server, self.engines[self._replying :], block_size)
        self._in_prefill: dict[int, Request] = {}  # by index, as their clients sent them
        self._prefill_ends: list[tuple[float, int]] = []  # a heap of (time, index)
        self._wakes: list[tuple[float, int]] = []  # a heap of (time, instance); some are outdated
        self._warm_up()

    def run(self) -> None:
        for _ in self.steps():
            pass

    def steps(self) -> Iterator[Step]:
        """Run the load to its end. A step is yielded while its requests still hold their blocks."""
        wakes = self._wakes
        while True:
            due = sent = self.clients.next_send()
            if self._prefill_ends:
                due = min(sent, _earliest(self._prefill_ends))
            if _earliest(wakes) < due:
                wake, number = heapq.heappop(wakes)
                instance = self._instances[number]
                if wake == instance.next_event:
                    # Only a request that is sent, or another's reply that ends, can disturb it.
                    yield from instance.advance(min(math.nextafter(due, 0), _earliest(wakes)))
                    self._set_wake(number)
            elif due == math.inf:
                return
            elif due == sent:
                self._dispatch(self.clients.send(), due)
            else:
                _, index = heapq.heappop(self._prefill_ends)
                self._deliver(self._in_prefill.pop(index), due)

    def samples(self) -> list[Sample]:
        """The whole fleet's. Where a request visits two engines, its tokens are counted once."""
        series = [engine.gauges.samples() for engine in self.engines]
        if self._prefillers:
            for number, samples in enumerate(series):
                hits = ("prefix_cache_queries", "prefix_cache_hits", "external_prefix_cache_hits")
                repeated = hits if number < self._replying else ("generation_tokens",)
                series[number] = [each._replace(**dict.fromkeys(repeated, 0)) for each in samples]
        return summed(series)

    def _dispatch(self, request: Request, now: float) -> None:
        if not self._prefillers:
            self._deliver(request, now)
            return
        # The router asks for one token, throws it away, and sends the request again to decode.
        self._in_prefill[request.index], prompt = request, request.num_tokens
        first_token = Request(request.index, prompt, prompt + 1, request.block_hashes)
        self._accept(self._replying + self._prefillers.route(request, now), first_token, now)

    def _deliver(self, request: Request, now: float) -> None:
        number = self.clients.calls[request.index].engine = self._repliers.route(request, now)
        self._accept(number, request, now)

    def _accept(self, engine: int, request: Request, now: float) -> None:
        number, place = divmod(engine, self._together)
        self._instances[number].accept(request, now, place)
        self._set_wake(number)

    def _set_wake(self, number: int) -> None:
        if (time := self._instances[number].next_event) < math.inf:
            heapq.heappush(self._wakes, (time, number))

    def _prefilled(self, number: int, request: Request, ended: float) -> None:
        assert self._prefillers
        self._prefillers.note_end(number - self._replying, ended)
        heapq.heappush(self._prefill_ends, (ended, request.index))

    def _replied(self, number: int, request: Request, ended: float) -> None:
        self._repliers.note_end(number, ended)
        self.clients.receive(request, ended)

    def _warm_up(self) -> None:
        """A warm-up request is routed like any other, so it warms only the engines it meets."""
        for request in self.clients.warmups():
            for replicas, first in ((self._repliers, 0), (self._prefillers, self._replying)):
                if replicas:
                    place = replicas.route(request, 0)
                    replicas.note_end(place, 0)
                    self.engines[first + place].scheduler.warm(request)


def _earliest(heap: list[tuple[float, int]]) -> float:
    return heap[0][0] if heap else math.inf
