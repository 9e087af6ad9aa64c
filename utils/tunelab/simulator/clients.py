"""The users of a load: when each request is sent, as the real load client would send it."""

import heapq
import math
from array import array
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from tunelab.simulator.prefixes import BlockHashes
from tunelab.simulator.request import Request
from tunelab.specs.load import Load, Mix, parts_of
from tunelab.specs.schedule import Planned, plan, plan_warmup


@dataclass(slots=True)
class Call:
    """One request as its client sees it. Times are seconds from the start of the run."""

    part: str
    planned: Planned
    turn: int  # of its conversation, from 0
    input_tokens: int  # with the history, in a conversation
    due: float  # the earliest that it may be sent
    sent: float = math.nan
    # One for each chunk, which has several tokens with speculation or a stream_interval.
    token_times: "array[float]" = field(default_factory=lambda: array("d"))
    engine: int = 0  # the one that wrote the reply

    @property
    def output_tokens(self) -> int:
        return self.planned.output_tokens

    @property
    def asked(self) -> float:
        """When its user asked: at a rate, that may be before the client had a slot to send it."""
        return self.sent if self.planned.at_s is None else self.due

    @property
    def first_token(self) -> float:
        return self.token_times[0]

    @property
    def ended(self) -> float:
        return self.token_times[-1]


class Clients:
    """A conversation keeps its concurrency slot from its first turn to its last."""

    def __init__(self, load: Load | Mix, block_size: int | None) -> None:
        """`block_size` is None without prefix caching."""
        self.calls: list[Call] = []
        self._parts = parts_of(load)
        self._hashes = BlockHashes(self._parts, block_size) if block_size else None
        self._unsent: dict[str, deque[int]] = {}  # first turns, for want of a concurrency slot
        self._due: list[tuple[float, int]] = []  # a heap of (time, index)
        for name, part in self._parts.items():
            first = len(self.calls)
            self.calls += _calls(name, part)
            unsent = self._unsent[name] = deque(range(first, len(self.calls), part.turns))
            for _ in range(min(part.concurrency or len(unsent), len(unsent))):
                self._start_next(name, 0.0)

    def warmups(self) -> Iterator[Request]:
        """What the unmeasured requests leave in a cache: their load's shared prefix."""
        for name, part in self._parts.items():
            if self._hashes and part.prefix_tokens:
                kept = part.prefix_tokens
                for planned in plan_warmup(part):
                    prompt, hashes = planned.input_tokens, self._hashes.prefixes[name]
                    yield Request(-1, prompt, prompt, hashes, num_computed_tokens=kept)

    def next_send(self) -> float:
        return self._due[0][0] if self._due else math.inf

    def send(self) -> Request:
        """The request that leaves at `next_send`."""
        sent, index = heapq.heappop(self._due)
        call = self.calls[index]
        call.sent = sent
        final_tokens = call.input_tokens + call.output_tokens
        request = Request(index, call.input_tokens, final_tokens, token_times=call.token_times)
        if self._hashes and self._parts[call.part].turns > 1:
            stored = request.final_tokens - 1  # a reply's last token is never computed
            request.block_hashes = self._hashes.of_turn(call.part, index - call.turn, stored)
        elif self._hashes:
            request.block_hashes = self._hashes.of(call.part, call.planned)
        return request

    def receive(self, request: Request, ended: float) -> None:
        """A reply has ended. Its user thinks and sends the next turn, or gives up the slot."""
        call, following = self.calls[request.index], request.index + 1
        if following < len(self.calls) and self.calls[following].turn:
            heapq.heappush(self._due, (ended + self._parts[call.part].think_time, following))
        else:
            self._start_next(call.part, ended)

    def _start_next(self, part: str, slot_free: float) -> None:
        if self._unsent[part]:
            index = self._unsent[part].popleft()
            heapq.heappush(self._due, (max(self.calls[index].due, slot_free), index))


def _calls(name: str, load: Load) -> Iterator[Call]:
    history = 0
    for index, planned in enumerate(plan(load)):
        prompt = planned.input_tokens + (history if planned.follows else 0)
        history = prompt + planned.output_tokens
        due = load.delay if planned.at_s is None else planned.at_s
        yield Call(name, planned, index % load.turns, prompt, due)
