"""`tunelab bench` and `tunelab show`."""

import json
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tunelab.errors import FileError, SettingsError
from tunelab.specs.load import Length, Load

if TYPE_CHECKING:
    from tunelab.results.run import Run

Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
_LATENCIES = ("ttft", "tpot", "itl", "e2el")
_STATISTICS = ("mean", "median", "p95", "p99")


def bench(
    url: Annotated[str, typer.Option(help="The server's base URL, with or without /v1.")],
    input_tokens: Annotated[
        str, typer.Option(help="Prompt length, prefix included: N or MIN:MAX.")
    ],
    output_tokens: Annotated[str, typer.Option(help="Reply length: N or MIN:MAX.")],
    requests: Annotated[int, typer.Option(help="How many requests to measure.")],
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
    load = Load(
        _length("--input-tokens", input_tokens),
        _length("--output-tokens", output_tokens),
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

    from tunelab.client.endpoint import Endpoint
    from tunelab.client.runner import measure
    from tunelab.results.storage import write_runs

    caption = "Measuring" if sys.stderr.isatty() else None
    run = measure(Endpoint.parse(url), load, model=model, progress=caption)
    print(json.dumps(_as_json(run), indent=2) if as_json else _as_text(run))
    if out:
        write_runs(out, [run])
    raise typer.Exit(0 if run.summary()["completed"] else 1)


def show(
    files: Annotated[list[Path], typer.Argument(help="Result files or recordings.")],
    as_json: Json = False,
) -> None:
    """Summarise saved runs. With --json: a list, one summary per run."""
    from tunelab.results.storage import read_runs

    runs = [run for file in files for run in read_runs(file)]
    if as_json:
        print(json.dumps([_as_json(run) for run in runs], indent=2))
    else:
        print("\n\n".join(map(_as_text, runs)))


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


def _as_json(run: "Run") -> dict[str, Any]:
    from dataclasses import asdict

    about = {"label": run.label, "load": repr(run.load), "provenance": asdict(run.provenance)}
    return run.summary() | about


def _as_text(run: "Run") -> str:
    summary = run.summary()

    def cell(key: str) -> str:
        return f"{'-' if summary[key] is None else format(summary[key], '.2f'):>11}"

    lines = [
        f"{run.label} [{run.provenance}]",
        repr(run.load),
        f"{summary['completed']} completed, {summary['failed']} failed in "
        f"{summary['duration']:.2f} s: {summary['request_throughput']:.2f} requests/s, "
        f"{summary['output_throughput']:.1f} output tokens/s",
        "(ms)" + "".join(f"{name:>11}" for name in _STATISTICS),
        *(
            f"{name.upper():<4}" + "".join(cell(f"{stat}_{name}_ms") for stat in _STATISTICS)
            for name in _LATENCIES
        ),
        *(f"Warning: {warning}" for warning in summary["warnings"]),
    ]
    # A server's words must not reach the terminal as control codes.
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)
