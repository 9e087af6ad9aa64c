"""An engine's gauges and counters, as scrapes of /metrics would read them."""

import math
from itertools import pairwise
from operator import add, itemgetter
from typing import NamedTuple

from tunelab.simulator.scheduler import Scheduler
from tunelab.specs.schedule import SAMPLE_EVERY_S


class Sample(NamedTuple):
    time_s: float = 0.0
    preemptions: int = 0
    generation_tokens: int = 0
    prefix_cache_queries: int = 0  # tokens
    prefix_cache_hits: int = 0
    external_prefix_cache_hits: int = 0  # that a connector supplied
    running: int = 0
    waiting: int = 0
    kv_cache_usage: float = 0.0


class Gauges:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._samples = [Sample()]
        self._generated = 0
        self._ended = 0.0

    def note_step(self, start: float, end: float, sampled: int) -> None:
        """While the step's requests still hold their blocks."""
        scheduler, pool = self._scheduler, self._scheduler.pool
        if start > self._ended + SAMPLE_EVERY_S:  # it was idle
            self._samples += [self._read(self._ended), self._read(start)]
        self._generated += sampled
        self._ended = end
        if end >= self._samples[-1].time_s + SAMPLE_EVERY_S:
            waiting = len(scheduler.waiting) + len(scheduler.loading)
            self._samples.append(self._read(end, len(scheduler.running), waiting, pool.usage))

    def samples(self) -> list[Sample]:
        """Of a run that has ended."""
        return [*self._samples, self._read(self._ended)]

    def _read(self, time: float, running: int = 0, waiting: int = 0, usage: float = 0.0) -> Sample:
        """The counters as they are now. The gauges are by default those of an idle engine."""
        scheduler = self._scheduler
        generated = self._generated + scheduler.accepted_drafts
        cache = scheduler.prefix_cache_queries, scheduler.prefix_cache_hits, scheduler.external_hits
        return Sample(time, scheduler.preemptions, generated, *cache, running, waiting, usage)


def summed(series: list[list[Sample]]) -> list[Sample]:
    """Several engines as one. Each counts as it was last read, and their cache usage is a mean."""
    if len(series) == 1:
        return series[0]
    changes = [
        (after.time_s, [new - old for old, new in zip(before[1:], after[1:], strict=True)])
        for samples in series
        for before, after in pairwise(samples)
    ]
    changes.sort(key=itemgetter(0))
    next_times = [*(time for time, _ in changes[1:]), math.inf]
    fleet, totals = [Sample()], Sample()[1:]
    for (time, change), next_time in zip(changes, next_times, strict=True):
        totals = tuple(map(add, totals, change))
        if next_time > max(time, fleet[-1].time_s + SAMPLE_EVERY_S):
            usage = round(abs(totals[-1]) / len(series), 9)  # less the sum's rounding errors
            fleet.append(Sample._make((time, *totals[:-1], usage)))
    return fleet
