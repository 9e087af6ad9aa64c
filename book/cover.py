"""Saves the README's figure, which is from the cell of lesson 05 that is tagged `cover`."""

import base64
from pathlib import Path

import nbformat

ROOT = Path(__file__).parents[1]

if __name__ == "__main__":
    cells = nbformat.read(ROOT / "notebooks/05_chunked_prefill.ipynb", 4).cells
    [cell] = [cell for cell in cells if "cover" in cell.metadata.get("tags", ())]
    shown = (output.get("data", {}) for output in cell.outputs)
    first = next(data["image/png"] for data in shown if "image/png" in data)
    (ROOT / "docs/stall.png").write_bytes(base64.b64decode(first))
