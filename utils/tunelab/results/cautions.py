"""The warnings that a run carries: each is a reason not to take its summary at face value."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from tunelab.results.delivery import completed_requests, delivery_cautions
from tunelab.results.steady_state import steady_state_cautions
from tunelab.specs.load import Load, parts_of

if TYPE_CHECKING:
    from tunelab.results.run import Run

LONG_STALL_S = 0.2  # opening a few hundred connections at once takes less
STALLED_SHARE = 0.1
PROMPT_TOLERANCE = 0.02  # a server may add a start token to the ids we send
TEMPLATE_TOKENS, TURN_TOKENS = 48, 16  # a chat template's own system message, and its role marks
NOTABLE_WAIT_MS = 10


def cautions(run: Run) -> list[str]:
    done = completed_requests(run)
    found = (
        _failures(run, done),
        _lengths(run, done),
        _schema(run),
        delivery_cautions(run),
        _client(run, done),
        steady_state_cautions(run),
    )
    return [*run.notes, *(warning for each in found for warning in each)]


def _schema(run: Run) -> Iterator[str]:
    if run.valid_share is not None and run.valid_share < 1:
        yield (
            f"Only {run.valid_share:.1%} of the replies follow the JSON schema. The server ignored "
            "it, or output_tokens cut them short."
        )


def _failures(run: Run, done: pd.DataFrame) -> Iterator[str]:
    requests = run.requests
    if len(done) == len(requests):
        return
    for kind, failed in requests[requests.failure != ""].groupby("failure"):
        count = f"{len(failed)} of {len(requests)} requests"
        if kind == "timeout":
            limit = parts_of(run.load)[failed.part.iloc[0]].timeout
            yield (
                f"{count} hit the {limit:g} s timeout. They were the slowest, and the percentiles "
                "omit them, so real latency is higher than shown."
            )
        else:
            yield (
                f"{count} failed ({kind}) and are left out of latency and throughput. "
                f"The first said: {failed.error.iloc[0]}"
            )


def _lengths(run: Run, done: pd.DataFrame) -> Iterator[str]:
    if done.input_tokens.isna().any():
        yield (
            "The server reported no token usage, so each chunk was counted as one token and "
            "prompt lengths are unknown."
        )
    parts = parts_of(run.load)
    whole = cast(Load, run.load)  # after `only`, requests keep the name of their part
    loads = [parts.get(name, whole) for name in done.part.tolist()]
    added = np.array(list(map(_added_tokens, loads)))
    asked, counted = done.target_input_tokens.to_numpy(), done.input_tokens.to_numpy(float)
    off, allowed = counted - asked, 1 + PROMPT_TOLERANCE * asked
    if (wrong := (off > allowed + added) | (off < -allowed)).any():
        yield (
            f"Prompt length mismatch in {wrong.sum()} requests: asked for "
            f"{asked[wrong].mean():.0f} tokens on average, the server counted "
            f"{counted[wrong].mean():.0f}."
        )
    forced = np.array([load.json_schema is None for load in loads], bool)
    is_short = forced & (done.output_tokens.to_numpy() < done.target_output_tokens.to_numpy())
    if is_short.any():
        short = done[is_short]
        cause = "the server may not honour ignore_eos"
        if any(part.n > 1 for part in parts.values()):
            cause = "with n above 1, V0 in vLLM 0.9.2 can leave a token or two out of a stream"
        yield (
            f"{len(short)} replies came back short ({short.output_tokens.mean():.0f} of "
            f"{short.target_output_tokens.mean():.0f} tokens on average): {cause}. "
            "Rates use the real counts."
        )


def _added_tokens(load: Load) -> float:
    """The most that a server may rightly add to a prompt."""
    if load.api != "chat":
        return 0
    return math.inf if load.images else TEMPLATE_TOKENS + TURN_TOKENS * (load.turns - 1)


def client_bound(run: Run) -> bool:
    health, span = run.client, max(run.requests.ended_s.max(), 1)
    return bool(health.longest_stall_s > LONG_STALL_S or health.stalled_s > STALLED_SHARE * span)


def _client(run: Run, done: pd.DataFrame) -> Iterator[str]:
    if client_bound(run):
        health = run.client
        yield (
            f"This run was client-bound: the client stalled for {health.stalled_s:.2f} s in all, "
            f"{health.longest_stall_s:.2f} s at the longest, so some of the latency is its own. "
            "Lower the load or give the client a free core."
        )
    if (wait := done.client_wait_ms.mean()) > NOTABLE_WAIT_MS:
        yield (
            f"Requests waited {wait:.0f} ms on average in the client for a concurrency slot. TTFT "
            "and E2EL leave that out; ttft_from_plan and e2el_from_plan include it."
        )
