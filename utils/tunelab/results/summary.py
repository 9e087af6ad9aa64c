"""Every statistic of a run, computed in one place from its table of requests."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tunelab.results.cautions import cautions
from tunelab.results.delivery import completed_requests, streamed_tokens

if TYPE_CHECKING:
    from tunelab.results.run import Run

TOTALS = (
    *("completed", "failed", "duration", "request_throughput", "output_throughput"),
    *("total_input_tokens", "total_output_tokens"),
)
LATENCIES = ("ttft", "tpot", "itl", "e2el")
STATISTICS = ("mean", "median", "p95", "p99", "max")
REPORTED = (*TOTALS, *(f"{stat}_{name}_ms" for name in LATENCIES for stat in STATISTICS))


def with_latencies(table: pd.DataFrame, *, streamed: bool = True) -> pd.DataFrame:
    completed = (table.failure == "").to_numpy()
    ends = [(times[0], times[-1]) if len(times) else (np.nan, np.nan) for times in table.chunk_s]
    first, last = np.where(completed, np.reshape(ends, (-1, 2)).T, np.nan)
    first = first if streamed else first * np.nan  # a whole reply does not show its first token
    planned, ready, sent = (table[name].to_numpy() for name in ("planned_s", "ready_s", "sent_s"))
    tokens = streamed_tokens(table)
    later_tokens = np.where(tokens > 1, tokens - 1, np.nan)
    return table.assign(
        ttft_ms=1000 * (first - sent),
        tpot_ms=1000 * (last - first) / later_tokens,
        e2el_ms=1000 * (last - sent),
        client_wait_ms=1000 * (ready - planned),
        send_lag_ms=1000 * (sent - ready),
        ttft_from_plan_ms=1000 * (first - planned),
        e2el_from_plan_ms=1000 * (last - planned),
    )


def summarize(run: Run) -> dict[str, Any]:
    requests, done = run.requests, completed_requests(run)
    duration = float(requests.ended_s.max() - requests.planned_s.min())
    output_tokens = int(done.output_tokens.sum())
    counted = done.input_tokens.notna().all()
    summary: dict[str, Any] = {
        "completed": len(done),
        "failed": len(requests) - len(done),
        "duration": duration,
        "request_throughput": len(done) / duration,
        "output_throughput": output_tokens / duration,
        "total_input_tokens": int(done.input_tokens.sum()) if counted else None,
        "total_output_tokens": output_tokens,
    }
    samples = {"ttft": done.ttft_ms, "tpot": done.tpot_ms, "itl": run.itl_ms()}
    for name in ("e2el", "client_wait", "send_lag", "ttft_from_plan", "e2el_from_plan"):
        samples[name] = done[f"{name}_ms"]
    for name, values in samples.items():
        figures = spread(values, ours=name == "itl")
        summary |= {f"{stat}_{name}_ms": value for stat, value in figures.items()}
    sending = float(requests.sent_s.max() - requests.sent_s.min())
    queries, hits = (growth(run.metrics, f"prefix_cache_{name}") for name in ("queries", "hits"))
    summary |= {
        "achieved_rate": (len(requests) - 1) / sending if sending else None,
        "prefix_cache_hit_rate": hits / queries if queries and hits is not None else None,
        "external_prefix_cache_hit_rate": _external_hit_rate(run.metrics),
        "kv_offload_load_gb_s": _offload_rate(run.metrics),
        "preemptions": growth(run.metrics, "preemptions"),
        "valid_share": run.valid_share,
        "failures": dict(Counter(filter(None, requests.failure.tolist())).most_common()),
        "origin": run.provenance.origin,
        "warnings": cautions(run),
    }
    return summary


def _external_hit_rate(metrics: pd.DataFrame) -> float | None:
    """Of the tokens that the GPU's cache lacked, the share that came from CPU memory."""
    hits, asked = (growth(metrics, f"external_prefix_cache_{name}") for name in ("hits", "queries"))
    if hits is not None and asked is None:  # the simulator counts only the hits
        queries, local = (growth(metrics, f"prefix_cache_{name}") for name in ("queries", "hits"))
        asked = (queries or 0) - (local or 0)
    return hits / asked if asked and hits is not None else None


def _offload_rate(metrics: pd.DataFrame) -> float | None:
    """While blocks were being copied from CPU memory, by the server's own clock."""
    size, seconds = (growth(metrics, f"kv_offload_load_{name}") for name in ("bytes", "time"))
    return size / seconds / 1e9 if size and seconds else None


def spread(values: Any, *, ours: bool = False) -> dict[str, float | None]:
    """`ours` says that nothing else holds `values`, so they may be reordered."""
    known = np.asarray(values, dtype=float)
    if (unknown := np.isnan(known)).any():  # a long run's gaps are too many to copy for nothing
        known = known[~unknown]
    if not len(known):
        return dict.fromkeys(STATISTICS)
    figures = [known.mean(), *np.percentile(known, [50, 95, 99, 100], overwrite_input=ours)]
    return dict(zip(STATISTICS, map(float, figures), strict=True))


def growth(metrics: pd.DataFrame, counter: str) -> float | None:
    """How far a server counter rose during the run."""
    if counter not in metrics or len(values := metrics[counter].dropna()) < 2:
        return None
    return float(values.iloc[-1] - values.iloc[0])
