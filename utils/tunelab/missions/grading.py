"""A mission's goal, and whether a change meets it at the least cost."""

import math
from dataclasses import dataclass

from tunelab.missions.evidence import Evidence
from tunelab.missions.rules import gpus_of
from tunelab.missions.simulated import simulated
from tunelab.missions.situation import Aim, Change, Situation

# Days of traffic. On one alone, a burst may by luck meet too few users for a p95 to show it.
TRIED_DAY, GRADED_DAYS, AUDITED_DAY = 0, (1, 2), 3
_ROUND_FIGURES = (1, 1.2, 1.5, 1.8, 2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 7, 8, 9, 10)


@dataclass(frozen=True)
class Try:
    change: Change
    evidence: Evidence


@dataclass(frozen=True)
class Standard:
    """What an answer is held to."""

    limits: dict[Aim, float]  # ms, at the 95th percentile
    gpus: int

    def missed(self, evidence: Evidence) -> list[Aim]:
        return [aim for aim, limit in self.limits.items() if figure(evidence, aim) > limit]

    def passes(self, graded: Try) -> bool:
        return not self.missed(graded.evidence) and gpus_of(graded.change) <= self.gpus


def standard_of(situation: Situation) -> Standard:
    """A margin is over the good answer's worst day, so no seed makes a mission impossible."""
    answers = [simulated(situation, situation.answer, day) for day in (TRIED_DAY, *GRADED_DAYS)]
    limits = {}
    for aim in situation.aims:
        reached = max(figure(answer, aim) for answer in answers)
        limits[aim] = max(aim.ms, _rounded_up(aim.margin * reached))
    return Standard(limits, gpus_of(situation.answer))


def graded(situation: Situation, standard: Standard, change: Change) -> Try:
    """On the first graded day that misses the goal, or else the last.

    It is always simulated, as the goal is: a machine's own speed then decides nothing.
    """
    for day in GRADED_DAYS:
        evidence = simulated(situation, change, day)
        if standard.missed(evidence):
            break
    return Try(change, evidence)


def figure(evidence: Evidence, aim: Aim) -> float:
    return evidence.timings[aim.part][f"p95_{aim.latency}"]


def _rounded_up(ms: float) -> float:
    """As a person would state it: 137 is 150, and 12.3 is 13."""
    if ms < 30:
        return math.ceil(ms)
    decade: int = 10 ** math.floor(math.log10(ms))
    return next(round(each * decade) for each in _ROUND_FIGURES if each * decade >= ms)
