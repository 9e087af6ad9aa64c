"""What an engineer on call can see of one spell of traffic, whatever its origin."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import sub
from statistics import median, quantiles
from typing import NamedTuple

LATENCIES = {
    "ttft": "TTFT",
    "tpot": "TPOT",
    "pause": "longest pause",
    "e2el": "whole reply",
}
# Of /metrics, without `vllm:`. A histogram has a `_sum` and a `_count`.
COUNTERS = (
    "request_success_total",
    "prompt_tokens_total",
    "generation_tokens_total",
    "num_preemptions_total",
    "prefix_cache_queries_total",
    "prefix_cache_hits_total",
    "spec_decode_num_drafts_total",
    "spec_decode_num_accepted_tokens_total",
)
HISTOGRAMS = (
    "request_queue_time_seconds",
    "time_to_first_token_seconds",
    "inter_token_latency_seconds",
    "e2e_request_latency_seconds",
)


class Reply(NamedTuple):
    """Times are seconds. `asked` is when the user did, which may be before the client sent it."""

    part: str
    asked: float
    chunk_times: Sequence[float]
    output_tokens: int


@dataclass(frozen=True)
class Evidence:
    origin: str  # simulated, recorded or measured
    caption: str  # its origin, GPU, release and model
    log: Sequence[str]
    gauges: Sequence[Sequence[float]]  # rows of seconds, running, waiting and KV cache usage
    counters: dict[str, float]  # how far each rose during the traffic
    timings: dict[str, dict[str, float]]  # for each part, figures such as "p95_ttft", in ms
    notes: Sequence[str] = ()


def timings_of(replies: Iterable[Reply]) -> dict[str, dict[str, float]]:
    by_part: dict[str, list[dict[str, float]]] = {}
    for reply in replies:
        by_part.setdefault(reply.part, []).append(_latencies(reply))
    return {part: _spread(rows) for part, rows in by_part.items()}


def _latencies(reply: Reply) -> dict[str, float]:
    times = reply.chunk_times
    return {
        "ttft": times[0] - reply.asked,
        "tpot": (times[-1] - times[0]) / max(1, reply.output_tokens - 1),
        "pause": max(map(sub, times[1:], times), default=0),
        "e2el": times[-1] - reply.asked,
    }


def _spread(rows: list[dict[str, float]]) -> dict[str, float]:
    figures: dict[str, float] = {"requests": len(rows)}
    for latency in LATENCIES:
        values = [1000 * row[latency] for row in rows]
        p95 = quantiles(values, n=20, method="inclusive")[-1] if values[1:] else values[0]
        figures |= {f"median_{latency}": median(values), f"p95_{latency}": p95}
    return figures
