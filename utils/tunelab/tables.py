"""Tables that ship with the course. Each has an `origin` column, and `attrs["origin"]` in full."""

import json
import tomllib
from pathlib import Path

import pandas as pd

from tunelab.paths import DATA
from tunelab.predict.known_error import held_out
from tunelab.specs.values import one_of

__all__ = ["client_comparison", "published", "simulator_errors", "trace_file"]


def published(name: str) -> pd.DataFrame:
    """Someone else's figures, as they gave them; `attrs` also holds `source` and `not_stated`."""
    files = {path.stem: path for path in sorted((DATA / "published").glob("*.toml"))}
    one_of("name", name, tuple(files))
    claim = tomllib.loads(files[name].read_text(encoding="utf-8"))
    table = pd.DataFrame(claim["rows"], columns=claim["columns"]).assign(origin="published")
    table.attrs = {
        "origin": f"published: {claim['publisher']}, {claim['setup']}",
        "source": claim["source"],
        "not_stated": claim["not_stated"],
    }
    return table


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


def trace_file(name: str) -> Path:
    """A published trace, for `read_trace`. Its source and licence are in the same folder."""
    files = {path.stem: path for path in sorted((DATA / "traces").glob("*.csv"))}
    one_of("name", name, tuple(files))
    return files[name]
