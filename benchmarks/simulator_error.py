"""The simulator's error on the recordings that each GPU's held-out.txt names.

    python benchmarks/simulator_error.py [--write]

A point is one server and load: the mean of its repeats against one simulation.
"""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from tunelab import Run, read_runs
from tunelab.paths import DATA
from tunelab.releases.release import Release
from tunelab.simulator.calibration import features, find_calibration, kinds
from tunelab.simulator.known_error import (
    BETWEEN_KINDS,
    ERRORS,
    METRICS,
    PLAIN,
    engine_name,
    gpu_folders,
    named_in,
    with_errors,
)
from tunelab.simulator.simulated_run import run_of
from tunelab.specs.load import bounds, parts_of
from tunelab.tuner.calibrator import deployment_of

PAGE = DATA.parent / "docs/simulator.md"
LONG_PROMPT = 2048
COLUMNS = {
    "output_throughput": "Throughput",
    "mean_e2el_ms": "Mean E2EL",
    "median_tpot_ms": "Median TPOT",
    "median_ttft_ms": "Median TTFT",
    "p99_itl_ms": "p99 ITL",
}
# For the median error, in percent.
FIRST_TARGETS = {"output_throughput": 5, "mean_e2el_ms": 5, "median_ttft_ms": 15}
LATER_TARGETS = {"output_throughput": 4, "median_tpot_ms": 5, "median_ttft_ms": 10}
KIND_TARGETS = {"output_throughput": 8, "median_tpot_ms": 10, "median_ttft_ms": 25}
UNSEEN_SHAPES = (  # in no fit, on any card
    *("qwen2.5-7b", "qwen2.5-14b", "qwen2.5-32b", "qwen3-8b", "qwen3-32b"),
    *("gpt-oss", "gemma-3-27b"),  # with sliding windows
    *("glm-4.7-flash", "kanana-2-30b-a3b", "probe-latent"),  # with latent attention
    *("qwen3.5-35b-a3b", "qwen3.5-9b"),  # with recurrent layers
)
FIRST_ENGINES = ("0.9.2 V0", "0.9.2 V1", "0.26.0 V1")


def regime(run: Run, simulated_preemptions: float) -> str:
    parts, counted = parts_of(run.load).values(), run.summary()["preemptions"]
    if simulated_preemptions if counted is None else counted:
        return "KV-starved"
    if any(part.rate or part.trace for part in parts):
        return "open loop"
    long = any(bounds(part.input_tokens)[1] >= LONG_PROMPT for part in parts)
    return "long prompts" if long else "closed loop"


def points(folder: Path) -> pd.DataFrame:
    rows = [_point(path, gpu=folder.name) for path in named_in(folder / "held-out.txt")]
    return pd.DataFrame(rows).round(2)


def _point(path: Path, gpu: str) -> dict[str, Any]:
    runs = read_runs(path)
    run, about = runs[0], runs[0].provenance
    assert run.server and about.settings
    version = about.settings.vllm_version
    # Not `simulate`, which quotes the very table that this writes.
    card, fitted = find_calibration(gpu, about.settings.engine, Release(version))
    config = deployment_of(run, card)
    predicted = run_of(config, fitted.constants, run.load).summary()
    recorded = runs.summary(*METRICS).iloc[0]
    row = {
        "engine": engine_name(version, about.settings.engine),
        "regime": regime(run, predicted["preemptions"]),
        "model": about.model,
        "file": path.relative_to(DATA.parent).as_posix(),
    }
    for name in METRICS:
        row |= {f"recorded_{name}": recorded[name], f"simulated_{name}": predicted[name]}
    # The error that a result quotes for its kind is from unseen shapes, in formats that we fitted.
    covered = set(features(config)) <= {*fitted.covers, *kinds(config)}
    quoted = not kinds(config) or (covered and about.model.startswith(UNSEEN_SHAPES))
    return row | {"kinds": BETWEEN_KINDS.join(kinds(config)) or PLAIN, "quoted": quoted}


