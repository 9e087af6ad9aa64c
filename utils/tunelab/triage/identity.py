"""Which model and GPU a server has. Its log often names neither, but gives the size of both."""

from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path

from tunelab import memory
from tunelab.errors import SettingsError, TunelabError
from tunelab.observe.observation import Startup
from tunelab.observe.startup import api_processes_in, flags_of, with_flags, with_shape
from tunelab.releases.release import Release
from tunelab.releases.resolution import default_limits
from tunelab.simulator.calibration import card_for
from tunelab.specs.gpus import built_in_gpus
from tunelab.specs.model_configs import read_shape
from tunelab.specs.models import ModelShape, built_in, find_shape
from tunelab.specs.server import Server

_SAME_MEMORY = 0.01  # share: a little is in use before vLLM looks
_SAME_WEIGHTS = 0.05  # a draft's weights are counted in


@dataclass(frozen=True)
class Given:
    """What the user said of the server."""

    model: str | None = None
    server: Server | None = None  # from its command
    gpu: str | None = None
    vllm_version: str | None = None


@dataclass(frozen=True)
class Identity:
    startup: Startup
    model: str | None  # as `simulate` takes them
    gpu: str | None
    guesses: tuple[str, ...]


def identify(startup: Startup, given: Given) -> Identity:
    """The log tells what ran, so it wins over a command. The user's model and GPU win over ours."""
    if given.server:
        startup = _with_command(startup, given.server)
    if given.vllm_version and not startup.vllm_version:
        startup = replace(startup, vllm_version=Release(given.vllm_version).version)
    guesses = []
    gpu = given.gpu or (startup.gpu.name if startup.gpu else None)
    if not gpu and (gpu := _gpu_by_memory(startup)):
        guesses.append(f"The GPU is taken to be the {card_for(gpu).name}, by its memory.")
    if gpu:
        startup = replace(startup, gpu=card_for(gpu))
    model, shape = _named_model(startup, given)
    if not shape and (shape := _shape_by_size(startup)):
        model = shape.name
        guesses.append(
            f"The model is taken to have the shape of {model}, by its weights and cache."
        )
    return Identity(with_shape(startup, shape), model, gpu, tuple(guesses))


def server_of(identity: Identity) -> Server:
    startup = identity.startup
    names = {each.name for each in fields(Server)}
    flags = {name: value for name, value in startup.given.items() if name in names}
    if _quantization(startup) and find_shape(str(identity.model)):  # a config states its own
        flags["quantization"] = _quantization(startup)
    if admitted := startup.flag("max_num_active_seqs"):  # the simulator has only the one limit
        flags["max_num_seqs"] = admitted
    if startup.eager and "optimization_level" not in flags and "cudagraph_mode" not in flags:
        flags["enforce_eager"] = True
    if startup.enable_prefix_caching is not None:
        flags["enable_prefix_caching"] = startup.enable_prefix_caching
    flags.pop("speculative_config", None)  # it needs an acceptance length and a draft
    return Server(str(identity.model), startup.engine or "v1", **flags)


def _quantization(startup: Startup) -> str | None:
    """A checkpoint that is already quantised needs no flag, but the engine's line names it."""
    logged = (startup.quantization or "").removesuffix("_marlin")
    return startup.flag("quantization") or (logged if logged in ("fp8", "awq", "gptq") else None)


def _with_command(startup: Startup, server: Server) -> Startup:
    flags = flags_of(server)
    if startup.flags is not None:  # only the command says where the draft is
        flags = startup.flags | {k: v for k, v in flags.items() if k == "speculative_config"}
    elif processes := api_processes_in(" ".join(server.extra_args)):
        startup = replace(startup, api_processes=processes)
    engine = startup.engine or (None if server.engine == "auto" else server.engine)
    version = startup.vllm_version or server.vllm_version
    return with_flags(replace(startup, engine=engine, vllm_version=version), flags)


def _named_model(startup: Startup, given: Given) -> tuple[str | None, ModelShape | None]:
    """A name from a log is never sent to the Hub: it may be private, or another machine's path."""
    if given.model:
        return given.model, read_shape(given.model)
    if given.server:
        with suppress(TunelabError):
            return given.server.model, read_shape(given.server.model)
    if name := startup.model:
        # The Hub's cache keeps org/name as models--org--name, and a folder often has the name.
        repo = name.partition("models--")[2].partition("/")[0].replace("--", "/")
        if shape := find_shape(name) or find_shape(repo) or find_shape(Path(name).name):
            return shape.name, shape
        with suppress(OSError, ValueError, TunelabError):
            if Path(name, "config.json").is_file() or (Path(name).is_file() and ".json" in name):
                return name, read_shape(name)
    return None, None


def _gpu_by_memory(startup: Startup) -> str | None:
    """The first in the table, which lists the usual card before its variants."""
    memory_gib = startup.gpu_memory_gib
    for name, gpu in built_in_gpus().items():
        if not memory_gib or abs(memory_gib / gpu.memory_gib - 1) > _SAME_MEMORY:
            continue
        # An A100 and an H100 have the same memory, but not the same default budget.
        _, budget = default_limits(startup.release, "v1", (gpu.name, gpu.memory_gib))
        by_default = startup.engine == "v1" and not startup.flag("max_num_batched_tokens")
        if not by_default or (startup.max_num_batched_tokens or 2048) == budget:
            return name
    return None


def _shape_by_size(startup: Startup) -> ModelShape | None:
    """Two models with the same bytes of weights, and of cache for a token, run alike."""
    cache_bytes = startup.flag("kv_cache_memory_bytes") or (startup.kv_cache_gib or 0) * memory.GIB
    if not (startup.weights_gib and cache_bytes and startup.kv_cache_tokens):
        return None
    ranks, errors = startup.flag("tensor_parallel_size") or 1, {}
    for name, shape in built_in().items():
        with suppress(SettingsError):  # it does not split so
            weights = memory.weight_bytes(shape, _quantization(startup), ranks=ranks)
            token = memory.kv_bytes_per_token(shape, startup.flag("kv_cache_dtype"), ranks=ranks)
            errors[name] = abs(weights / memory.GIB / startup.weights_gib - 1)
            if not startup.flag("num_gpu_blocks_override"):  # which leaves the logged bytes unused
                errors[name] += abs(token * startup.kv_cache_tokens / cache_bytes - 1) / 2
    best = min(errors, key=lambda name: errors[name], default=None)
    return built_in()[best] if best and errors[best] < _SAME_WEIGHTS else None
