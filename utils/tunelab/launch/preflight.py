"""Holding a server against the machine before anything starts."""

import os
from difflib import get_close_matches
from pathlib import Path

from tunelab import memory
from tunelab.errors import SettingsError
from tunelab.launch.machine import usable_cores
from tunelab.releases import commands
from tunelab.releases.flags import may_add_positions
from tunelab.releases.release import Release
from tunelab.releases.resolution import chunks, default_limits
from tunelab.releases.table import CURRENT, DEFAULT_VERSION, number
from tunelab.specs.gpus import AMPERE
from tunelab.specs.hardware import Gpu, Machine
from tunelab.specs.keys import shown_variable
from tunelab.specs.load import Load, Mix, check_length, parts_of
from tunelab.specs.models import built_in, find_shape
from tunelab.specs.server import (
    Server,
    check_blocks,
    check_budget,
    engines_in_replica,
    has_fp8_cache,
)

CPU_BLOCK = 16  # tokens; with the CPU's default of 128, short prefixes never hit
_ADA = 8.9  # the compute capability from which a card has fp8 arithmetic
_GPU_ONLY = ("async_scheduling", "optimization_level", "cudagraph_mode")  # a CPU runs eagerly
_LOOPBACK = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}


def adapt(server: Server, machine: Machine, release: Release) -> Server:
    """The server with the settings that this hardware needs, or an error if it cannot run."""
    _check_name(server.model)
    _check_fleet(server)
    _check_architecture(server, release)
    server = _with_defaults_that_start(server, machine, release)
    if server.vllm_version == CURRENT:  # a saved run must name its release for good
        server = server.replace(vllm_version=release.version)
    check_blocks(server, block_size(server, release))
    return _for_gpu(server, machine, release) if machine.gpus else _for_cpu(server, machine)


def block_size(server: Server, release: Release) -> int:
    """Tokens in a KV block, as we start this server."""
    return server.block_size or (
        CPU_BLOCK if release.device == "cpu" else release.traits.block_size
    )


def check_load(server: Server, load: Load | Mix) -> None:
    shape = None if may_add_positions(server.extra_args) else server.shape
    limit = server.max_model_len or (shape and shape.max_position_embeddings)
    parts = parts_of(load).values()
    for part in parts:
        alone = len(parts) == part.n == 1 and 1 in (part.concurrency, part.count)
        if server.offline and not (alone and part.api == "completions" and not part.text_prompts):
            raise SettingsError(
                "An offline server takes one prompt of token ids at a time, with n=1. Give it a "
                f"Load with concurrency=1, not {load!r}."
            )
        if limit:
            check_length(part, limit)


def weights_gib(server: Server) -> float | None:
    """On each GPU; None where the model or its quantisation is not one that we can size."""
    shape = server.shape
    if shape is None or not (shape.quantization or server.quantization in (None, "fp8", "awq")):
        return None
    # A quantised checkpoint keeps its format, whatever dtype the arithmetic is done in.
    dtype = None if shape.quantization else server.quantization or server.dtype
    return memory.weight_bytes(shape, dtype, ranks=server.tensor_parallel_size) / memory.GIB


def variables(server: Server, machine: Machine, release: Release) -> dict[str, str]:
    """The server's environment: the user's, with the engine chosen and all traffic on loopback."""
    # Without cached bytecode, each of a server's processes would compile all of torch again.
    dropped = ("VLLM_USE_V1", "PYTHONDONTWRITEBYTECODE")
    inherited = {name: value for name, value in os.environ.items() if name not in dropped}
    defaults = {"VLLM_NO_USAGE_STATS": "1"}
    if not machine.gpus:
        # If this is set but empty, 0.9.2 expects a GPU later and keeps Triton, which breaks V1.
        inherited.pop("CUDA_VISIBLE_DEVICES", None)
        cores, ranks = usable_cores(), server.tensor_parallel_size
        defaults |= {"VLLM_CPU_KVCACHE_SPACE": "1", "TORCHDYNAMO_DISABLE": "1"}  # GiB; no compiler
        if ranks > 1:
            shares = (",".join(map(str, cores[rank::ranks])) for rank in range(ranks))
            defaults["VLLM_CPU_OMP_THREADS_BIND"] = "|".join(shares)
    needed = {"VLLM_LOGGING_LEVEL": "INFO", "PYTHONUNBUFFERED": "1"}  # we read the log
    return defaults | inherited | needed | _LOOPBACK | commands.variables(server, release)


