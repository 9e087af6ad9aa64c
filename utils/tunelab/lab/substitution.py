"""The rule by which the live target fits a lesson's experiment to the machine.

Only built-in GPU-sized models are swapped. A repository or a folder is served as given.
"""

import math
from dataclasses import dataclass
from typing import Any

from tunelab import memory
from tunelab.errors import SettingsError
from tunelab.launch.preflight import block_size, weights_gib
from tunelab.releases import commands
from tunelab.releases.release import Release
from tunelab.releases.table import CURRENT
from tunelab.specs.hardware import Machine
from tunelab.specs.load import Load, Mix, parts_of
from tunelab.specs.models import built_in
from tunelab.specs.server import Server, check_blocks
from tunelab.specs.small_loads import divided, shrunk
from tunelab.specs.speculation import draft_model

CPU_MODEL = "smollm2-135m"
CPU_DIVISOR = 8
GPU_MODELS = ("qwen2.5-7b", "qwen2.5-3b", "qwen2.5-1.5b", "qwen2.5-0.5b")  # ungated
WEIGHTS_SHARE = 0.7  # of a card's memory, which leaves room for a KV cache worth studying
_CPU_LIMITS = (
    "max_model_len",
    "max_num_batched_tokens",
    "max_num_seqs",
    "long_prefill_token_threshold",
)


@dataclass(frozen=True)
class Fitted:
    server: Server
    divisor: int = 1
    notices: tuple[str, ...] = ()  # tell the learner what was changed

    def load(self, load: Load | Mix) -> Load | Mix:
        if self.divisor == 1:
            return load
        parts = {name: shrunk(part, self.divisor) for name, part in parts_of(load).items()}
        return Mix(**parts) if isinstance(load, Mix) else parts[""]


def fit(
    server: Server,
    machine: Machine,
    release: Release | None = None,
    *,
    random_weights: bool = False,
) -> Fitted:
    """`release` is the one that will run, if not the one that the server asks for."""
    release = release or Release(commands.release_for(server).version, machine.device)
    shape = built_in().get(server.model.lower())
    if shape is None and server.vllm_version != CURRENT:
        return Fitted(server)
    if shape is None or shape.cpu_sized:
        return _changed(server, release)
    if not machine.gpus:
        if random_weights and not shape.plain:  # they are asked for to time this very shape
            raise SettingsError(
                f"Timing {shape.name}'s layers needs a GPU, and there is none here."
            )
        return _for_cpu(server, release)
    if random_weights or server.random_weights:
        return _changed(server, release, load_format="dummy")
    if not shape.gated and _fits(server, machine):
        return _changed(server, release)
    return _with_smaller_model(server, machine, release, gated=shape.gated)


def _with_smaller_model(
    server: Server, machine: Machine, release: Release, *, gated: bool
) -> Fitted:
    _check_no_draft(server)
    single = server.replace(tensor_parallel_size=1, max_model_len=None, **_as_dense(server))
    fitting = (name for name in GPU_MODELS if _fits(single.replace(model=name), machine))
    model = next(fitting, GPU_MODELS[-1])
    why = "needs a Hugging Face token" if gated else "is too large for this GPU"
    swap = f"{server.model} {why}, so {model} runs in its place"
    notice = (
        f"{swap} with real weights: the largest Qwen2.5 up to 7B that takes under "
        f"{WEIGHTS_SHARE:.0%} of one card. Loads are unchanged."
    )
    try:
        fitted = _changed(server, release, model=model, **_as_dense(server))
    except SettingsError as error:
        raise SettingsError(f"{swap}. {error}") from None
    return Fitted(fitted.server, notices=(notice, *_lost_layers(server, model), *fitted.notices))


def _check_no_draft(server: Server) -> None:
    """A draft model is made for one target, and would not start beside a stand-in."""
    if (draft := draft_model(server.speculative_config)) is not None:
        raise SettingsError(
            f"A smaller model would run here in place of {server.model}, and {draft} cannot "
            "draft for it."
        )


def _as_dense(server: Server) -> dict[str, Any]:
    """Every stand-in is a dense 16-bit model, so settings for experts or a checkpoint must go."""
    assert server.shape
    changes: dict[str, Any] = {"enable_expert_parallel": None, "moe_routing": None}
    return changes | {"quantization": None} if server.shape.quantization else changes


