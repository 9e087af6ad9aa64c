"""The lengths and arrival times of a load's requests, fixed by its seed."""

from dataclasses import dataclass

from tunelab.specs.draws import fractions, whole_numbers
from tunelab.specs.load import Load, bounds

SAMPLE_EVERY_S = 0.5  # for server metrics; a scrape costs vLLM's API process a few milliseconds
# Separate streams of random numbers, so that a change of lengths leaves the arrivals as they were.
_INPUTS, _OUTPUTS, _ARRIVALS = range(3)
_WARMUP_REPLY = 64  # tokens: its steps are all alike, so more would only take time


@dataclass(frozen=True)
class Planned:
    input_tokens: int
    output_tokens: int
    at_s: float | None  # None in a closed loop: whenever a user is free
    hash_ids: tuple[int, ...] = ()
    follows: bool = False  # a later turn, whose `input_tokens` are only its new message


def plan(load: Load) -> list[Planned]:
    if load.trace:
        return [Planned(i, o, load.delay + at, ids) for at, i, o, ids in load.trace.arrivals]
    inputs = whole_numbers(load.seed, _INPUTS, *bounds(load.input_tokens), load.count)
    outputs = whole_numbers(load.seed, _OUTPUTS, *bounds(load.output_tokens), load.count)
    times: list[float | None] = [None] * load.count
    if load.rate:
        # Poisson arrivals given their number, so that a short run still has the stated rate.
        openings = len(times[:: load.turns])
        span = (openings - 1) * load.turns / load.rate
        inner = sorted(fractions(load.seed, _ARRIVALS, max(0, openings - 2)))
        times[:: load.turns] = [load.delay + share * span for share in [0, *inner, 1][:openings]]
    return [
        Planned(i - load.prefix_tokens, o, None, follows=True)
        if index % load.turns
        else Planned(i, o, at)
        for index, (i, o, at) in enumerate(zip(inputs, outputs, times, strict=True))
    ]


def plan_warmup(load: Load) -> list[Planned]:
    if load.trace:
        _, input_tokens, output_tokens, _ = load.trace.arrivals[0]
    else:
        input_tokens, output_tokens = bounds(load.input_tokens)[1], bounds(load.output_tokens)[1]
    return [Planned(input_tokens, min(output_tokens, _WARMUP_REPLY), None)] * load.warmup
