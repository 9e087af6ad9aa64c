"""How a server was started, from its log or from its `Server`."""

import ast
import re
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

from tunelab.errors import TunelabError, printable_line
from tunelab.observe.log import read_settings
from tunelab.observe.observation import Startup
from tunelab.releases.credentials import holds_a_key
from tunelab.releases.release import Release
from tunelab.releases.table import names
from tunelab.results.provenance import Settings
from tunelab.specs.keys import without_key
from tunelab.specs.models import ModelShape
from tunelab.specs.server import Server, is_given

ARGUMENTS = re.compile(r"non-default args: \{|args: Namespace\(")
ENGINE = re.compile(r"LLM engine \(v")
_MEMORY = r"(?:on device \([\d.]+/|total_gpu_memory \(|Initial free memory )(\d+\.?\d*) ?GiB"
_EXPERTS = r"Resolved architecture: \w*(?:Mo[eE]|Mixtral|GptOss|DeepseekV)|MoE backend"
_OTHERS = (ARGUMENTS.pattern, ENGINE.pattern, _MEMORY, _EXPERTS, "tokens per request: ")
STARTUP_LINE = re.compile("|".join([*_OTHERS, *(p for ps in names("log").values() for p in ps)]))

# Only these are taken from a log, and only as a number or one word, so that no key can be.
_FLAGS = """tensor_parallel_size max_model_len max_num_seqs max_num_batched_tokens block_size
    enable_chunked_prefill enable_prefix_caching gpu_memory_utilization num_gpu_blocks_override
    kv_cache_memory_bytes long_prefill_token_threshold async_scheduling enforce_eager
    optimization_level enable_expert_parallel max_cudagraph_capture_size stream_interval
    data_parallel_size max_num_queued_reqs max_num_active_seqs""".split()  # noqa: SIM905
_NUMBER = r"(?:<[\w.]+: |')?(True|False|\d{1,15}(?:\.\d+)?)\b"  # an enum prints as <Name.O0: 0>
_WORDS = {"quantization": r"fp8|awq|gptq|mxfp4|nvfp4", "kv_cache_dtype": r"fp8\w{0,8}"}
_NO_GRAPHS = re.compile(r"cudagraph_mode\W{1,5}(?:CUDAGraphMode\.NONE|NONE|0\b)")
_API_PROCESSES = re.compile(r"(?:api.server.count|-asc)(?:': |=| )([1-9]\d{0,3})\b")
_USUAL_ACTIVE_SHARE = 1 / 9  # of a mixture of experts whose shape is not known


def startup_from_log(text: str) -> Startup:
    """From the lines that `STARTUP_LINE` finds, of which any may be missing."""
    arguments, config = (_line(text, pattern) for pattern in (ARGUMENTS, ENGINE))
    flags = _flags(arguments) if arguments else None
    found = Startup()
    with suppress(TunelabError, ValueError):  # it has no engine's line, or a damaged one
        found = startup_from_settings(read_settings(text))
    found = with_flags(found, flags)
    memory = re.search(_MEMORY, text)
    on_cpu = "device_config=cpu" in config
    # Before 0.11, V1 logs a cudagraph_mode that is not yet settled, and V0 has none.
    no_graphs = found.release.number >= (0, 11) and bool(_NO_GRAPHS.search(config))
    return replace(
        found,
        model=_model(config or arguments),
        api_processes=api_processes_in(arguments) or (1 if arguments else None),
        on_cpu=on_cpu,
        gpu_memory_gib=float(memory[1]) if memory else None,
        eager=no_graphs or found.eager,
        active_share=_USUAL_ACTIVE_SHARE if re.search(_EXPERTS, text) else 1,
    )


def startup_from_settings(settings: Settings) -> Startup:
    shared = {each.name for each in fields(Startup)} & set(vars(settings))
    found = Startup(eager=settings.enforce_eager, **{n: getattr(settings, n) for n in shared})
    try:
        Release(settings.vllm_version)
    except TunelabError:
        return replace(found, vllm_version=None)
    # A build from source without git's tags calls itself 0.1.dev.
    return replace(found, vllm_version=None) if found.release.number < (0, 2) else found


def with_flags(startup: Startup, flags: dict[str, Any] | None) -> Startup:
    """What the flags settle, where the engine's own line did not say."""
    if flags is None:
        return startup
    level_0 = flags.get("optimization_level") == 0
    eager = flags.get("enforce_eager") or level_0 or flags.get("cudagraph_mode") == "NONE"
    implied = ("enable_prefix_caching", "enable_chunked_prefill", "max_num_batched_tokens")
    unsaid: dict[str, Any] = {
        name: flags.get(name) for name in implied if getattr(startup, name) is None
    }
    return replace(startup, flags=flags, eager=bool(eager or startup.eager), **unsaid)


def with_shape(startup: Startup, shape: ModelShape | None) -> Startup:
    if shape is None:
        return startup
    return replace(startup, active_share=shape.active_parameters / shape.parameters)


def flags_of(server: Server) -> dict[str, Any]:
    known = (*_FLAGS, *_WORDS, "cudagraph_mode", "speculative_config")
    given = [name for name in known if hasattr(server, name) and is_given(server, name)]
    return {name: getattr(server, name) for name in given}


def api_processes_in(arguments: str) -> int | None:
    """Of a command, or of a log's line of arguments, which has it even where vLLM chose it."""
    match = _API_PROCESSES.search(arguments)
    return int(match[1]) if match else None


def _line(text: str, pattern: re.Pattern[str]) -> str:
    return next((line for line in text.splitlines() if pattern.search(line)), "")


def _flags(line: str) -> dict[str, Any]:
    """The line is no Python literal where it holds an object, so each flag is looked for."""
    flags: dict[str, Any] = {}
    for name in _FLAGS:
        if match := re.search(rf"\b{name}(?:': |=){_NUMBER}", line):
            with suppress(SyntaxError):
                flags[name] = ast.literal_eval(match[1])
    for name, words in _WORDS.items():
        if match := re.search(rf"\b{name}(?:': |=)'({words})'", line):
            flags[name] = match[1]
    if _NO_GRAPHS.search(line):
        flags["cudagraph_mode"] = "NONE"
    if match := re.search(r"speculative_config(?:': |=)\{([^{}]*)", line):
        method = re.search(r"'method': '(ngram|eagle3?|mtp|draft_model)'", match[1])
        drafts = re.search(r"'num_speculative_tokens': (\d{1,3})", match[1])
        flags["speculative_config"] = {
            "method": method and method[1],
            "num_speculative_tokens": drafts and int(drafts[1]),
        }
    return flags


def _model(line: str) -> str | None:
    match = re.search(r"\bmodel(?:_tag)?(?:': |=)'([^']{1,300})'", line)
    if not match or holds_a_key(match[1]):
        return None
    return printable_line(without_key(match[1]))
