"""A simulation as the `Run` that the load client would have measured."""

import numpy as np
import pandas as pd

from tunelab.results.run import Run
from tunelab.simulator.clients import Call
from tunelab.simulator.cost import Constants
from tunelab.simulator.deployment import Deployment
from tunelab.simulator.playback import playback_of
from tunelab.simulator.provenance import provenance_of
from tunelab.specs.load import Load, Mix


def run_of(
    config: Deployment,
    constants: Constants,
    load: Load | Mix,
    accuracy: str | None = None,
    notes: tuple[str, ...] = (),
) -> Run:
    playback = playback_of(config, constants, load, accuracy, notes)
    table, metrics = _requests(playback.calls), pd.DataFrame(playback.samples, dtype=float)
    if not config.server.kv_offloading_size:
        del metrics["external_prefix_cache_hits"]
    provenance = provenance_of(config, accuracy)
    server = config.server
    return Run(table, metrics, load, provenance, server, server.name, notes=playback.notes)


def _requests(calls: list[Call]) -> pd.DataFrame:
    inputs = np.array([call.input_tokens for call in calls])
    outputs = np.array([call.output_tokens for call in calls])
    times = np.concatenate([np.asarray(call.token_times) for call in calls]).round(6)
    chunks = [len(call.token_times) for call in calls]
    ends = np.cumsum(chunks)
    sent = np.round([call.sent for call in calls], 6)
    planned = [call.asked for call in calls]
    replies = [times[end - count : end] for end, count in zip(ends, chunks, strict=True)]
    return pd.DataFrame(
        {
            "part": [call.part for call in calls],
            "failure": "",
            "error": "",
            "target_input_tokens": inputs,
            "target_output_tokens": outputs,
            "input_tokens": inputs.astype(float),
            "output_tokens": outputs,
            "planned_s": np.round(planned, 6),
            "ready_s": sent,
            "sent_s": sent,
            "ended_s": times[ends - 1],
            "chunk_s": pd.Series(replies, dtype=object),
        }
    )
