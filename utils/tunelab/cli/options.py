"""Options that several commands share: a load, a server's flags, and output."""

import functools
import inspect
import re
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from tunelab.errors import SettingsError
from tunelab.releases.commands import flag_for
from tunelab.releases.reading import read_command
from tunelab.releases.settings import model_length, size
from tunelab.specs.load import Length, Load
from tunelab.specs.server import Server, as_written
from tunelab.specs.values import user_path


def _file(help_text: str) -> Any:
    """A shell leaves the ~ of --out=~/runs.parquet as it is."""
    return Option(parser=user_path, metavar="PATH", help=help_text)


Json = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
Out = Annotated[Path | None, _file("Save every request, as Parquet.")]
WorkloadName = Annotated[str | None, Option(help="A named application's traffic, such as ChatQnA.")]
Export = Annotated[Path | None, _file("Also write a .csv or .json file.")]
_Command = Callable[..., Any]
_SIZES = ("max_num_batched_tokens", "kv_cache_memory_bytes", "long_prefill_token_threshold")


def using(**groups: Callable[..., Any]) -> Callable[[_Command], _Command]:
    """`@using(load=load_options)` gives a command those options, and `load` their result."""

    def decorate(command: _Command) -> _Command:
        names = {key: inspect.signature(group).parameters for key, group in groups.items()}
        own = [p for p in inspect.signature(command).parameters.values() if p.name not in groups]
        shared = [parameter for each in names.values() for parameter in each.values()]

        @functools.wraps(command)
        def call(**given: Any) -> Any:
            built = {k: group(**{n: given[n] for n in names[k]}) for k, group in groups.items()}
            return command(**{each.name: given[each.name] for each in own}, **built)

        distinct = {each.name: each for each in (*own, *shared)}.values()
        every = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in distinct]
        vars(call)["__signature__"] = inspect.Signature(every)
        call.__annotations__ = {each.name: each.annotation for each in every}
        return call

    return decorate


def trace_options(
    trace_start: Annotated[float, Option(help="Seconds into the trace to begin at.")] = 0,
    trace_seconds: Annotated[float | None, Option(help="How much of it to take.")] = None,
    trace_speed: Annotated[float, Option(help="2 replays it twice as fast.")] = 1,
    trace_columns: Annotated[
        str | None, Option(help="Its columns, by name: TIME, or TIME,INPUT,OUTPUT.")
    ] = None,
    trace_time_unit: Annotated[
        str | None, Option(help="s, ms, us, ns or days; for dates, day-first or month-first.")
    ] = None,
    trace_block_tokens: Annotated[
        int | None, Option(help="Tokens that one of its hash ids stands for.")
    ] = None,
) -> dict[str, Any]:
    """Those that were given, as arguments of `read_trace`."""
    given = {
        "start": trace_start or None,
        "seconds": trace_seconds,
        "speed": None if trace_speed == 1 else trace_speed,
        "columns": trace_columns,
        "time_unit": trace_time_unit,
        "block_tokens": trace_block_tokens,
    }
    return {name: value for name, value in given.items() if value is not None}


def trace_flags(reading: dict[str, Any]) -> str:
    return " and ".join(flag_for(f"trace_{name}") for name in reading)


@using(reading=trace_options)
def load_options(
    reading: dict[str, Any],
    input_tokens: Annotated[str | None, Option(help="With the prefix: N or MIN:MAX.")] = None,
    output_tokens: Annotated[str | None, Option(help="Reply length: N or MIN:MAX.")] = None,
    requests: Annotated[int | None, Option(help="How many requests to measure.")] = None,
    workload: WorkloadName = None,
    trace: Annotated[Path | None, _file("Replay this file instead.")] = None,
    prefix_tokens: Annotated[int | None, Option(help="Opening that all prompts share.")] = None,
    concurrency: Annotated[int | None, Option(help="Most requests open at once.")] = None,
    rate: Annotated[float | None, Option(help="Poisson arrivals per second.")] = None,
    warmup: Annotated[int, Option(help="Unmeasured requests sent first.")] = 1,
    seed: Annotated[int, Option(help="Fixes lengths and arrivals, not prompts.")] = 0,
) -> Load:
    if reading and not trace:
        raise SettingsError(f"Give --trace with {trace_flags(reading)}.")
    if trace and not (input_tokens or output_tokens or workload):
        shape = _replay(trace, reading)
    elif workload and not (input_tokens or output_tokens or trace):
        from tunelab.course import workloads

        shape = workloads.workload(workload).load
    elif trace or workload or not (input_tokens and output_tokens) or requests is None:
        raise SettingsError(
            "Give --input-tokens, --output-tokens and --requests, or else --trace or --workload."
        )
    else:
        shape = Load(
            length("--input-tokens", input_tokens), length("--output-tokens", output_tokens)
        )
    return shape.replace(
        requests=requests,
        concurrency=concurrency,
        rate=rate,
        prefix_tokens=shape.prefix_tokens if prefix_tokens is None else prefix_tokens,
        warmup=warmup,
        seed=seed,
    )


