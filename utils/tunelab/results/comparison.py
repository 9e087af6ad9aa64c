"""Whether server B can take the place of server A, from rounds of the same requests."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tunelab.results.goal import Goal
from tunelab.results.run import Run
from tunelab.results.runs import Runs, judged, mean_interval

NOISE = 0.1
# Smaller differences than these, in each metric's unit, are within the client's own error.
_RESOLUTION = {"median_ttft_ms": 5.0, "median_tpot_ms": 0.2, "goodput": 0.0}
_UNEQUAL_WORK = 0.05  # in reply tokens


@dataclass(frozen=True, repr=False)
class Comparison:
    """`runs` alternate between the two servers, and the first is A's."""

    runs: Runs
    goal: Goal
    noise: float = NOISE

    def __repr__(self) -> str:
        a, b = self._labels
        conclusion = {
            "failed": "a server completed no request, so there is nothing to compare",
            "worse": f"{b} is worse than {a}",
            "unclear": f"{b} is not shown to be worse than {a}, but some figures are unclear",
            "no worse": f"{b} is no worse than {a}",
        }[self.verdict]
        shown = self.table.reset_index().rename(columns={"a": a, "b": b})
        return "\n".join(
            [
                *(f"{name} [{self.runs.select(server=name)[0].provenance}]" for name in (a, b)),
                f"Goodput is requests a second within {self.goal!r}.",
                f"Ratios are {b} / {a}, with 95% intervals. Up to {self.noise:.0%} is noise.",
                shown.to_string(index=False, na_rep="-", float_format="{:.2f}".format),
                *(f"Warning: {warning}" for warning in self.warnings),
                f"Verdict: {conclusion}.",
            ]
        )

    @cached_property
    def table(self) -> pd.DataFrame:
        """By users and metric: both means, B over A with its interval, and a verdict."""
        rows = [
            {"users": users, "metric": metric} | self._row(metric, a, b)
            for users, a, b in self._points()
            for metric in _RESOLUTION
        ]
        return pd.DataFrame(rows).set_index(["users", "metric"])

    @property
    def verdict(self) -> str:
        """One of "no worse", "unclear", "worse" and "failed"."""
        points = [(a, b) for _, a, b in self._points()]
        if not all(_total([r for p in points for r in p[side]], "completed") for side in (0, 1)):
            return "failed"
        verdicts = set(self.table.verdict)
        if "worse" in verdicts or any(_total(b, "failed") > _total(a, "failed") for a, b in points):
            return "worse"
        return "unclear" if "unclear" in verdicts else "no worse"

    @property
    def warnings(self) -> list[str]:
        found = []
        for users, a, b in self._points():
            for runs in (a, b):
                worst = max(
                    runs, key=lambda r: (r.summary()["failed"], len(r.summary()["warnings"]))
                )
                found += [f"{worst.label}, {users} users: {w}" for w in worst.summary()["warnings"]]
            if _unequal_work(a, b):
                found.append(f"With {users} users, replies differ in length, and so may goodput.")
            if not any(map(self.goal.goodput, a + b)):
                found.append(f"With {users} users, neither server met the goal for any request.")
        return found

    @property
    def _labels(self) -> list[str]:
        return list(dict.fromkeys(run.label for run in self.runs))

    def _points(self) -> Iterator[tuple[Any, list[Run], list[Run]]]:
        for users in dict.fromkeys(getattr(run.load, "concurrency", None) for run in self.runs):
            a, b = (list(self.runs.select(server=s, concurrency=users)) for s in self._labels)
            yield users, a, b

    def _row(self, metric: str, a: list[Run], b: list[Run]) -> dict[str, Any]:
        def value(run: Run) -> Any:
            return self.goal.goodput(run) if metric == "goodput" else run.summary()[metric]

        first, second = (np.array(list(map(value, runs)), float) for runs in (a, b))
        with np.errstate(all="ignore"):
            if (first > 0).all() and (second > 0).all():  # each round is a pair, so drift cancels
                ends = np.exp(list(mean_interval(np.log(second / first)).values()))
            else:  # a round with no goodput has no ratio, but it has a difference
                ends = 1 + np.array([*mean_interval(second - first).values()]) / first.mean()
        row = dict(zip(("ratio", "low", "high"), ends.clip(0), strict=True))
        verdict = judged(pd.DataFrame([row]), metric, self.noise)[0]
        if (np.abs(second - first) < _RESOLUTION[metric]).all():
            verdict = "same"
        elif metric == "goodput" and _unequal_work(a, b):
            verdict = "unclear"
        return {"a": first.mean(), "b": second.mean(), **row, "verdict": str(verdict)}


def _total(runs: list[Run], key: str) -> int:
    return sum(run.summary()[key] for run in runs)


def _unequal_work(a: list[Run], b: list[Run]) -> bool:
    """A server that stops early finishes more requests, and is no faster for it."""
    x, y = (_total(r, "total_output_tokens") / max(1, _total(r, "completed")) for r in (a, b))
    return bool(x and y) and abs(x - y) > _UNEQUAL_WORK * max(x, y)
