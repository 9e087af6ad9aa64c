"""A Sphinx extension that puts a flag's lesson, or a term's definition, first in a search.

Sphinx ranks an index entry above any match in the text, so this only adds entries.
"""

import json
import re
from functools import cache
from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx

from tunelab.releases.vocabulary import MODELLED

_CHEAT_SHEET, _GLOSSARY = "docs/cheat-sheet", "docs/glossary"
_FLAG = re.compile(r"--[a-z][a-z-]+")


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", _add_entries, priority=100)


def _add_entries(app: Sphinx, page: nodes.document) -> None:
    name = app.env.docname
    rows = [row for body in page.findall(nodes.tbody) for row in body.findall(nodes.row)]
    if name == _GLOSSARY:
        for row in rows:
            term = row[0].astext()
            _enter(page, row, term, *re.findall(r"[^()]*[^()\s]", term))  # a short form too
    elif name == _CHEAT_SHEET:
        for flag in dict.fromkeys(_FLAG.findall(page.astext())):
            if naming := [row for row in rows if _mentions(flag, row.astext())]:
                _enter(page, max(naming, key=lambda r: _mentions(flag, r.astext())), *_forms(flag))
    elif name.startswith("notebooks/"):
        sections = list(page.findall(nodes.section))
        for flag in (flag for flag, lesson in _lessons(app.srcdir).items() if lesson == name):
            best = max(sections[1:] or sections, key=lambda each: _mentions(flag, each.astext()))
            _enter(page, best, *_forms(flag))


def _enter(page: nodes.document, place: nodes.Element, *names: str) -> None:
    if not place["ids"]:
        place["ids"].append(nodes.make_id(f"entry-{names[0]}"))
    entries = [("single", name.strip(), place["ids"][0], "main", None) for name in names]
    page.append(addnodes.index(entries=entries))


def _forms(flag: str) -> tuple[str, str]:
    return flag, "--" + flag[2:].replace("-", "_")


def _mentions(flag: str, text: str) -> int:
    return len(re.findall(rf"\b{flag[2:].replace('-', '[-_]')}(?![\w-])", text))


@cache
def _lessons(source: Path) -> dict[str, str]:
    """For each flag, the lesson that names it most. Those that the cheat sheet links come first."""
    texts = {}
    for path in sorted(Path(source).glob("notebooks/*.ipynb")):
        cells = json.loads(path.read_bytes())["cells"]
        texts[f"notebooks/{path.stem}"] = "\n".join("".join(cell["source"]) for cell in cells)
    sheet = Path(source, f"{_CHEAT_SHEET}.md").read_text(encoding="utf-8")
    lessons = {}
    for flag in dict.fromkeys([*_FLAG.findall(sheet), *MODELLED]):
        rows = "".join(row for row in sheet.splitlines() if _mentions(flag, row))
        counts = {name: count for name, text in texts.items() if (count := _mentions(flag, text))}
        if candidates := [name for name in counts if name in rows] or list(counts):
            lessons[flag] = max(candidates, key=counts.__getitem__)
    return lessons
