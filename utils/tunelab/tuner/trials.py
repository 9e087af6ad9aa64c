"""One setting tried on the traffic, and a list of them as the result of a search."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from tunelab.results.goal import Goal, latencies_of, within
from tunelab.results.provenance import Provenance
from tunelab.results.run import Run
from tunelab.results.steady_state import Steadiness, steadiness_of
from tunelab.specs.load import Load, Mix
from tunelab.specs.server import Server, gpu_count
from tunelab.specs.values import non_default
from tunelab.tuner.shares import is_sustained

Runner = Callable[[Server, Load | Mix], Run]
KNOBS = {  # Server's field: its column
    "tensor_parallel_size": "tp",
    "max_num_batched_tokens": "budget",
    "max_num_seqs": "seqs",
    "enable_prefix_caching": "caching",
    "kv_cache_dtype": "kv_dtype",
}


@dataclass(frozen=True)
class Trial:
    """Rates are for all the replicas together."""

    server: Server
    replicas: int
    goodput: float  # requests per second that met the goal
    good_tokens: float  # their output tokens per second
    met: float  # the share of requests
    p90: dict[str, float]  # ms, over requests
    provenance: Provenance
    warnings: tuple[str, ...]
    steadiness: Steadiness | None = None  # of an open loop

    @property
    def gpus(self) -> int:
        return self.replicas * gpu_count(self.server)

    def command(self) -> str:
        assert self.provenance.settings
        return self.server.command(self.provenance.settings.vllm_version)


def judge(
    run: Run, server: Server, goal: Goal, replicas: int, scale: float, *, at_steady_state: bool
) -> Trial:
    """One replica's run, as a trial of the fleet, whose rates are `scale` times its own."""
    latencies, summary, steadiness = latencies_of(run, goal), run.summary(), steadiness_of(run)
    met = within(goal, latencies)
    good_tokens = run.table.output_tokens * met
    served = len(met) / summary["duration"]  # requests per second
    if at_steady_state and steadiness:
        if is_sustained(run.load):  # a trace's first and last requests may be its peak
            settled = steadiness.settled(run.table.planned_s)
            latencies, met, good_tokens = latencies[settled], met[settled], good_tokens[settled]
        if steadiness.span_s > steadiness.ramp_s and not steadiness.queue_grows:
            served = steadiness.rate
    return Trial(
        server=run.server if run.server and run.provenance.origin == "simulated" else server,
        replicas=replicas,
        goodput=float(scale * served * met.mean()),
        good_tokens=float(scale * served * good_tokens.mean()),
        met=float(met.mean()),
        p90={
            name: float(latencies[name].quantile(0.9)) for name in latencies.columns.drop("failed")
        },
        provenance=run.provenance,
        warnings=tuple(summary["warnings"]),
        steadiness=steadiness,
    )


@dataclass(frozen=True, repr=False)
class Tuning:
    """What a search tried, in order. The first trial is the one nearest to vLLM's defaults."""

    goal: Goal
    trials: tuple[Trial, ...]
    winner: Trial
    price: float | None = None  # of one GPU for an hour
    skipped: tuple[str, ...] = ()  # why some settings could not run
    notes: tuple[str, ...] = ()  # warnings about the search, where a trial's are about its run

    def __repr__(self) -> str:
        steadiness = self.winner.steadiness
        warnings = filter(None, [steadiness and steadiness.warning(), *self.notes])
        return "\n".join([*(f"Warning: {warning}" for warning in warnings), self.headline()])

    def headline(self) -> str:
        first, best = self.trials[0], self.winner
        copies = f" On each of {best.replicas} replicas:" if best.replicas > 1 else ""
        return (
            f"Best of {len(self.trials)} settings [{best.provenance}]\n"
            f"Goodput {best.goodput:.2f} requests/s, with {best.met:.0%} of requests in the goal. "
            f"At the start: {first.goodput:.2f} and {first.met:.0%}.{copies}\n{self.command()}"
        )

    @property
    def best(self) -> Server:
        """The most goodput. Within 1%, room inside the goal decides; fp8 KV must gain 5%."""
        return self.winner.server

    def command(self) -> str:
        return self.winner.command()

    def table(self) -> pd.DataFrame:
        """One row per setting, the best first. `pareto`: no other is faster on both latencies."""
        table = pd.DataFrame(map(self._row, self.ranked()))
        x, y = (table[f"p90_{name}"].fillna(0) for name in self.axes)
        beaten = [
            ((x <= a) & (y <= b) & ((x < a) | (y < b))).any() for a, b in zip(x, y, strict=True)
        ]
        table["pareto"] = ~pd.Series(beaten) & ~pd.DataFrame({"x": x, "y": y}).duplicated()
        table["origin"] = [trial.provenance.origin for trial in self.ranked()]
        return table

    @property
    def axes(self) -> tuple[str, str]:
        """The two latencies of the Pareto front."""
        return "ttft_ms", "itl_ms" if self.goal.itl_ms else "tpot_ms"

    def ranked(self) -> list[Trial]:
        """In the order of the table's rows."""
        return sorted(self.trials, key=lambda trial: (trial is not self.winner, -trial.goodput))

    def _row(self, trial: Trial) -> dict[str, Any]:
        given = {column: getattr(trial.server, name) for name, column in KNOBS.items()}
        row = {column: "default" if value is None else value for column, value in given.items()}
        row |= {"replicas": trial.replicas, "goodput": trial.goodput, "met": trial.met}
        row |= {f"p90_{name}": trial.p90[name] for name in (*self.axes, *non_default(self.goal))}
        if self.price:
            each_second = self.price * trial.gpus / 3600
            row["cost_per_million"] = each_second * 1e6 / (trial.good_tokens or math.nan)
        return row
