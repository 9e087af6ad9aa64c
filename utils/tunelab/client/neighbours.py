"""Noticing from a server's own counters that it also worked for someone else during a run."""

from collections.abc import Iterator

import pandas as pd

_SLACK = 0.1  # share of our tokens by which a server's own count may differ


def other_traffic(table: pd.DataFrame, metrics: pd.DataFrame) -> Iterator[str]:
    if not {"generation_tokens", "prompt_tokens"} <= set(metrics) or len(metrics) < 2:
        return
    grown = metrics.ffill().iloc[-1] - metrics.bfill().iloc[0]
    # A failed request may have been computed in full.
    replies = table.output_tokens.where(table.failure == "", table.target_output_tokens)
    ours = {"generation_tokens": replies}
    if not grown.get("preemptions"):  # V0 counts a preempted request's prompt again
        ours["prompt_tokens"] = table.input_tokens.fillna(table.target_input_tokens)
    for counter, tokens in ours.items():
        # One more request allows for a warm-up that the server counted late.
        if grown[counter] > (1 + _SLACK) * tokens.sum() + tokens.max():
            kind = "output" if counter == "generation_tokens" else "prompt"
            theirs = 1 - tokens.sum() / grown[counter]
            yield (
                f"Other people's traffic is in these numbers: {theirs:.0%} of the {kind} tokens "
                "that the server counted during this run were not ours."
            )
            return
