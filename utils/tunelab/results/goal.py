"""A latency target, and how much of a run met it."""

from dataclasses import KW_ONLY, dataclass
from statistics import fmean

import numpy as np
import pandas as pd

from tunelab.errors import SettingsError
from tunelab.results.run import Run
from tunelab.results.runs import Runs, as_runs, point_of
from tunelab.specs.values import call_text, non_default, positive

_GAPS_FORGIVEN = 100  # one in so many, so that a single hiccup does not fail a long reply


@dataclass(frozen=True, repr=False)
class Goal:
    """Limits for each request, in milliseconds. `itl_ms` is for 99% of a reply's gaps."""

    _: KW_ONLY
    ttft_ms: float | None = None
    tpot_ms: float | None = None
    itl_ms: float | None = None

    def __post_init__(self) -> None:
        if not (limits := non_default(self)):
            raise SettingsError("A goal needs one or more of ttft_ms, tpot_ms and itl_ms.")
        for name, limit in limits.items():
            positive(name, limit)

    def __repr__(self) -> str:
        return call_text(self)

    def met(self, run: Run | Runs) -> pd.Series:
        """For each request, whether it completed within every limit. Repeats are pooled."""
        met = [within(self, latencies_of(each, self)) for each in _repeats(run)]
        return pd.concat(met, ignore_index=len(met) > 1)

    def goodput(self, run: Run | Runs) -> float:
        """Requests per second that met the goal, as `vllm bench serve` counts it.

        Of the repeats of one point, it is their mean.
        """
        return fmean(self.met(each).sum() / each.summary()["duration"] for each in _repeats(run))


def latencies_of(run: Run, goal: Goal) -> pd.DataFrame:
    """What a goal limits, for each request, and whether the request `failed`.

    TTFT runs from the planned time, so a wait for a concurrency slot counts against it.
    """
    requests = run.requests
    table = pd.DataFrame({"ttft_ms": requests.ttft_from_plan_ms, "tpot_ms": requests.tpot_ms})
    if goal.itl_ms:
        table["itl_ms"] = [1000 * _long_gap(times) for times in requests.chunk_s]
    return table.assign(failed=requests.failure != "")


def within(goal: Goal, latencies: pd.DataFrame) -> pd.Series:
    limits = non_default(goal)
    missed = (latencies[list(limits)] > list(limits.values())).any(axis="columns")
    return ~(latencies.failed | missed)


def _repeats(given: object) -> Runs:
    runs = as_runs(given)
    runs.check_any()
    if (points := len(set(map(point_of, runs)))) > 1:
        raise SettingsError(
            f"A goal judges one run or its repeats, and these are of {points} servers or loads. "
            "Choose one with runs.select(...), or use [goal.goodput(run) for run in runs]."
        )
    return runs


def _long_gap(times: np.ndarray) -> float:
    gaps = np.sort(times[1:] - times[:-1])
    return float(gaps[-1 - len(gaps) // _GAPS_FORGIVEN]) if len(gaps) else np.nan
