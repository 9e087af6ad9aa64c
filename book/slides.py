"""The short track's slides, drawn from its notebooks: predictions, results and rules."""

import base64
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

SHORT_TRACK = ("00", "03", "04", "05")
_PREDICT = "**Predict.**"


def write_slides(notebooks: dict[str, Any], folder: Path) -> None:
    folder.mkdir(parents=True)
    slides = ["# vLLM Tuning Lab\n\nThe 90-minute track. Press Space to go on, and S for notes."]
    for name, notebook in notebooks.items():
        if name.startswith(SHORT_TRACK):
            slides += _lesson(notebook.cells, folder / name[:2])
    text = re.sub(r"\[([^]]+)\]\((?!http)[^)]+\.(ipynb|md)[^)]*\)", r"\1", "\n\n".join(slides))
    (folder / "index.md").write_text(text, encoding="utf-8")


def _lesson(cells: list[Any], stem: Path) -> Iterator[str]:
    yield "#" + re.sub(r"About \d+ minutes\. ", "", cells[0].source)  # the track has its own
    section = ""
    for number, cell in enumerate(cells[1:], 1):
        if cell.cell_type == "code":
            later = (each.source for each in cells[number:] if each.cell_type == "markdown")
            notes = re.split(r"(?m)^## |^\*\*Predict", next(later, ""))[0]
            aside = f"````{{revealjs-notes}}\n{notes or section}\n````"
            for shown in _results(cell, stem.with_name(f"{stem.name}-{number}.png")):
                yield f"### {section}\n\n{shown}\n\n{aside}"
            continue
        setting = ""  # the paragraph that a prediction builds on
        for paragraph in cell.source.split("\n\n"):
            if paragraph.startswith("## "):
                section, setting = paragraph[3:], ""
            elif paragraph.startswith((_PREDICT, "> ", "| ")):
                yield f"### {section}\n\n{setting * paragraph.startswith(_PREDICT)}\n\n{paragraph}"
                setting = ""
            else:
                setting = paragraph


def _results(cell: Any, picture: Path) -> Iterator[str]:
    for output in cell.outputs:
        data = output.get("data", {})
        if "image/png" in data:
            picture.write_bytes(base64.b64decode(data["image/png"]))
            alt = output.metadata["image/png"]["alt"]
            yield f"```{{image}} {picture.name}\n:alt: {alt!r}\n```"
        elif "text/html" in data:
            yield f"```{{raw}} html\n{data['text/html']}\n```"
        elif "text" in output and not cell.metadata.get("tags") and "check(" not in cell.source:
            yield f"```text\n{output.text}```"
