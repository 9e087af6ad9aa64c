"""A fleet that holds a goal, and a list of them as the result of a plan."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

import pandas as pd

from tunelab.results.goal import Goal
from tunelab.results.run import Run
from tunelab.simulator.simulation import simulate
from tunelab.specs.load import Load, Mix
from tunelab.specs.server import Server, gpu_count
from tunelab.specs.values import positive, wrong_kind
from tunelab.tuner.limits import NAMES
from tunelab.tuner.placements import Refusal
from tunelab.tuner.probes import probe_of
from tunelab.tuner.traffic import Traffic

_LARGER = (1.25, 2, 3)  # times a fleet's replicas


@dataclass(frozen=True)
class Fleet:
    """Rates are in requests a second. If disaggregated, a "replica" rate is that of one group."""

    gpu: str  # as `gpu=` takes it
    gpus: int  # in all
    replicas: int
    prefill_replicas: int  # beside those, which then only decode
    split: str  # in words
    router: str | None  # to put in front of the replicas
    command: str  # of one replica
    kv_cache_tokens: int
    met: float  # the share of requests in the goal, at the given traffic
    latency_ms: dict[str, float]  # that the plan's share of them are within
    highest_rate: float
    replica_rate: float
    replica_requests: int  # in the run that showed it
    cost_per_hour: float | None
    cost_per_million: float | None  # output tokens, at the given traffic
    limit: str | None  # kv_cache, api_server, sequence_limit or step_time
    limit_reason: str
    error: float  # the share by which a real server may be slower
    error_is_measured: bool  # or else it is assumed
    gpus_with_error: int | None  # None if no number of replicas would then hold the goal
    warnings: tuple[str, ...]  # beside the plan's own
    server: Server = field(repr=False)  # one replica
    traffic: Traffic = field(repr=False, compare=False)

    def replica_load(self, fraction: float = 1.0) -> Load | Mix:
        """To test `replica_rate` on a real replica: the plan's own run, at a fraction of it."""
        rate = round(positive("fraction", fraction) * self.replica_rate, 9)  # as it prints
        count = self.replica_requests if self.traffic.endless else self.traffic.most_requests
        return self.traffic.samples(rate, count)[0]

    def figures(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.repr}

    def cost(self) -> str:
        if self.cost_per_hour is None:
            return ""
        return f", at {self.cost_per_hour:,.2f} an hour"


@dataclass(frozen=True)
class Shortfall:
    """Why no fleet of a card holds the goal: its best replica's latency, with no other traffic."""

    gpu: str
    gpus: int  # in that replica
    limit: str  # such as "tpot_ms"
    asked_ms: float
    best_ms: float
    latency_ms: dict[str, float]  # for every limit of the goal
    command: str

    def __str__(self) -> str:
        replica = f"{self.gpus} x {self.gpu}"
        asked = f"a {NAMES[self.limit]} of {self.asked_ms:g} ms".replace("a ITL", "an ITL")
        if self.best_ms <= self.asked_ms:
            return (
                f"No fleet of {self.gpu} holds every limit for enough requests. The nearest is "
                f"{asked}: an idle replica of {replica} takes {self.best_ms:,.1f} ms."
            )
        return (
            f"No fleet of {self.gpu} reaches {asked}. The best is {self.best_ms:,.1f} ms, on an "
            f"idle replica of {replica}."
        )


@dataclass(frozen=True, repr=False)
class FleetPlan:
    model: str
    vllm_version: str
    weights_gib: float  # of the whole model
    load: Load | Mix
    rate: float  # requests a second
    goal: Goal
    share: float  # of requests that must meet it
    options: tuple[Fleet, ...]  # the cheapest first; with no prices, the fewest GPUs
    shortfalls: tuple[Shortfall, ...]  # cards that are too slow
    refusals: tuple[Refusal, ...]  # cards that are too small
    warnings: tuple[str, ...]

    def __repr__(self) -> str:
        own = self.options[0].warnings if self.options else ()
        warnings = (f"Warning: {warning}" for warning in (*self.warnings, *own))
        return "\n".join([self.headline(), *map(str, self.shortfalls), *warnings, self.verdict()])

    def headline(self) -> str:
        return (
            f"{self.model} on vLLM {self.vllm_version} [simulated]\n"
            f"{rate_text(self.rate)} requests/s, with {100 * self.share:g}% of them in "
            f"{self.goal!r} at steady state."
        )

    def verdict(self) -> str:
        if not self.options:
            return "No fleet holds the goal." if self.shortfalls else "Nothing fits."
        best = self.options[0]
        lead = "The fewest GPUs are" if best.cost_per_hour is None else "The cheapest is"
        basis = "as on the held-out recordings" if best.error_is_measured else "an assumption"
        outcome = f"it takes {best.gpus_with_error:,}" if best.gpus_with_error else "none holds it"
        return (
            f"{lead} {best.gpus:,} x {best.gpu}{best.cost()}: {best.split}.\n"
            f"It holds up to {rate_text(best.highest_rate)} requests/s. {best.limit_reason}\n"
            f"If real servers are {best.error:.0%} slower ({basis}), {outcome}.\n"
            f"{best.command}"
        )

    def table(self) -> pd.DataFrame:
        """One row for each option, the best first, with a column for each latency."""
        names = [each.name for each in fields(Fleet) if each.repr and each.name != "latency_ms"]
        table = pd.DataFrame([option.figures() for option in self.options], columns=names)
        latencies = pd.DataFrame([option.latency_ms for option in self.options])
        return table.join(latencies).assign(origin="simulated")

    def with_more_replicas(self, option: Fleet) -> pd.DataFrame:
        """What latency money buys: the option, and then larger fleets of the same replica."""
        copies = option.gpus // gpu_count(option.server)
        rows = {option.gpus: option.latency_ms}
        for count in sorted({math.ceil(copies * times) for times in _LARGER}):
            loads = option.traffic.samples(self.rate / count, option.replica_requests)
            runs = [simulate(option.server, load, gpu=option.gpu) for load in loads]
            rows[count * gpu_count(option.server)] = probe_of(runs, self.goal).reached(self.share)
        return pd.DataFrame(rows).T.rename_axis("gpus").reset_index().assign(origin="simulated")

    def holds(self, run: Run) -> bool:
        """Whether any run, such as one of an option's `replica_load`, passes the plan's test."""
        if not isinstance(run, Run):
            raise wrong_kind("one run", run)
        return probe_of([run], self.goal).holds(self.goal, self.share)


def rate_text(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"