def report(by_gpu: dict[str, pd.DataFrame]) -> str:
    """For plain dense models, in Markdown: the errors, and then each missed target."""
    lines = [f"| GPU and engine | Runs | Loads | {' | '.join(COLUMNS.values())} |"]
    lines.append("|---|---|--:|" + "--:|" * len(COLUMNS))
    misses: list[str] = []
    for gpu, whole in by_gpu.items():
        table = whole[whole.kinds == PLAIN]
        for engine in sorted(set(table.engine), reverse=True):
            name, errors = f"{gpu.upper()}, {engine}", with_errors(table[table.engine == engine])
            lines += [f"| {name} | {row} |" for row in _by_regime(errors)]
            for runs, rows in _judged(engine, errors).items():
                targets = FIRST_TARGETS if engine in FIRST_ENGINES else LATER_TARGETS
                if missed := "; ".join(missed_targets(targets, rows)):
                    misses.append(f"{name}, {runs}: {missed}")
    return _with_verdict(lines, misses)


def report_on_kinds(by_gpu: dict[str, pd.DataFrame]) -> str:
    """The same for other layers and for speculation: by kind over unseen shapes, and by model."""
    lines = [f"| Kind or model | GPU | Loads | {' | '.join(COLUMNS.values())} |"]
    lines.append("|---|---|--:|" + "--:|" * len(COLUMNS))
    misses: list[str] = []
    for gpu, table in by_gpu.items():
        errors = with_errors(table[table.kinds != PLAIN])
        unseen = _subsets(errors)["unseen shape"]
        each_kind = unseen.assign(kind=unseen.kinds.str.split(BETWEEN_KINDS)).explode("kind")
        for kind, rows in each_kind.groupby("kind"):
            lines.append(f"| **{str(kind).capitalize()}** | {gpu.upper()} | {_cells(rows)} |")
            if missed := "; ".join(missed_targets(KIND_TARGETS, rows)):
                misses.append(f"{gpu.upper()}, {kind}: {missed}")
        for model, rows in errors.groupby("model"):
            seen = "" if str(model).startswith(UNSEEN_SHAPES) else " (a fitted shape)"
            lines.append(f"| {model}{seen} | {gpu.upper()} | {_cells(rows)} |")
    return _with_verdict(lines, misses)


def _with_verdict(lines: list[str], misses: list[str]) -> str:
    verdict = ["Missed targets:", "", *(f"- {miss}." for miss in misses)]
    return "\n".join([*lines, "", *(verdict if misses else ["Every target is met."])])


def _subsets(errors: pd.DataFrame) -> dict[str, pd.DataFrame]:
    unseen = errors[errors.model.str.startswith(UNSEEN_SHAPES)]
    four_bit = unseen[unseen.model.str.contains("awq")]
    return {"all": errors, "unseen shape": unseen, "unseen shape, 4-bit": four_bit}


def _judged(engine: str, errors: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The rows of the table that must meet the targets."""
    return {"all": errors} if engine in FIRST_ENGINES else _subsets(errors)


def _by_regime(errors: pd.DataFrame) -> Iterator[str]:
    subsets = (rows.assign(regime=name) for name, rows in _subsets(errors).items())
    stacked = pd.concat([errors, *subsets])
    ordered = stacked.sort_values("regime", key=lambda names: names.str.lower())
    for name, rows in ordered.groupby("regime", sort=False):
        yield f"{name} | {_cells(rows)}"


def _cells(rows: pd.DataFrame) -> str:
    """The count, and each metric's median and worst error in percent."""
    sizes = (rows[f"error_{metric}"].abs() for metric in COLUMNS)
    return " | ".join([str(len(rows)), *(f"{s.median():.1f} / {s.max():.0f}" for s in sizes)])


def missed_targets(targets: dict[str, int], errors: pd.DataFrame) -> Iterator[str]:
    for metric, target in targets.items():
        if (median := errors[f"error_{metric}"].abs().median()) > target:
            yield f"{COLUMNS[metric]} is {median:.1f}% off, against {target}%"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help=f"save {ERRORS}, and {PAGE.name}")
    tables = {folder: points(folder) for folder in gpu_folders()}
    by_gpu = {folder.name: table for folder, table in tables.items()}
    texts = {"GPU and engine": report(by_gpu), "Kind or model": report_on_kinds(by_gpu)}
    if parser.parse_args().write:
        for folder, table in tables.items():
            table.to_csv(folder / ERRORS, index=False)
        page = PAGE.read_text("utf-8")
        for heading, text in texts.items():
            page = re.sub(rf"\| {heading} \|.*\n(\|.*\n)*\n.*(\n(\n- .*)+)?", text, page)
        PAGE.write_text(page, encoding="utf-8")
    print(*texts.values(), sep="\n\n")


if __name__ == "__main__":
    main()
