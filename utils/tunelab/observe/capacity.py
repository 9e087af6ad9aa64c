"""The rule for a queue: is a limit on the batch to blame, or is the GPU out of time?"""

from collections.abc import Iterator

from tunelab.observe.activity import Activity
from tunelab.observe.leads import MUCH, NOTABLE, WORTHWHILE, Expectation, Lead
from tunelab.observe.limits import Limit, find_limit, has_standing_queue, queue_evidence
from tunelab.observe.prefills import cause_of

_DECISIVE = 2  # a limit that costs this much comes first, even if lifting it is not enough
# These are a step's fixed share: see `Activity.fixed_share`.
SATURATED = 1 - 1 / WORTHWHILE  # below it, a larger batch gains little
_NEARLY, _LONG_RISE = 0.2, 5  # low enough, after so many rising samples
_SWAMPED = 0.07  # out of capacity with or without a queue, if its steps are slow too
_SLOW_STEP_S = 0.05


def capacity_leads(
    activity: Activity, expected: Expectation | None, prompts: list[Lead]
) -> Iterator[Lead]:
    """A limit is the cause only if a larger batch would do more. If not, the GPU is.

    `prompts` are the leads on prefill. They come before overload unless the queue grows, as a
    fixed number of users with long prompts keep a GPU busy without outrunning it.
    """
    limit, growth = find_limit(activity), activity.growth
    headroom = _headroom(limit, expected) if limit else 1
    if limit and (headroom >= WORTHWHILE or _preempts_needlessly(activity, limit)):
        lead = Lead(cause_of(limit, activity), limit.evidence, limit.sure)
        if not growth:
            yield from (lead, *prompts)
            return
        overload = Lead("overload", (growth.evidence,))
        needed = growth.arrived / growth.served if growth.arrived and growth.served else None
        if needed and headroom >= needed:
            yield lead._replace(evidence=(*lead.evidence, growth.evidence))
        else:
            yield from (lead, overload) if headroom >= _DECISIVE else (overload, lead)
        yield from prompts
        return
    overloads = list(_overload(activity, limit))
    if not overloads and limit and limit.cause == "kv_cache":
        yield Lead(limit.cause, limit.evidence, limit.sure)
    by_prefill = not growth and (not limit or limit.cause == "token_budget")
    yield from (*prompts, *overloads) if by_prefill else (*overloads, *prompts)


def _preempts_needlessly(activity: Activity, limit: Limit) -> bool:
    """Under a steady load, a flag that shrinks the cache costs stalls, if little throughput."""
    shrunk = any(map(activity.startup.flag, ("kv_cache_memory_bytes", "num_gpu_blocks_override")))
    steady = not activity.growth and limit.fixed_share > _SWAMPED
    return limit.cause == "kv_cache" and bool(activity.preemptions) and shrunk and steady


def _headroom(limit: Limit, expected: Expectation | None) -> float:
    """By how much lifting the limit could multiply throughput."""
    bound = 1 / max(0.01, 1 - limit.fixed_share)
    if limit.fixed_share < SATURATED or not expected:
        return bound
    return expected.gain(limit.cause) or bound


def _overload(activity: Activity, limit: Limit | None) -> Iterator[Lead]:
    running, growth, totals = activity.running, activity.growth, activity.totals
    if activity.seen.from_client and not growth:  # it knows that the server kept up
        return
    share = activity.fixed_share(running) if running else 1
    step_s = activity.pace[1] if activity.pace else 0
    saturated = share < SATURATED or (share < _NEARLY and len(activity.rise) >= _LONG_RISE)
    outrun = growth and (limit or saturated or activity.seen.from_client)
    swamped = share < _SWAMPED and step_s > _SLOW_STEP_S
    queues = limit and (has_standing_queue(activity) or share < SATURATED)
    refuses = totals.rejected > NOTABLE * totals.requests
    if not (outrun or swamped or queues or refuses):
        return
    evidence = [growth.evidence] if growth else []
    if refuses:
        evidence.append(f"{totals.rejected:,.0f} requests were refused, as the queue was full.")
    if running and share < MUCH:
        evidence.append(
            f"With {running:,.0f} running, a step computes about "
            f"{activity.step_tokens(running):,.0f} tokens. That keeps a GPU busy, so a larger "
            "batch or cache would add little."
        )
    evidence += limit.evidence if limit else queue_evidence(activity)
    yield Lead("overload", tuple(evidence), sure=bool(growth))
