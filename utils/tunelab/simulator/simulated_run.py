"""A simulation as the `Run` that the load client would have measured."""

from itertools import chain, pairwise

import numpy as np
import pandas as pd

from tunelab.results.run import Run
from tunelab.simulator.clients import Call
from tunelab.simulator.constants import Constants
from tunelab.simulator.deployment import Deployment
from tunelab.simulator.gauges import Sample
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
    table, metrics = _requests(playback.calls), _metrics(playback.samples)
    if not config.server.kv_offloading_size:
        del metrics["external_prefix_cache_hits"]
    provenance = provenance_of(config, accuracy)
    server = config.server
    return Run(table, metrics, load, provenance, server, server.name, notes=playback.notes)


def _metrics(samples: list[Sample]) -> pd.DataFrame:
    values = np.fromiter(chain.from_iterable(samples), float)
    return pd.DataFrame(values.reshape(len(samples), -1), columns=Sample._fields)


def _requests(calls: list[Call]) -> pd.DataFrame:
    inputs = np.array([call.input_tokens for call in calls])
    outputs = np.array([call.output_tokens for call in calls])
    times = np.frombuffer(b"".join([call.token_times for call in calls])).round(6)
    ends = np.cumsum([len(call.token_times) for call in calls])
    sent = np.round([call.sent for call in calls], 6)
    planned = [call.asked for call in calls]
    replies = [times[start:end] for start, end in pairwise([0, *ends.tolist()])]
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
