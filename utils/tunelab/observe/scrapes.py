"""Whole /metrics pages, read for a diagnosis: their gauges, and what their counters added up."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise

from prometheus_client.parser import text_string_to_metric_families

from tunelab.observe.observation import Bucket, Histogram, Observation, Sample, Startup, Totals
from tunelab.releases.table import names

METRIC_LINE = re.compile(r"\s*(?:vllm:\w+|process_(?:cpu_seconds_total|start_time_seconds))[{ \t]")
_COLUMNS = names("metrics")
_GAUGES = ("running", "waiting", "kv_cache_usage")
_GAPS = ("vllm:inter_token_latency_seconds", "vllm:time_per_output_token_seconds")  # new, old
_SUMMED_OVER = ("engine", "model_name")
_INTERVAL_S = 10  # between files, which do not say when they were saved

_Series = tuple[str, str]  # a name, and the values of its other labels


@dataclass
class Scrape:
    time_s: float | None = None
    counts: dict[_Series, float] = field(default_factory=lambda: defaultdict(float))  # all engines'
    gauges: dict[str, dict[str, float]] = field(default_factory=dict)  # by engine
    cache: dict[str, str] = field(default_factory=dict)

    def count(self, *spellings: str, label: str | None = None) -> float:
        """Under the first name that this release has; of one label, or else of all."""
        for name in spellings:
            series = {of: value for (each, of), value in self.counts.items() if each == name}
            if series:
                return sum(series.values()) if label is None else series.get(label, 0)
        return 0

    def column(self, name: str) -> float:
        return self.count(*_COLUMNS[name])

    def mean(self, name: str) -> float | None:
        count = self.count(f"{name}_count")
        return self.count(f"{name}_sum") / count if count > 0 else None

    def histogram(self, *spellings: str) -> Histogram | None:
        for name in spellings:
            rows = [(of, n) for (each, of), n in self.counts.items() if each == f"{name}_bucket"]
            with suppress(ValueError):
                edges = [(0.0, 0.0), *sorted((float(bound), below) for bound, below in rows)]
                steps = pairwise(edges)
                buckets = tuple(Bucket(low, high, max(0, b - a)) for (low, a), (high, b) in steps)
                total = self.count(f"{name}_sum")
                if edges[-1][1] > 0 and total > 0:
                    return Histogram(buckets, total)
        return None

    def since(self, earlier: "Scrape") -> "Scrape":
        grown = {key: value - earlier.counts.get(key, 0) for key, value in self.counts.items()}
        timed = self.time_s is not None and earlier.time_s is not None
        return Scrape((self.time_s or 0) - (earlier.time_s or 0) if timed else None, grown)


def read_scrape(lines: Iterable[str], time_s: float | None = None) -> Scrape:
    """A line that is cut short, or is none of vLLM's, is passed over."""
    scrape = Scrape(time_s)
    for line in filter(METRIC_LINE.match, lines):
        with suppress(ValueError, IndexError, StopIteration):
            sample = next(iter(text_string_to_metric_families(line.strip()))).samples[0]
            if math.isfinite(sample.value):
                _add(scrape, sample.name, sample.labels, sample.value)
    return scrape


def _add(scrape: Scrape, name: str, labels: dict[str, str], value: float) -> None:
    if name == "vllm:cache_config_info":
        scrape.cache = labels
        return
    engine = " ".join(labels.get(each, "") for each in _SUMMED_OVER)
    for gauge in _GAUGES:
        if name in _COLUMNS[gauge]:
            scrape.gauges.setdefault(engine, {})[gauge] = value
    # A Prometheus server adds labels of its own, so only those that we read are kept.
    label = labels.get("le") or labels.get("finished_reason") or labels.get("reason", "")
    scrape.counts[name, label] += value


