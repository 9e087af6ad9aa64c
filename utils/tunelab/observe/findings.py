"""The rules: from what is known of a server to the causes that slow it, likeliest first.

A cause comes before its effects. Slow steps fill a batch, a full batch fills the cache, and any
of them grows a queue, so a queue alone names nothing. docs/diagnosis.md explains each rule.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from tunelab.observe.activity import Activity
from tunelab.observe.capacity import SATURATED, capacity_leads
from tunelab.observe.causes import CAUSES
from tunelab.observe.leads import MUCH, NOTABLE, PAUSE_S, WORTHWHILE, Expectation, Lead
from tunelab.observe.limits import has_standing_queue
from tunelab.observe.prefills import long_prefills, looks_like_a_template, prefix_misses

_LAUNCH_BOUND = 1.6  # a step over the GPU's own work, if the GPU waits for Python
_UNEXPLAINED = 2  # a step over the simulator's: far past its error
_POOR_LENGTH, _POOR_RATE = 1.6, 0.25  # drafts that are below both cost more than they save
_POOL = 100  # connections that aiohttp and httpx allow by default
_NEAR = 0.93  # of a cap
_SMALL_BUDGET = 1024  # tokens
_A_CORE = 0.9


@dataclass(frozen=True)
class Finding:
    cause: str
    evidence: tuple[str, ...]
    remedy: str
    check: str | None = None  # what to look at, if the evidence fits another cause too
    predictions: tuple[str, ...] = ()  # simulated


def find(activity: Activity, expected: Expectation | None = None) -> list[Finding]:
    """Empty for a healthy server."""
    misses = list(prefix_misses(activity))
    switched_off = activity.startup.enable_prefix_caching is False and not _is_v0(activity)
    prefills = list(long_prefills(activity))
    prompts = [*misses, *prefills] if looks_like_a_template(activity) else [*prefills, *misses]
    api, queued = list(_api_server(activity)), has_standing_queue(activity)
    leads = [
        *_blocked_queue(activity),
        *_low_acceptance(activity),
        *_eager(activity, expected),
        *(misses if switched_off else ()),
        *(() if queued else api),  # an API process that holds requests back leaves no queue
        *capacity_leads(activity, expected, prompts),
        *api,
        *_slow_steps(activity, expected),
        *_failures(activity),
    ]
    merged: dict[str, Lead] = {}
    for lead in leads or _client_limit(activity):
        first = merged.setdefault(lead.cause, lead)
        merged[lead.cause] = first._replace(
            evidence=(*dict.fromkeys(first.evidence + lead.evidence),)
        )
    return [finding_of(activity, lead) for lead in merged.values()]


def finding_of(activity: Activity, lead: Lead) -> Finding:
    cause = CAUSES[lead.cause]
    remedy = cause.advice(activity.startup.release, facts_of(activity))
    check = None if lead.sure or not cause.check else cause.check.replace("`", "")
    return Finding(lead.cause, lead.evidence, remedy, check)


def facts_of(activity: Activity) -> set[str]:
    """What decides between remedies: see data/causes.toml."""
    startup = activity.startup
    facts = {
        "growing": activity.growth,
        "v0": _is_v0(activity),
        "unchunked": startup.enable_chunked_prefill is False,
        "uncached": startup.enable_prefix_caching is False,
        "small_budget": 0 < (startup.max_num_batched_tokens or 0) <= _SMALL_BUDGET,
    }
    return {name for name, holds in facts.items() if holds} | set(startup.given)


def level_of(activity: Activity) -> float | None:
    """The number of open requests, if something outside the server holds it level."""
    spell, peak = activity.episode, activity.open or 0
    exact = sum(sample.open == peak for sample in activity.busy)
    # A few requests are between a reply and the next, and the last line is of the drain.
    cap = _POOL if _NEAR * _POOL <= peak <= _POOL else peak
    near = sum(sample.open >= min(cap - 1, _NEAR * cap) for sample in spell)
    mostly = near >= 0.7 * (len(spell) - 1)
    if cap == _POOL:  # chance seldom stops at just that number
        return cap if (near >= 3 and mostly) or (peak == cap and exact >= 2) else None
    return cap if near >= 4 and mostly and exact >= 2 and cap >= 4 else None


def _is_v0(activity: Activity) -> bool:
    return activity.startup.engine == "v0"


def _blocked_queue(activity: Activity) -> Iterator[Lead]:
    """An idle engine stops logging, so the last line is the one that shows it."""
    last = activity.seen.samples[-1] if activity.seen.samples else None
    if last and last.waiting and not last.running and last.generation_rate == 0:
        evidence = (
            f"At the end none ran and {last.waiting:,.0f} waited, with no throughput: the first in "
            "the queue may be larger than the whole cache."
        )
        yield Lead("kv_cache", (evidence,), sure=False)


def _low_acceptance(activity: Activity) -> Iterator[Lead]:
    if not activity.acceptance:
        return
    (length, rate), totals = activity.acceptance, activity.totals
    seldom = 0 < totals.drafts < NOTABLE * totals.generation_tokens  # n-grams need a match
    if length < _POOR_LENGTH and rate < _POOR_RATE and not seldom:
        evidence = (
            f"The mean acceptance length is {length:.2f}: {rate:.0%} of the drafted tokens are "
            "kept, and every step pays to draft and verify the rest."
        )
        yield Lead("low_acceptance", (evidence,))


def _eager(activity: Activity, expected: Expectation | None) -> Iterator[Lead]:
    """Launching each kernel from Python costs nothing while the GPU's own work takes longer."""
    startup = activity.startup
    if startup.on_cpu or startup.eager is False:
        return
    if startup.eager is None:
        if slow := next(_slow_steps(activity, expected), None):
            usual = "The flags are not known, and eager mode is the usual reason."
            yield Lead("eager", (*slow.evidence, usual), sure=False)
        return
    started = "The server was started without CUDA graphs."
    if not activity.pace:
        yield Lead("eager", (started,), sure=False)
        return
    batch, step_s = activity.pace
    if activity.fixed_share(max(batch, activity.running or 0)) < SATURATED:
        return
    took = f"A step of {batch:,.0f} in the batch took {1000 * step_s:,.1f} ms"
    if least_s := activity.least_step_s(batch):
        if step_s > _LAUNCH_BOUND * least_s:
            work = f"{took}, where the GPU's own work needs about {1000 * least_s:,.1f}."
            yield Lead("eager", (started, work))
        return
    gain = expected and expected.gain("eager")
    if not gain or gain >= WORTHWHILE:
        yield Lead("eager", (started, f"{took}."), sure=bool(gain))


