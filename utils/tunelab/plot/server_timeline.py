"""A server's own samples over time: its requests, its cache and its throughput."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tunelab.errors import FileError, SettingsError
from tunelab.observe.observation import Observation
from tunelab.plot.style import BLUE, GREEN, ORANGE, PURPLE, RED, cite

_MOST_COLUMNS = 6


def save_timeline(servers: Sequence[tuple[str, Observation]], path: Path) -> None:
    try:
        timeline(servers).savefig(path)
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror}.") from None


def timeline(servers: Sequence[tuple[str, Observation]]) -> Figure:
    """One column for each title and its observation."""
    if len(servers) > _MOST_COLUMNS:
        raise SettingsError(f"--plot draws up to {_MOST_COLUMNS} runs, not {len(servers)}.")
    if not all(seen.samples for _, seen in servers):
        raise SettingsError("--plot needs periodic lines or metrics, and there are none to draw.")
    figure = Figure(figsize=(3 + 5 * len(servers), 7))
    axes = figure.subplots(3, len(servers), sharex="col", squeeze=False)
    for number, ((title, seen), column) in enumerate(zip(servers, axes.T, strict=True), 1):
        _draw(seen, *column)
        if servers[1:]:
            column[0].set_title(str(number))
        cite(column[0], f"{number}: {title}" if servers[1:] else title)
    return figure


def _draw(seen: Observation, requests: Axes, cache: Axes, rates: Axes) -> None:
    def values(name: str) -> np.ndarray:
        return np.array([getattr(sample, name) for sample in seen.samples], dtype=float)

    times, usage = values("time_s"), 100 * values("kv_cache_usage")
    requests.plot(times, values("running"), "o-", ms=3, color=BLUE, label="Running")
    requests.plot(times, values("waiting"), "s-", ms=3, color=ORANGE, label="Waiting")
    requests.set(ylabel="Requests")
    cache.plot(times, usage, "o-", ms=3, color=GREEN, label="In use")
    if (preempted := values("preemptions") > 0).any():
        cache.plot(times[preempted], usage[preempted], "x", color=RED, label="Preemptions")
    cache.set(ylabel="KV cache (%)", ylim=(0, 105))
    for name, colour, style in (("prompt", PURPLE, "^-"), ("generation", BLUE, "o-")):
        if not np.isnan(rate := values(f"{name}_rate")).all():
            rates.plot(times, rate, style, ms=3, color=colour, label=name.capitalize())
    rates.set(ylabel="Throughput (tokens/s)", xlabel="Time (s)")
    for ax in (requests, cache, rates):
        ax.set_ylim(bottom=0)
        if ax.lines:
            ax.legend()
