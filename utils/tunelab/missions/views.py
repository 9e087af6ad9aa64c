"""The three places where an engineer on call looks: the log, /metrics and the client."""

import math
import re
from bisect import bisect_right

from tunelab.missions.evidence import COUNTERS, HISTOGRAMS, LATENCIES
from tunelab.missions.grading import Try
from tunelab.missions.pages import Page, duration, page, prose, table
from tunelab.missions.situation import Change, Situation
from tunelab.specs.load import Length, Load, bounds

# A real start-up takes a hundred lines. These are the ones that a simulated log has too.
_TELLING = re.compile(
    "non-default args|Chunked prefill|Initializing a V1|Model loading took|GPU KV cache size"
    "|Avg prompt throughput|SpecDecoding"
)
_LONGEST_LINE = 420  # characters; the engine's whole configuration takes thousands
_EARLIER_TRAFFIC_NOTE = (
    "A log's hit rate is over the last 1,000 requests, so it may remember earlier traffic, and its "
    "first periodic line may hold the end of it. The counters in .metrics() leave that out."
)
_ROWS = 10  # of gauges


def log_view(title: str, tried: Try, *, whole: bool) -> Page:
    evidence, title = tried.evidence, f"The server's log, {title}"
    if evidence.origin == "simulated":
        return _view(title, tried, "\n".join(evidence.log))
    if whole:
        return _view(title, tried, "\n".join(evidence.log), prose(_EARLIER_TRAFFIC_NOTE))
    lines = [
        line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]} ..."
        for line in filter(_TELLING.search, evidence.log)
    ]
    more = f"These are {len(lines)} of {len(evidence.log)} lines. whole=True shows them all."
    return _view(title, tried, "\n".join(lines), more, prose(_EARLIER_TRAFFIC_NOTE))


def metrics_view(title: str, tried: Try) -> Page:
    evidence, counters = tried.evidence, tried.evidence.counters
    times = [row[0] for row in evidence.gauges]
    last = times[-1] if times else 0
    every = max(1, math.ceil(last / (_ROWS + 1)))
    gauges = [("", "vllm:num_requests_running", "vllm:num_requests_waiting", "kv_cache_usage_perc")]
    for second in range(every, math.ceil(last), every):
        _, running, waiting, usage = evidence.gauges[max(0, bisect_right(times, second) - 1)]
        gauges.append((f"{second:3d} s", f"{running:.0f}", f"{waiting:.0f}", f"{usage:.2f}"))
    rises = [(f"vllm:{name}", f"{counters[name]:,.0f}") for name in COUNTERS if name in counters]
    means = [
        (f"vllm:{name}", duration(1000 * counters[f"{name}_sum"] / counters[f"{name}_count"]))
        for name in HISTOGRAMS
        if counters.get(f"{name}_count")
    ]
    return _view(
        f"The server's /metrics, {title}",
        tried,
        f"Gauges, {evidence.origin}\n{table(gauges)}",
        f"Counters, {evidence.origin}: how far each rose\n{table(rises)}" if rises else "",
        f"Histograms, {evidence.origin}: _sum / _count, the mean\n{table(means)}" if means else "",
    )


def client_view(title: str, tried: Try, situation: Situation) -> Page:
    evidence = tried.evidence
    rows = [("", "", *LATENCIES.values())]
    for part, figures in evidence.timings.items():
        for statistic, label in (("median", part), ("p95", "")):
            times = (duration(figures[f"{statistic}_{latency}"]) for latency in LATENCIES)
            rows.append((label, statistic, *times))
    sent = [prose(_described(load), f"  {part}: ") for part, load in situation.traffic.items()]
    if pool := tried.change.connections:
        first = next(iter(situation.traffic))
        sent.append(f"  The client keeps a pool of {pool} connections for {first}.")
    return _view(
        f"The client, {title}",
        tried,
        f"What users see, {evidence.origin}, timed from when they ask\n{table(rows, left=2)}",
        "\n".join(["What is sent", *sent]),
        _prompts(situation, tried.change),
    )


def _view(title: str, tried: Try, *blocks: str) -> Page:
    evidence = tried.evidence
    origin = prose(f"[{evidence.caption}]")
    return page(f"{title}\n{origin}", *blocks, *map(prose, evidence.notes))


def _described(load: Load) -> str:
    if load.rate:
        pace = f"{load.rate:g} requests a second for {load.count / load.rate:.0f} s"
    elif load.concurrency:
        pace = f"{load.concurrency} users, who each ask again as soon as a reply ends"
    else:
        pace = f"{load.count} requests at once"
    start = f", after {load.delay:g} s" if load.delay else ""
    asked, replied = _tokens(load.input_tokens), _tokens(load.output_tokens)
    if load.turns > 1:
        return (
            f"{pace}{start}, in conversations of {load.turns} turns. Each turn sends the history "
            f"and {asked} new tokens, for a reply of {replied}."
        )
    return f"{pace}{start}, with prompts of {asked} tokens and replies of {replied}."


def _prompts(situation: Situation, change: Change) -> str:
    if not change.prompt:
        return ""
    sections = {name: situation.sections[name] for name in change.prompt}
    blocks = []
    for title, example in (("One prompt, by section and tokens", 0), ("The next prompt", -1)):
        rows = [(name, _tokens(s.tokens), s.examples[example]) for name, s in sections.items()]
        blocks.append(f"{title}\n{table(rows, left=3)}")
    return "\n\n".join(blocks)


def _tokens(length: Length) -> str:
    return " to ".join(f"{end:,}" for end in dict.fromkeys(bounds(length)))
