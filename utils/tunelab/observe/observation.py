"""What is known of one server, whether from its log, its /metrics or a run. None is not known."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tunelab.releases.release import Release
from tunelab.releases.table import CURRENT
from tunelab.specs.gpus import GpuModel

_ROUNDS = 100  # of an iteration that has settled by then


class Sample(NamedTuple):
    """One periodic line, or one reading of the gauges. Rates are since the sample before."""

    time_s: float
    running: float
    waiting: float
    kv_cache_usage: float | None = None  # a share
    prompt_rate: float | None = None  # tokens a second
    generation_rate: float | None = None
    finished: float | None = None  # requests
    preemptions: float = 0
    prefix_cache_hit_rate: float | None = None
    acceptance_length: float | None = None
    acceptance_rate: float | None = None  # of the drafted tokens

    @property
    def open(self) -> float:
        return self.running + self.waiting


class Bucket(NamedTuple):
    low: float
    high: float
    size: float  # how many values are above `low`, and at most `high`

    @property
    def middle(self) -> float:
        """The last bucket has no end, so its values count as twice its start."""
        return (self.low + self.high) / 2 if self.high < math.inf else 2 * self.low or 1


@dataclass(frozen=True)
class Histogram:
    buckets: tuple[Bucket, ...]
    total: float  # of the values

    @property
    def count(self) -> float:
        return sum(bucket.size for bucket in self.buckets)

    @property
    def mean(self) -> float:
        return self.total / self.count

    def bucket_at(self, quantile: float) -> Bucket:
        below = 0.0
        for bucket in self.buckets:
            below += bucket.size
            if bucket.size and below >= quantile * self.count:
                break
        return bucket

    def above(self, bound: float) -> tuple[float, float]:
        """How many values are surely above `bound`, and about their share of the total."""
        chosen = [each for each in self.buckets if each.low >= bound]
        whole = sum(each.size * each.middle for each in self.buckets) or 1
        share = sum(each.size * each.middle for each in chosen) / whole
        return sum(each.size for each in chosen), share


@dataclass(frozen=True)
class Totals:
    """Counts over a span of time, and the mean times of the requests that finished in it."""

    requests: float = 0
    failed: float = 0
    rejected: float = 0  # as the queue was at its limit
    preemptions: float = 0
    prompt_tokens: float = 0
    generation_tokens: float = 0
    prefix_cache_hit_rate: float | None = None
    drafts: float = 0
    draft_tokens: float = 0
    accepted_tokens: float = 0
    prompts: Histogram | None = None  # tokens in each
    replies: Histogram | None = None
    gaps: Histogram | None = None  # seconds between the steps of a reply
    steps: Histogram | None = None  # tokens in each
    batch: float | None = None  # requests in a step, on average
    queue_s: float | None = None
    inference_s: float | None = None
    latency_s: float | None = None
    api_cores: float | None = None  # that the API process used

    def of_whole_steps(self, api_processes: int) -> "Totals":
        """Each API process counts its own part of a step as a step, if it had a reply in it."""
        if api_processes == 1 or not (self.steps and self.batch):
            return self
        batch = self.batch * api_processes
        for _ in range(_ROUNDS):  # replies are taken to be spread at random
            idle = (1 - 1 / api_processes) ** batch
            batch = self.batch * api_processes * (1 - idle)
        return replace(self, batch=batch, steps=None)


@dataclass(frozen=True)
class Startup:
    """How the server was started. `flags` holds those that were given, as fields of `Server`."""

    flags: dict[str, Any] | None = None
    cache_flags: dict[str, Any] | None = None  # the few that /metrics gives
    model: str | None = None
    vllm_version: str | None = None
    engine: str | None = None
    api_processes: int | None = None
    on_cpu: bool = False
    gpu: GpuModel | None = None
    gpu_memory_gib: float | None = None
    eager: bool | None = None  # by any of the flags that turn CUDA graphs off
    enable_prefix_caching: bool | None = None
    enable_chunked_prefill: bool | None = None
    max_num_batched_tokens: int | None = None
    quantization: str | None = None  # by the name of its kernel, such as awq_marlin
    weights_gib: float | None = None  # on each GPU
    active_share: float = 1  # of the weights, that one token uses
    kv_cache_gib: float | None = None
    kv_cache_tokens: int | None = None

    @property
    def release(self) -> Release:
        return Release(self.vllm_version or CURRENT)

    @property
    def given(self) -> dict[str, Any]:
        return (self.cache_flags or {}) | (self.flags or {})

    def flag(self, name: str) -> Any:
        return self.given.get(name)


@dataclass(frozen=True)
class Growth:
    """Of the number of open requests. Rates are in requests a second."""

    evidence: str
    arrived: float | None = None
    served: float | None = None


@dataclass(frozen=True)
class Observation:
    samples: tuple[Sample, ...] = ()
    totals: Totals = field(default_factory=Totals)
    startup: Startup = field(default_factory=Startup)
    notes: tuple[str, ...] = ()
    # Only a client knows these. Without it, the rules work them out from the samples.
    from_client: bool = False
    growth: Growth | None = None
    shares_prefix: bool | None = None
