"""Sending one load's requests at their times, within its concurrency."""

import asyncio
import pickle
import zlib
from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from tunelab.client.events import Reply, follows_schema, parse, text_of
from tunelab.client.pool import Pool
from tunelab.client.prompts import Dialect, Prompts, dialects, with_history
from tunelab.client.stream import RawReply
from tunelab.specs.load import Load
from tunelab.specs.schedule import Planned, plan, plan_warmup

_ROUTES = {"completions": "/v1/completions", "chat": "/v1/chat/completions"}
_REFUSED = (400, 422, 500)  # Ray 2.48's LLM API answers token ids with 500
_PLAIN_READS = 300_000  # about 100 MB; later replies are kept compressed until they are parsed


async def _sleep_until(time: float) -> None:
    while (left := time - perf_counter()) > 0:  # timers round to a millisecond
        await asyncio.sleep(left)


class Sender:
    """One part of a mix: `warm_up`, `prepare`, `send_all`, then `rows`."""

    def __init__(self, pool: Pool, model: str, load: Load, seed: int | None) -> None:
        self._pool, self._route, self._load = pool, _ROUTES[load.api], load
        self._prompts = Prompts(load, model, seed)
        self._dialects = dialects(load)
        self._plan = plan(load)
        self._bodies: list[bytes] = []
        self._ready: dict[int, float] = {}
        self._replies: dict[int, list[Reply]] = {}
        self._unparsed: deque[tuple[int, RawReply | bytes]] = deque()
        self._reads = 0
        self._notes: list[str] = []
        self._valid: dict[int, bool] = {}

    @property
    def planned(self) -> int:
        return len(self._plan)

    @property
    def finished(self) -> int:
        return len(self._replies) + len(self._unparsed)

    async def warm_up(self) -> None:
        """Same shape and prefix, other prompts. It also finds the dialect that the server takes."""
        warmups = plan_warmup(self._load)
        if not warmups:
            return
        if (first := await self._warm(warmups[0], self._dialects[0])).status in _REFUSED:
            first = await self._find_dialect(warmups[0], first)
        replies = [first] + [await self._warm(each, self._dialects[0]) for each in warmups[1:]]
        if failed := [reply for reply in replies if reply.failure]:
            self._notes.append(f"{len(failed)} warm-up requests failed: {failed[0].error}")

    async def needs_another_try(self) -> bool:
        """With no warm-up, the load itself is the first to learn that its dialect is refused."""
        self._parse()
        if self._load.warmup or any(r[0].status not in _REFUSED for r in self._replies.values()):
            return False
        probe = Planned(self._plan[0].input_tokens, 1, None)
        return not (await self._find_dialect(probe, self._replies[0][0])).failure

    def prepare(self) -> None:
        self._bodies = [self._prompts.body(each, self._dialects[0]) for each in self._plan]
        self._replies.clear()  # of a try in a dialect that was refused

    async def send_all(self, start: float, on_done: Callable[[], object]) -> None:
        free: asyncio.Queue[float] = asyncio.Queue()  # when each idle slot became free
        for _ in range(min(self._load.concurrency or len(self._plan), len(self._plan))):
            free.put_nowait(start)

        async def converse(index: int) -> None:
            """One request, or all the turns of a conversation, which keeps its slot."""
            body = self._bodies[index]
            while True:
                raw = await self._pool.send(self._route, body, self._load.timeout)
                self._reads += len(raw.reads)
                kept = raw if self._reads < _PLAIN_READS else zlib.compress(pickle.dumps(raw), 1)
                self._unparsed.append((index, kept))
                on_done()
                if (index := index + 1) == len(self._plan) or not self._plan[index].follows:
                    break
                self._ready[index] = raw.ended + self._load.think_time
                body = with_history(self._bodies[index], body, text_of(raw))
                await _sleep_until(self._ready[index])
            free.put_nowait(raw.ended)

        async with asyncio.TaskGroup() as group:
            for index in range(0, len(self._plan), self._load.turns):
                planned = self._plan[index]
                due = start + (self._load.delay if planned.at_s is None else planned.at_s)
                await _sleep_until(due)
                self._ready[index] = max(due, await free.get())
                group.create_task(converse(index))
                await asyncio.sleep(0)  # lets this request leave before the next one's clock starts

    def notes(self) -> list[str]:
        return self._notes

    def validity(self) -> list[bool]:
        """Whether each completed reply follows the load's schema; empty if it has none."""
        self._parse()
        return [ok for index, ok in self._valid.items() if not self._replies[index][0].failure]

    def rows(self, start: float) -> list[dict[str, Any]]:
        def since(time: float) -> float:
            return round((time - start) * 1e6) / 1e6

        self._parse()
        rows, history = [], 0
        for index, reply in ((i, r) for i in sorted(self._replies) for r in self._replies[i]):
            np.divide(np.rint((reply.chunks - start) * 1e6), 1e6, out=reply.chunks)  # no copy stays
            planned, ready = self._plan[index], self._ready[index]
            prompt_tokens = planned.input_tokens + history * planned.follows
            history = prompt_tokens + reply.output_tokens
            rows.append(
                {
                    "failure": reply.failure,
                    "error": reply.error,
                    "target_input_tokens": prompt_tokens,
                    "target_output_tokens": planned.output_tokens,
                    "input_tokens": np.nan if reply.input_tokens is None else reply.input_tokens,
                    "output_tokens": reply.output_tokens,
                    "unstreamed_tokens": reply.unstreamed_tokens,
                    "planned_s": since(ready if planned.at_s is None else start + planned.at_s),
                    "ready_s": since(ready),
                    "sent_s": since(reply.sent),
                    "ended_s": since(reply.ended),
                    "chunk_s": reply.chunks,
                }
            )
        return rows

    async def _warm(self, planned: Planned, dialect: Dialect) -> Reply:
        body = self._prompts.body(planned, dialect, warmup=True)
        return parse(await self._pool.send(self._route, body, self._load.timeout))

    async def _find_dialect(self, planned: Planned, refusal: Reply) -> Reply:
        """If every dialect is refused, the fault is elsewhere, and the first refusal stands."""
        asked = self._dialects[0]
        if refusal.status == 500 and not (await self._warm(planned, asked)).failure:
            return refusal  # a passing fault, and no refusal
        for index, dialect in enumerate(self._dialects[1:], 1):
            if (reply := await self._warm(planned, dialect)).status in _REFUSED:
                continue
            if asked.token_ids:
                self._notes.append(
                    "The server refused token ids, so prompts were sent as text, a word a token."
                )
            if not dialect.ignore_eos:
                self._notes.append("The server refused ignore_eos, so replies may end early.")
            self._dialects = self._dialects[index:]
            return reply
        return refusal

    def _parse(self) -> None:
        while self._unparsed:
            index, kept = self._unparsed.popleft()
            raw = pickle.loads(zlib.decompress(kept)) if isinstance(kept, bytes) else kept
            choices = range(self._load.n) if self._load.n > 1 else [None]
            self._replies[index] = [parse(raw, choice) for choice in choices]
            if self._load.json_schema is not None:
                self._valid[index] = follows_schema(raw, self._load.json_schema)
