"""A figure in words, for a screen reader: its axes, and where each line starts and ends."""

import html
import os
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.container import BarContainer, ErrorbarContainer
from matplotlib.figure import Figure
from matplotlib.lines import Line2D


def describe(figure: Figure) -> str:
    title = f"{figure.get_suptitle()}." if figure.get_suptitle() else ""
    return " ".join(" ".join([title, *map(_panel, figure.axes)]).split())


def as_html(figure: Figure) -> str:
    return _image_tag(_png(figure), describe(figure))


def attach_in_notebooks() -> None:
    """From here on, each figure that a notebook shows carries its description."""
    if shell := "IPython" in sys.modules and sys.modules["IPython"].get_ipython():
        shell.display_formatter.mimebundle_formatter.for_type(Figure, _bundle)


def _bundle(figure: Figure) -> tuple[dict[str, str], dict[str, Any]]:
    text = describe(figure)
    data = {"text/plain": f"<Figure: {text}>"}
    # JupyterLab ignores an image's `alt`. Elsewhere, this second copy would only swell the file.
    if "TUNELAB_IN_LAB" in os.environ:
        data["image/png"] = png = _png(figure)
        data["text/html"] = _image_tag(png, text)
    return data, {"image/png": {"alt": text}}


def _png(figure: Figure) -> str:
    from IPython.core.pylabtools import print_figure

    return str(print_figure(figure, base64=True))


def _image_tag(png: str, alt: str) -> str:
    return f'<img src="data:image/png;base64,{png}" alt="{html.escape(alt)}">'


def _panel(ax: Axes) -> str:
    labels = (each.get_xlabel() for each in ax.get_shared_x_axes().get_siblings(ax))
    axes = " against ".join(filter(None, [ax.get_ylabel(), ax.get_xlabel() or max(labels)]))
    parts = (ax.get_title("left"), axes, "; ".join(_contents(ax)))
    return " ".join(f"{part}." for part in parts if part)


def _contents(ax: Axes) -> Iterator[str]:
    for bars in (each for each in ax.containers if isinstance(each, BarContainer)):
        if bars.orientation == "horizontal" and len(bars) == len(names := ax.get_yticklabels()):
            label = str(bars.get_label())
            series = "" if label.startswith("_") else f" ({label})"  # matplotlib's own begin so
            yield from (
                f"{name.get_text()}{series}: {short_number(bar.get_width())}"
                for name, bar in zip(names, bars, strict=True)
            )
    for handle, label in zip(*ax.get_legend_handles_labels(), strict=True):
        line = handle.lines[0] if isinstance(handle, ErrorbarContainer) else handle
        if (
            isinstance(line, Line2D)
            and line.get_linestyle() != "None"
            and line.get_transform() == ax.transData
            and len(ys := np.asarray(line.get_ydata()))
        ):
            yield f"{label} {_course(ys)}"
        else:
            yield label


def _course(ys: np.ndarray) -> str:
    if len(ys) == 1:
        return f"is at {short_number(ys[0])}"
    ends = f"goes from {short_number(ys[0])} to {short_number(ys[-1])}"
    peaks = ys.max() > max(ys[0], ys[-1])
    return f"{ends}, peaking at {short_number(ys.max())}" if peaks else ends


def short_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
