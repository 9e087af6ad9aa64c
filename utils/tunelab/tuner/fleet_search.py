"""The search for the fewest GPUs of each kind that hold a goal.

It varies the settings that `tune` does, but one at a time from vLLM's defaults, and never climbs.
A climb's path depends on the goal, so a tighter goal could stumble on a cheaper fleet.
"""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from tqdm.auto import tqdm

from tunelab.errors import SettingsError
from tunelab.releases.release import Release
from tunelab.results.goal import Goal
from tunelab.results.steady_state import RAMPS
from tunelab.simulator.deployment import Deployment
from tunelab.simulator.setups import Setup, prepare
from tunelab.simulator.simulation import simulate
from tunelab.specs.gpus import GpuModel
from tunelab.specs.load import longest_request, parts_of
from tunelab.specs.server import (
    Server,
    command_notes,
    engines_in_replica,
    gpu_count,
    has_fp8_cache,
    is_given,
    replica_count,
)
from tunelab.specs.values import non_default, positive
from tunelab.tuner.allowances import allowed, expert_splits, kinds_of
from tunelab.tuner.capacity import Capacity
from tunelab.tuner.choices import neighbours
from tunelab.tuner.fleets import Fleet, FleetPlan, Shortfall
from tunelab.tuner.limits import error_of, limit_of
from tunelab.tuner.placements import Refusal, gib, notes_on, placements, started, unsplit_of
from tunelab.tuner.prices import Price, prices_of
from tunelab.tuner.traffic import Traffic

_BUDGETS = {256, 512, 2048, 8192}  # those between and above hold much the same rates
_LIKELY_COUNTS = 7  # of replicas, just above a fleet's own, which are searched first
_MOST_RATE = 1e6  # requests a second
_FINEST_SHARE = 0.995  # a run of some thousands has too few misses to show a finer one


@dataclass(frozen=True)
class Candidate:
    """One replica, or one group of replicas that prefill and decode."""

    gpu: str
    kind: Server  # with what the user allowed, and no split or flag of the search's
    config: Deployment
    capacity: Capacity

    @property
    def gpus(self) -> int:
        return gpu_count(self.config.server)


