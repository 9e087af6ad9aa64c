"""Figures of the tuner's search, of a plan, and of the simulator's error."""

from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from tunelab.errors import SettingsError
from tunelab.plot.arguments import check_table
from tunelab.plot.labels import label_points
from tunelab.plot.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    axes_or_new,
    axis_name,
    cite,
    literal,
    looks,
    plain_log_ticks,
)
from tunelab.specs.values import non_default, one_of, wrong_kind
from tunelab.tuner.fleets import FleetPlan
from tunelab.tuner.trials import Tuning


def pareto(tuning: Tuning, *, ax: Axes | None = None) -> Axes:
    """Every setting that was tried, by its two latencies. Those inside the goal are lower left."""
    if not isinstance(tuning, Tuning):
        raise wrong_kind("what `tune` returns", tuning)
    ax, table, (x_name, y_name) = axes_or_new(ax), tuning.table(), tuning.axes
    x, y = f"p90_{x_name}", f"p90_{y_name}"
    face = "white" if tuning.winner.provenance.origin == "simulated" else None
    ax.plot(table[x], table[y], "o", color=GREY, mfc=face, ms=5, label="tried")
    front = table[table.pareto].sort_values(x)
    ax.plot(front[x], front[y], "o--", color=BLUE, mfc=face, label="Pareto front")
    marked = (("start", tuning.trials[0], "s", ORANGE), ("best", tuning.winner, "D", GREEN))
    for name, trial, marker, colour in marked:
        at, label = (trial.p90[x_name], trial.p90[y_name]), f"{name}: {trial.met:.0%} in the goal"
        ax.plot(*at, marker, color=colour, mfc="none", ms=12, mew=2, label=label)
    for line, name in ((ax.axvline, x_name), (ax.axhline, y_name)):
        if limit := getattr(tuning.goal, name):
            line(limit, color="black", ls=":", lw=1)
    ax.set(xscale="log", yscale="log", xlabel=axis_name(x), ylabel=axis_name(y))
    plain_log_ticks(ax.xaxis)
    plain_log_ticks(ax.yaxis, (1, 2, 3, 5))
    ax.legend()
    origins = dict.fromkeys(str(trial.provenance) for trial in tuning.trials)
    cite(
        ax,
        *origins,
        "Dotted lines: the goal. p90 is over requests; a request's ITL is its own p99.",
    )
    return ax


def fleets(plan: FleetPlan, latency: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Cost against a latency: by default, the one that is nearest to its limit.

    Each fleet's line goes on through larger ones, which are simulated now. With no prices, cost is
    GPUs.
    """
    if not isinstance(plan, FleetPlan):
        raise wrong_kind("what `plan` returns for a load and a goal", plan)
    if not plan.options:
        raise SettingsError(f"There is no fleet to draw. {plan.verdict()}")
    limits, best = non_default(plan.goal), plan.options[0]
    latency = latency or max(limits, key=lambda name: best.latency_ms[name] / limits[name])
    one_of("latency", latency, tuple(limits))
    names = [literal(fill(f"{each.gpu}: {each.split}", 32)) for each in plan.options]
    ax, styles, labels = axes_or_new(ax), looks(names), []
    for name, option in zip(names, plan.options, strict=True):
        sizes = plan.with_more_replicas(option)
        x, y = sizes[latency], sizes.gpus * (option.cost_per_hour or option.gpus) / option.gpus
        ax.plot(x, y, ls="--", mfc="white", label=name, **styles[name])
        ax.plot(x[0], y[0], "o", color=styles[name]["color"], mfc="none", ms=14)
        labels += [(f" {gpus:,}", (a, b)) for gpus, a, b in zip(sizes.gpus, x, y, strict=True)]
    ax.axvline(limits[latency], color="black", ls=":", lw=1)
    ax.set(xlim=(0, 1.15 * limits[latency]), ylim=(0, 1.1 * ax.dataLim.y1))
    ax.set_xlabel(axis_name(f"p{100 * plan.share:g}_{latency}"))
    ax.set_ylabel("Cost for an hour, at your prices" if best.cost_per_hour else "GPUs (count)")
    ax.yaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    label_points(ax, labels, "left")
    cite(
        ax,
        " ".join(plan.headline().replace("]\n", "]: ").split()),
        "Ringed: the planned fleet. The other points have more of its replicas. Numbers are GPUs, "
        "and the dotted line is the goal.",
    )
    return ax


def parity(errors: pd.DataFrame, metric: str, *, ax: Axes | None = None) -> Axes:
    """The simulator's error against the recorded value, from `tables.simulator_errors`."""
    check_table(errors, "tables.simulator_errors", "engine", f"error_{metric}")
    ax, styles = axes_or_new(ax), looks(errors.engine)
    for engine, rows in errors.groupby("engine"):
        recorded, error = rows[f"recorded_{metric}"], rows[f"error_{metric}"]
        ax.plot(recorded, error, ls="", mfc="none", label=str(engine), **styles[str(engine)])
    ax.axhline(0, color="black", lw=1)
    reach = 1.1 * float(np.abs(errors[f"error_{metric}"]).max())
    ax.set(xscale="log", xlabel=f"Recorded: {axis_name(metric)}", ylim=(max(-100, -reach), reach))
    ax.set_ylabel("Simulated, against recorded (%)")
    plain_log_ticks(ax.xaxis)
    ax.legend()
    cite(ax, errors.attrs["origin"])
    return ax
