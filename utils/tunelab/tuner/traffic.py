"""The traffic that a fleet must hold, and samples of it for one replica at any rate."""

import math
from dataclasses import replace
from statistics import fmean

import numpy as np

from tunelab.errors import SettingsError
from tunelab.specs.load import MAX_PROMPT_TOKENS, Load, Mix, bounds, longest_request, parts_of
from tunelab.specs.trace import Arrival, Trace
from tunelab.specs.values import wrong_kind

_STEPS = 12  # to each doubling of the rate, so 6% apart
_OCTAVES = range(-10 * _STEPS, 11 * _STEPS + 1)
_MOST_REQUESTS = 20_000  # in one run
_MOST_OUTPUT_TOKENS = 20_000_000
_ALONE_S = 1000  # between requests that are not to meet
_MOST_SHARES = 32  # of a trace, that are pooled


class Steady:
    """Poisson arrivals, which can go on for any time. A mix keeps its proportions."""

    endless = True

    def __init__(self, load: Load | Mix) -> None:
        self.load, parts = load, parts_of(load).values()
        rates = [part.rate or 0 for part in parts]
        self.rate = sum(rates)
        self.rates = [float(f"{2 ** (step / _STEPS):.3g}") for step in _OCTAVES]
        self.input_tokens = fmean([fmean(bounds(part.input_tokens)) for part in parts], rates)
        self.output_tokens = fmean([fmean(bounds(part.output_tokens)) for part in parts], rates)
        self.router = "prefix" if any(part.turns > 1 for part in parts) else "least_loaded"
        self.most_requests = int(
            min(
                _MOST_REQUESTS,
                _MOST_OUTPUT_TOKENS / self.output_tokens,
                MAX_PROMPT_TOKENS / 2 / longest_request(load),
            )
        )
        self.asked_requests = sum(part.requests or 0 for part in parts)

    def alone(self, count: int) -> Load | Mix:
        return self.samples(1 / _ALONE_S, count)[0]

    def samples(self, rate: float, count: int) -> list[Load | Mix]:
        parts = {}
        for name, part in parts_of(self.load).items():
            share = (part.rate or 0) / self.rate
            conversations = math.ceil(share * count / part.turns)
            parts[name] = part.replace(rate=share * rate, requests=conversations * part.turns)
        return [Mix(**parts) if isinstance(self.load, Mix) else parts[""]]


class Replayed:
    """A trace. Replicas take its requests in turn, so each meets its bursts at their own pace."""

    endless = False
    router = "round_robin"

    def __init__(self, load: Load, trace: Trace) -> None:
        self.load, self._trace = load, trace
        self.rate = (load.count - 1) / trace.duration
        speeds = (2 ** (step / _STEPS) for step in _OCTAVES)
        self.rates = [self.rate * speed for speed in speeds if speed * load.count >= 1]
        self.input_tokens = fmean(each.input_tokens for each in trace.arrivals)
        self.output_tokens = fmean(each.output_tokens for each in trace.arrivals)
        self.most_requests = min(_MOST_REQUESTS, int(_MOST_OUTPUT_TOKENS / self.output_tokens) or 1)
        self.asked_requests = load.count

    def alone(self, count: int) -> Load | Mix:
        """Prompts of every length, in their proportions."""
        ordered = sorted(self._trace.arrivals, key=lambda each: each.input_tokens)
        stride = math.ceil(len(ordered) / count)
        chosen = enumerate(ordered[stride // 2 :: stride])
        apart = tuple(each._replace(at_s=_ALONE_S * place) for place, each in chosen)
        return self._replaying(apart)

    def samples(self, rate: float, count: int) -> list[Load | Mix]:
        """The shares of one replica after another, until they hold `count` requests.

        A longer share is cut to its busiest stretch. Above the trace's own rate, it is sped up.
        """
        arrivals, stride = self._trace.arrivals, max(1.0, self.rate / rate)
        shares = min(int(stride), len(arrivals), math.ceil(count * stride / len(arrivals)))
        loads: list[Load | Mix] = []
        for first in range(min(shares, _MOST_SHARES)):
            dealt = [arrivals[int(place)] for place in np.arange(first, len(arrivals), stride)]
            loads.append(self._replaying(_busiest(dealt, count), max(1.0, rate / self.rate)))
        return loads

    def _replaying(self, arrivals: tuple[Arrival, ...], speed: float = 1) -> Load:
        trace = replace(self._trace, arrivals=arrivals).window(speed=speed)
        return self.load.replace(**trace.ranges, trace=trace)


Traffic = Steady | Replayed


def traffic_of(load: Load | Mix) -> Traffic:
    if not isinstance(load, Load | Mix):
        raise wrong_kind("a load such as Load(512, 128, rate=40)", load)
    parts = parts_of(load).values()
    if any(part.concurrency for part in parts):
        raise SettingsError(
            "A plan is for requests that arrive however slow the fleet is, so give a rate and no "
            "concurrency. The rate of N users is N over the seconds between one user's requests."
        )
    if isinstance(load, Load) and load.trace:
        if not load.trace.duration:
            raise SettingsError(f"{load.trace.name} sends everything at once, so it has no rate.")
        return Replayed(load, load.trace)
    if not all(part.rate and not part.delay for part in parts):
        raise SettingsError(
            "A plan needs a trace, or a rate in requests a second (--rate). Each part of a mix "
            "needs a rate, and no delay."
        )
    return Steady(load)


def _busiest(arrivals: list[Arrival], count: int) -> tuple[Arrival, ...]:
    """The `count` requests in a row that arrive in the least time."""
    starts = range(max(1, len(arrivals) - count + 1))
    last = min(count, len(arrivals)) - 1
    start = min(starts, key=lambda at: arrivals[at + last].at_s - arrivals[at].at_s)
    return tuple(arrivals[start : start + count])
