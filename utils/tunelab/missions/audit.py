"""Whether a mission can be won by its good answer, and not without thought."""

from collections.abc import Iterator

from tunelab import memory
from tunelab.missions.grading import AUDITED_DAY, Try, graded, standard_of
from tunelab.missions.simulated import simulated
from tunelab.missions.situation import Change, Situation

_LARGEST = "--max-num-seqs 1024 --max-num-batched-tokens 65536 --gpu-memory-utilization 1"


def flaws(situation: Situation) -> Iterator[str]:
    standard = standard_of(situation)
    # The goal was drawn from the good answer's other days, so only this one tests it.
    answer = simulated(situation, situation.answer, AUDITED_DAY)
    if not standard.passes(Try(situation.answer, answer)):
        yield "The good answer misses the goal on other traffic. Widen its margins."
    if not standard.missed(simulated(situation, situation.running)):
        yield "The running server meets the goal, so there is nothing to complain of."
    wrong = {
        "Doing nothing": situation.running,
        "The tempting fix": situation.tempting,
        "Every flag at its maximum": largest(situation),
    }
    for name, change in wrong.items():
        if standard.passes(graded(situation, standard, change)):
            yield f"{name} passes."
    if situation.most_gpus <= standard.gpus:
        yield "Taking every GPU costs nothing. Raise `most_gpus`."


def largest(situation: Situation) -> Change:
    """The running server with its limits and its cache as large as they may be."""
    command = f"{situation.running.command.strip()} {_LARGEST}"
    if situation.most_cache_gib:
        command += f" --kv-cache-memory-bytes {int(situation.most_cache_gib * memory.GIB)}"
    return situation.running.but(command)
