"""The margin in a recommended max_model_len, and a simulation of a server that has it."""

from dataclasses import replace

from tunelab.releases.release import Release
from tunelab.results.run import Run
from tunelab.simulator.calibration import card_for
from tunelab.simulator.deployment import Deployment
from tunelab.simulator.simulation import simulate
from tunelab.simulator.startup import deploy, longest_that_starts
from tunelab.specs.gpus import GpuModel
from tunelab.specs.load import Load, Mix, longest_request
from tunelab.specs.server import Server


def with_margin(
    server: Server, card: GpuModel, release: Release, tokens: int
) -> tuple[Deployment, tuple[str, ...]]:
    """vLLM does not start if its cache holds less than max_model_len, and ours is an estimate.

    Gives the server for requests of up to `tokens`, and what to say of its margin.
    """
    config = deploy(server, card, release)
    safe = longest_that_starts(config)
    if config.max_model_len <= safe or config.given_blocks is not None:
        return config, ()
    if server.max_model_len or tokens > safe:
        return config, (
            f"max_model_len={config.max_model_len} nearly fills the simulated KV cache. If the "
            f"real one is smaller, vLLM will not start: {safe} leaves a margin.",
        )
    note = f"max_model_len={safe} leaves a margin, as the real KV cache may be smaller."
    return deploy(server.replace(max_model_len=safe), card, release), (note,)


def simulate_with_margin(server: Server, load: Load | Mix, *, gpu: str, release: Release) -> Run:
    config, notes = with_margin(server, card_for(gpu), release, longest_request(load))
    chosen = config.server if notes else server
    run = simulate(chosen, load, gpu=gpu, vllm_version=release.version)
    return replace(run, notes=(*run.notes, *notes))