def users_variables() -> list[str]:
    """Those of vLLM's that the user's shell sets, and so that a server's command does not show."""
    ours = ("VLLM_USE_V1", "VLLM_LOGGING_LEVEL", "VLLM_NO_USAGE_STATS", *_LOOPBACK)
    names = sorted(name for name in os.environ if name.startswith("VLLM_") and name not in ours)
    return [shown_variable(name, os.environ[name]) for name in names]


def _for_cpu(server: Server, machine: Machine) -> Server:
    ranks = server.tensor_parallel_size
    if ranks > machine.cores:
        raise SettingsError(
            f"tensor_parallel_size={ranks} needs a core a rank. Use {machine.cores} or less."
        )
    if server.kv_offloading_size:
        raise SettingsError("kv_offloading_size moves blocks off a GPU, and there is none here.")
    for name in _GPU_ONLY:
        if getattr(server, name) is not None:
            raise SettingsError(f"{name} would change nothing on a CPU, and there is no GPU here.")
    wanted = {"dtype": server.dtype or "float32", "block_size": server.block_size or CPU_BLOCK}
    return server.replace(enforce_eager=True, **wanted)


def _for_gpu(server: Server, machine: Machine, release: Release) -> Server:
    ranks = server.tensor_parallel_size
    if ranks > len(machine.gpus):
        raise SettingsError(
            f"tensor_parallel_size={ranks} needs {ranks} GPUs, and this machine has "
            f"{len(machine.gpus)}. Use {len(machine.gpus)} or less, or one_rank_of={ranks}."
        )
    engines = engines_in_replica(server)
    if engines * ranks > len(machine.gpus):
        raise SettingsError(
            f"data_parallel_size={engines} needs {engines * ranks} GPUs, and this machine has "
            f"{len(machine.gpus)}. Use {len(machine.gpus) // ranks} or less, or simulate it."
        )
    if not _shares_experts(server):
        _check_weights_fit(server, machine, release)
    gpu = machine.gpus[0]
    if server.engine == "v1":
        _check_v1_kernels(server, gpu, release)
    elif server.engine == "v0":
        _check_v0_kernels(server, gpu, release)
    if gpu.compute_capability >= AMPERE:
        return server
    if server.dtype == "bfloat16":
        raise SettingsError(f'{_below(gpu, AMPERE)}, and has no bfloat16. Use dtype="float16".')
    return server.replace(dtype="float16") if server.dtype in (None, "auto") else server


def _check_fleet(server: Server) -> None:
    if server.prefill_replicas:
        raise SettingsError(
            "A server with prefill_replicas can be simulated, and not launched. Start its replicas "
            "and a router such as vllm-router yourself, and measure the router's URL."
        )


def _shares_experts(server: Server) -> bool:
    """Data-parallel engines each hold only a part of the experts."""
    return engines_in_replica(server) > 1 and bool(server.shape and server.shape.has_experts)


def _with_defaults_that_start(server: Server, machine: Machine, release: Release) -> Server:
    """Older releases refuse a token budget below their own default max_num_seqs."""
    budget = server.max_num_batched_tokens
    if not budget or server.max_num_seqs or release.traits.lowers_max_num_seqs:
        return server
    card = (machine.gpus[0].name, machine.gpus[0].memory_gib) if machine.gpus else None
    default_seqs, _ = default_limits(release, server.engine, card)
    if budget < default_seqs and commands.release_for(server).traits.lowers_max_num_seqs:
        return server.replace(max_num_seqs=budget)  # as the release that was asked for would
    check_budget(server, default_seqs)
    return server


