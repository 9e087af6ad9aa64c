"""A simulation as plain values. It needs neither NumPy nor pandas, so it runs in a browser."""

from collections.abc import Iterator
from dataclasses import dataclass

from tunelab.releases.commands import behind_ray
from tunelab.simulator.clients import Call
from tunelab.simulator.cluster import Cluster
from tunelab.simulator.connectors import host_gb_s, network_gb_s
from tunelab.simulator.constants import Constants
from tunelab.simulator.deployment import Deployment
from tunelab.simulator.gauges import Sample
from tunelab.specs.load import Load, Mix, parts_of
from tunelab.specs.server import engine_count, engines_in_replica


@dataclass(frozen=True)
class Playback:
    calls: list[Call]  # each request, in the order of its load
    samples: list[Sample]  # of the whole fleet's gauges and counters
    accuracy: str | None
    notes: tuple[str, ...]


def playback_of(
    config: Deployment,
    constants: Constants,
    load: Load | Mix,
    accuracy: str | None = None,
    warnings: tuple[str, ...] = (),
) -> Playback:
    cluster = Cluster(config, constants, load)
    cluster.run()
    calls, samples = cluster.clients.calls, cluster.samples()
    notes = (
        *warnings,
        *config.notes,
        *_on_the_load(load, calls),
        *_on_speculation(config),
        *_on_routing(config),
        *_on_transfers(config, samples[-1]),
    )
    return Playback(calls, samples, accuracy, notes)


def _on_the_load(load: Load | Mix, calls: list[Call]) -> Iterator[str]:
    parts = parts_of(load)
    if late := sum(call.ended - call.sent > parts[call.part].timeout for call in calls):
        yield f"{late} requests outlast the load's timeout, and would fail if measured."
    if any(part.reuse_prompts for part in parts.values()):
        yield "Only the first run of reused prompts is simulated, with none of them cached."


def _on_speculation(config: Deployment) -> Iterator[str]:
    if config.speculation:
        length = config.speculation.acceptance_lengths()[-1]
        yield (
            f"The acceptance length of {length:g} is the one that you gave; real text earns its "
            "own. A step's tokens arrive together, so ITL is for a step, and TPOT for a token."
        )


def _on_routing(config: Deployment) -> Iterator[str]:
    server = config.server
    if behind_ray(server):
        yield (
            "Each replica is simulated as `vllm serve`, behind Ray Serve's choice of the less "
            "loaded of two. Ray's own delays, queue and default limits are not modelled."
        )
    if (engines := engines_in_replica(server)) > 1:
        yield (
            "Each data-parallel engine is simulated with an API process of its own. Recent "
            f"releases start that many; older ones need --api-server-count {engines}."
        )
    if server.router == "prefix" and engine_count(server) > 1 and not config.enable_prefix_caching:
        yield "Without prefix caching, routing by prefix is simulated as least-loaded routing."


def _on_transfers(config: Deployment, totals: Sample) -> Iterator[str]:
    if config.server.kv_offloading_size:
        share = totals.external_prefix_cache_hits / totals.prefix_cache_queries
        yield (
            f"{share:.0%} of the prompts' tokens came from CPU memory, simulated at "
            f"{host_gb_s(config.gpu):.0f} GB/s for each GPU. As in vLLM, the prefix cache's hit "
            "rate leaves them out."
        )
    if config.server.prefill_replicas:
        yield (
            f"KV blocks move from prefill to decode at an assumed {network_gb_s(config.gpu):.0f} "
            "GB/s for each GPU."
        )
