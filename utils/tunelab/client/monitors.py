"""What runs beside a load: a sampler of the server's /metrics, and a watch on our own loop."""

import asyncio
from collections.abc import Callable
from time import perf_counter

import aiohttp
import pandas as pd

from tunelab.client.metrics_page import MetricsPage
from tunelab.errors import EndpointError
from tunelab.observe.metrics import parse_metrics
from tunelab.results.run import ClientHealth
from tunelab.specs.schedule import SAMPLE_EVERY_S

Probe = Callable[[], dict[str, float]] | tuple[str, ...]  # or replicas' URLs, to be added up
_SCRAPE_TIMEOUT_S = 3
_TICK_S = 0.01
_LATE_S = 0.02  # a tick later than this is a stall, not scheduling noise


class MetricsSampler:
    """A server with no /metrics leaves an empty table."""

    def __init__(self, session: aiohttp.ClientSession, base: str, probe: Probe | None) -> None:
        self._probe = probe if callable(probe) else None
        bases = probe if isinstance(probe, tuple) else [base]
        self._pages = [MetricsPage(session, each, _SCRAPE_TIMEOUT_S) for each in bases]
        self._samples: list[tuple[float, dict[str, float]]] = []
        self._available = True

    async def sample(self) -> None:
        if self._probe:
            self._samples.append((perf_counter(), self._probe()))
        if self._probe or not self._available:
            return
        try:
            page = "\n".join([await _text_of(each) for each in self._pages])
            row = parse_metrics(page)
        except (EndpointError, ValueError):
            page, row = "", {}
        if row:
            self._samples.append((perf_counter(), row))
        self._available = bool(self._samples) or "vllm:" in page  # V0's start with its first step

    async def keep_sampling(self) -> None:
        while self._available:
            await asyncio.sleep(SAMPLE_EVERY_S)
            await self.sample()

    def table(self, start: float) -> pd.DataFrame:
        rows = [{"time_s": round(time - start, 6), **row} for time, row in self._samples]
        table = pd.DataFrame(rows, dtype=float)
        if {"kv_cache_usage", "running"} <= set(table) and table.running.any():
            # On a CPU, V0 leaves this gauge at 0, which no running request allows.
            return table if table.kv_cache_usage.any() else table.drop(columns="kv_cache_usage")
        return table


async def _text_of(page: MetricsPage) -> str:
    status, text = await page.read()
    if status >= 400:
        raise EndpointError(f"{page.url} answers HTTP {status}.")
    return text


class LoopWatch:
    """Chunks that arrive while the loop is busy get late stamps, so lateness is recorded."""

    def __init__(self) -> None:
        self._stalls: list[float] = []
        self._last = perf_counter()

    async def keep_watching(self) -> None:
        while True:
            await asyncio.sleep(_TICK_S)
            self._tick()

    def health(self) -> ClientHealth:
        self._tick()
        return ClientHealth(round(max(self._stalls, default=0), 6), round(sum(self._stalls), 6))

    def _tick(self) -> None:
        now = perf_counter()
        if (late := now - self._last - _TICK_S) > _LATE_S:
            self._stalls.append(late)
        self._last = now