def _api_server(activity: Activity) -> Iterator[Lead]:
    """Latency is timed in the API process, and the queue and inference in the engine."""
    totals = activity.totals
    if (totals.api_cores or 0) > _A_CORE and not _is_v0(activity):
        yield Lead("api_server", (f"The API process used {totals.api_cores:.0%} of a core.",))
    if not (totals.latency_s and totals.inference_s) or totals.queue_s is None:
        return
    outside_s = totals.latency_s - totals.queue_s - totals.inference_s
    # The engine takes in requests between steps, and may be preparing one step ahead.
    unexplained_s = outside_s - 2 * (totals.gaps.mean if totals.gaps else totals.inference_s)
    if unexplained_s > max(PAUSE_S, MUCH * totals.latency_s):
        evidence = (
            f"Of a request's {totals.latency_s:,.2f} s, {outside_s:,.2f} s passed outside the "
            "engine's queue and inference."
        )
        yield Lead("api_server", (evidence,), sure=False)


def _slow_steps(activity: Activity, expected: Expectation | None) -> Iterator[Lead]:
    explained = activity.startup.eager or activity.preemptions
    slowness = expected and not explained and expected.slowness()
    if slowness and slowness > _UNEXPLAINED and activity.pace:
        batch, step_s = activity.pace
        evidence = (
            f"A step of {batch:,.0f} in the batch took {1000 * step_s:,.1f} ms, which is "
            f"{slowness:.1f} times the simulated step."
        )
        yield Lead("slow_steps", (evidence,), sure=False)


def _failures(activity: Activity) -> Iterator[Lead]:
    totals = activity.totals
    if totals.failed > NOTABLE * totals.requests:
        yield Lead(
            "failures", (f"{totals.failed:,.0f} of {totals.requests:,.0f} requests failed.",)
        )


def _client_limit(activity: Activity) -> Iterator[Lead]:
    """A benchmark's fixed users hold the level too, but they all start at once."""
    level, totals = level_of(activity), activity.totals
    if not level or activity.seen.from_client:
        return
    if level == _POOL:
        reason = "That is the default size of a connection pool in aiohttp and in httpx."
    elif totals.steps and totals.prompts and _came_one_by_one(activity, level):
        reason = "They did not start together, as a fixed set of users would: they rose to a cap."
    else:
        return
    usage = max(sample.kv_cache_usage or 0 for sample in activity.episode)
    held = (
        f"Sample after sample, about {level:,.0f} requests were open and never more, with no "
        f"lasting queue and the KV cache at most {usage:.0%} full."
    )
    yield Lead("client_limit", (held, reason), sure=False)


def _came_one_by_one(activity: Activity, level: float) -> bool:
    """Requests that start together fill a step with their prompts."""
    steps, prompts = activity.totals.steps, activity.totals.prompts
    assert steps and prompts
    together = level * prompts.mean * (1 - (activity.hit_rate or 0))
    budget = activity.startup.max_num_batched_tokens or 2048
    return steps.bucket_at(1).high <= min(together, budget) / 2