def observation_of_scrapes(scrapes: Sequence[Scrape]) -> Observation:
    """One scrape tells of the time since the start, and several of the time between them."""
    started = scrapes[-1].count("process_start_time_seconds")
    alike = [each for each in scrapes if each.count("process_start_time_seconds") == started]
    notes = []
    if len(alike) < len(scrapes):
        notes.append("The scrapes are of several servers or starts. This is of the last one.")
    alike.sort(key=lambda each: (each.time_s or 0, each.column("generation_tokens")))
    last, span = alike[-1], alike[-1].since(alike[0])
    if span.column("generation_tokens") <= 0:
        span = Scrape(None, last.counts)
        if alike[1:]:
            notes.append("No token came between the scrapes, so totals are since the start.")
        elif last.column("generation_tokens"):
            notes.append(
                "One scrape counts all traffic since the server started. Give two to judge only "
                "the time between them."
            )
    samples = [_sample(alike, at) for at in range(len(alike)) if alike[at].gauges]
    return Observation(tuple(samples), _totals(span), _startup(last), tuple(notes))


def _sample(scrapes: list[Scrape], at: int) -> Sample:
    """Of the busiest engine."""
    scrape = scrapes[at]
    gauges = max(scrape.gauges.values(), key=lambda g: (g.get("waiting", 0), g.get("running", 0)))
    deferred = scrape.count("vllm:num_requests_waiting_by_reason", label="deferred")
    sample = Sample(
        time_s=at * _INTERVAL_S if scrape.time_s is None else scrape.time_s,
        running=gauges.get("running", 0),
        waiting=max(0, gauges.get("waiting", 0) - deferred),
        kv_cache_usage=gauges.get("kv_cache_usage"),
    )
    grown = scrape.since(scrapes[max(0, at - 1)])
    if not grown.time_s:
        return sample
    engines = len(scrape.gauges)
    return sample._replace(
        prompt_rate=grown.column("prompt_tokens") / grown.time_s / engines,
        generation_rate=grown.column("generation_tokens") / grown.time_s / engines,
        finished=grown.count("vllm:request_success_total") / engines,
        preemptions=grown.column("preemptions"),
    )


def _totals(span: Scrape) -> Totals:
    ended = "vllm:request_success_total"
    queries = span.column("prefix_cache_queries")
    cpu_s = span.count("process_cpu_seconds_total")
    gaps, steps = span.histogram(*_GAPS), span.histogram("vllm:iteration_tokens_total")
    return Totals(
        requests=span.count(ended),
        failed=span.count(ended, label="abort") + span.count(ended, label="error"),
        rejected=span.count("vllm:admission_rejections_total"),
        preemptions=span.column("preemptions"),
        prompt_tokens=span.column("prompt_tokens"),
        generation_tokens=span.column("generation_tokens"),
        prefix_cache_hit_rate=span.column("prefix_cache_hits") / queries if queries > 0 else None,
        drafts=span.count("vllm:spec_decode_num_drafts_total"),
        draft_tokens=span.count("vllm:spec_decode_num_draft_tokens_total"),
        accepted_tokens=span.count("vllm:spec_decode_num_accepted_tokens_total"),
        prompts=span.histogram("vllm:request_prompt_tokens"),
        replies=span.histogram("vllm:request_generation_tokens"),
        gaps=gaps,
        steps=steps,
        batch=max(1, gaps.count / steps.count) if gaps and steps else None,  # a gap for each reply
        queue_s=span.mean("vllm:request_queue_time_seconds"),
        inference_s=span.mean("vllm:request_inference_time_seconds"),
        latency_s=span.mean("vllm:e2e_request_latency_seconds"),
        api_cores=cpu_s / span.time_s if span.time_s and cpu_s else None,
    )


def _startup(scrape: Scrape) -> Startup:
    cache = scrape.cache

    def whole(name: str) -> int:
        return int(cache[name]) if re.fullmatch(r"[0-9]{1,15}", cache.get(name, "")) else 0

    tokens = whole("kv_cache_size_tokens") or whole("num_gpu_blocks") * whole("block_size")
    sizes = {name: whole(name) for name in ("kv_cache_memory_bytes", "num_gpu_blocks_override")}
    # Only a lone API process reports on itself. By default, vLLM starts one for each engine.
    is_lone = scrape.count("process_start_time_seconds") or len(scrape.gauges) < 2
    return Startup(
        api_processes=None if is_lone else len(scrape.gauges),
        cache_flags={name: size for name, size in sizes.items() if size},
        enable_prefix_caching={"True": True, "False": False}.get(
            cache.get("enable_prefix_caching", "")
        ),
        kv_cache_tokens=tokens or None,
    )
