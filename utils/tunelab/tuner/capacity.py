"""The highest rate at which one replica holds a goal.

The rates that are tried, and the lengths of their runs, depend on neither the goal nor the fleet's
traffic. So a tighter goal can only fail more of the same runs, and never gets a higher rate.
"""

import math
from bisect import bisect_left
from collections.abc import Callable

from tunelab.results.goal import Goal
from tunelab.results.run import Run
from tunelab.results.steady_state import RAMPS
from tunelab.specs.load import Load, Mix
from tunelab.tuner.probes import Probe, probe_of
from tunelab.tuner.traffic import Traffic

_FULL_REQUESTS = 2000  # of which 20 may miss a goal for 99%
_FULL_OUTPUT_TOKENS = 1_000_000  # fewer requests make do, if their replies are very long
_FULL_RAMPS = 6
_AMPLE = 1.3  # times what seems enough, as a fuller server has a longer ramp
_PILOT_REQUESTS = 150  # enough to see that a rate is far too high, or far too low
_BRIEF_REQUESTS = 500
_DOUBT = 1.5  # times the allowed share of misses, that the short run of an idle replica may have
_HOPELESS = 0.05  # of requests, that miss beyond those that may
_ROOMY = 0.7  # of each limit: a pilot run that stays under it shows that the goal is far off


class Capacity:
    """Simulates a rate only when it is asked about, and only for as long as it is in doubt."""

    def __init__(
        self, runner: Callable[[Load | Mix], Run], traffic: Traffic, goal: Goal, share: float
    ) -> None:
        self._runner, self._traffic, self._goal, self._share = runner, traffic, goal, share
        self._rates = traffic.rates
        self._probes: dict[tuple[Load | Mix, ...], Probe] = {}
        full = min(_FULL_REQUESTS, round(_FULL_OUTPUT_TOKENS / traffic.output_tokens))
        self._full = min(max(full, _PILOT_REQUESTS, traffic.asked_requests), traffic.most_requests)
        self._brief = min(_BRIEF_REQUESTS, self._full)
        self._pilot = min(_PILOT_REQUESTS, self._full)

    def idle(self) -> Probe:
        """With so little traffic that a request is alone."""
        return self._pooled(self._traffic.alone(self._pilot))

    def highest_rate(self, needed: float = 0) -> float:
        """One that a run of full length holds, or 0 if that would be less than `needed`."""
        if needed and not self._may_reach(needed):
            return 0
        highest = self.rough_rate(self._goal, self._rates)
        rates = (rate for rate in reversed(self._rates) if needed <= rate <= highest)
        return next((rate for rate in rates if self._judged(rate, self._goal)[0]), 0)

    def rough_rate(self, goal: Goal, rates: list[float]) -> float:
        """The highest of these rising rates that holds, as far as short runs can tell, or 0."""
        if 1 - self.idle().met(goal) > _DOUBT * (1 - self._share):
            return 0
        held = bisect_left(rates, True, key=lambda rate: not self._glanced(rate, goal)[0])
        return rates[held - 1] if held else 0

    def _may_reach(self, needed: float) -> bool:
        """A bisection ends that high only if it holds one of the rates on its way down to it."""
        on_the_way: list[float] = []

        def is_enough(rate: float) -> bool:
            on_the_way.append(rate)
            return rate >= needed

        bisect_left(self._rates, True, key=is_enough)
        for rate in sorted(rate for rate in on_the_way if rate >= needed):
            held, probe = self._glanced(rate, self._goal)
            if held:
                return True
            is_overloaded = probe.swamped or (probe.filled_cache and probe.falls_behind)
            if is_overloaded or probe.met(self._goal) < self._share - _HOPELESS:
                break  # no luck of the draw could save a higher rate
        return False

    def held_at(self, rate: float) -> Probe:
        """The first full run, from this rate up, that holds the goal."""
        verdicts = (self._judged(each, self._goal) for each in self._rates if each >= rate)
        return next(probe for held, probe in verdicts if held)

    def missed_above(self, rate: float) -> Probe | None:
        verdicts = (self._judged(each, self._goal) for each in self._rates if each > rate)
        return next((probe for held, probe in verdicts if not held), None)

    def _glanced(self, rate: float, goal: Goal) -> tuple[bool, Probe]:
        """A short run will do, if it is well inside the goal."""
        probe = self._probe(rate, self._pilot)
        if self._misses_plainly(probe, goal, self._pilot):
            return False, probe
        if probe.ramps >= RAMPS and _is_roomy(probe, goal):
            return True, probe
        probe = self._probe(rate, self._brief)
        is_telling = self._traffic.endless and probe.ramps >= RAMPS and not probe.queue_grows
        if is_telling and 1 - probe.met(goal) <= (1 - self._share) / 2:
            return True, probe
        return self._judged(rate, goal, RAMPS)

    def _judged(self, rate: float, goal: Goal, ramps: int = _FULL_RAMPS) -> tuple[bool, Probe]:
        """Longer and longer runs, until one plainly misses or is of full length."""
        count = self._pilot
        while not self._misses_plainly(probe := self._probe(rate, count), goal, count):
            if (longer := self._longer(count, probe, ramps)) == count:
                return probe.holds(goal, self._share) and self._was_long_enough(rate, probe), probe
            count = longer
        return False, probe

    def _misses_plainly(self, probe: Probe, goal: Goal, count: int) -> bool:
        """Misses come in bunches, so a short run may have more than its share of them."""
        misses = int(probe.missed(goal).sum())
        if not self._traffic.endless:  # a short run is the trace's busiest stretch
            return misses > (1 - self._share) * self._full
        return probe.swamped or misses > (1 - self._share) * (count + self._full / 4)

    def _longer(self, count: int, probe: Probe, ramps: int) -> int:
        wanted = self._brief if count < self._brief else max(count, self._full)
        if self._traffic.endless and count >= self._full and probe.ramps < ramps:
            wanted = math.ceil(count * _AMPLE * ramps / max(probe.ramps, 1))
        elif count == self._full and probe.falls_behind and not probe.queue_grows:
            wanted = 2 * count  # a busy spell near a run's end looks the same
        return min(wanted, self._traffic.most_requests)

    def _was_long_enough(self, rate: float, probe: Probe) -> bool:
        """A trace at its own pace is what it is. Sped up, it could shrink to a single burst."""
        return probe.ramps >= RAMPS or (not self._traffic.endless and rate <= self._traffic.rate)

    def _probe(self, rate: float, count: int) -> Probe:
        return self._pooled(*self._traffic.samples(rate, count))

    def _pooled(self, *loads: Load | Mix) -> Probe:
        if loads not in self._probes:
            self._probes[loads] = probe_of([self._runner(load) for load in loads], self._goal)
        return self._probes[loads]


def _is_roomy(probe: Probe, goal: Goal) -> bool:
    return all(ms < _ROOMY * getattr(goal, name) for name, ms in probe.reached(1).items())
