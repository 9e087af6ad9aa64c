"""How a reply's tokens reached the client, and what that does to its latencies."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from tunelab.results.run import Run

PER_CHUNK = "so ITL is per chunk, not per token."
PACKED_CHUNKS = 1.05  # tokens per chunk; vLLM merges a few when its API process is busy
UNDERSTATED = 1.05  # the true pace over TPOT

_TOGETHER_S = 0.0005  # chunks closer than this were not made one after the other
_LEAST_BURST = 5  # chunks; one step of speculative decoding may send fewer together
_UNSEEN_STALL_S = 0.02  # the client does not record a shorter stall of its own
_LONG_HOLD_S = 0.05  # Ray Serve sends what it has this often
_LARGE_BURST = 0.1  # share of a reply, and so of its TPOT
_MANY_REPLIES = 0.25
_SAMPLE = 1000  # replies


def delivery_cautions(run: Run) -> Iterator[str]:
    if not run._streamed:
        return
    done = completed_requests(run)
    tokens = streamed_tokens(done)
    if (unstreamed := done.output_tokens.to_numpy() - tokens).any():
        yield (
            f"{np.count_nonzero(unstreamed)} replies began with reasoning that the server counted "
            f"but did not stream ({unstreamed[unstreamed > 0].mean():.0f} tokens on average). "
            "TTFT holds the time of those tokens, and TPOT is over the rest."
        )
    if pace_is_hidden(run):
        yield (
            "Tokens arrived in bursts, or all at once: something on the way, such as a proxy, "
            "buffers the stream. TTFT, TPOT and ITL show that buffer, not the server's pace; E2EL "
            "and throughput hold. Measure the server directly, or turn the buffering off."
        )
        return
    chunks = sum(map(len, done.chunk_s))
    if chunks and (packed := tokens.sum() / chunks) > PACKED_CHUNKS:
        yield f"Chunks held {packed:.2f} tokens on average, {PER_CHUNK}"
    if (factor := tpot_understatement(run)) > UNDERSTATED:
        yield (
            "TPOT takes the first chunk for one token, as vLLM's formula does. If that chunk held "
            "as many as the others, TPOT understates the pace: the server took "
            f"{factor * done.tpot_ms.median():.1f} ms a token."
        )


def pace_is_hidden(run: Run) -> bool:
    """Whether a buffer held tokens back, so that TTFT, TPOT and ITL are not the server's."""
    if not _was_delivered(run):
        return False
    done = completed_requests(run)
    replies = zip(done.sent_s, done.chunk_s, streamed_tokens(done), strict=True)
    long = [(sent_s, times, tokens) for sent_s, times, tokens in replies if tokens >= _LEAST_BURST]
    sample = long[:: 1 + len(long) // _SAMPLE]
    held = [_was_held(*reply, run.client.longest_stall_s) for reply in sample]
    return bool(held) and sum(held) >= _MANY_REPLIES * len(held)


def tpot_understatement(run: Run) -> float:
    """The true pace over TPOT in the median reply, if all of its chunks are of one size."""
    begins_with_one = run.server and (run.server.speculative_config or run.server.stream_interval)
    if begins_with_one or not _was_delivered(run):
        return 1.0
    done = completed_requests(run)
    tokens, chunks = streamed_tokens(done), np.array(list(map(len, done.chunk_s)))
    tokens, chunks = tokens[chunks > 1], chunks[chunks > 1]
    with np.errstate(divide="ignore"):  # a server may count no tokens
        factors = (tokens - 1) / (tokens - tokens / chunks)
    return max(1.0, float(np.median(factors))) if len(factors) else 1.0


def streamed_tokens(table: pd.DataFrame) -> np.ndarray:
    """Each reply's tokens, less any reasoning that came before its first chunk."""
    if "unstreamed_tokens" not in table:
        return np.asarray(table.output_tokens)
    return np.asarray(table.output_tokens - table.unstreamed_tokens)


def completed_requests(run: Run) -> pd.DataFrame:
    requests = run.requests
    any_failed = any(requests.failure.tolist())  # far quicker than selecting rows
    return requests[requests.failure == ""] if any_failed else requests


def _was_delivered(run: Run) -> bool:
    """Whether its chunks crossed a network, and we have their times."""
    return run.reported is None and run._streamed and run.provenance.origin != "simulated"


def _was_held(sent_s: float, times: np.ndarray, tokens: int, stall_s: float) -> bool:
    """Whether one reply came in bursts that the client's own stalls do not explain."""
    if not len(times):
        return False
    later_bursts = 1 + np.flatnonzero(np.diff(times) > _TOGETHER_S)  # each one's first chunk
    if len(later_bursts):
        first_burst = later_bursts[0]
        burst = max(first_burst, len(times) / (1 + len(later_bursts)))
        chunk_gap_s = (times[-1] - times[0]) / (len(times) - first_burst)
        held_s = (burst - 1) * chunk_gap_s
    else:
        burst, held_s = tokens, times[0] - sent_s
    if burst < _LEAST_BURST or held_s < stall_s + _UNSEEN_STALL_S:
        return False
    return bool(held_s > _LONG_HOLD_S or burst > _LARGE_BURST * len(times))
