"""Figures of summary statistics: each point is a mean over repeats, with its 95% interval."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tunelab.errors import SettingsError
from tunelab.plot.alt_text import short_number
from tunelab.plot.arguments import check_table, some_runs
from tunelab.plot.labels import label_points
from tunelab.plot.lines import Line, line_of_servers, lines_along, varied_field
from tunelab.plot.style import (
    GREY,
    axes_or_new,
    axis_name,
    cite,
    is_simulated,
    literal,
    looks,
    point_name,
    value_name,
)
from tunelab.results.runs import Runs, check_name

_INTERVALS = "Error bars: 95% intervals over repeats."
_HOLLOW = "Hollow marks are simulated."
_SIMULATED: dict[str, Any] = {"ls": "--", "mfc": "white"}
_TICK_ROOM = 0.08  # of the axis, for one number


def latency_curve(runs: Runs, y: str = "mean_e2el_ms", *, ax: Axes | None = None) -> Axes:
    """Latency against throughput, one line per server. Lower and further right is better."""
    runs = _having(runs, y)
    ax, varied = axes_or_new(ax), varied_field(runs)
    places: dict[str, tuple[float, float]] = {}
    for line in lines_along(runs, varied):
        xs, ys = _draw(ax, line, "output_throughput", y)
        for value, at in zip(line.values, zip(xs, ys, strict=True), strict=True):
            if value is not None:
                places.setdefault(value_name(value), at)  # once, on the first line that has it
    if places:
        label_points(ax, places.items(), side="left")
        _key(ax, str(varied))
    ax.legend()
    return _finish(ax, runs, "output_throughput", y)


def sweep(runs: Runs, x: str, y: str, *, ax: Axes | None = None) -> Axes:
    """A metric against the `Load` field that was varied, one line per server."""
    runs = _having(runs, y)
    check_name("a field of Load, as x", x)
    if not all(isinstance(getattr(run.load, x, None), int | float) for run in runs):
        raise SettingsError(f"x must be a field of Load that every run sets, not {x!r}.")
    ax = axes_or_new(ax)
    for line in lines_along(runs, x):
        ys, spread = _mean_and_spread(line.runs, y)
        _join(ax, line, np.array(line.values), ys, yerr=spread, capsize=3)
    _mark_points(ax, x, (getattr(run.load, x) for run in runs))
    ax.legend()
    return _finish(ax, runs, x, y)


def trade_off(runs: Runs, x: str, y: str, *, ax: Axes | None = None) -> Axes:
    """One metric against another, with one named point per server, joined in their order.

    Servers that are named by one number, such as "budget=512", are joined in its order.
    """
    runs = _having(runs, x, y)
    ax, (setting, line) = axes_or_new(ax), line_of_servers(runs)
    xs, ys = _draw(ax, line, x, y)
    label_points(ax, zip(line.values, zip(xs, ys, strict=True), strict=True), side="right")
    if setting:
        _key(ax, setting)
    ax.margins(0.12)
    _finish(ax, runs, x, y).set_xlim(left=0)
    return ax


def bars(runs: Runs, metric: str, *, ax: Axes | None = None) -> Axes:
    """One bar per point."""
    runs = _having(runs, metric)
    ax = axes_or_new(ax)
    points = [point for point, _ in runs._points()]
    colours = looks(point["server"] for point in points)
    names = [point_name(p) for p in points]
    means, spread = _mean_and_spread(runs, metric)
    shades = [colours[point["server"]]["color"] for point in points]
    errors = None if np.isnan(spread).all() else spread
    drawn = ax.barh(range(len(names)), means, 0.6, xerr=errors, color=shades, capsize=3)
    for bar, (_, repeats) in zip(drawn, runs._points(), strict=True):
        if is_simulated(repeats[0]):
            bar.set(edgecolor=bar.get_facecolor(), facecolor="white", hatch="//")
    for row, (mean, reach) in enumerate(zip(means, np.nan_to_num(spread), strict=True)):
        end = (mean + reach, row)
        ax.annotate(short_number(mean), end, (4, 0), textcoords="offset points", va="center")
    ax.set_yticks(range(len(names)), [literal(name) for name in names])
    ax.yaxis.set_inverted(True)
    ax.margins(x=0.12)
    ax.set_xlim(left=0)  # a wide interval may reach below it
    ax.grid(axis="y", visible=False)
    ax.set_xlabel(axis_name(metric))
    _cite(ax, runs)
    return ax


def published(
    table: pd.DataFrame,
    x: str,
    y: str,
    *,
    by: str,
    simulated: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A table from `tables.published`, one line per value of `by`, dotted as it is not ours.

    `simulated` names a column of predictions for `y`, to draw beside it.
    """
    check_table(table, "tables.published", x, y, by, y if simulated is None else simulated)
    if table.empty:
        raise SettingsError("The published table has no rows left to draw. Select more of it.")
    ax, styles = axes_or_new(ax), looks(map(str, table[by]))
    for name, rows in table.groupby(by, sort=False):
        ax.plot(rows[x], rows[y], ls=":", label=literal(name), **styles[str(name)])
        if simulated:
            ax.plot(rows[x], rows[simulated], **styles[str(name)] | _SIMULATED)
    ax.set(xlabel=axis_name(x), ylabel=axis_name(y))
    _mark_points(ax, x, table[x])
    headroom = 1.15 + 0.15 * math.ceil(len(styles) / 3)  # for the legend's rows
    ax.update_datalim([(1, headroom * table[[y, simulated or y]].to_numpy().max())], updatex=False)
    _from_zero(ax)
    ax.legend(title=by, ncols=3, loc="upper right", columnspacing=1, title_fontsize=9)
    cite(ax, table.attrs["origin"])
    if simulated:
        cite(ax, _HOLLOW)
    return ax


