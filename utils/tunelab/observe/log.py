"""Reading a server's start-up log: which engine ran, with what settings, or why it failed."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tunelab.errors import EngineError
from tunelab.releases.release import Release
from tunelab.releases.table import names
from tunelab.results.provenance import Settings
from tunelab.specs.keys import without_key
from tunelab.specs.server import Server

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_LOGGER_LINE = re.compile(r"(?:INFO|WARNING|ERROR) \d\d-\d\d [\d:]{8} .*")
_ENGINE_LINE = re.compile(
    r"(?P<from_core>\bcore\.py:\d+\] )?Initializing an? (?:(?P<engine>V[01]) )?LLM engine "
    r"\(v(?P<version>[^)]+)\)(?P<config>.*)"
)
_LINES = names("log")
_V0_SMALLEST_BUDGET = 2048
_DTYPE_ALIASES = {"half": "float16", "float": "float32"}


def logger_lines(output: str) -> tuple[str, ...]:
    """vLLM's own log lines, without progress bars, the route list, keys or the home folder."""
    text = without_key(_COLOURS.sub("", output)).replace(f"{Path.home()}/", "~/")
    return tuple(line.rstrip() for line in _LOGGER_LINE.findall(text) if "Route: " not in line)


def read_settings(output: str) -> Settings:
    text = _COLOURS.sub("", output)
    if not (start := _ENGINE_LINE.search(text)):
        raise EngineError(
            "The server's log does not say which engine started, so its runs cannot be labelled. "
            "Is vLLM's logging switched off (VLLM_CONFIGURE_LOGGING, VLLM_LOGGING_CONFIG_PATH)?"
        )
    engine, version, config = _engine(start), start["version"], start["config"]

    def setting(name: str, kind: Callable[[str], Any]) -> Any:
        return _find(rf"[ ,](?:{name})=(?:torch\.)?([\w-]+)", config, kind)

    def switch(word: str) -> bool:
        return word == "True"  # V0 prints None for a switch left off

    chunked = setting("chunked_prefill_enabled|enable_chunked_prefill", switch)
    length = setting("max_seq_len", int)
    budget = _logged("max_num_batched_tokens", text, int)
    asked = _find(r"'max_num_batched_tokens': (\d+)", text, int)
    if chunked is False and length:
        budget = asked or (max(length, _V0_SMALLEST_BUDGET) if engine == "v0" else None)
    return Settings(
        engine=engine,
        vllm_version=version,
        dtype=setting("dtype", str),
        max_model_len=length,
        tensor_parallel_size=setting("tensor_parallel_size", int),
        quantization=setting("quantization", lambda word: None if word == "None" else word),
        kv_cache_dtype=setting("kv_cache_dtype", str),
        enforce_eager=setting("enforce_eager", switch),
        enable_prefix_caching=setting("enable_prefix_caching", switch),
        enable_chunked_prefill=chunked,
        max_num_batched_tokens=budget or asked,  # from 0.19, a budget of 2,048 has no line
        weights_gib=_logged("weights_gib", text, float),
        kv_cache_gib=_logged("kv_cache_gib", text, float),
        kv_cache_tokens=_kv_cache_tokens(text, length),
    )


def check_applied(server: Server, settings: Settings) -> None:
    """Refuse to label runs with an engine or a setting that the log contradicts."""
    if server.engine not in ("auto", settings.engine):
        raise EngineError(
            f"Asked for {server.engine.upper()}, but the log of vLLM {settings.vllm_version} shows "
            f"that {settings.engine.upper()} started. The server was stopped."
        )
    for name, effective in vars(settings).items():
        asked = getattr(server, name, None)
        asked = _DTYPE_ALIASES.get(asked, asked) if isinstance(asked, str) else asked
        # vLLM may turn eager mode on by itself, and may pick a faster kernel's name for a scheme.
        free = name == "quantization" or (name == "enforce_eager" and not asked)
        if not free and asked not in (None, "auto") and effective not in (None, asked):
            raise EngineError(
                f"Asked for {name}={asked}, but the log of vLLM {settings.vllm_version} shows "
                f"{name}={effective}. The server was stopped, as its runs would be mislabelled."
            )


def explain_exit(output: str) -> str:
    """The log line that says why a server died, with advice where we have some."""
    text = without_key(_COLOURS.sub("", output))
    # A warning may quote an error that did not happen, or that the server survived.
    failing = re.sub(r"^.*\bWARNING \d\d-\d\d .*", "", text, flags=re.MULTILINE)
    # Ray wraps a replica's error in another, whose message is the traceback.
    # pydantic gives its reason on the next line.
    error = r"\b(?:\w*(?:Error|Exception)|error): (?!Traceback).*(?:\n.*Value error, .*)?"
    errors = re.findall(error, failing)
    # The root cause comes first; the API process then reports only that the engine died.
    too_long = [
        line for line in errors if re.search(r"stored in KV cache|available KV cache", line)
    ]
    cause = next(iter(too_long or errors), None) or "\n".join(text.strip().splitlines()[-5:])
    fits = _find(r"(?:stored in KV cache \(|maximum model length is )(\d+)", cause, int)
    if fits:
        return f"{cause}\nOne sequence does not fit beside the weights. Try max_model_len={fits}."
    if too_long:
        return f"{cause}\nLower max_model_len, or {_more_cache(text)}."
    return cause


def _engine(start: re.Match[str]) -> str:
    """Until 0.7.1 the line names no engine, but only V1 logs it from core.py."""
    if start["engine"]:
        return start["engine"].lower()
    return "v1" if start["from_core"] else "v0"


def _more_cache(text: str) -> str:
    """How to get a larger KV cache from the server that wrote this log."""
    if re.search(r"'kv_cache_memory_bytes': \d", text):
        return "raise kv_cache_memory_bytes"
    version = _find(r"LLM engine \(v(\d+\.\d+\.\d+)", text, str)
    if not (version and Release(version).traits.sizes_cache_after_warmup):
        return "raise gpu_memory_utilization"
    if re.search(r"'gpu_memory_utilization': 0\.", text):
        return "leave gpu_memory_utilization unset: this release then uses the whole card"
    return "use an fp8 KV cache, smaller weights or more GPUs: the whole card is in use"


def _find(pattern: str, text: str, kind: Callable[[str], Any]) -> Any:
    match = re.search(pattern, text)
    return kind(match[1].replace(",", "")) if match else None


def _logged(setting: str, text: str, kind: Callable[[str], Any]) -> Any:
    """From the last line with the newest wording: 0.11.1 and 0.11.2 log a default budget first."""
    for pattern in _LINES[setting]:
        if values := re.findall(pattern, text):
            return kind(values[-1].replace(",", ""))
    return None


def _kv_cache_tokens(text: str, length: int | None) -> int | None:
    if tokens := _logged("kv_cache_tokens", text, int):
        return int(tokens)
    blocks = _logged("kv_cache_blocks", text, int)
    if not blocks:
        return None
    # V0 logs blocks but not their size, which follows from the concurrency on the next line.
    sequences = _find(r"tokens per request: ([\d.]+)x", text, float)
    return int(blocks * (round(sequences * length / blocks) if sequences and length else 16))
