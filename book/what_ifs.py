"""Each what-if's figures, drawn when the book is built: a browser has no matplotlib."""

import inspect
import io
import json
import os
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import matplotlib.pyplot as plt

from tunelab.plot.alt_text import describe
from tunelab.plot.sliders import figure_at, stops_of
from tunelab.plot.style import value_name

MOST_FIGURES = 120  # for one what-if; each takes about half a second
CALL = "what_if("


def draw_what_ifs(lesson: Path, folder: Path) -> None:
    """Runs the lesson as far as its last what-if. Each gets a folder, named for its cell."""
    os.environ["TUNELAB_TARGET"] = "recorded"
    plt.switch_backend("agg")
    cells = json.loads(lesson.read_bytes())["cells"]
    code = {n: "".join(c["source"]) for n, c in enumerate(cells) if c["cell_type"] == "code"}
    last = max((number for number, source in code.items() if CALL in source), default=-1)
    names: dict[str, Any] = {}
    for number in (each for each in code if each <= last):
        drawing = _drawing_into(folder / f"{lesson.stem}-{number}")
        with patch("tunelab.plot.what_if", drawing), redirect_stdout(io.StringIO()):
            exec(code[number], names)
        plt.close("all")


def positions(sizes: Sequence[int], start: Sequence[int]) -> tuple[list[tuple[int, ...]], int]:
    """The sliders' positions to draw, and how many sliders may be away from `start` in one.

    Every stop of every slider is drawn. A large grid loses those that move many at once.
    """
    grid = product(*map(range, sizes))
    moved = {at: sum(a != b for a, b in zip(at, start, strict=True)) for at in grid}
    most = len(sizes)
    while most > 1 and sum(count <= most for count in moved.values()) > MOST_FIGURES:
        most -= 1
    return [at for at, count in moved.items() if count <= most], most


def _drawing_into(folder: Path) -> Callable[..., None]:
    def what_if(draw: Callable[..., object], **choices: Sequence[Any]) -> None:
        parameters = inspect.signature(draw).parameters
        stops = {name: stops_of(parameters[name], values) for name, values in choices.items()}
        start = [values.index(first) for values, first in stops.values()]
        drawn, most_moved = positions([len(values) for values, _ in stops.values()], start)
        folder.mkdir(parents=True)
        figures = {}
        for at in drawn:
            key = "-".join(map(str, at))
            settings = {name: stops[name][0][stop] for name, stop in zip(stops, at, strict=True)}
            figures[key] = _figure(draw, settings, folder / f"{key}.webp")
        sliders = [
            {"name": name, "stops": list(map(value_name, values)), "start": values.index(first)}
            for name, (values, first) in stops.items()
        ]
        grid = {"sliders": sliders, "most_moved": most_moved, "figures": figures}
        (folder / "grid.json").write_text(json.dumps(grid), encoding="utf-8")

    return what_if


def _figure(draw: Callable[..., object], settings: dict[str, Any], file: Path) -> dict[str, str]:
    figure = figure_at(draw, settings)
    if isinstance(figure, str):
        return {"refusal": figure}
    figure.savefig(file, pil_kwargs={"lossless": True, "method": 1})
    return {"file": file.name, "alt": describe(figure)}