def _replay(path: Path, reading: dict[str, Any]) -> Load:
    """Says how the trace was read before any work is done on it, and apart from any JSON."""
    from tunelab.cli.trace_summaries import trace_as_text
    from tunelab.formats.traces import read_trace

    with warnings.catch_warnings(action="ignore"):  # the text has them
        load = read_trace(path, **reading)
    assert load.trace
    print(trace_as_text(load.trace), end="\n\n", file=sys.stderr)
    return load


@dataclass(frozen=True)
class GivenServer:
    server: Server
    notes: tuple[str, ...]  # of what its command had, and a `Server` cannot hold


def _size(help_text: str) -> Any:
    return Option(metavar="SIZE", help=help_text)


def server_options(
    model: Annotated[
        str | None, Option(help="A built-in name such as llama-3.1-8b, or a config.json.")
    ] = None,
    command: Annotated[
        str | None, Option(help="A `vllm serve` or `docker run` command, in place of --model.")
    ] = None,
    config: Annotated[Path | None, _file("A YAML file for `vllm serve --config`.")] = None,
    engine: Annotated[str | None, Option(help="v0 or v1. Default: v1.")] = None,
    tensor_parallel_size: Annotated[int | None, Option(help="GPUs that share the model.")] = None,
    data_parallel_size: Annotated[int | None, Option(help="Engines in one server.")] = None,
    max_model_len: Annotated[str | None, _size("Longest prompt plus reply, such as 32K.")] = None,
    max_num_seqs: Annotated[int | None, Option(help="Most requests in a step.")] = None,
    max_num_batched_tokens: Annotated[str | None, _size("Most tokens in a step.")] = None,
    enable_chunked_prefill: Annotated[bool | None, Option(help="Split long prompts.")] = None,
    enable_prefix_caching: Annotated[bool | None, Option(help="Reuse shared openings.")] = None,
    gpu_memory_utilization: Annotated[float | None, Option(help="Share of the card.")] = None,
    num_gpu_blocks_override: Annotated[int | None, Option(help="How many KV blocks.")] = None,
    kv_cache_memory_bytes: Annotated[str | None, _size("The KV cache, such as 20G.")] = None,
    kv_offloading_size: Annotated[
        float | None, Option(help="GiB of CPU memory that keep KV blocks.")
    ] = None,
    block_size: Annotated[int | None, Option(help="Tokens in a KV block.")] = None,
    long_prefill_token_threshold: Annotated[
        str | None, _size("Most tokens that one prompt takes from a step.")
    ] = None,
    async_scheduling: Annotated[bool | None, Option(help="Prepare a step while one runs.")] = None,
    quantization: Annotated[str | None, Option(help="fp8, awq, gptq, mxfp4 or nvfp4.")] = None,
    kv_cache_dtype: Annotated[str | None, Option(help="auto or fp8.")] = None,
    enforce_eager: Annotated[bool | None, Option(help="No CUDA graphs.")] = None,
    max_cudagraph_capture_size: Annotated[
        int | None, Option(help="Most tokens in a step that a CUDA graph holds.")
    ] = None,
    stream_interval: Annotated[int | None, Option(help="Tokens in each streamed chunk.")] = None,
    enable_expert_parallel: Annotated[bool | None, Option(help="Deal out whole experts.")] = None,
    moe_routing: Annotated[
        float | None, Option(help="Share of the experts that tokens keep to. Default: 1.")
    ] = None,
    speculative_config: Annotated[str | None, Option(help="vLLM's JSON.")] = None,
) -> GivenServer:
    """A flag that is given here wins over the command's, as the command's does over the file's."""
    given = {name: value for name, value in locals().items() if value is not None}
    flags = {
        name: _setting(name, value)
        for name, value in given.items()
        if name not in ("command", "config")
    }
    if command is None and config is None:
        if model is None:
            raise SettingsError('Give --model, or --command "vllm serve ...", or --config FILE.')
        return GivenServer(Server(**flags), ())
    if command is not None and model is not None:
        raise SettingsError("--command names its own model, so leave out --model.")
    only_a_file = ["vllm", "serve"] if model is None else ["vllm", "serve", f"--model={model}"]
    reading = read_command(only_a_file if command is None else command, config)
    return GivenServer(as_written(reading, **flags), reading.notes)


def _setting(name: str, value: Any) -> Any:
    if name == "engine":
        return value.lower()
    if name == "max_model_len":
        return model_length(value)
    return size(flag_for(name), value) if name in _SIZES else value


def length(option: str, text: str) -> Length:
    if not (match := re.fullmatch(r"\s*(\d{1,12})(?::(\d{1,12}))?\s*", text)):
        raise SettingsError(
            f"{option} takes a number like 512 or a range like 128:512, not {text!r}."
        )
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])
