"""Noticing from a server's own counters that it also worked for someone else during a run."""

from collections.abc import Iterator

import pandas as pd

from tunelab.results.summary import growth

_SLACK = 0.1  # share of our tokens by which a server's own count may differ


def other_traffic(table: pd.DataFrame, metrics: pd.DataFrame) -> Iterator[str]:
    # A failed request may have been computed in full.
    replies = table.output_tokens.where(table.failure == "", table.target_output_tokens)
    ours = {"generation_tokens": replies}
    if not growth(metrics, "preemptions"):  # V0 counts a preempted request's prompt again
        ours["prompt_tokens"] = table.input_tokens.fillna(table.target_input_tokens)
    for counter, tokens in ours.items():
        counted = growth(metrics, counter)
        # One more request allows for a warm-up that the server counted late.
        if counted and counted > (1 + _SLACK) * tokens.sum() + tokens.max():
            kind = "output" if counter == "generation_tokens" else "prompt"
            theirs = 1 - tokens.sum() / counted
            yield (
                f"Other people's traffic is in these numbers: {theirs:.0%} of the {kind} tokens "
                "that the server counted during this run were not ours."
            )
            return
