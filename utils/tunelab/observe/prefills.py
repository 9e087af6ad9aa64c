"""The rules on prompts: those that are long, and those that miss the prefix cache."""

from collections.abc import Iterator

from tunelab.observe.activity import Activity
from tunelab.observe.leads import MUCH, NOTABLE, PAUSE_S, Lead
from tunelab.observe.limits import Limit, find_limit
from tunelab.observe.observation import Histogram

LONG_PROMPT = 2000  # tokens; an edge of vLLM's histogram, and about one step of a small budget
_PAUSING_PROMPT = 3000  # tokens that alone take a step of about 100 ms, on a large GPU
_VERY_LONG_PROMPT = 5000  # the histogram's next edge
_PAUSE_STEPS = 4  # plain steps that a pause lasts at least
_PAUSED = 0.05  # share of the time between tokens
_MISSED_IF_OFF, _MISSED_IF_ON = (1500, 0.125), (3000, 0.5)  # a prompt's tokens; the GPU's time


def long_prefills(activity: Activity) -> Iterator[Lead]:
    """Short prompts that arrive together pause replies too, but no one of them is to blame."""
    long, gaps = _long_prompts(activity, _PAUSING_PROMPT), activity.totals.gaps
    if gaps is None:
        yield from _long_prefills_in_a_log(activity, long)
    elif long and activity.preemptions <= NOTABLE * activity.requests:  # which pause replies too
        yield from _pauses(gaps, long)
    limit = find_limit(activity)
    if limit and cause_of(limit, activity) == "long_prefills":
        yield Lead("long_prefills", (str(_long_prompts(activity)), *limit.evidence))


def prefix_misses(activity: Activity) -> Iterator[Lead]:
    """Misses matter only where prefill is much of the work."""
    is_off, rate = activity.startup.enable_prefix_caching is False, activity.hit_rate
    misses = is_off or (rate is not None and rate < NOTABLE)
    if not misses or activity.seen.shares_prefix is False or not activity.lengths:
        return
    prompt, batch = activity.lengths[0], activity.pace[0] if activity.pace else 1
    share = activity.prefill_share(batch)
    # With the cache on, most servers that never hit have prompts that share nothing.
    least_prompt, least_share = _MISSED_IF_OFF if is_off else _MISSED_IF_ON
    if prompt < least_prompt or share < least_share:
        return
    state = "Prefix caching is off." if is_off else f"The prefix cache hit rate is {rate:.1%}."
    work = f"Prompts of {prompt:,.0f} tokens take about {share:.0%} of the GPU's time."
    yield Lead("prefix_misses", (state, work), sure=bool(activity.seen.shares_prefix))


def looks_like_a_template(activity: Activity) -> bool:
    """Prompts that are all long, and none very long, are likelier one text than many."""
    prompts = activity.totals.prompts
    if not prompts or prompts.bucket_at(0.99).high > _VERY_LONG_PROMPT:
        return False
    return prompts.bucket_at(0.1).high >= LONG_PROMPT


def cause_of(limit: Limit, activity: Activity) -> str:
    """A queue for the token budget is put down to long prompts, if there are any."""
    by_long_prompts = limit.cause == "token_budget" and _long_prompts(activity)
    return "long_prefills" if by_long_prompts else limit.cause


def _long_prompts(activity: Activity, least: int = LONG_PROMPT) -> str | None:
    """The evidence that much of the prefill is of prompts with over `least` tokens to compute."""
    prompts, computed = activity.totals.prompts, 1 - (activity.hit_rate or 0)
    if prompts:
        count, share = prompts.above(LONG_PROMPT)
        if share > MUCH and computed * prompts.total * share / count > least:
            return (
                f"{count:,.0f} of {prompts.count:,.0f} prompts had over {LONG_PROMPT:,} tokens, "
                f"and they are about {share:.0%} of all prompt tokens."
            )
    elif activity.lengths and activity.lengths[0] > least:
        return f"A prompt had about {activity.lengths[0]:,.0f} tokens to compute."
    return None


def _pauses(gaps: Histogram, long_prompts: str) -> Iterator[Lead]:
    plain_s = gaps.bucket_at(0.1).high
    pause_s = max(PAUSE_S, _PAUSE_STEPS * plain_s)
    count, share = gaps.above(pause_s)
    if share > _PAUSED:
        pauses = (
            f"{count / gaps.count:.1%} of the gaps between tokens were over {1000 * pause_s:,.0f} "
            f"ms, and took about {share:.0%} of the time. A plain step is under "
            f"{1000 * plain_s:,.0f} ms."
        )
        yield Lead("long_prefills", (long_prompts, pauses))


def _long_prefills_in_a_log(activity: Activity, long: str | None) -> Iterator[Lead]:
    running = activity.running or 0
    if long and running > 1 and (share := activity.prefill_share(running)) > MUCH:
        busy = f"Prompts take about {share:.0%} of the GPU's time, and replies wait meanwhile."
        yield Lead("long_prefills", (long, busy), sure=False)
    # A prompt's tokens are counted only when its last chunk is done.
    crawls = [
        sample
        for sample in activity.busy
        if sample.prompt_rate == 0 and 0 < (sample.generation_rate or 0) < sample.running - 1
    ]
    if crawls and not activity.startup.on_cpu:
        evidence = (
            f"{crawls[0].running:,.0f} requests ran and made {crawls[0].generation_rate} tokens a "
            "second, with no prompt throughput: the chunks of one long prompt fill each step."
        )
        yield Lead("long_prefills", (evidence,), sure=False)
