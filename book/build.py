"""Builds the book and its slides from the README, the docs and the executed lessons.

python book/build.py [FOLDER] [--no-sliders]
"""

import argparse
import copy
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import nbformat

from forms import FORMS, write_forms
from npm_packages import CHART_JS, PYODIDE, unpack
from python_bundle import write_bundle
from slides import list_of_decks, write_slides
from tunelab.errors import TunelabError
from what_ifs import CALL, draw_what_ifs

BOOK = Path(__file__).parent
ROOT = BOOK.parent
_COMPANION = ["docs/cheat-sheet", "docs/glossary", "docs/ledger", "docs/teaching"]
_LESSONS = sorted(ROOT.glob("notebooks/[0-9]*.ipynb"))


def _stage(source: Path, sliders: bool) -> dict[str, Any]:
    """Lay the pages out as in the repository, so that their links hold. Returns the lessons."""
    shutil.copytree(ROOT / "docs", source / "docs")
    (source / "notebooks/solutions").mkdir(parents=True)
    lessons = {}
    for path in _LESSONS + sorted(ROOT.glob("notebooks/solutions/*.ipynb")):
        notebook = nbformat.read(path, 4)
        notebook.metadata.pop("widgets", None)
        for cell in notebook.cells:
            for output in cell.get("outputs", ()):
                if alt := output.get("metadata", {}).get("image/png", {}).get("alt"):
                    cell.metadata["mystnb"] = {"image": {"alt": alt}}
        if path.parent.name == "solutions":
            notebook.metadata["orphan"] = True
        else:
            lessons[path.stem] = copy.deepcopy(notebook)
            _mark_for_scripts(notebook, path.name, sliders)
        nbformat.write(notebook, source / path.relative_to(ROOT))
    write_forms(source)
    manual = [f"docs/{path.stem}" for path in sorted(ROOT.glob("docs/*.md"))]
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    contents = {
        **_parts(readme),
        "In your browser": list(FORMS),
        "Beside the lessons": [*_COMPANION, "decks"],
        "Manual": [page for page in manual if page not in _COMPANION],
    }
    trees = (
        "\n".join(["```{toctree}", ":hidden:", f":caption: {caption}", "", *pages, "```"])
        for caption, pages in contents.items()
    )
    (source / "decks.md").write_text(list_of_decks(), encoding="utf-8")
    (source / "index.md").write_text("\n\n".join([readme, *trees]), encoding="utf-8")
    return lessons


def _parts(readme: str) -> dict[str, list[str]]:
    """The sidebar's lessons, grouped and marked as in the README's tables."""
    parts = {}
    for name, table in re.findall(r"(?m)^### (.+)\n\n((?:\|.*\n)+)", readme):
        rows = re.findall(r"(?m)^\| \[(.+?)\]\((notebooks/\w+)\.ipynb\)( ★)?", table)
        parts[name] = [f"{title}{star} <{page}>" for title, page, star in rows]
    return parts


def _mark_for_scripts(lesson: Any, file: str, sliders: bool) -> None:
    """A cell's tag becomes a class, by which static/js/book.js finds it."""
    link = f'<a class="notebook" href="{file}" download>Download this lesson as a notebook</a>'
    lesson.cells[0].source += f"\n\n{link}"
    for number, cell in enumerate(lesson.cells):
        if cell.cell_type != "code":
            continue
        if re.search(r"(?m)^(check|task\.mark)\(", cell.source):
            cell.metadata.setdefault("tags", []).append("exercise")
        if "= Mission(" in cell.source:
            before = next(c for c in lesson.cells[number::-1] if c.cell_type == "markdown")
            before.source += "\n\nWith no notebook, [play the missions in this book](../play.md)."
        if sliders and CALL in cell.source:
            cell.metadata.setdefault("tags", []).append(f"what-if-{number}")


def _sphinx(builder: str, source: Path, out: Path) -> None:
    options = ["-q", "-W", "-b", builder, "-c", str(BOOK), "-d", str(source.with_suffix(".cache"))]
    subprocess.run([sys.executable, "-m", "sphinx", *options, str(source), str(out)], check=True)


def _add_downloads(site: Path) -> None:
    """What a page fetches only when the reader asks."""
    (site / "notebooks").mkdir(parents=True)
    for lesson in _LESSONS:
        shutil.copy(lesson, site / "notebooks")
    for package in (PYODIDE, CHART_JS):
        unpack(package, ROOT / "build/npm", site / "_static" / package.name)
    write_bundle(site / "_static/python.zip")


def main(out: Path, sliders: bool) -> None:
    workers = min(4, os.cpu_count() or 1)
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(workers) as pool:
        scratch, site = Path(name), Path(name) / "site"
        _add_downloads(site)
        drawn = _LESSONS if sliders else []
        drawings = [pool.submit(draw_what_ifs, each, site / "_static/what-ifs") for each in drawn]
        write_slides(_stage(scratch / "book", sliders), scratch / "slides")
        _sphinx("html", scratch / "book", site)
        _sphinx("revealjs", scratch / "slides", site / "slides")
        for drawing in drawings:
            drawing.result()
        shutil.copytree(site, out, dirs_exist_ok=True)
    print(f"To read it: python -m http.server --bind 127.0.0.1 --directory {out}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Builds the book and its slides.")
    parser.add_argument("folder", type=Path, nargs="?", default=ROOT / "build/site")
    parser.add_argument("--no-sliders", action="store_true", help="quicker: what-ifs stay still")
    arguments = parser.parse_args()
    try:
        main(arguments.folder, sliders=not arguments.no_sliders)
    except TunelabError as error:
        parser.exit(2, f"{error}\n")