def _lost_layers(server: Server, stand_in: str) -> tuple[str, ...]:
    assert server.shape
    if server.shape.plain:
        return ()
    return (
        f"{stand_in} is dense, with full attention in every layer, and {server.model} is not. "
        "What this run shows of the KV cache and of a batch's cost does not carry over.",
    )


def _fits(server: Server, machine: Machine) -> bool:
    return (weights_gib(server) or 0) <= WEIGHTS_SHARE * machine.gpus[0].memory_gib


def _for_cpu(server: Server, release: Release) -> Fitted:
    _check_no_draft(server)
    if server.one_rank_of > 1 or server.quantization:
        raise SettingsError("Rank shares and quantised weights need a GPU, and there is none here.")
    if server.kv_cache_dtype not in (None, "auto"):
        raise SettingsError("An fp8 KV cache needs a GPU, and there is none here.")
    if commands.behind_ray(server):
        raise SettingsError(
            f"Ray's LLM API needs a GPU, and there is none here. Replicas of {CPU_MODEL} run "
            "without it."
        )
    smaller = divided(server, CPU_DIVISOR, *_CPU_LIMITS)
    if tokens := _cache_tokens(server):
        # The pool holds (requests) x (tokens each), and both shrink.
        smaller |= _in_blocks(server, tokens / CPU_DIVISOR**2, release)
    notice = (
        f"There is no GPU, so {CPU_MODEL} runs in place of {server.model}, and every token count, "
        f"request count and rate is divided by {CPU_DIVISOR}. Each point runs once. The mechanisms "
        "are the same, but the sizes of the effects, and the lesson's conclusions about a GPU, do "
        "not carry over."
    )
    try:
        small = server.replace(model=CPU_MODEL, **smaller, **_as_dense(server))
        check_blocks(small, block_size(small, release))
    except SettingsError as error:
        raise SettingsError(f"Scaled down for a CPU, {server.model} cannot run: {error}") from None
    return Fitted(small, CPU_DIVISOR, (notice, *_lost_layers(server, CPU_MODEL)))


def _changed(server: Server, release: Release, **changes: Any) -> Fitted:
    """With these changes, and a KV cache that still holds the tokens that were asked for."""
    changed = server.replace(**changes)
    if not (tokens := _cache_tokens(server)):
        return Fitted(changed)
    no_bytes = release.device == "cpu" or release.lacking(["--kv-cache-memory-bytes"])
    if server.num_gpu_blocks_override or no_bytes:
        setting = "num_gpu_blocks_override"
        resized = changed.replace(**_in_blocks(server, tokens, release))
    elif changed.model != server.model:
        setting = "kv_cache_memory_bytes"
        resized = changed.replace(kv_cache_memory_bytes=tokens * _token_bytes(changed))
    else:
        return Fitted(changed)
    if resized == changed:
        return Fitted(changed)
    notice = (
        f"To hold the same {tokens:,} tokens here, the KV cache gets "
        f"{setting}={getattr(resized, setting)}."
    )
    return Fitted(resized, notices=(notice,))


def _cache_tokens(server: Server) -> int | None:
    """What a cache of a set size holds, with the model and release that the server asks for."""
    size = _asked_block_size(server)
    if server.num_gpu_blocks_override:  # vLLM lets it overrule the bytes
        return server.num_gpu_blocks_override * size
    if server.kv_cache_memory_bytes and server.shape:
        return server.kv_cache_memory_bytes // (size * _token_bytes(server)) * size
    return None


def _in_blocks(server: Server, tokens: float, release: Release) -> dict[str, Any]:
    size = block_size(server, release)
    settings: dict[str, Any] = {"num_gpu_blocks_override": math.ceil(tokens / size)}
    if size != _asked_block_size(server):  # named, so that a second fitting changes nothing
        settings["block_size"] = size
    if server.kv_cache_memory_bytes:
        # That flag alone may be what asked for the current release.
        settings |= {"kv_cache_memory_bytes": None, "vllm_version": server.vllm_version or CURRENT}
    return settings


def _asked_block_size(server: Server) -> int:
    return block_size(server, commands.release_for(server))


def _token_bytes(server: Server) -> int:
    assert server.shape
    dtype = server.dtype if server.kv_cache_dtype in (None, "auto") else server.kv_cache_dtype
    return memory.kv_bytes_per_token(server.shape, dtype, ranks=server.tensor_parallel_size)
