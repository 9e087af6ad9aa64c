"""The kinds of replica that a plan weighs. Some are tried only if the user allows them."""

from collections.abc import Collection, Iterator
from itertools import product
from typing import Any

from tunelab.errors import SettingsError
from tunelab.simulator.deployment import Deployment
from tunelab.specs.server import Server, engines_in_replica, is_given
from tunelab.specs.values import one_of

ALLOWANCES = ("quantization", "speculation", "disaggregation")
_GROUPS = ((1, 1), (2, 1), (1, 2))  # replicas that prefill, and replicas that decode


def allowed(allow: str | Collection[str], server: Server) -> set[str]:
    names: Collection[Any] = allow if isinstance(allow, list | tuple | set) else [allow]
    for name in names:
        one_of("allow", name, ALLOWANCES)
    if "speculation" in names and not server.speculative_config:
        raise SettingsError(
            "What speculation gains depends on your text. To allow it, also give the "
            "--speculative-config to try, with its synthetic_acceptance_length."
        )
    return set(names)


def kinds_of(server: Server, unsplit: Deployment, allow: set[str]) -> list[Server]:
    """The server with each combination of what is allowed, the plainest first."""
    quantised: list[dict[str, Any]] = [{}]
    if "quantization" in allow:
        weights = {} if unsplit.quantization else {"quantization": "fp8"}
        cache = {} if unsplit.server.kv_cache_dtype else {"kv_cache_dtype": "fp8"}
        quantised += [weights, weights | cache]
    speculative: list[dict[str, Any]] = [{}]
    if "speculation" in allow:
        speculative.insert(0, {"speculative_config": None})
    grouped: list[dict[str, Any]] = [{}]
    if "disaggregation" in allow and not server.prefill_replicas:
        grouped += [{"prefill_replicas": first, "replicas": rest} for first, rest in _GROUPS]
    changes = (a | b | c for a, b, c in product(grouped, speculative, quantised))
    return list(dict.fromkeys(server.replace(**change) for change in changes))


def expert_splits(server: Server, unsplit: Deployment) -> Iterator[Server]:
    """Several GPUs can each take a slice of every expert, or some whole ones."""
    yield server
    engines = engines_in_replica(server)
    is_free = not is_given(server, "enable_expert_parallel")
    if unsplit.model.has_experts and is_free and server.tensor_parallel_size * engines > 1:
        yield server.replace(enable_expert_parallel=True)
