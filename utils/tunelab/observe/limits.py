"""Which of the scheduler's three limits kept requests waiting: cache, sequences or tokens.

`Waiting` is counted after a step is scheduled, so a request that waits has met one of them.
"""

from dataclasses import dataclass
from statistics import median

from tunelab.observe.activity import Activity
from tunelab.observe.observation import Sample
from tunelab.releases.resolution import default_limits

_FULL = 0.9  # of the cache, with one more request of the usual size
_AT_LIMIT = 0.95  # of max_num_seqs: a request that just finished leaves its place empty for a step
_NOTABLE = 0.1  # share of the busy samples
_NOTABLE_SAMPLES = 6  # a minute of a log, however long the rest is
_PREEMPTED = 0.01  # for each request
_HEAVY = 0.2  # share of the open requests that wait
_LONG_QUEUE = 1 / 3  # share of a request's time
_LEAST_DEFAULT = 256  # of max_num_seqs on a GPU
_LEAST_BUDGET = 2048  # the default of max_num_batched_tokens, likewise


@dataclass(frozen=True)
class Limit:
    cause: str  # kv_cache, sequence_limit or token_budget
    evidence: tuple[str, ...]
    fixed_share: float  # of a step at the limit
    sure: bool = True


def find_limit(activity: Activity) -> Limit | None:
    queued = [sample for sample in activity.busy if sample.waiting]
    capped = _capped(activity, queued)
    full = [sample for sample in queued if _is_full(sample) and sample not in capped]
    preempts = activity.preemptions > _PREEMPTED * activity.requests
    if preempts or (_is_notable(activity, full) and len(full) >= len(capped)):
        return _cache(activity, full)
    if _is_notable(activity, capped):
        return _sequences(activity, capped)
    if not has_standing_queue(activity):
        return None
    return _budget(activity, queued) if queued else _from_totals(activity)


def has_standing_queue(activity: Activity) -> bool:
    """As against the short queue of a few requests that arrive together."""
    if activity.queue_share > _LONG_QUEUE:
        return True
    spell = activity.episode
    if not spell or len(spell) < min(3, len(activity.busy)):
        return False
    if activity.totals.queue_s is not None and len(spell) < 3:
        return False  # the totals know better than a line or two
    return median(sample.waiting / sample.open for sample in spell) > _HEAVY


def queue_evidence(activity: Activity) -> tuple[str, ...]:
    queue_s = activity.totals.queue_s
    if not queue_s or activity.queue_share < _NOTABLE:
        return ()
    return (f"A request queued for {queue_s:,.2f} s, {activity.queue_share:.0%} of its time.",)


def _is_notable(activity: Activity, samples: list[Sample]) -> bool:
    enough = _NOTABLE * len(activity.busy)
    if not activity.seen.from_client:  # a client samples far more often than a log
        enough = min(enough, _NOTABLE_SAMPLES - 1)
    return len(samples) > enough


def _is_full(sample: Sample) -> bool:
    """With a few long requests, the next can find no room while the cache is far from 100%."""
    usage = sample.kv_cache_usage or 0
    return usage * (1 + 1 / max(1, sample.running)) > _FULL


def _max_num_seqs(activity: Activity) -> int | None:
    startup = activity.startup
    if given := startup.flag("max_num_active_seqs") or startup.flag("max_num_seqs"):
        return int(given)
    if startup.flags is None or not (startup.gpu or startup.on_cpu):
        return None
    card = (startup.gpu.name, startup.gpu.memory_gib) if startup.gpu else None
    return default_limits(startup.release, startup.engine or "v1", card)[0]


def _capped(activity: Activity, queued: list[Sample]) -> list[Sample]:
    """The samples whose batch was at max_num_seqs. If that is not known, a level shows it."""
    if limit := _max_num_seqs(activity):
        return [sample for sample in queued if _is_at(limit, sample, activity)]
    most = max((sample.running for sample in activity.busy), default=0)
    if not most or (activity.startup.flags is not None and most < _LEAST_DEFAULT):
        return []
    if most < _AT_LIMIT * (activity.totals.batch or 0):  # it has run more
        return []
    level = [each for each in queued if each.running == most and not _is_full(each)]
    return level if len(level) > max(1, len(queued) / 2) or level == activity.busy else []