def _having(given: object, *metrics: str) -> Runs:
    runs = some_runs(given)
    for metric in metrics:
        if runs.interval(metric)["mean"].isna().all():
            raise SettingsError(
                f"None of these runs has a {metric} to draw. A latency needs a completed request, "
                "and TPOT and ITL need replies of two or more tokens."
            )
    return runs


def _mark_points(ax: Axes, x: str, values: Iterable[float]) -> None:
    """A tick at each value, but for those so near the last that their numbers would collide."""
    if x == "concurrency":
        ax.set_xscale("log")
        ax.minorticks_off()
    ordered = sorted(set(values))
    places = ax.xaxis.get_transform().transform(ordered)
    ticks, last = [], -math.inf
    for value, place in zip(ordered, places, strict=True):
        if place - last >= _TICK_ROOM * np.ptp(places):
            ticks.append(value)
            last = place
    ax.set_xticks(ticks, [f"{tick:,g}" for tick in ticks])


def _mean_and_spread(runs: Runs, metric: str) -> tuple[np.ndarray, np.ndarray]:
    """A single run has no spread: NaN, which draws no error bar."""
    table = runs.interval(metric)
    return table["mean"].to_numpy(), (table["high"] - table["mean"]).to_numpy()


def _draw(ax: Axes, line: Line, x: str, y: str) -> tuple[np.ndarray, np.ndarray]:
    xs, x_spread = _mean_and_spread(line.runs, x)
    ys, y_spread = _mean_and_spread(line.runs, y)
    _join(ax, line, xs, ys, xerr=x_spread, yerr=y_spread, capsize=2, elinewidth=1)
    return xs, ys


def _join(ax: Axes, line: Line, xs: np.ndarray, ys: np.ndarray, **error_bars: Any) -> None:
    """A simulated point is hollow, and a line that has one is dashed."""
    hollow, look = np.array(line.simulated), line.look
    if hollow.all():
        look = look | _SIMULATED
    elif hollow.any():
        ax.plot(xs[hollow], ys[hollow], ls="", mfc="white", zorder=2.5, **look)
        look = look | {"ls": "--"}
    ax.errorbar(xs, ys, label=line.name, **look, **error_bars)


def _key(ax: Axes, meaning: str) -> None:
    ax.set_title(literal(f"Numbers: {meaning}"), loc="right", color=GREY, size=8)


def _finish(ax: Axes, runs: Runs, x: str, y: str) -> Axes:
    ax.set(xlabel=axis_name(x), ylabel=axis_name(y))
    ax.update_datalim([(0, 0)], updatex=ax.get_xscale() == "linear", updatey=False)
    _from_zero(ax)
    _cite(ax, runs)
    return ax


def _from_zero(ax: Axes) -> None:
    """So that a ratio on the page is the ratio in the data. A fixed limit would cut later lines."""
    ax.update_datalim([(0, 0)], updatex=False, updatey=ax.get_yscale() == "linear")
    ax.lines[0].sticky_edges.y.append(0)
    ax.autoscale_view()


def _cite(ax: Axes, runs: Runs) -> None:
    counts = runs.summary("completed")
    notes = []
    if counts["repeats"].max() > 1:
        notes.append(_INTERVALS)
    elif not all(map(is_simulated, runs)):
        notes.append("One run a point, so no intervals.")
    if any(map(is_simulated, runs)):
        notes.append(_HOLLOW)
    if failed := counts["failed"].sum():
        notes.append(f"{failed:.0f} failed requests are left out.")
    cite(ax, *runs.origins(), *notes)
