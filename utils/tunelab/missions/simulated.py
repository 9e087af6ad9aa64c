"""The evidence of a simulated server, in vLLM's words and never to be taken for vLLM's own."""

import json
import re
import textwrap
from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from tunelab import memory
from tunelab.missions.evidence import Evidence, Reply, timings_of
from tunelab.missions.rules import server_of, set_up
from tunelab.missions.situation import Change, Situation
from tunelab.releases.commands import NOT_FLAGS
from tunelab.simulator.clients import Call
from tunelab.simulator.deployment import Deployment
from tunelab.simulator.gauges import Sample
from tunelab.simulator.playback import Playback, playback_of
from tunelab.specs.hardware import several
from tunelab.specs.server import engine_count, gpu_count
from tunelab.specs.values import non_default

MARK = "SIMULATED"  # on each line of the log, in place of the level, the date and the source file
_WIDTH = 94  # characters, so that a notebook does not cut a line in mid-word
_LOG_EVERY_S = 10  # as in vLLM
_MOST_PERIODS = 12  # a bad try may take an hour to drain


def simulated(situation: Situation, change: Change, day: int = 0) -> Evidence:
    setup = set_up(situation, change)
    config = setup.config
    played = playback_of(config, setup.constants, situation.load(change, day))
    engines = engine_count(config.server)
    gpus = several(gpu_count(config.server), config.gpu.name)
    notes = list(config.notes)
    if engines > 1:
        notes.append(f"Counts are summed over {engines} engines, and cache usage is their mean.")
    log = [*_start_up(change, config), *_periodic(config, played)]
    return Evidence(
        origin="simulated",
        caption=f"simulated: {gpus}, vLLM {config.release.version}, {config.model.name}, "
        f"{setup.accuracy}",
        log=[f"{MARK} {piece}" for line in log for piece in _folded(line)],
        gauges=[(s.time_s, s.running, s.waiting, s.kv_cache_usage) for s in played.samples],
        counters=_counters(config, played),
        timings=timings_of(map(_reply, played.calls)),
        notes=notes,
    )


def _folded(line: str) -> list[str]:
    """Only after a comma, so that a figure stays with its name."""
    joined = re.sub(r"(?<!,) ", "\0", line)
    pieces = textwrap.wrap(
        joined, _WIDTH, subsequent_indent=" " * 7, break_long_words=False, break_on_hyphens=False
    )
    return [piece.replace("\0", " ") for piece in pieces]


def _reply(call: Call) -> Reply:
    return Reply(call.part, call.asked, call.token_times, call.output_tokens)


def _start_up(change: Change, config: Deployment) -> Iterator[str]:
    server = server_of(change)
    given: dict[str, Any] = {k: v for k, v in non_default(server).items() if k not in NOT_FLAGS}
    if "speculative_config" in given:
        given["speculative_config"] = json.loads(given["speculative_config"])
    yield f"non-default args: { ({'model': server.source} | given) }"
    if config.enable_chunked_prefill:
        budget = config.max_num_batched_tokens
        yield f"Chunked prefill is enabled with max_num_batched_tokens={budget}."
    yield (
        f"Initializing a V1 LLM engine (v{config.release.version}) with config: "
        f"max_seq_len={config.max_model_len}, tensor_parallel_size={server.tensor_parallel_size}, "
        f"quantization={config.quantization}, enforce_eager={server.enforce_eager}, "
        f"kv_cache_dtype={server.kv_cache_dtype or 'auto'}, "
        f"enable_prefix_caching={config.enable_prefix_caching}, "
        f"cudagraph_mode={config.cudagraph_mode}"
    )
    yield f"Model loading took {config.weight_bytes / memory.GIB:.2f} GiB memory"
    tokens, longest = config.kv_cache_tokens, config.max_model_len
    yield (
        f"GPU KV cache size: {tokens:,} tokens, Maximum concurrency for {longest:,} tokens per "
        f"request: {tokens / longest:.2f}x"
    )


def _periodic(config: Deployment, played: Playback) -> Iterator[str]:
    samples, calls = played.samples, played.calls
    times = [sample.time_s for sample in samples]
    ends = range(0, int(times[-1]) + _LOG_EVERY_S + 1, _LOG_EVERY_S)
    for begin, end in pairwise(ends[: _MOST_PERIODS + 1]):
        before, now = (samples[bisect_right(times, time) - 1] for time in (begin, end))
        # vLLM counts a prompt at its first token, without the part that was cached.
        prompts = sum(call.input_tokens for call in calls if begin < call.first_token <= end)
        computed = prompts * (1 - _hit_rate(before, now))
        generated = now.generation_tokens - before.generation_tokens
        preempted = now.preemptions - before.preemptions
        figures = [
            f"Avg prompt throughput: {computed / _LOG_EVERY_S:.1f} tokens/s",
            f"Avg generation throughput: {generated / _LOG_EVERY_S:.1f} tokens/s",
            f"Running: {now.running} reqs",
            f"Waiting: {now.waiting} reqs",
            f"Finished: {sum(begin < call.ended <= end for call in calls)} reqs",
            *([f"Preemptions: {preempted}"] if preempted else []),
            f"GPU KV cache usage: {now.kv_cache_usage:.1%}",
            f"Prefix cache hit rate: {_hit_rate(samples[0], now):.1%}",
        ]
        yield f"{end:3d} s: {', '.join(figures)}"
        if config.speculation:
            length = config.speculation.acceptance_lengths()[-1]
            rates = ", ".join(f"{rate:.3f}" for rate in config.speculation.rates or ())
            yield (
                f"{end:3d} s: SpecDecoding metrics: Mean acceptance length: {length:.2f}, "
                f"Per-position acceptance rate: {rates}"
            )
    if len(ends) > _MOST_PERIODS + 1:
        yield f"... and so on, until the last reply ends at {times[-1]:.0f} s"


def _hit_rate(before: Sample, now: Sample) -> float:
    queries = now.prefix_cache_queries - before.prefix_cache_queries
    return (now.prefix_cache_hits - before.prefix_cache_hits) / queries if queries else 0


def _counters(config: Deployment, played: Playback) -> dict[str, float]:
    calls, last = played.calls, played.samples[-1]
    generated = sum(call.output_tokens for call in calls)
    gaps = sum(len(call.token_times) - 1 for call in calls)
    counters: dict[str, float] = {
        "request_success_total": len(calls),
        "prompt_tokens_total": sum(call.input_tokens for call in calls),
        "generation_tokens_total": generated,
        "num_preemptions_total": last.preemptions,
        "prefix_cache_queries_total": last.prefix_cache_queries,
        "prefix_cache_hits_total": last.prefix_cache_hits,
    }
    if config.speculation:
        counters["spec_decode_num_drafts_total"] = gaps
        counters["spec_decode_num_accepted_tokens_total"] = generated - gaps - len(calls)
    to_first = sum(call.first_token - call.sent for call in calls)
    to_last = sum(call.ended - call.sent for call in calls)
    # The area under the queue's length is the sum of all waits, as far as samples can show it.
    area = sum(b.waiting * (b.time_s - a.time_s) for a, b in pairwise(played.samples))
    histograms = {
        "request_queue_time_seconds": (min(area, to_first), len(calls)),
        "time_to_first_token_seconds": (to_first, len(calls)),
        "inter_token_latency_seconds": (to_last - to_first, gaps),
        "e2e_request_latency_seconds": (to_last, len(calls)),
    }
    for name, (seconds, count) in histograms.items():
        counters |= {f"{name}_sum": seconds, f"{name}_count": count}
    return counters