def _is_at(limit: int, sample: Sample, activity: Activity) -> bool:
    """Several replies may have just ended. The batch is then short, with nothing else to blame."""
    if sample.open <= limit or sample.running < limit / 2:
        return False
    if sample.running >= _AT_LIMIT * limit:
        return True
    return bool(activity.prefill_ratio) and not (_is_full(sample) or _is_heavy(activity, limit))


def _is_heavy(activity: Activity, batch: float) -> bool:
    """Whether steps of so many requests spend most of the token budget."""
    return activity.step_tokens(batch) > _token_budget(activity) / 2


def _token_budget(activity: Activity) -> int:
    return activity.startup.max_num_batched_tokens or _LEAST_BUDGET


def _cache(activity: Activity, full: list[Sample]) -> Limit:
    evidence = []
    if full:
        usage = median(sample.kv_cache_usage or 0 for sample in full)
        evidence.append(f"The KV cache was {usage:.0%} full {_while_queued(activity, full)}.")
    if activity.preemptions:
        among = f", among {activity.requests:,.0f} requests" if activity.requests else ""
        evidence.append(f"Preemptions: {activity.preemptions:,.0f}{among}.")
    if tokens := activity.startup.kv_cache_tokens:
        each = (
            f", and a request takes about {sum(activity.lengths):,.0f}" if activity.lengths else ""
        )
        evidence.append(f"The cache holds {tokens:,} tokens{each}.")
    running = activity.running or 1
    if full:
        running = median(sample.running for sample in full)
    elif one := activity.usage(1):  # no sample caught it full, but a preemption shows that it was
        running = max(running, 1 / one)
    share = activity.fixed_share(running)
    return Limit("kv_cache", (*evidence, *queue_evidence(activity)), share)


def _sequences(activity: Activity, capped: list[Sample]) -> Limit:
    limit = _max_num_seqs(activity)
    what = f"its limit of {limit:,} sequences" if limit else "one level"
    evidence = [f"The batch stayed at {what} {_while_queued(activity, capped)}."]
    if usage := max(sample.kv_cache_usage or 0 for sample in capped):
        evidence.append(f"The KV cache was then at most {usage:.1%} full.")
    share = activity.fixed_share(capped[0].running)
    return Limit("sequence_limit", (*evidence, *queue_evidence(activity)), share, bool(limit))


def _budget(activity: Activity, queued: list[Sample]) -> Limit:
    """A step that leaves a request waiting for no other reason has spent all of its budget."""
    budget = activity.startup.max_num_batched_tokens
    spent = f"budget of {budget:,} tokens" if budget else "token budget"
    evidence = (
        f"The batch and the cache had room {_while_queued(activity, queued)}, so each step had "
        f"spent its {spent}."
    )
    running = median(sample.running for sample in queued)
    share = activity.fixed_share(running, budget) if budget else 0
    return Limit("token_budget", (evidence, *queue_evidence(activity)), share)


def _from_totals(activity: Activity) -> Limit | None:
    """No sample caught the queue, so the mean batch must say what it waited for."""
    if not (batch := activity.totals.batch):
        return None
    evidence = (f"On average, {batch:,.1f} requests were in a step.", *queue_evidence(activity))
    usage, limit = activity.usage(batch), _max_num_seqs(activity)
    if usage and _is_full(Sample(0, batch, 1, usage / _FULL)):
        held = f"So many take about {min(usage, 1):.0%} of the KV cache."
        return Limit("kv_cache", (*evidence, held), activity.fixed_share(batch), sure=False)
    if _is_heavy(activity, batch) or (limit and batch < limit / 2):
        return Limit("token_budget", evidence, activity.fixed_share(batch, _token_budget(activity)))
    return Limit("sequence_limit", evidence, activity.fixed_share(batch), bool(limit))


def _while_queued(activity: Activity, samples: list[Sample]) -> str:
    running = median(sample.running for sample in samples)
    waiting = max(sample.waiting for sample in samples)
    return (
        f"in {len(samples):,} of {len(activity.busy):,} busy samples, with {running:,.0f} "
        f"running and up to {waiting:,.0f} waiting"
    )