def _check_v1_kernels(server: Server, gpu: Gpu, release: Release) -> None:
    traits, capability = release.traits, gpu.compute_capability
    if capability < traits.v1_capability:
        raise SettingsError(
            f"{_below(gpu, traits.v1_capability)}, so V1 in vLLM {release.version} cannot run on "
            'it and V0 cannot be compared with V1. Use engine="v0", a newer release, or the '
            "recorded target."
        )
    fp8_cache = has_fp8_cache(server)
    if fp8_cache and capability < traits.v1_fp8_kv_capability:
        raise SettingsError(
            f"{_below(gpu, traits.v1_fp8_kv_capability)}, so V1 in vLLM {release.version} has no "
            "fp8 KV cache on it. Leave kv_cache_dtype unset, or use a newer release or GPU."
        )


def _check_v0_kernels(server: Server, gpu: Gpu, release: Release) -> None:
    """V0 attends to a prompt's earlier part with a Triton kernel, which fails only when used."""
    if os.environ.get("VLLM_ATTENTION_BACKEND") == "FLASHINFER":  # it has a kernel of its own
        return
    length = server.max_model_len or (server.shape.max_position_embeddings if server.shape else 0)
    chunked = chunks(server.enable_chunked_prefill, "v0", length)
    least = release.traits.triton_capability
    if (chunked or server.enable_prefix_caching) and gpu.compute_capability < least:
        raise SettingsError(
            f"{_below(gpu, least)}, where V0 in vLLM {release.version} is reported to crash with "
            "chunked prefill or prefix caching (vLLM issue 17639). Set enable_chunked_prefill and "
            "enable_prefix_caching to False."
        )
    if chunked and server.kv_cache_dtype in ("fp8", "fp8_e4m3") and gpu.compute_capability < _ADA:
        raise SettingsError(
            f"{_below(gpu, _ADA)}, where V0 is reported to crash with an fp8 KV cache and chunked "
            "prefill (vLLM issue 7714). Set enable_chunked_prefill=False, or leave kv_cache_dtype "
            "unset."
        )


def _below(gpu: Gpu, needed: float) -> str:
    return f"{gpu.name} has compute capability {gpu.compute_capability}, below {needed}"


def _check_name(model: str) -> None:
    """Any other name goes to Hugging Face, where a slip would fail only after a long start."""
    if "/" in model or find_shape(model) or Path(model).exists():
        return
    if close := get_close_matches(model.lower(), built_in(), n=3, cutoff=0.7):
        raise SettingsError(f"No built-in model is called {model!r}. Try: {', '.join(close)}.")


def _check_architecture(server: Server, release: Release) -> None:
    if server.shape and server.shape.needs_current and release.number <= number(DEFAULT_VERSION):
        raise SettingsError(
            f"vLLM {release.version} cannot serve {server.shape.name}, whose architecture is "
            f'newer. Use vllm_version="{CURRENT}", after `tunelab engine install {CURRENT}`.'
        )


def _check_weights_fit(server: Server, machine: Machine, release: Release) -> None:
    gpu, weights = machine.gpus[0], weights_gib(server)
    share = server.gpu_memory_utilization or release.traits.gpu_memory_utilization
    room = gpu.memory_gib * (1 if server.kv_cache_memory_bytes else share)  # vLLM then ignores it
    if weights is None or weights < room:
        return
    assert server.shape
    sizes = [
        size
        for size in server.shape.tensor_parallel_sizes()
        if weights * server.tensor_parallel_size / size < room
    ]
    way_out = f"tensor_parallel_size={sizes[0]} or a smaller model" if sizes else "a smaller model"
    raise SettingsError(
        f"The weights of {server.shape.name} take {weights:.1f} GiB on each GPU, and vLLM may use "
        f"{room:.1f} GiB of this {gpu.name}. Use {way_out}."
    )
