"""The simulator's front door: a server and a load in, a `Run` or a table of steps out."""

import pandas as pd

from tunelab.errors import SettingsError
from tunelab.results.run import Run
from tunelab.simulator.cluster import Cluster
from tunelab.simulator.provenance import provenance_of
from tunelab.simulator.setups import MAX_OUTPUT_TOKENS, prepare
from tunelab.simulator.simulated_run import run_of
from tunelab.specs.load import Load, Mix
from tunelab.specs.server import Server, engine_count

MAX_LISTED_TOKENS = 500_000  # for `simulate_steps`, which has a row for each


def simulate(
    server: Server, load: Load | Mix, *, gpu: str = "h100", vllm_version: str | None = None
) -> Run:
    """Predict a run. `gpu` is a built-in name, or a folder that `tunelab calibrate` wrote."""
    setup = prepare(server, load, gpu, vllm_version, MAX_OUTPUT_TOKENS)
    return run_of(setup.config, setup.constants, load, setup.accuracy, setup.warnings)


def simulate_steps(
    server: Server, load: Load | Mix, *, gpu: str = "h100", vllm_version: str | None = None
) -> pd.DataFrame:
    """One row for each request in each step. Its `work` is prefill, decode or recompute.

    A request that loses its blocks gets a row of no tokens, whose `work` is "preempted".
    """
    setup = prepare(server, load, gpu, vllm_version, MAX_LISTED_TOKENS)
    if engine_count(server) > 1:
        raise SettingsError("A table of steps is for one engine, and this server has several.")
    cluster = Cluster(setup.config, setup.constants, load, strides=False)
    scheduler, calls, rows = cluster.engines[0].scheduler, cluster.clients.calls, []
    pool = scheduler.pool
    for number, step in enumerate(cluster.steps(), 1):
        shared = (1000 * step.start, 1000 * step.end, pool.num_blocks - pool.num_free_blocks)
        for request in step.batch:
            replying = request.num_tokens > calls[request.index].input_tokens
            work = "recompute" if request.num_preemptions else "prefill"
            if replying and request.num_tokens - request.num_computed_tokens == 1:
                work = "decode"
            rows.append((number, request.index + 1, work, request.num_scheduled_tokens, *shared))
        rows += [(number, r.index + 1, "preempted", 0, *shared) for r in scheduler.preempted]
    columns = ["step", "request", "work", "tokens", "start_ms", "end_ms", "blocks_in_use"]
    table = pd.DataFrame(rows, columns=columns)
    table["sent_ms"] = [1000 * calls[number - 1].sent for number in table.request]
    table.attrs = {"origin": str(provenance_of(setup.config, setup.accuracy)), "label": server.name}
    return table
