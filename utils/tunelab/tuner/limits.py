"""What stops a replica from holding a higher rate, and how far the simulator may be wrong."""

from statistics import quantiles

from tunelab.results.goal import Goal
from tunelab.simulator.api_process import SENDING_SHARE
from tunelab.simulator.calibration import kinds
from tunelab.simulator.known_error import errors_of_like_runs
from tunelab.simulator.setups import Setup
from tunelab.specs.server import engine_count, engines_in_replica, replica_count, tokens_in_chunk
from tunelab.tuner.probes import FULL_CACHE, Probe
from tunelab.tuner.traffic import Traffic

NAMES = {"ttft_ms": "TTFT", "tpot_ms": "TPOT", "itl_ms": "ITL"}
ASSUMED_ERROR = 0.25  # about the mean error on TPOT against published runs: see docs/simulator.md
_BUSY_API_SERVER = 0.85  # of its one thread's time
_TIMES = ("output_throughput", "mean_e2el_ms", "median_tpot_ms")
_SLOW_STEPS = {
    "ttft_ms": "prompts wait for those before them",
    "tpot_ms": "each step has more requests and prompts to serve",
    "itl_ms": "too many steps are long, with a prompt or a large batch in them",
    None: "the engine finishes requests more slowly than they arrive",
}


def limit_of(
    setup: Setup, traffic: Traffic, rate: float, missed: Probe, goal: Goal, share: float
) -> tuple[str, str]:
    """A cause and a sentence, from the run that `missed` the goal just above `rate`."""
    strains = {name: ms / getattr(goal, name) for name, ms in missed.reached(share).items()}
    worst = max(strains, key=strains.__getitem__)
    broken = worst if strains[worst] > 1 or missed.met(goal) < share else None
    effect = f"{NAMES[broken]} passes its limit" if broken else "the queue grows"
    config = setup.config
    one_more = config.request_bytes(round(traffic.input_tokens)) / config.cache_bytes
    if missed.fullest_cache + one_more >= FULL_CACHE:
        return "kv_cache", f"{effect}, as the KV cache fills"
    if _api_server_load(setup, traffic, rate) >= _BUSY_API_SERVER:
        return "api_server", f"{effect}, as vLLM's API process cannot stream any faster"
    if missed.most_running >= config.max_num_seqs * engine_count(config.server):
        return "sequence_limit", f"{effect}, as max_num_seqs={config.max_num_seqs} is reached"
    return "step_time", f"{effect}, as {_SLOW_STEPS[broken]}"


def _api_server_load(setup: Setup, traffic: Traffic, rate: float) -> float:
    cost, server = setup.constants, setup.config.server
    token_us = traffic.input_tokens * cost.api_prompt_token_us
    saved = SENDING_SHARE * (1 - 1 / tokens_in_chunk(server))
    token_us += traffic.output_tokens * cost.api_token_us * (1 - saved)
    processes = replica_count(server) * engines_in_replica(server)
    return rate * (cost.api_request_ms / 1e3 + token_us / 1e6) / processes


def error_of(setup: Setup) -> tuple[float, bool]:
    """By what share a real server may be slower, and whether that was measured or is assumed."""
    config = setup.config
    if setup.accuracy in ("not calibrated", "your own calibration"):
        return ASSUMED_ERROR, False
    where = config.gpu.name, config.release.version, config.engine
    errors = errors_of_like_runs(*where, kinds(config))
    worst = max(quantiles(errors[name], n=10, method="inclusive")[-1] for name in _TIMES)
    return round(worst / 100, 2), True
