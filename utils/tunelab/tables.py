"""Tables that ship with the course. Each has an `origin` column, and `attrs["origin"]` in full."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from tunelab.course.workloads import all_workloads
from tunelab.ledger.entries import entries
from tunelab.ledger.sources import read_source, shipped
from tunelab.paths import DATA
from tunelab.releases.release import Release
from tunelab.releases.table import DEFAULT_VERSION
from tunelab.simulator.known_error import held_out
from tunelab.specs.values import one_of

__all__ = [
    "client_comparison",
    "defaults",
    "ledger",
    "published",
    "simulator_errors",
    "trace_file",
    "workloads",
]


def defaults(*vllm_versions: str | None) -> pd.DataFrame:
    """Some of vLLM's defaults on a GPU, a row for each release. None stands for 0.9.2."""
    releases = [Release(version or DEFAULT_VERSION) for version in vllm_versions or [None]]
    names = ("gpu_memory_utilization", "block_size", "async_scheduling")
    rows = {each.version: {name: getattr(each.traits, name) for name in names} for each in releases}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("vllm_version")
    table = table.assign(origin="published")
    table.attrs = {"origin": "published: the source of each release"}
    return table


def published(name: str, **where: Any) -> pd.DataFrame:
    """Someone else's figures, as they gave them; `attrs` also holds `source` and `not_stated`.

    `where` keeps the rows with those values, as in `gpu="H100"`. A list allows several values.
    """
    source = read_source(_claim_file(name))
    for column in where:
        one_of("A column", column, tuple(source.columns))
    table = pd.DataFrame(source.select(where), columns=source.columns).assign(origin="published")
    table.attrs = {
        "origin": f"published: {source.publisher}, {source.setup}",
        "source": source.source,
        "not_stated": source.not_stated,
    }
    return table


def ledger(name: str) -> pd.DataFrame:
    """One source's claims beside our recordings, a row for each point. `origin` is of ours.

    A source with runs on several GPUs also gets a column `simulated`, which earns no verdict.
    """
    rows = [
        {"claim": entry.claim, **vars(point), "at": ", ".join(map(str, point.at.values()))}
        | {"verdict": entry.verdict, "origin": entry.origin or "no recording"}
        for entry in entries([_claim_file(name)])
        for point in entry.points
    ]
    numbers = dict.fromkeys(("ours", "low", "high", "simulated"), float)
    table = pd.DataFrame(rows).astype(numbers).set_index(["claim", "at"])
    return table if table.simulated.notna().any() else table.drop(columns="simulated")


def _claim_file(name: str) -> Path:
    one_of("name", name, tuple(shipped()))
    return shipped()[name]


def client_comparison(*, habits: bool = False) -> pd.DataFrame:
    """Our client and `vllm bench serve`, taking turns on one H100 server: one row per run.

    `habits` gives the comparison on a second machine, in which our client also ran with the
    other's habits, and the server's own TTFT and E2EL were read.
    """
    name = "client_habits.json" if habits else "client_comparison.json"
    saved = json.loads((DATA / name).read_bytes())
    table = pd.DataFrame(saved["runs"]).assign(origin="recorded")
    table.attrs = {"origin": saved["about"].replace("measured:", "recorded:")}
    return table


def simulator_errors() -> pd.DataFrame:
    """The simulator beside the H100 recordings that were kept out of its fit: one row per load."""
    table = held_out().assign(origin="recorded, simulated")
    table.attrs = {"origin": "simulated, against recorded: H100 80GB HBM3, random weights"}
    return table


def workloads() -> pd.DataFrame:
    """The named workloads. A value is assumed unless the column `sourced` names it."""
    shown = ("input_tokens", "prefix_tokens", "output_tokens", "turns", "images")
    rows = {
        each.name: {name: getattr(each.load, name) for name in shown}
        | {"ttft_ms": each.goal.ttft_ms, "tpot_ms": each.goal.tpot_ms}
        | {"sourced": "; ".join(each.sources), "origin": "assumed"}
        for each in all_workloads()
    }
    table = pd.DataFrame.from_dict(rows, orient="index")
    table.attrs = {"origin": "assumed, where no source is named"}
    return table


def trace_file(name: str) -> Path:
    """A published trace, for `read_trace`. Its source and licence are in the same folder."""
    files = {path.stem: path for path in sorted((DATA / "traces").glob("*.csv"))}
    one_of("name", name, tuple(files))
    return files[name]
