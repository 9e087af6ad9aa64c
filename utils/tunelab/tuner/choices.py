"""The settings that a search varies, and the servers that are one change away from another."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from tunelab.errors import SettingsError, TunelabError
from tunelab.releases.release import Release
from tunelab.releases.resolution import V0_CHUNKS_ABOVE, chunks
from tunelab.specs.model_configs import find_model
from tunelab.specs.server import Server, has_fp8_cache, is_given

CHOICES: dict[str, tuple[Any, ...]] = {  # the likeliest first, for a search that runs out of time
    "max_num_batched_tokens": (1024, 4096, 512, 2048, 256, 8192, 16384),
    "max_num_seqs": (128, 64, 256, 32, 512, 16),
    "kv_cache_dtype": (None, "fp8"),
    "enable_prefix_caching": (True, False),
}
_LARGEST_DEFAULT_SEQS = 1024


def splits(server: Server, sizes: Iterable[int]) -> list[Server]:
    """The server at each of these tensor-parallel sizes that it can have. A given size is held."""
    if is_given(server, "tensor_parallel_size"):
        return [server]
    found = []
    for size in sizes:
        with suppress(SettingsError):
            found.append(server.replace(tensor_parallel_size=size))
    return found


def neighbours(server: Server, name: str, release: Release) -> Iterator[Server]:
    for value in CHOICES[name]:
        change = {name: value}
        if name == "enable_prefix_caching" and value == (server.engine != "v0"):
            change[name] = None  # the engine's default, which needs no flag
        if name == "max_num_batched_tokens":
            seqs_follow = server.max_num_seqs or release.traits.lowers_max_num_seqs
            if value < _LARGEST_DEFAULT_SEQS and not seqs_follow:
                change["max_num_seqs"] = 256  # vLLM refuses a budget below max_num_seqs
            if server.engine == "v0" and server.enable_chunked_prefill is None:
                change["enable_chunked_prefill"] = True
        with suppress(SettingsError):
            neighbour = server.replace(**change)
            if may_crash(server) or not may_crash(neighbour):
                yield neighbour


def may_crash(server: Server) -> bool:
    """V0 with an fp8 KV cache and chunked prefill: vLLM issues 4381 and 7714."""
    if server.engine != "v0" or not has_fp8_cache(server):
        return False
    length = server.max_model_len or _positions(server)
    return chunks(server.enable_chunked_prefill, "v0", length)


def _positions(server: Server) -> int:
    """The model's own limit. One that we cannot read may well be long."""
    try:
        return find_model(server)[0].max_position_embeddings
    except TunelabError:
        return V0_CHUNKS_ABOVE + 1
