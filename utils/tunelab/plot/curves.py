"""Figures of summary statistics: each point is a mean over repeats, with its 95% interval."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tunelab.errors import SettingsError
from tunelab.plot.alt_text import short_number
from tunelab.plot.style import (
    BLUE,
    GREY,
    axes_or_new,
    axis_name,
    cite,
    is_simulated,
    literal,
    looks,
    point_name,
    run_name,
)
from tunelab.results.runs import Runs

_INTERVALS = "Error bars: 95% intervals over repeats."
_HOLLOW = "Hollow marks are simulated."
_SIMULATED: dict[str, Any] = {"ls": "--", "mfc": "white"}


def latency_curve(runs: Runs, y: str = "mean_e2el_ms", *, ax: Axes | None = None) -> Axes:
    """Latency against throughput, one line per server. Lower and further right is better."""
    ax = axes_or_new(ax)
    for index, (label, series, look) in enumerate(_series(runs)):
        xs, ys = _draw(ax, series, "output_throughput", y, label=label, **look)
        points = series.interval(y).index
        if points.nlevels == 2 and not index:
            varied = str(points.names[1])
            for value, at in zip(points.get_level_values(1), zip(xs, ys, strict=True), strict=True):
                _note(ax, f"{value:g}" if isinstance(value, float) else value, at, (-5, 6), "right")
            _key(ax, varied)
    ax.legend()
    return _finish(ax, runs, "output_throughput", y)


def sweep(runs: Runs, x: str, y: str, *, ax: Axes | None = None) -> Axes:
    """A metric against the `Load` field that was varied, one line per server."""
    ax, ticks = axes_or_new(ax), set()
    for label, series, look in _series(runs):
        if not all(isinstance(getattr(run.load, x, None), int | float) for run in series):
            raise SettingsError(f"x must be a field of Load that every run sets, not {x!r}.")
        ordered = Runs(sorted(series, key=lambda run: getattr(run.load, x)))
        xs = [getattr(repeats[0].load, x) for _, repeats in ordered._points()]
        ys, spread = _mean_and_spread(ordered, y)
        ax.errorbar(xs, ys, spread, label=label, capsize=3, **look)
        ticks.update(xs)
    _mark_points(ax, x, ticks)
    ax.legend()
    return _finish(ax, runs, x, y)


def trade_off(runs: Runs, x: str, y: str, *, ax: Axes | None = None) -> Axes:
    """One metric against another, with one named point per server, joined in their order."""
    ax = axes_or_new(ax)
    hollow = np.array([is_simulated(repeats[0]) for _, repeats in runs._points()])
    xs, ys = _draw(ax, runs, x, y, color=BLUE, marker="o", ls="--" if hollow.any() else "-")
    if hollow.any():
        ax.plot(xs[hollow], ys[hollow], "o", color=BLUE, mfc="white", zorder=3)
    names = [point["server"] for point, _ in runs._points()]
    settings = {name.rpartition("=")[0] for name in names}  # "V1 max_num_seqs", say
    shared = settings.pop() if len(settings) == 1 else ""
    for name, at in zip(names, zip(xs, ys, strict=True), strict=True):
        _note(ax, name.removeprefix(f"{shared}="), at, (7, 6), "left")
    if shared:
        _key(ax, shared)
    ax.margins(0.12)
    _finish(ax, runs, x, y).set_xlim(left=0)
    return ax


def bars(runs: Runs, metric: str, *, ax: Axes | None = None) -> Axes:
    """One bar per point."""
    ax = axes_or_new(ax)
    points = [point for point, _ in runs._points()]
    colours = looks(point["server"] for point in points)
    names = [point_name(p) for p in points]
    means, spread = _mean_and_spread(runs, metric)
    shades = [colours[point["server"]]["color"] for point in points]
    errors = spread if spread.any() else None  # a cap alone would read as a narrow interval
    drawn = ax.barh(range(len(names)), means, 0.6, xerr=errors, color=shades, capsize=3)
    for bar, (_, repeats) in zip(drawn, runs._points(), strict=True):
        if is_simulated(repeats[0]):
            bar.set(edgecolor=bar.get_facecolor(), facecolor="white", hatch="//")
    ax.bar_label(drawn, list(map(short_number, means)), padding=4)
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
    ax, styles = axes_or_new(ax), looks(table[by])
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
    cite(ax, table.attrs["origin"], *[_HOLLOW] * bool(simulated))
    return ax


def _mark_points(ax: Axes, x: str, values: Iterable[float]) -> None:
    if x == "concurrency":
        ax.set_xscale("log")
        ax.minorticks_off()
    ticks = sorted(set(values))
    ax.set_xticks(ticks, [f"{tick:,g}" for tick in ticks])


def _series(runs: Runs) -> list[tuple[str, Runs, dict[str, Any]]]:
    """Simulated points get a line of their own, in their server's colour."""
    styles, named = looks(run.label for run in runs), defaultdict(list)
    for run in runs:
        named[run_name(run)].append(run)
    return [
        (name, Runs(each), styles[each[0].label] | (_SIMULATED if is_simulated(each[0]) else {}))
        for name, each in named.items()
    ]


def _mean_and_spread(runs: Runs, metric: str) -> tuple[np.ndarray, np.ndarray]:
    table = runs.interval(metric)
    return table["mean"].to_numpy(), (table["high"] - table["mean"]).fillna(0).to_numpy()


def _draw(ax: Axes, runs: Runs, x: str, y: str, **look: Any) -> tuple[np.ndarray, np.ndarray]:
    (xs, x_spread), (ys, y_spread) = _mean_and_spread(runs, x), _mean_and_spread(runs, y)
    ax.errorbar(xs, ys, y_spread, x_spread, capsize=2, elinewidth=1, **look)
    return xs, ys


def _note(ax: Axes, text: object, at: Any, offset: tuple[int, int], align: str) -> None:
    ax.annotate(literal(text), at, offset, textcoords="offset points", ha=align, size=9, color=GREY)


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
    notes = [_INTERVALS] if counts["repeats"].max() > 1 else ["One run a point, so no intervals."]
    if any(map(is_simulated, runs)):
        notes = [*notes * (not all(map(is_simulated, runs))), _HOLLOW]
    if failed := counts["failed"].sum():
        notes.append(f"{failed:.0f} failed requests are left out.")
    cite(ax, *runs.origins(), *notes)
