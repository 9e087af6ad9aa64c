"""`tunelab bench` and `tunelab show`."""

import json
import os
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from tunelab.errors import FileError, SettingsError
from tunelab.specs.load import Length, Load

Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


def bench(
    url: Annotated[str, typer.Option(help="The server's base URL, with or without /v1.")],
    input_tokens: Annotated[str | None, typer.Option(help="With the prefix: N or MIN:MAX.")] = None,
    output_tokens: Annotated[str | None, typer.Option(help="Reply length: N or MIN:MAX.")] = None,
    requests: Annotated[int | None, typer.Option(help="How many requests to measure.")] = None,
    trace: Annotated[Path | None, typer.Option(help="Replay this file instead.")] = None,
    trace_start: Annotated[float, typer.Option(help="Seconds into the trace to begin at.")] = 0,
    trace_seconds: Annotated[float | None, typer.Option(help="How much of it to replay.")] = None,
    trace_speed: Annotated[float, typer.Option(help="2 replays it twice as fast.")] = 1,
    model: Annotated[str | None, typer.Option(help="Default: the server's first model.")] = None,
    api: Annotated[str, typer.Option(help="completions or chat.")] = "completions",
    prefix_tokens: Annotated[int, typer.Option(help="Opening that all prompts share.")] = 0,
    concurrency: Annotated[int | None, typer.Option(help="Most requests open at once.")] = None,
    rate: Annotated[float | None, typer.Option(help="Poisson arrivals per second.")] = None,
    warmup: Annotated[int, typer.Option(help="Unmeasured requests sent first.")] = 1,
    seed: Annotated[int, typer.Option(help="Fixes lengths and arrivals, not prompts.")] = 0,
    timeout: Annotated[float, typer.Option(help="Seconds that one request may take.")] = 600,
    out: Annotated[Path | None, typer.Option(help="Save every request, as Parquet.")] = None,
    as_json: Json = False,
) -> None:
    """Measure a running server once. Exits 1 if no request completes.

    An API key is read from VLLM_API_KEY or OPENAI_API_KEY.
    """
    if trace and not (input_tokens or output_tokens):
        from tunelab.traces.reading import read_trace

        shape = read_trace(trace, start=trace_start, seconds=trace_seconds, speed=trace_speed)
    elif trace or not (input_tokens and output_tokens) or requests is None:
        raise SettingsError("Give --input-tokens, --output-tokens and --requests, or else --trace.")
    elif (trace_start, trace_seconds, trace_speed) != (0, None, 1):
        raise SettingsError("--trace-start, --trace-seconds and --trace-speed need --trace.")
    else:
        shape = Load(
            _length("--input-tokens", input_tokens), _length("--output-tokens", output_tokens)
        )
    load = shape.replace(
        requests=requests,
        concurrency=concurrency,
        rate=rate,
        prefix_tokens=prefix_tokens,
        warmup=warmup,
        seed=seed,
        api=api,
        timeout=timeout,
    )
    if out:
        _check_writable(out)

    from tunelab.cli.summaries import run_as_json, run_as_text
    from tunelab.client.endpoint import Endpoint
    from tunelab.client.runner import measure
    from tunelab.results.storage import write_runs

    caption = "Measuring" if sys.stderr.isatty() else None
    run = measure(Endpoint.parse(url), load, model=model, progress=caption)
    print(json.dumps(run_as_json(run), indent=2) if as_json else run_as_text(run))
    if out:
        write_runs(out, [run])
    raise typer.Exit(0 if run.summary()["completed"] else 1)


def show(
    files: Annotated[list[Path], typer.Argument(help="Result files, recordings or traces.")],
    as_json: Json = False,
) -> None:
    """Summarise saved runs and traces. With --json: a list, one summary for each."""
    from tunelab.cli.summaries import run_as_json, run_as_text, trace_as_json, trace_as_text
    from tunelab.results.storage import is_parquet, read_runs
    from tunelab.traces.reading import open_trace

    shown = []
    for file in files:
        if is_parquet(file):
            shown += [(run_as_json(run), run_as_text(run)) for run in read_runs(file)]
        else:
            trace = open_trace(file)
            shown.append((trace_as_json(trace), trace_as_text(trace)))
    summaries, texts = zip(*shown, strict=True) if shown else ((), ())
    print(json.dumps(summaries, indent=2) if as_json else "\n\n".join(texts))


def _length(option: str, text: str) -> Length:
    if not (match := re.fullmatch(r"\s*(\d{1,12})(?::(\d{1,12}))?\s*", text)):
        raise SettingsError(
            f"{option} takes a number like 512 or a range like 128:512, not {text!r}."
        )
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])


def _check_writable(path: Path) -> None:
    """Before the measurement, so that a long run is not lost to a typing mistake."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir():
        raise FileError(f"--out names a file, and {path} is a folder.")
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise FileError(f"Cannot write {path}: {folder} is not a folder that you can write to.")
