"""A lesson's figures, drawn again with labels that can be read from the back of a room."""

import copy
import hashlib
import os
import re
import textwrap
from pathlib import Path
from typing import Any

import nbformat
from IPython.core.getipython import get_ipython
from IPython.core.pylabtools import print_figure
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import AutoLocator, LogLocator
from nbclient import NotebookClient

from tunelab.plot.alt_text import describe

_ROOT = Path(__file__).parents[1]
_INCHES = (11.2, 5.0)  # shown 1,240 pixels wide, so a point is 1.5 pixels
_LEAST_POINTS = 14
_CHARACTERS_PER_INCH = 10
_PRELUDE = "import slide_figures; slide_figures.attach()"


def redrawn(lesson: Any, kept: Path) -> Any:
    """The lesson with new figures. They wait in `kept` until its code or its outputs change."""
    lesson = copy.deepcopy(lesson)
    code = [cell for cell in lesson.cells if cell.cell_type == "code"]
    while code and not _has_figure(code[-1]):
        code.pop()
    if not code:
        return lesson
    made_from = repr([(cell.source, cell.outputs) for cell in code]).encode()
    file = kept / f"{hashlib.sha256(made_from + Path(__file__).read_bytes()).hexdigest()}.ipynb"
    if not file.exists():
        ran = _run([_PRELUDE, *(cell.source for cell in code)])
        kept.mkdir(parents=True, exist_ok=True)
        nbformat.write(ran, scratch := file.with_suffix(f".{os.getpid()}"))
        scratch.replace(file)
    for cell, new in zip(code, nbformat.read(file, 4).cells[1:], strict=True):
        if _has_figure(cell):
            cell.outputs = new.outputs
    return lesson


def _has_figure(cell: Any) -> bool:
    return any("image/png" in output.get("data", {}) for output in cell.outputs)


def _run(sources: list[str]) -> Any:
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    variables = os.environ | {"TUNELAB_TARGET": "recorded", "PYTHONPATH": str(_ROOT / "book")}
    client = NotebookClient(notebook, kernel_name="python3", extra_arguments=["--log-level=ERROR"])
    return client.execute(cwd=str(_ROOT / "notebooks"), env=variables)


def attach() -> None:
    """In a lesson's kernel: from here on, figures are drawn for a slide."""
    shell: Any = get_ipython()
    shell.display_formatter.mimebundle_formatter.for_type(Figure, _bundle)


def _bundle(figure: Figure) -> tuple[dict[str, Any], dict[str, Any]]:
    origin = re.sub(r"\.?\n(?=[A-Z]|\w+ed: )", ". ", figure.get_supxlabel())
    about = {"alt": describe(figure), "origin": origin}
    figure.supxlabel("").set_in_layout(False)  # the slide gives the origin, as a caption
    _enlarge(figure)
    return {"image/png": print_figure(figure, base64=True, dpi=150)}, {"image/png": about}


def _enlarge(figure: Figure) -> None:
    figure.set_size_inches(_INCHES)
    for ax in figure.axes:
        ax.tick_params(which="both", labelsize=_LEAST_POINTS)
        grid = ax.get_gridspec()
        rows, columns = grid.get_geometry() if grid else (1, 1)
        ax.set_xlabel(_wrapped(ax.get_xlabel(), _INCHES[0] / columns))
        if rows > 1:  # upright labels would run into each other
            ax.set_ylabel(_wrapped(ax.get_ylabel(), 1.3), rotation=0, ha="right", va="center")
            if legend := ax.get_legend():  # a low panel has no room for it
                legend.set_loc("lower right")
                legend.set_bbox_to_anchor((1, 1))
                legend.borderaxespad = legend.borderpad = 0
        else:
            ax.set_ylabel(_wrapped(ax.get_ylabel(), 0.8 * _INCHES[1]))
        if columns > 1:
            if isinstance(ax.xaxis.get_major_locator(), AutoLocator):
                ax.locator_params("x", nbins=4)
            if _spans_decades(ax):
                ax.xaxis.set_major_locator(LogLocator())
            if ax.get_title("right"):  # on a line of its own, as both titles no longer fit on one
                ax.set_title(f"{ax.get_title('left')}\n", loc="left")
    for text in figure.findobj(Text):
        text.set_fontsize(max(float(text.get_fontsize()), _LEAST_POINTS))


def _spans_decades(ax: Axes) -> bool:
    """So many that labels between the powers of ten would touch."""
    low, high = ax.get_xlim()
    return ax.get_xscale() == "log" and high > 1000 * low


def _wrapped(label: str, inches: float) -> str:
    return textwrap.fill(label, int(inches * _CHARACTERS_PER_INCH), break_long_words=False)
