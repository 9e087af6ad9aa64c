"""The simulator's error on the recordings that were kept out of its fit.

data/calibration has a folder for each GPU that we have measured, by its short name.
"""

from __future__ import annotations

import csv
from functools import cache
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING

from tunelab.paths import CALIBRATION, DATA
from tunelab.specs.gpus import DEFAULT_GPU, find_gpu

if TYPE_CHECKING:
    import pandas as pd

METRICS = ("output_throughput", "mean_e2el_ms", "median_ttft_ms", "p99_itl_ms", "median_tpot_ms")
ERRORS = "held-out.csv"  # written by benchmarks/simulator_error.py
PLAIN, BETWEEN_KINDS = "plain", "; "  # in its column of kinds


def gpu_folders() -> list[Path]:
    return sorted(path for path in CALIBRATION.iterdir() if path.is_dir())


def named_in(listing: Path) -> list[Path]:
    """The recordings of a list such as fit.txt or held-out.txt."""
    lines = listing.read_text(encoding="utf-8").splitlines()
    return [DATA.parent / line for line in lines if not line.startswith("#")]


def held_out() -> pd.DataFrame:
    """One row per plain dense server and load: each metric recorded, simulated, and its error."""
    import pandas as pd  # the simulator's core does without it

    table = pd.read_csv(_errors_file(DEFAULT_GPU))
    return with_errors(table[table.kinds == PLAIN].reset_index(drop=True))


def _errors_file(gpu: str) -> Path:
    return next(each for each in gpu_folders() if find_gpu(each.name) == find_gpu(gpu)) / ERRORS


def with_errors(table: pd.DataFrame) -> pd.DataFrame:
    ratios = {name: table[f"simulated_{name}"] / table[f"recorded_{name}"] for name in METRICS}
    return table.assign(**{f"error_{name}": 100 * (ratio - 1) for name, ratio in ratios.items()})


def engine_name(vllm_version: str, engine: str) -> str:
    return f"{vllm_version} {engine.upper()}"


@cache
def errors_of_like_runs(
    gpu: str, vllm_version: str, engine: str, kinds: tuple[str, ...]
) -> dict[str, list[float]]:
    """By metric, the absolute errors in percent on the runs that have all these kinds.

    With no kinds, on those of plain dense models. Empty if we have no such run.
    """
    table = csv.DictReader(_errors_file(gpu).read_text(encoding="utf-8").splitlines())
    errors: dict[str, list[float]] = {}
    for row in table:
        alike = set(kinds or [PLAIN]) <= set(row["kinds"].split(BETWEEN_KINDS))
        same_engine = row["engine"] == engine_name(vllm_version, engine)
        if not (alike and same_engine and row["quoted"] == "True"):
            continue
        for name in METRICS:
            if recorded := row[f"recorded_{name}"]:
                ratio = float(row[f"simulated_{name}"]) / float(recorded)
                errors.setdefault(name, []).append(100 * abs(ratio - 1))
    return errors


def in_words(errors: dict[str, list[float]]) -> str:
    throughput, e2el, ttft = (median(errors[name]) for name in METRICS[:3])
    return f"median error {throughput:.0f}% on throughput, {e2el:.0f}% on E2EL, {ttft:.0f}% on TTFT"
