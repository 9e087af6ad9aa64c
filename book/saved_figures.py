"""Stores the notebooks' figures with a palette, at about a third of their size."""

import base64
import io
from pathlib import Path

import nbformat
from PIL import Image

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


def with_palette(png: str) -> str:
    picture, file = Image.open(io.BytesIO(base64.b64decode(png))), io.BytesIO()
    if picture.mode == "P":
        return png
    picture.convert("RGB").quantize().save(file, "png", optimize=True)
    return base64.b64encode(file.getvalue()).decode()


if __name__ == "__main__":
    for path in NOTEBOOKS.rglob("[0-9]*.ipynb"):
        notebook = nbformat.read(path, 4)
        for cell in notebook.cells:
            for output in cell.get("outputs", ()):
                if "image/png" in (data := output.get("data", {})):
                    data["image/png"] = with_palette(data["image/png"])
        nbformat.write(notebook, path)
