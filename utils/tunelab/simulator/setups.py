"""What a simulation runs with: a deployment, its constants, and how far to trust them."""

from collections.abc import Iterator
from dataclasses import dataclass

from tunelab.errors import SettingsError
from tunelab.releases.commands import behind_ray
from tunelab.releases.resolution import chosen_engine
from tunelab.simulator.calibration import card_for, features, find_calibration, shipped
from tunelab.simulator.constants import Constants
from tunelab.simulator.deployment import Deployment
from tunelab.simulator.known_error import in_words
from tunelab.simulator.startup import deploy, release_to_simulate
from tunelab.specs.load import Load, Mix, bounds, parts_of
from tunelab.specs.server import Server, engine_count

MAX_OUTPUT_TOKENS = 30_000_000  # each has a time, and about 80 bytes while the table is built


@dataclass(frozen=True)
class Setup:
    config: Deployment
    constants: Constants
    accuracy: str
    warnings: tuple[str, ...]


def prepare(
    server: Server,
    load: Load | Mix,
    gpu: str,
    vllm_version: str | None,
    limit: int = MAX_OUTPUT_TOKENS,
) -> Setup:
    if not isinstance(server, Server) or not isinstance(load, Load | Mix):
        raise SettingsError(f"A simulation needs a Server and a Load, not {server!r} and {load!r}.")
    if (tokens := sum(map(_output_tokens, parts_of(load).values()))) > limit:
        raise SettingsError(
            f"This simulates at most {limit:,} output tokens, and the load has about {tokens:,}. "
            "Use fewer requests, or a window of the trace."
        )
    release = release_to_simulate(server, card_for(str(gpu)), vllm_version)
    release.check(server.engine)
    card, found = find_calibration(str(gpu), chosen_engine(server, release), release)
    config = deploy(server, card, release)
    config.check(load)
    warnings = tuple(_beyond_calibration(config))
    if unmeasured := [name for name in features(config) if not found.vouches_for(name, config)]:
        warning = (
            f"The simulator is not calibrated for {' or '.join(unmeasured)}, so its error here is "
            f"unknown. Its constants are from {found.engine.upper()} of vLLM {found.vllm_version} "
            f"on the {found.gpu.name}; `tunelab calibrate` fits them to your machine."
        )
        warnings = (warning, *warnings)
    if warnings:
        return Setup(config, found.constants, "not calibrated", warnings)
    accuracy = "your own calibration"
    if found in shipped():
        accuracy = in_words(found.errors_for(config))
        if engine_count(server) > 1 or behind_ray(server):  # no held-out run has a router
            accuracy += " for a lone engine"
    return Setup(config, found.constants, accuracy, ())


def _beyond_calibration(config: Deployment) -> Iterator[str]:
    """What no fitted constant bears on, so that `tunelab calibrate` would not help."""
    server = config.server
    if server.kv_offloading_size:
        yield (
            "The simulator is not calibrated for KV offloading. docs/fleets.md gives its error "
            "on the few runs that we recorded."
        )
    if server.prefill_replicas:
        yield (
            "The simulator is not calibrated for disaggregated prefill and decode. docs/fleets.md "
            "gives its error on the few published runs."
        )
    if config.engines_sharing_experts > 1:
        yield (
            "The simulator is not calibrated for data parallelism with experts. docs/fleets.md "
            "gives its error on the few published runs."
        )


def _output_tokens(load: Load) -> int:
    if load.trace:
        return sum(each.output_tokens for each in load.trace.arrivals)
    return load.count * sum(bounds(load.output_tokens)) // 2
