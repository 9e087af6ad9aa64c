"""Builds the book and its slides from the README, the docs and the executed lessons.

python book/build.py [FOLDER]
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import nbformat

from slides import write_slides

BOOK = Path(__file__).parent
ROOT = BOOK.parent
_COMPANION = ["docs/cheat-sheet", "docs/glossary", "docs/ledger", "docs/teaching"]


def _stage(source: Path) -> dict[str, Any]:
    """Lay the pages out as in the repository, so that their links hold. Returns the lessons."""
    shutil.copytree(ROOT / "docs", source / "docs")
    (source / "notebooks/solutions").mkdir(parents=True)
    lessons = {}
    for path in sorted(ROOT.glob("notebooks/[0-9]*.ipynb")) + sorted(
        ROOT.glob("notebooks/solutions/*.ipynb")
    ):
        notebook = nbformat.read(path, 4)
        notebook.metadata.pop("widgets", None)
        for cell in notebook.cells:
            for output in cell.get("outputs", ()):
                if alt := output.get("metadata", {}).get("image/png", {}).get("alt"):
                    cell.metadata["mystnb"] = {"image": {"alt": alt}}
        if path.parent.name == "solutions":
            notebook.metadata["orphan"] = True
        else:
            lessons[path.stem] = notebook
        nbformat.write(notebook, source / path.relative_to(ROOT))
    manual = [f"docs/{path.stem}" for path in sorted(ROOT.glob("docs/*.md"))]
    contents = {
        "Lessons": [f"notebooks/{name}" for name in lessons],
        "Beside the lessons": _COMPANION,
        "Manual": [page for page in manual if page not in _COMPANION],
    }
    trees = (
        "\n".join(["```{toctree}", ":hidden:", f":caption: {caption}", "", *pages, "```"])
        for caption, pages in contents.items()
    )
    slides = 'Slides: <a href="slides/index.html">the 90-minute track</a>.'
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    (source / "index.md").write_text("\n\n".join([readme, slides, *trees]), encoding="utf-8")
    return lessons


def _sphinx(builder: str, source: Path, out: Path) -> None:
    options = ["-q", "-W", "-b", builder, "-c", str(BOOK), "-d", str(source.with_suffix(".cache"))]
    subprocess.run([sys.executable, "-m", "sphinx", *options, str(source), str(out)], check=True)


def main(out: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_slides(_stage(scratch / "book"), scratch / "slides")
        _sphinx("html", scratch / "book", scratch / "site")
        _sphinx("revealjs", scratch / "slides", scratch / "site/slides")
        shutil.copytree(scratch / "site", out, dirs_exist_ok=True)
    print(f"Open {out / 'index.html'}")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "build/site")
