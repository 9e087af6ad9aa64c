"""One look for every figure: colours, axis names with units, and the line of origin."""

import textwrap
from collections.abc import Iterable
from typing import Any

import matplotlib.pyplot as plt
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from tunelab.plot.alt_text import attach_in_notebooks
from tunelab.results.run import Run
from tunelab.specs.values import whole, wrong_kind

# Okabe and Ito's palette, which stays distinct under colour blindness. Markers repeat the cue.
BLUE, ORANGE, GREEN, PURPLE = "#0072B2", "#E69F00", "#009E73", "#CC79A7"
RED, SKY, GREY, PALE = "#D55E00", "#56B4E9", "#555555", "#C8C8C8"
COLOURS = (BLUE, ORANGE, GREEN, PURPLE, RED, SKY, "#000000")
TIME = "Time since the run began (s)"
_MARKERS = "os^DvPX"
_ENGINE_SLOTS = {"V1": 0, "V0": 1}  # an engine keeps its colour from lesson to lesson

attach_in_notebooks()
plt.rcParams.update(
    {
        "figure.figsize": (7.5, 4.2),
        "figure.dpi": 96,
        "figure.constrained_layout.use": True,
        "axes.prop_cycle": cycler(color=COLOURS),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "axes.axisbelow": True,
        "axes.titlelocation": "left",
        "axes.titlesize": 11,
        "grid.color": "#E6E6E6",
        "legend.frameon": False,
        "legend.fontsize": 9,
    }
)

_NAMES = {
    "output_throughput": "Throughput (output tokens/s)",
    "request_throughput": "Throughput (requests/s)",
    "concurrency": "Concurrency (requests open at once)",
    "rate": "Arrival rate (requests/s)",
    "prefix_cache_hit_rate": "Prefix cache hit rate (share of prompt tokens)",
    "prefix_tokens": "Shared prefix (tokens)",
    "input_tokens": "Prompt length (tokens)",
    "output_tokens": "Reply length (tokens)",
    "tensor_parallel_size": "Tensor-parallel size (GPUs)",
    "preemptions": "Preemptions (count)",
    "duration": "Duration (s)",
}
_WORDS = {"ttft": "TTFT", "tpot": "TPOT", "itl": "ITL", "e2el": "end-to-end latency"}
_CHARACTERS_PER_INCH = 16


def axis_name(key: str) -> str:
    if not key.endswith("_ms"):
        return _NAMES.get(key, key.replace("_", " ").capitalize())
    statistic, *words = key.split("_")[:-1]
    statistic = statistic if statistic.startswith("p") else statistic.capitalize()
    return f"{statistic} {' '.join(_WORDS.get(word, word) for word in words)} (ms)"


def literal(text: object) -> str:
    """A label or a model's name must not be read as a formula."""
    return str(text).replace("$", r"\$")


def run_name(run: Run) -> str:
    return marked(literal(run.label), run)


def marked(name: str, run: Run) -> str:
    return f"{name} (simulated)" if is_simulated(run) else name


def is_simulated(run: Run) -> bool:
    return run.provenance.origin == "simulated"


def point_name(point: dict[str, Any]) -> str:
    """Such as "V1, rate=16"."""
    values = {key: value_name(value) for key, value in point.items()}
    return ", ".join(v if key == "server" else f"{key}={v}" for key, v in values.items())


def value_name(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def looks(labels: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A colour and a marker for each label."""
    slots: dict[str, int] = {}
    distinct = list(dict.fromkeys(labels))
    for label in distinct:
        slot = _ENGINE_SLOTS.get(label[:2])
        if slot is not None and slot not in slots.values():
            slots[label] = slot
    kept = set(_ENGINE_SLOTS.values()) if slots else set()  # beside V1, nothing looks like V0
    for label in distinct:
        slots.setdefault(label, min(set(range(len(distinct) + 2)) - set(slots.values()) - kept))
    return {label: _look(slot) for label, slot in slots.items()}


def _look(slot: int) -> dict[str, Any]:
    """When the colours run out, they come round again with other markers."""
    lap, colour = divmod(slot, len(COLOURS))
    return {"color": COLOURS[colour], "marker": _MARKERS[(colour + lap) % len(_MARKERS)]}


def panels(columns: int = 2, *, sharey: bool = False) -> list[Axes]:
    """Axes side by side, to pass as `ax` to the other functions."""
    columns = whole("columns", columns)
    _, axes = plt.subplots(1, columns, figsize=(5 * columns, 4), sharey=sharey, squeeze=False)
    return list(axes[0])


def axes_or_new(ax: Axes | None) -> Axes:
    return plt.subplots()[1] if ax is None else _one_axes(ax)


def _one_axes(ax: object) -> Axes:
    if not isinstance(ax, Axes):
        raise wrong_kind("one set of axes as `ax`, such as one of plot.panels()", ax)
    return ax


def plain_log_ticks(axis: Axis, multiples: tuple[int, ...] = (1, 3)) -> None:
    axis.set_major_locator(LogLocator(subs=multiples))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axis.set_minor_formatter(NullFormatter())


def cite(ax: Axes, *origins: object) -> None:
    """Add lines to the note under the figure that says where its numbers came from."""
    figure = _one_axes(ax).get_figure(root=True)
    assert isinstance(figure, Figure)
    cited: dict[str, None] = vars(figure).setdefault("_tunelab_origins", {})
    cited |= dict.fromkeys(map(literal, origins))
    width = int(figure.get_figwidth() * _CHARACTERS_PER_INCH)
    text = "\n".join(textwrap.fill(line, width) for line in cited)
    figure.supxlabel(text, x=0.01, ha="left", fontsize=8, color=GREY)
