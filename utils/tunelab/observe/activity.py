"""The figures that the rules read, each from the best source that an observation has."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise, takewhile
from statistics import median

from tunelab.memory import GIB
from tunelab.observe.observation import Growth, Observation, Sample

# Arithmetic on this many tokens takes as long as reading a dense model's weights once. It is a
# GPU's FLOPS over its bandwidth, which is between 150 and 420 for every card that we know.
_RIDGE_TOKENS = 250
_EPISODE = 0.15  # of the peak of open requests, below which the busiest spell has ended
_DEVIATIONS = 4  # by which open requests must rise, as Poisson arrivals alone make them wander
_DETOUR = 1.25  # their path over the straightest, up to the peak and down; at most
_POINTS = 12  # of a spell that trace that path, so that close samples add no noise
_RISING = 0.25  # the least share of a spell that its rise takes; a burst peaks at once
_LASTING = (
    3  # samples, of _LONG_LOG or more, that must reach a level for it to be more than a burst
)
_LONG_LOG = 20


class Activity:
    def __init__(self, seen: Observation) -> None:
        self.seen, self.startup = seen, seen.startup
        self.totals = seen.totals.of_whole_steps(self.startup.api_processes or 1)
        self.busy = [sample for sample in seen.samples if sample.open]

    @property
    def had_traffic(self) -> bool:
        generated = any(sample.generation_rate for sample in self.seen.samples)
        return bool(self.busy or generated or self.totals.generation_tokens)

    @cached_property
    def episode(self) -> list[Sample]:
        """The spell around the peak of open requests."""
        if not self.busy:
            return []
        samples = self.seen.samples
        peak = max(range(len(samples)), key=lambda at: samples[at].open)

        def within(side: Iterable[Sample]) -> list[Sample]:
            return list(takewhile(lambda each: each.open >= _EPISODE * samples[peak].open, side))

        return [*reversed(within(reversed(samples[:peak]))), *within(samples[peak:])]

    @cached_property
    def running(self) -> float | None:
        """The batch, in the fuller half of the busiest spell, or else on average."""
        if self.episode:
            batches = sorted(sample.running for sample in self.episode)
            return median(batches[len(batches) // 2 :])
        return self.totals.batch

    @cached_property
    def open(self) -> float | None:
        """At the peak. Without samples, by Little's law: requests divide as their time does."""
        if self.busy:
            return max(sample.open for sample in self.busy)
        return self.running and self.running / max(0.01, 1 - self.queue_share)

    @cached_property
    def lasting_open(self) -> float | None:
        """As `open`, but a long log's one burst does not count."""
        if len(self.busy) < _LONG_LOG:
            return self.open
        return sorted(sample.open for sample in self.busy)[-_LASTING]

    @cached_property
    def queue_share(self) -> float:
        """Of a request's time."""
        queue_s, latency_s = self.totals.queue_s, self.totals.latency_s
        return queue_s / latency_s if queue_s and latency_s else 0

    @cached_property
    def acceptance(self) -> tuple[float, float] | None:
        """Tokens that a step yields for a reply, and the share of the drafted that are kept."""
        totals = self.totals
        if totals.drafts and totals.draft_tokens:
            kept = totals.accepted_tokens
            return 1 + kept / totals.drafts, kept / totals.draft_tokens
        lengths = _known(sample.acceptance_length for sample in self.seen.samples)
        rates = _known(sample.acceptance_rate for sample in self.seen.samples)
        return (median(lengths), median(rates)) if lengths and rates else None

    @property
    def tokens_a_step(self) -> float:
        return self.acceptance[0] if self.acceptance else 1

    @cached_property
    def pace(self) -> tuple[float, float] | None:
        """A batch, and the mean seconds of a step with it."""
        # The mean gap is over requests, so a sample counts as often as it has requests.
        batches = [sample.running for sample in self.busy]
        sampled = sum(each**2 for each in batches) / (sum(batches) or 1)
        if self.totals.gaps and (batch := max(sampled, self.totals.batch or 0)):
            return batch, self.totals.gaps.mean
        # A line's rate is since the line before, so both must be of the same spell.
        pairs = list(pairwise(self.episode)) or [(only, only) for only in self.seen.samples[:2]]
        timed = [((a.running + b.running) / 2, b.generation_rate or 0) for a, b in pairs]
        timed = [(batch, rate) for batch, rate in timed if batch and rate]
        if not timed:
            return None
        steps = [self.tokens_a_step * batch / rate for batch, rate in timed]
        return median(batch for batch, _ in timed), median(steps)

    @cached_property
    def hit_rate(self) -> float | None:
        if self.totals.prefix_cache_hit_rate is not None:
            return self.totals.prefix_cache_hit_rate
        rates = _known(sample.prefix_cache_hit_rate for sample in self.busy or self.seen.samples)
        return rates[-1] if rates else None

    @cached_property
    def prefill_ratio(self) -> float:
        """Prompt tokens that were computed, for each token that was generated."""
        totals = self.totals
        if totals.generation_tokens:
            return totals.prompt_tokens * (1 - (self.hit_rate or 0)) / totals.generation_tokens
        generated = self._logged("generation_rate")
        return self._logged("prompt_rate") / generated if generated else 0

    @cached_property
    def lengths(self) -> tuple[float, float] | None:
        """The mean prompt and reply, in tokens."""
        if self.totals.prompts and self.totals.replies:
            return self.totals.prompts.mean, self.totals.replies.mean
        finished = sum(sample.finished or 0 for sample in self.seen.samples)
        if finished and (generated := self._logged("generation_rate")):
            # Those that still run have had their prompts counted, and about half of their replies.
            left = self.seen.samples[-1].running
            return self._logged("prompt_rate") / (finished + left), generated / (
                finished + left / 2
            )
        # A running request holds its prompt and, on average, half of its reply.
        if self._usage_of_one and self.prefill_ratio and self.startup.kv_cache_tokens:
            reply = self._usage_of_one * self.startup.kv_cache_tokens / (self.prefill_ratio + 0.5)
            return reply * self.prefill_ratio, reply
        return None

    @cached_property
    def preemptions(self) -> float:
        return self.totals.preemptions or sum(sample.preemptions for sample in self.seen.samples)

    @cached_property
    def requests(self) -> float:
        return self.totals.requests or sum(sample.finished or 0 for sample in self.seen.samples)

    def usage(self, running: float) -> float | None:
        """The share of the KV cache that so many requests hold."""
        if self._usage_of_one:
            return running * self._usage_of_one
        if self.lengths and self.startup.kv_cache_tokens:
            prompt, reply = self.lengths
            own = prompt * (1 - (self.hit_rate or 0)) + reply / 2
            return running * own / self.startup.kv_cache_tokens
        return None

    def step_tokens(self, running: float) -> float:
        """Those that a step computes on average, with so many requests."""
        length, rate = self.acceptance or (1, 0)
        drafted = (length - 1) / rate if rate else 0
        return running * (1 + drafted + length * self.prefill_ratio)

    def fixed_share(self, running: float, tokens: float | None = None) -> float:
        """The share of a step that goes on reading the weights, however small its batch is.

        A larger batch spreads that time over more requests, and saves nothing else. So it can
        raise throughput by at most 1 / (1 - this share).
        """
        startup = self.startup
        cache = 0.0
        if startup.kv_cache_gib and startup.weights_gib:
            cache = min(1, self.usage(running) or 0) * startup.kv_cache_gib / startup.weights_gib
        return 1 / (1 + (tokens or self.step_tokens(running)) / self._ridge_tokens + cache)

    def prefill_share(self, running: float) -> float:
        """About the share of the GPU's time that goes on prompts."""
        tokens = running * self.tokens_a_step * self.prefill_ratio
        return tokens / self._ridge_tokens * self.fixed_share(running)

    def least_step_s(self, running: float) -> float | None:
        """What the GPU's own work takes. A small batch reads only the experts that it uses."""
        gpu, weights_gib = self.startup.gpu, self.startup.weights_gib
        if not (gpu and weights_gib):
            return None
        reading_s = weights_gib * GIB / gpu.bandwidth_gb_s / 1e9
        unread = math.pow(1 - self.startup.active_share, running)
        return reading_s * (1 / self.fixed_share(running) - unread)

    @cached_property
    def rise(self) -> list[Sample]:
        """The busiest spell, up to its peak."""
        opens = [sample.open for sample in self.episode]
        return self.episode[: 1 + opens.index(max(opens))] if opens else []

    @cached_property
    def growth(self) -> Growth | None:
        """Open requests that rise and rise mean that more arrive than finish."""
        if self.seen.from_client or not self.episode:
            return self.seen.growth
        rise = self.rise
        first, last = rise[0], rise[-1]
        more = last.open - first.open
        if more < _DEVIATIONS * math.sqrt(last.open) or len(rise) < _RISING * len(self.episode):
            return None
        middles = rise[(len(rise) - 1) // 2 : len(rise) // 2 + 1]  # two, of an even number
        if rise[2:] and not any(0.1 < (each.open - first.open) / more < 0.9 for each in middles):
            return None  # one step up, to a level
        if _wanders([sample.open for sample in self.episode]):
            return None
        seconds = last.time_s - first.time_s
        evidence = f"Open requests rose from {first.open:,.0f} to {last.open:,.0f}"
        if last.generation_rate is None:
            return Growth(f"{evidence}.")
        # While a batch fills, its tokens are a fairer count of the work than its finished requests.
        worked = _integral(rise, "generation_rate") / self.lengths[1] if self.lengths else 0
        finished = worked if last.finished is None else sum(s.finished or 0 for s in rise[1:])
        if not (served := max(finished, worked) / seconds):
            return Growth(f"{evidence} in {seconds:,.0f} s.")
        arrived = (finished + more) / seconds
        if served >= arrived and not last.waiting:
            return None  # the batch is only filling: the work keeps pace, and nobody waits
        rates = f"about {arrived:,.1f} arrived each second, and {served:,.1f} were served"
        return Growth(f"{evidence} in {seconds:,.0f} s: {rates}.", arrived, served)

    @cached_property
    def _usage_of_one(self) -> float | None:
        """The share of the KV cache that a running request was seen to hold."""
        held = [s.kv_cache_usage / s.running for s in self.busy if s.kv_cache_usage and s.running]
        return median(held) if held else None

    @property
    def _ridge_tokens(self) -> float:
        """Experts do less arithmetic for their bytes, but in small matrices that run slowly."""
        return _RIDGE_TOKENS / math.sqrt(self.startup.active_share)

    def _logged(self, rate: str) -> float:
        """Tokens in all the samples. The first is taken to cover as long as the others."""
        samples = self.seen.samples
        return sum(getattr(sample, rate) or 0 for sample in samples) * _interval_s(samples)


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _wanders(opens: list[float]) -> bool:
    """Near its capacity, a healthy server's batch swings widely, but it keeps coming back."""
    path = opens[:: math.ceil(len(opens) / _POINTS)]
    travelled = sum(abs(after - before) for before, after in pairwise(path))
    return travelled > _DETOUR * (2 * max(path) - path[0] - path[-1])


def _interval_s(samples: Sequence[Sample]) -> float:
    """An idle server logs nothing, so a longer gap is no longer interval."""
    return median([b.time_s - a.time_s for a, b in pairwise(samples)] or [10])


def _integral(samples: Sequence[Sample], rate: str) -> float:
    return sum((getattr(b, rate) or 0) * (b.time_s - a.time_s) for a, b in pairwise(samples))
