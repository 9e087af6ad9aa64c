"""The log and the scrape that vLLM 0.36.0 would have written of a simulated run.

They test the rules on far more servers than were ever recorded. They are not recordings.
"""

import numpy as np

from tunelab.observe.startup import flags_of

GAPS = (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 10, np.inf)
TOKENS = (100, 200, 500, 1000, 2000, 5000, 10_000, 20_000, 50_000, np.inf)


def periodic(second, running, waiting=0, usage=10, prompt=0, generation=1000, more=""):
    stamp = f"12-29 {10 + second // 3600 % 14}:{second // 60 % 60:02d}:{second % 60:02d}"
    return (
        f"(APIServer pid=7) INFO {stamp} [loggers.py:347] Engine 000: Avg prompt throughput: "
        f"{prompt:.1f} tokens/s, Avg generation throughput: {generation:.1f} tokens/s, Running: "
        f"{running:.0f} reqs, Waiting: {waiting:.0f} reqs, {more}GPU KV cache usage: {usage:.1f}%, "
        "Prefix cache hit rate: 0.0%"
    )


def log_of(run, offset_s=4):
    """A line every 10 s, the first of them `offset_s` into the load."""
    settings, metrics, requests = run.provenance.settings, run.metrics, run.requests
    arguments = {"model": "models/m", **flags_of(run.server)}
    budget = settings.max_num_batched_tokens
    lines = [
        f"non-default args: {arguments}",
        f"Chunked prefill is enabled with max_num_batched_tokens={budget}.",
        "Initializing a V1 LLM engine (v0.36.0) with config: model='models/m', "
        f"enforce_eager={settings.enforce_eager}, enable_chunked_prefill=True, "
        f"enable_prefix_caching={settings.enable_prefix_caching}",
        f"Model loading took {settings.weights_gib} GiB memory",
        f"GPU KV cache size: {settings.kv_cache_tokens:,} tokens",
        f"Extended KV cache to 1 blocks ({settings.kv_cache_gib} GiB).",
    ]
    firsts = requests.sent_s + requests.ttft_ms / 1000
    computed = 1 - (run.summary()["prefix_cache_hit_rate"] or 0)
    for end in range(offset_s, int(metrics.time_s.max()) + 20, 10):
        before, now = (metrics[metrics.time_s <= max(0, t)].iloc[-1] for t in (end - 10, end))
        grown = now - before
        more = f"Finished: {requests.ended_s.between(end - 10, end).sum()} reqs, "
        more += f"Preemptions: {grown.preemptions:.0f}, " if grown.preemptions else ""
        prompt = computed * requests.input_tokens[firsts.between(end - 10, end)].sum() / 10
        usage, generation = 100 * now.kv_cache_usage, grown.generation_tokens / 10
        lines.append(periodic(end, now.running, now.waiting, usage, prompt, generation, more))
    return "\n".join(lines) + "\n"


def scrape_of(run):
    """After the load."""
    metrics, requests = run.metrics, run.requests
    queue_s = np.trapezoid(metrics.waiting, metrics.time_s)
    latency_s, gaps = requests.e2el_ms.sum() / 1000, run.itl_ms() / 1000
    steps = (metrics.generation_tokens.diff() / metrics.running.clip(lower=1))[metrics.running > 0]
    settings, last = run.provenance.settings, metrics.iloc[-1]
    budget, caching = settings.max_num_batched_tokens, settings.enable_prefix_caching
    cache = f'enable_prefix_caching="{caching}",kv_cache_size_tokens="{settings.kv_cache_tokens}"'
    counts = {
        f"cache_config_info{{{cache}}}": 1,
        "num_requests_running": 0,
        "num_requests_waiting": 0,
        "request_success_total": len(requests),
        "prompt_tokens_total": requests.input_tokens.sum(),
        "generation_tokens_total": requests.output_tokens.sum(),
        "num_preemptions_total": last.preemptions,
        "prefix_cache_queries_total": last.prefix_cache_queries,
        "prefix_cache_hits_total": last.prefix_cache_hits,
    }
    times = {
        "request_queue_time": queue_s,
        "request_inference_time": latency_s - queue_s,
        "e2e_request_latency": latency_s,
    }
    for name, seconds in times.items():
        counts |= {f"{name}_seconds_sum": seconds, f"{name}_seconds_count": len(requests)}
    counts |= histogram("inter_token_latency_seconds", gaps, GAPS)
    counts |= histogram("request_prompt_tokens", requests.input_tokens, TOKENS)
    counts |= histogram("request_generation_tokens", requests.output_tokens, TOKENS)
    counts |= histogram("iteration_tokens_total", np.full(round(steps.sum()), budget), TOKENS)
    return page(counts)


def histogram(name, values, edges):
    values = np.asarray(values)
    buckets = {f'{name}_bucket{{le="{edge}"}}': (values <= edge).sum() for edge in edges}
    return buckets | {f"{name}_sum": values.sum(), f"{name}_count": len(values)}


def page(counts):
    return "".join(f"vllm:{name} {float(value)}\n" for name, value in counts.items())
