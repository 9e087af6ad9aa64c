"""Labels beside points, placed so that they cover neither one another nor a line."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.path import Path
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Bbox

from tunelab.plot.style import GREY, PALE, literal

# Distances are in points, as font sizes are.
_SAME_PLACE = 3
_GAPS = (6, 18, 32, 48)  # from a point to its label, nearest first
_MARGIN = 2
_MARKER = 4
_DIRECTIONS = ((1, 1), (1, 0), (1, -1), (0, 1), (0, -1), (-1, 1), (-1, 0), (-1, -1))


def label_points(ax: Axes, labels: Iterable[tuple[str, tuple[float, float]]], side: str) -> None:
    """Each label goes above its point, on the "left" or "right" `side`, if there is room."""
    notes = [_note(ax, text, at) for text, at in labels if np.isfinite(at).all()]
    ax.add_artist(_Placer(ax, notes, -1 if side == "left" else 1))


def _note(ax: Axes, text: str, at: tuple[float, float]) -> Annotation:
    leader = {"arrowstyle": "-", "color": PALE, "lw": 0.8, "shrinkA": 0, "shrinkB": _MARKER}
    note = ax.annotate(literal(text), at, (0, 0), textcoords="offset points", arrowprops=leader)
    note.set(size=9, color=GREY, ha="center", va="center", in_layout=False)
    return note


class _Placer(Artist):
    """Moves the labels as the figure is drawn: only then are its size and its limits settled."""

    def __init__(self, ax: Axes, notes: list[Annotation], sign: int) -> None:
        super().__init__()
        self.set_in_layout(False)
        self._ax, self._sign = ax, sign
        self._texts = {note: note.get_text() for note in notes}

    def draw(self, renderer: RendererBase) -> None:
        pixels = self._ax.figure.dpi / 72  # in a point
        legend = self._ax.get_legend()
        taken = [legend.get_window_extent(renderer)] if legend else []
        lines = [line.get_transform().transform_path(line.get_path()) for line in self._ax.lines]
        for note in self._merged(pixels):
            spots = self._spots(note, renderer, pixels)
            gap, box = min(spots, key=lambda s: self._cost(s[0], s[1], taken, lines, pixels))
            centre = box.get_points().mean(axis=0)
            note.set_position(tuple((centre - self._place(note)) / pixels))
            assert note.arrow_patch
            note.arrow_patch.set_visible(gap > _GAPS[0])
            taken.append(box)

    def _place(self, note: Annotation) -> np.ndarray:
        return self._ax.transData.transform(note.xy)

    def _merged(self, pixels: float) -> list[Annotation]:
        """Points that lie on one another share one label."""
        shown: list[Annotation] = []
        for note, text in self._texts.items():
            here = self._place(note)
            twins = [n for n in shown if math.dist(self._place(n), here) < _SAME_PLACE * pixels]
            note.set(text=text, visible=not twins)
            if twins:
                twins[0].set_text(f"{twins[0].get_text()}, {text}")
            else:
                shown.append(note)
        return shown

    def _spots(
        self, note: Annotation, renderer: RendererBase, pixels: float
    ) -> Iterator[tuple[int, Bbox]]:
        """Where the label could go, best first, each with its gap."""
        size = np.array(Text.get_window_extent(note, renderer).size)
        place = self._place(note)
        for gap in _GAPS:
            for across, up in _DIRECTIONS:
                direction = np.array([self._sign * across, up])
                reach = size / 2 + gap * pixels / math.hypot(across, up)
                centre = place + direction * reach
                yield gap, Bbox([centre - size / 2, centre + size / 2]).padded(_MARGIN * pixels)

    def _cost(
        self, gap: int, box: Bbox, taken: list[Bbox], lines: list[Path], pixels: float
    ) -> tuple[int, ...]:
        """What is wrong with a spot, the worst fault first."""
        around = box.padded((_MARKER - _MARGIN) * pixels)
        corners_outside = 4 - self._ax.bbox.count_contains(box.corners())
        marks = sum(around.count_contains(line.vertices) for line in lines)
        crossed = any(
            path.intersects_bbox(box, filled=False)
            for path, line in zip(lines, self._ax.lines, strict=True)
            if line.get_linestyle() != "None"
        )
        return box.count_overlaps(taken), corners_outside, marks, crossed, gap
