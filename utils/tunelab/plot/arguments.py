"""Checks on what a figure is given, so that a slip gets one message and no traceback."""

import pandas as pd

from tunelab.errors import SettingsError
from tunelab.results.run import Run
from tunelab.results.runs import Runs, as_runs, check_name, one_run
from tunelab.specs.values import one_of, wrong_kind


def some_runs(given: object) -> Runs:
    runs = as_runs(given)
    runs.check_any()
    return runs


def timed_runs(given: object) -> Runs:
    """Runs that have each request's times, which another tool's summary has not."""
    runs = some_runs(given)
    for run in runs:
        if run.reported is not None:
            raise SettingsError(
                f"{run.label} comes from {run.provenance.tool}, so it has no table of requests to "
                "draw. Its summary can be drawn with plot.bars or plot.latency_curve."
            )
    return runs


def timed_run(given: object) -> Run:
    return one_run(timed_runs(given))


def check_table(table: object, maker: str, *columns: str) -> None:
    """`maker` names the function whose tables have these columns, and their line of origin."""
    if not isinstance(table, pd.DataFrame) or "origin" not in table.attrs:
        raise wrong_kind(f"a table from {maker}", table)
    for column in columns:
        check_name("a column", column)
        one_of(f"A column of a table from {maker}", column, tuple(table.columns))
