"""KV cache that a server lacks for no reason that its flags give.

Its simulated copy must lack as much, or more cache would seem to gain nothing.
"""

from tunelab.memory import GIB
from tunelab.observe.observation import Startup
from tunelab.simulator.deployment import Deployment
from tunelab.specs.server import Server

_EXPLAINED = 0.2  # share of the cache: the simulator's worst error on published logs


def missing_bytes(config: Deployment, startup: Startup) -> float:
    """On each GPU. Zero if the real cache is about as large as the simulated one."""
    if config.given_blocks is not None:
        return 0
    if startup.kv_cache_gib:
        share = startup.kv_cache_gib * GIB / config.cache_bytes
    elif startup.kv_cache_tokens:
        share = startup.kv_cache_tokens / config.kv_cache_tokens
    else:
        return 0
    return (1 - share) * config.cache_bytes if share < 1 - _EXPLAINED else 0


def lacking(config: Deployment, missing: float) -> Server:
    """Every release has this flag for the cache's size."""
    blocks = round((config.cache_bytes - missing) / config.cache.page_bytes)
    return config.server.replace(num_gpu_blocks_override=max(1, blocks))