class FleetSearch:
    def __init__(
        self,
        server: Server,
        traffic: Traffic,
        goal: Goal,
        share: float,
        allow: str | Collection[str],
        release: Release,
    ) -> None:
        if positive("share", share) > 1:
            raise SettingsError(f"share is a share of requests, at most 1: 0.99, not {share:g}.")
        if traffic.rate > _MOST_RATE:
            raise SettingsError(f"A plan is for at most {_MOST_RATE:,.0f} requests a second.")
        self._traffic, self._goal, self._share, self._release = traffic, goal, share, release
        self._tokens = longest_request(traffic.load)
        self._unsplit = unsplit_of(server, release)
        self._unsplit.check(traffic.load)
        self._kinds = kinds_of(server, self._unsplit, allowed(allow, server))
        plainest = unsplit_of(self._kinds[0], release)
        self._common = (*plainest.notes, *command_notes(plainest.server))

    def over(self, cards: dict[str, GpuModel], price: Price, *, progress: bool) -> FleetPlan:
        prices = prices_of(cards, price)
        options, shortfalls, refusals = [], [], []
        for gpu, card in cards.items():
            candidates, refusal = self._candidates(gpu, card)
            if refusal and not candidates:
                refusals.append(refusal)
                continue
            bar = tqdm(
                total=len(candidates) + 1, desc=f"Sizing {gpu}", leave=False, disable=not progress
            )
            with bar:  # its last step is for the figures of the chosen fleets
                sized = self._smallest(candidates, bar.update)
                options += [self._fleet(each, prices.get(gpu)) for each in sized]
            if not sized:
                shortfalls.append(self._shortfall(candidates))
        options.sort(key=lambda each: (each.cost_per_hour or 0, each.gpus))
        return FleetPlan(
            model=self._unsplit.model.name,
            vllm_version=self._release.version,
            weights_gib=gib(self._unsplit.weight_bytes),
            load=self._traffic.load,
            rate=self._traffic.rate,
            goal=self._goal,
            share=self._share,
            options=tuple(options),
            shortfalls=tuple(sorted(shortfalls, key=_strain)),
            refusals=tuple(refusals),
            warnings=(*self._common, *self._cautions(cards, price)),
        )

    def _candidates(self, gpu: str, card: GpuModel) -> tuple[list[Candidate], Refusal | None]:
        """For each kind of replica: every split with vLLM's defaults, and then with one flag."""
        candidates, refusal = [], None
        for kind in self._kinds:
            configs, refused = placements(kind, gpu, card, self._release, self._tokens)
            refusal = refusal or refused
            plain: list[Server] = []
            flagged: list[Server] = []
            for config in configs:
                split = kind.replace(tensor_parallel_size=config.server.tensor_parallel_size)
                for server in expert_splits(split, self._unsplit):
                    plain.append(server)
                    flagged += self._variants(server, config)
            for server in (*plain, *flagged):
                with suppress(SettingsError):
                    candidates.append(self._candidate(gpu, card, kind, server))
        return candidates, refusal

    def _variants(self, server: Server, defaults: Deployment) -> Iterator[Server]:
        """Other token budgets, and room for more requests. A lower limit only makes them wait."""
        if not is_given(server, "max_num_batched_tokens"):
            for each in neighbours(server, "max_num_batched_tokens", self._release):
                if each.max_num_batched_tokens in _BUDGETS - {defaults.max_num_batched_tokens}:
                    yield each
        if not is_given(server, "max_num_seqs"):
            for each in neighbours(server, "max_num_seqs", self._release):
                if (each.max_num_seqs or 0) > defaults.max_num_seqs:
                    yield each

    def _candidate(self, gpu: str, card: GpuModel, kind: Server, server: Server) -> Candidate:
        config = started(server, card, self._release, self._tokens)
        config.check(self._traffic.load)
        runner = partial(simulate, config.server, gpu=gpu, vllm_version=self._release.version)
        capacity = Capacity(runner, self._traffic, self._goal, self._share)
        return Candidate(gpu, kind, config, capacity)

    def _smallest(
        self, candidates: list[Candidate], advance: Callable[[], object]
    ) -> list[Candidate]:
        """The best of each kind. A candidate must save GPUs on all the plainer ones before it."""
        chosen: dict[Server, Candidate] = {}
        fewest = math.inf
        for candidate in candidates:
            if gpus := self._gpus_within(candidate, fewest - 1):
                chosen[candidate.kind], fewest = candidate, gpus
            advance()
        return list(chosen.values())

    def _gpus_within(self, candidate: Candidate, most: float) -> int:
        """The GPUs that its fleet needs, or 0 if that is more than `most`."""
        if most < candidate.gpus:
            return 0
        needed = self._traffic.rate / (most // candidate.gpus) if most < math.inf else 0
        return candidate.gpus * self._copies(candidate.capacity.highest_rate(needed))

    def _copies(self, rate_of_each: float) -> int:
        """0 if no number would do."""
        return math.ceil(round(self._traffic.rate / rate_of_each, 9)) if rate_of_each else 0

    def _fleet(self, candidate: Candidate, price: float | None) -> Fleet:
        capacity, server, traffic = candidate.capacity, candidate.config.server, self._traffic
        rate = capacity.highest_rate()
        copies = self._copies(rate)
        replicas = copies * replica_count(server)
        working = capacity.held_at(min(rate, traffic.rate / copies))
        setup = self._setup(candidate)
        limit, reason = None, "No higher rate was tried."
        if missed := capacity.missed_above(rate):
            limit, why = limit_of(setup, traffic, rate, missed, self._goal, self._share)
            reason = f"Above that, {why}."
        error, is_measured = error_of(setup)
        copies_with_error = self._copies_if_slower(capacity, rate, error)
        each_hour = price and price * copies * candidate.gpus
        millions_an_hour = traffic.rate * traffic.output_tokens * 3600 / 1e6
        warnings = [*notes_on(candidate.config, self._common), *_on_liberties(server)]
        if not is_measured:
            warnings.append(
                "We have measured no such replica, so the simulator's error is assumed, from its "
                "error on published runs. `tunelab predict` says what is not calibrated."
            )
        if working.ramps < RAMPS:
            warnings.append("The trace is too short to show steady state. Give a longer one.")
        router = traffic.router if replicas > 1 else None
        if router == "prefix" and not self._release.lacking(["--enable-scale-out"]):
            warnings.append(
                "Behind vllm-router, add --enable-scale-out to each replica. Without it, the "
                "router silently routes by load, and not by prefix."
            )
        return Fleet(
            gpu=candidate.gpu,
            gpus=copies * candidate.gpus,
            replicas=replicas,
            prefill_replicas=copies * (server.prefill_replicas or 0),
            split=_split(server, copies),
            router=router,
            command=server.command(self._release.version),
            kv_cache_tokens=candidate.config.kv_cache_tokens,
            met=working.met(self._goal),
            latency_ms=working.reached(self._share),
            highest_rate=round(copies * rate, 6),
            replica_rate=rate,
            replica_requests=capacity.held_at(rate).requests,
            cost_per_hour=each_hour,
            cost_per_million=each_hour and each_hour / millions_an_hour,
            limit=limit,
            limit_reason=reason,
            error=error,
            error_is_measured=is_measured,
            gpus_with_error=candidate.gpus * copies_with_error or None,
            warnings=tuple(warnings),
            server=server.replace(vllm_version=self._release.version),
            traffic=traffic,
        )

    def _copies_if_slower(self, capacity: Capacity, highest: float, error: float) -> int:
        """A slower server is this one with faster traffic and a tighter goal, in like measure."""
        slower = 1 + error
        limits = {name: ms / slower for name, ms in non_default(self._goal).items()}
        tighter = replace(self._goal, **limits)
        falling = (rate for rate in reversed(self._traffic.rates) if rate <= highest)
        lowest_for_count = {self._copies(rate / slower): rate for rate in falling}
        rates = sorted(lowest_for_count.values())
        likely, others = rates[-_LIKELY_COUNTS:], rates[:-_LIKELY_COUNTS]
        rate = capacity.rough_rate(tighter, likely) or capacity.rough_rate(tighter, others)
        return self._copies(rate / slower)

    def _setup(self, candidate: Candidate) -> Setup:
        server, version = candidate.config.server, self._release.version
        return prepare(server, self._traffic.alone(1), candidate.gpu, version)

    def _shortfall(self, candidates: list[Candidate]) -> Shortfall:
        """Of the replica whose worst latency is nearest to its limit."""
        found, limits = [], non_default(self._goal)
        for each in candidates:
            reached = each.capacity.idle().reached(self._share)
            _, name = max((ms / limits[name], name) for name, ms in reached.items())
            command = each.config.server.command(self._release.version)
            found.append(
                Shortfall(each.gpu, each.gpus, name, limits[name], reached[name], reached, command)
            )
        return min(found, key=_strain)

    def _cautions(self, cards: dict[str, GpuModel], price: Price) -> Iterator[str]:
        if len(cards) > 1 and price is None:
            yield "With no prices, fleets are ranked by their number of GPUs, whatever the kind."
        if len(cards) > 1 and isinstance(price, int | float):
            yield "One price stands for every kind of GPU."
        if self._traffic.endless and self._share > _FINEST_SHARE:
            yield f"A share above {_FINEST_SHARE:.1%} rests on the few slowest requests of a run."
        if any(part.turns > 1 for part in parts_of(self._traffic.load).values()):
            yield "Each turn counts as a request, and a conversation must stay on one replica."
        if self._traffic.asked_requests > self._traffic.most_requests:
            which = "first" if self._traffic.endless else "busiest"
            yield f"A replica is judged on its {which} {self._traffic.most_requests:,} requests."


def _strain(shortfall: Shortfall) -> float:
    return shortfall.best_ms / shortfall.asked_ms


def _split(server: Server, copies: int) -> str:
    """Such as "3 replicas of 4 GPUs, expert parallel"."""
    size = server.tensor_parallel_size * engines_in_replica(server)
    count = copies * replica_count(server)
    replicas = f"{count:,} {'replica' if count == 1 else 'replicas'}"
    if server.prefill_replicas:
        replicas = f"{copies * server.prefill_replicas:,} prefill and {count:,} decode replicas"
    words = [f"{replicas} of {size} {'GPU' if size == 1 else 'GPUs'}"]
    if server.enable_expert_parallel:
        words.append("expert parallel")
    if server.data_parallel_size:
        words.append(f"{server.data_parallel_size} data-parallel engines")
    if server.quantization:
        words.append(f"{server.quantization} weights")
    if has_fp8_cache(server):
        words.append("fp8 KV")
    if server.speculative_config:
        words.append("speculation")
    return ", ".join(words)


def _on_liberties(server: Server) -> Iterator[str]:
    if server.quantization or has_fp8_cache(server):
        yield "Quantising can change the model's answers: check them."
    if server.speculative_config:
        yield (
            "The acceptance of drafts is the one that you gave. Take the synthetic keys out of "
            "--speculative-config before you serve users."
        )
