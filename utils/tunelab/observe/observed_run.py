"""A run as the observation that the rules read."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from tunelab.observe.observation import (
    Bucket,
    Growth,
    Histogram,
    Observation,
    Sample,
    Startup,
    Totals,
)
from tunelab.observe.startup import flags_of, startup_from_settings, with_flags, with_shape
from tunelab.results.cautions import NOTABLE_WAIT_MS
from tunelab.results.delivery import completed_requests, pace_is_hidden
from tunelab.results.run import Run
from tunelab.results.steady_state import steadiness_of
from tunelab.specs.gpus import find_gpu
from tunelab.specs.hardware import one_gpu
from tunelab.specs.load import parts_of
from tunelab.specs.server import tokens_in_chunk

# The edges of vLLM's own histograms, so that a run is judged as its server's /metrics would be.
_GAP_EDGES_S = (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 10, 80)
_TOKEN_EDGES = tuple(digit * 10**power for power in range(7) for digit in (1, 2, 5))
_NOTABLE = 0.1  # share of a request's time


def observation_of_run(run: Run) -> Observation:
    parts = parts_of(run.load).values() if run.reported is None else ()
    return Observation(
        _samples(run),
        _totals(run),
        _startup(run),
        from_client=True,
        growth=_growth(run),
        shares_prefix=any(part.prefix_tokens or part.turns > 1 for part in parts),
    )


def waited_in_the_client(run: Run) -> float:
    """The mean wait for a concurrency slot in milliseconds, or 0 if it is slight."""
    summary = run.summary()
    wait = summary.get("mean_client_wait_ms") or 0
    return wait if wait > max(NOTABLE_WAIT_MS, _NOTABLE * (summary["mean_e2el_ms"] or 0)) else 0


def _samples(run: Run) -> tuple[Sample, ...]:
    if not {"running", "waiting"} <= set(run.metrics):
        return ()
    metrics = run.metrics.dropna(subset=["running", "waiting"])
    columns = {name: metrics[name] for name in ("time_s", "running", "waiting")}
    if "kv_cache_usage" in metrics:
        columns["kv_cache_usage"] = metrics.kv_cache_usage.fillna(0)
    if "generation_tokens" in metrics:
        rates = metrics.generation_tokens.diff() / metrics.time_s.diff()
        columns["generation_rate"] = rates.replace(math.inf, 0).fillna(0)
    if "preemptions" in metrics:
        columns["preemptions"] = metrics.preemptions.diff().fillna(0)
    rows = zip(*columns.values(), strict=True)
    return tuple(Sample(**dict(zip(columns, row, strict=True))) for row in rows)


def _totals(run: Run) -> Totals:
    summary = run.summary()
    failed = summary["failed"] or 0
    totals = Totals(
        requests=failed + (summary["completed"] or 0),
        failed=failed,
        preemptions=summary.get("preemptions") or 0,
        prompt_tokens=summary.get("total_input_tokens") or 0,
        generation_tokens=summary.get("total_output_tokens") or 0,
        prefix_cache_hit_rate=summary.get("prefix_cache_hit_rate"),
    )
    if run.reported is not None:
        return totals
    done = completed_requests(run)
    prompts = done.input_tokens.fillna(done.target_input_tokens)
    decoding_s = (done.e2el_ms - done.ttft_ms).sum() / 1000
    hides_steps = pace_is_hidden(run) or (run.server and tokens_in_chunk(run.server) > 1)
    return replace(
        totals,
        prompts=_histogram(prompts, _TOKEN_EDGES),
        replies=_histogram(done.output_tokens, _TOKEN_EDGES),
        gaps=None if hides_steps else _histogram(run.itl_ms() / 1000, _GAP_EDGES_S),
        batch=max(1, decoding_s / summary["duration"]),
    )


def _histogram(values: Any, edges: tuple[float, ...]) -> Histogram | None:
    values = np.asarray(values, dtype=float)
    if not values.sum() > 0:
        return None
    sizes = np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1).tolist()
    bounds = pairwise((0, *edges, math.inf))
    buckets = (Bucket(low, high, size) for (low, high), size in zip(bounds, sizes, strict=True))
    return Histogram(tuple(buckets), float(values.sum()))


def _startup(run: Run) -> Startup:
    about = run.provenance
    startup = startup_from_settings(about.settings) if about.settings else Startup()
    startup = replace(startup, on_cpu=about.on_cpu, gpu=find_gpu(one_gpu(str(about.hardware))))
    if run.server is None:
        return startup
    startup = with_flags(replace(startup, model=run.server.model), flags_of(run.server))
    return with_shape(startup, run.server.shape)


def _growth(run: Run) -> Growth | None:
    """A queue in the client is not the server's, and a buffer hides when a first token came."""
    steadiness = steadiness_of(run)
    if not (steadiness and steadiness.queue_grows):
        return None
    if waited_in_the_client(run) or pace_is_hidden(run):
        return None
    served = run.summary()["request_throughput"]
    evidence = (
        f"The server is overloaded: {steadiness.rate:.1f} requests arrived each second, and it "
        f"finished {served:.1f}. The wait for a first token rose from "
        f"{steadiness.early_wait_s:.2f} s to {steadiness.late_wait_s:.2f} s."
    )
    return Growth(evidence, steadiness.rate, served)
