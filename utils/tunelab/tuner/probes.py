"""What the settled part of a replica's run shows, with no goal applied yet."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tunelab.errors import SettingsError
from tunelab.results.goal import Goal, latencies_of
from tunelab.results.run import Run
from tunelab.results.steady_state import RAMPS, Steadiness, steadiness_of
from tunelab.specs.load import parts_of
from tunelab.specs.values import non_default
from tunelab.tuner.shares import is_sustained

# Replies that slow down by more than both of these show a server that is falling behind.
_LEAST_SLOWING = 0.02  # seconds, for each second of the run
_CHANCE_SLOWING = 0.4  # ramps over the whole run, which a busy spell near its end can cause
_BEYOND_CHANCE = 1.5  # times the root of a run's requests
FULL_CACHE = 0.97


@dataclass(frozen=True)
class Probe:
    requests: int  # that were sent
    latencies: dict[str, np.ndarray]  # ms, of the requests that count; infinite if one failed
    ramps: float  # that the arrivals lasted
    queue_grows: bool
    more_queued: float  # requests, late in the run than early
    falls_behind: bool  # a queue can also grow inside the batch, where no first token waits
    most_running: float
    fullest_cache: float  # a share

    def missed(self, goal: Goal) -> np.ndarray:
        limits = non_default(goal).items()
        return np.asarray(np.any([self.latencies[name] > ms for name, ms in limits], axis=0))

    def met(self, goal: Goal) -> float:
        return float((~self.missed(goal)).mean())

    def holds(self, goal: Goal, share: float) -> bool:
        return self.met(goal) >= share and not (self.queue_grows or self.falls_behind)

    @property
    def filled_cache(self) -> bool:
        return self.fullest_cache >= FULL_CACHE

    @property
    def swamped(self) -> bool:
        """Whether the queue grew by more than chance could, or the cache filled during the ramp."""
        filled_at_once = self.filled_cache and self.ramps < RAMPS / 2
        return filled_at_once or self.more_queued > _BEYOND_CHANCE * math.sqrt(self.requests)

    def reached(self, share: float) -> dict[str, float]:
        """For each latency, the milliseconds that `share` of requests were within."""
        columns = self.latencies.items()
        return {name: float(np.quantile(ms, share, method="higher")) for name, ms in columns}


def probe_of(runs: list[Run], goal: Goal) -> Probe:
    """Pools the runs. Of the goal, it reads only which latencies are needed."""
    names, paces = list(non_default(goal)), [_pace(run) for run in runs]
    tables, behind = [], False
    for run, pace in zip(runs, paces, strict=True):
        latencies = latencies_of(run, goal)
        table = np.nan_to_num(latencies[names].to_numpy())  # a reply of one token has no gaps
        table[latencies.failed] = np.inf
        if is_sustained(run.load):  # a trace's first and last requests may be its peak
            settled = pace.settled(run.table.planned_s).to_numpy()
            table = table[settled]
            behind |= _falls_behind(run, settled, pace)
        tables.append(table)
    return Probe(
        requests=sum(len(run.table) for run in runs),
        latencies=dict(zip(names, np.concatenate(tables).T, strict=True)),
        ramps=min(pace.span_s / pace.ramp_s for pace in paces),
        queue_grows=any(pace.queue_grows for pace in paces),
        more_queued=max(_more_queued(pace) for pace in paces),
        falls_behind=behind,
        most_running=max(_peak(run, "running") for run in runs),
        fullest_cache=max(_peak(run, "kv_cache_usage") for run in runs),
    )


def _more_queued(pace: Steadiness) -> float:
    return (pace.late_wait_s - pace.early_wait_s) * pace.rate if pace.queue_grows else 0.0


def _peak(run: Run, gauge: str) -> float:
    return float(run.metrics[gauge].max()) if gauge in run.metrics else 0.0


def _pace(run: Run) -> Steadiness:
    """A conversation goes on after the last has begun, and takes as long to fill a server."""
    parts = parts_of(run.load).values()
    if not any(part.rate or part.trace for part in parts):
        raise SettingsError("Only a run at a rate, or of a trace, can hold a rate.")
    if not (seen := steadiness_of(run)):  # one burst from a trace, or nothing but failures
        return Steadiness(len(run.table), span_s=0, ramp_s=1, early_wait_s=0, late_wait_s=0)
    if not (is_sustained(run.load) and any(part.turns > 1 for part in parts)):
        return seen
    opening_s = min(seen.span_s, max(part.count / (part.rate or 1) for part in parts))
    return replace(seen, span_s=opening_s, ramp_s=seen.ramp_s + seen.span_s - opening_s)


def _falls_behind(run: Run, settled: np.ndarray, pace: Steadiness) -> bool:
    """By Little's law, the slope is about the share of arrivals that are not being finished."""
    planned, ended = (run.table[name].to_numpy()[settled] for name in ("planned_s", "ended_s"))
    if not (pace.span_s and np.ptp(planned)):
        return False
    slope = float(np.polyfit(planned, ended - planned, 1)[0])
    return slope > max(_LEAST_SLOWING, _CHANCE_SLOWING * pace.ramp_s / pace.span_s)
