"""`plan`: where a model fits, and with traffic and a goal, the cheapest fleets."""

from collections.abc import Collection, Mapping, Sequence

from tunelab.errors import SettingsError
from tunelab.releases.commands import release_for
from tunelab.releases.resolution import chosen_engine
from tunelab.releases.table import CURRENT
from tunelab.results.goal import Goal
from tunelab.specs.gpus import DEFAULT_GPU
from tunelab.specs.load import Load, Mix
from tunelab.specs.server import Server
from tunelab.specs.values import wrong_kind
from tunelab.tuner.fleet_search import FleetSearch
from tunelab.tuner.fleets import FleetPlan
from tunelab.tuner.placements import Plan, cards_of, what_fits
from tunelab.tuner.prices import Price
from tunelab.tuner.traffic import traffic_of

DEFAULT_SHARE = 0.99


def plan(
    server: Server,
    load: Load | Mix | None = None,
    goal: Goal | None = None,
    *,
    gpu: str | Sequence[str] | None = None,
    price: Price = None,
    share: float = DEFAULT_SHARE,
    allow: str | Collection[str] = (),
    request_tokens: int | None = None,
    vllm_version: str | None = None,
    progress: bool = False,
) -> Plan | FleetPlan:
    """The cheapest fleets that hold `goal` for a `share` of `load`, which has a rate or a trace.

    `gpu` is one or several: by default those that have a `price`, or else the H100. `price` is for
    one GPU for an hour, such as {"h100": 3, "l40s": 1}. `allow` may name "quantization",
    "speculation" and "disaggregation". Settings that `server` gives are held.

    With no load: where the server fits, by default among all built-in GPUs, and how many requests
    of `request_tokens` its cache holds. They are as long as its `max_model_len`, or else 4,096.
    """
    if not isinstance(server, Server):
        raise wrong_kind("a Server", server)
    if server.replicas and not server.prefill_replicas:
        raise SettingsError("A plan chooses the number of replicas, so leave out replicas.")
    release = release_for(server, vllm_version or (None if server.engine == "v0" else CURRENT))
    server = server.replace(engine=chosen_engine(server, release))
    if load is None:
        if goal is not None or price is not None or allow or share != DEFAULT_SHARE:
            raise SettingsError(
                "A goal, a share, a price and what to allow are for sizing a fleet, which needs "
                "traffic too: lengths and a rate, a workload and a rate, or a trace."
            )
        return what_fits(server, cards_of(gpu), release, request_tokens)
    traffic = traffic_of(load)
    if not isinstance(goal, Goal):
        raise wrong_kind("a goal such as Goal(ttft_ms=500, tpot_ms=50)", goal)
    if request_tokens is not None:
        raise SettingsError("The load gives its own lengths, so leave out request_tokens.")
    if gpu is None:
        gpu = list(price) if isinstance(price, Mapping) and price else DEFAULT_GPU
    search = FleetSearch(server, traffic, goal, share, allow, release)
    return search.over(cards_of(gpu), price, progress=progress)
