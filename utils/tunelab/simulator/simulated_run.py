"""A simulation as the `Run` that the load client would have measured."""

import numpy as np
import pandas as pd

from tunelab import memory
from tunelab.results.provenance import Provenance, Settings
from tunelab.results.run import Run
from tunelab.simulator.clients import Call
from tunelab.simulator.cost import Constants
from tunelab.simulator.deployment import Deployment
from tunelab.simulator.playback import playback_of
from tunelab.specs.hardware import several
from tunelab.specs.load import Load, Mix
from tunelab.specs.server import described, engine_count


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


def provenance_of(config: Deployment, accuracy: str | None) -> Provenance:
    server = config.server
    return Provenance(
        origin="simulated",
        model=described(server, config.model.name, config.quantization),
        hardware=several(engine_count(server) * server.tensor_parallel_size, config.gpu.name),
        command=server.command(config.release.version),
        settings=_settings(config),
        accuracy=accuracy,
    )


def _requests(calls: list[Call]) -> pd.DataFrame:
    inputs = np.array([call.input_tokens for call in calls])
    outputs = np.array([call.output_tokens for call in calls])
    times = np.concatenate([np.asarray(call.token_times) for call in calls]).round(6)
    chunks = [len(call.token_times) for call in calls]
    ends = np.cumsum(chunks)
    sent = np.round([call.sent for call in calls], 6)
    planned = [call.sent if call.planned.at_s is None else call.due for call in calls]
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


def _settings(config: Deployment) -> Settings:
    return Settings(
        engine=config.engine,
        vllm_version=config.release.version,
        dtype=config.server.dtype,
        max_model_len=config.max_model_len,
        tensor_parallel_size=config.server.tensor_parallel_size,
        quantization=config.quantization,
        kv_cache_dtype=config.server.kv_cache_dtype or "auto",
        enforce_eager=config.server.enforce_eager,
        enable_prefix_caching=config.enable_prefix_caching,
        enable_chunked_prefill=config.enable_chunked_prefill,
        max_num_batched_tokens=config.max_num_batched_tokens,
        weights_gib=round(config.weight_bytes / memory.GIB, 2),
        kv_cache_gib=round(config.cache_bytes / memory.GIB, 2),
        kv_cache_tokens=config.kv_cache_tokens,
    )
