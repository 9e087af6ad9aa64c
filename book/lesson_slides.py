"""One lesson as slides. docs/teaching.md says what goes on a slide, and how a lesson marks it."""

import base64
import html
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tracks import Term

_PREDICT = "**Predict.**"
_MARK = re.compile(r"<!-- (slide|notes) -->\n")
_PARAGRAPH = re.compile(r"(?s)```.*?\n```|\S.*?(?=\n\n|\Z)")
_LINK = re.compile(r"\[([^]]+)\]\([^)]+\)")
_ROOM = 13.0  # lines of text under a title
_CHARACTERS = 80  # in such a line
_SMALL = 0.8  # the size of a table's or a listing's letters, over that of the text's
_YOUR_TURN = "```{revealjs-section}\n:data-background-color: '#fff4cc'\n```"


@dataclass
class Slide:
    title: str
    parts: list[str]
    notes: list[str] = field(default_factory=list)
    level: int = 3

    def markdown(self) -> str:
        notes = "\n\n".join(self.notes)
        parts = [
            f"{'#' * self.level} {self.title}",
            _YOUR_TURN if self.title.startswith("Your turn") else "",
            *self.parts,
            f"````{{revealjs-notes}}\n{notes}\n````" if notes else "",
        ]
        return "\n\n".join(filter(None, parts))


class LessonSlides:
    """Reads a lesson from top to bottom. Its pictures are written beside `stem`."""

    def __init__(self, cells: list[Any], terms: list[Term], stem: Path) -> None:
        self._terms, self._stem = terms, stem
        title, *opening = _paragraphs(cells[0].source)
        opening = [re.sub(r"About \d+ minutes\. ", "", each) for each in opening]  # tracks differ
        self.slides = [Slide(title.removeprefix("# "), opening, level=2)]
        self._section, self._is_opening = "", False
        self._waiting: list[str] = []  # text that is yet to be laid out
        self._explained = self.slides[:]  # the slides whose notes the next paragraph joins
        for cell in cells[1:]:
            if cell.cell_type == "markdown":
                self._read_prose(_paragraphs(cell.source))
            elif self._section == "Exercises":
                self._read_exercise(cell.source)
            elif "no-slide" not in cell.metadata.get("tags", ()):
                self._read_outputs(cell)
        self._lay_out()

    def _read_prose(self, paragraphs: list[str]) -> None:
        shown = False
        for before, paragraph, after in zip(
            ["", *paragraphs[:-1]], paragraphs, [*paragraphs[1:], ""], strict=True
        ):
            if paragraph.startswith(("## ", "### ")):
                self._lay_out()
                self._section, self._is_opening = paragraph.lstrip("# "), True
            elif paragraph.startswith(_PREDICT):
                self._waiting.append(f"```{{container}} predict\n{paragraph}\n```")
                self._lay_out()
                self._is_opening = False
            elif not paragraph.startswith(("Next: ", "That is the last lesson")):
                goes_on = shown and before.endswith(":")
                shown = self._is_shown(paragraph, after, goes_on)
                text = _MARK.sub("", paragraph)
                if shown:
                    self._waiting += pieces(text)
                else:
                    self._note(text)

    def _is_shown(self, paragraph: str, after: str, goes_on: bool) -> bool:
        if mark := _MARK.match(paragraph):
            return mark[1] == "slide"
        bold = re.findall(r"\*\*([^*.]{1,30})\*\*", paragraph)
        defines = any(term.is_in(words) for term in self._terms for words in bold)
        sets_up = after.startswith((_PREDICT, "|"))
        return self._is_opening or goes_on or defines or sets_up or paragraph.startswith("|")

    def _note(self, text: str) -> None:
        for slide in self._explained:
            slide.notes.append(text)

    def _read_exercise(self, source: str) -> None:
        """Its question, with the code to complete."""
        if self._waiting:
            self._waiting.append(f"```text\n{source}\n```".replace("\n\n\n", "\n\n"))
            self._lay_out()

    def _read_outputs(self, cell: Any) -> None:
        tags = cell.metadata.get("tags", ())
        for output in cell.outputs:
            data = output.get("data", {})
            if "image/png" in data:
                self._lay_out()
                self._show(self._figure(output), "plot.what_if(" in cell.source)
            elif "text/html" in data:
                self._show(_raw(re.sub(r"<th.*?</th>", _breakable, data["text/html"])))
            elif "text" in output:
                listing = f"```text\n{output.text.rstrip()}\n```"
                if "slide" in tags or (not tags and _lines(listing) <= _ROOM):
                    self._waiting += pieces(listing)

    def _figure(self, output: Any) -> str:
        picture = self._stem.with_name(f"{self._stem.name}-{len(self.slides)}.png")
        while picture.exists():
            picture = picture.with_stem(f"{picture.stem}b")
        picture.write_bytes(base64.b64decode(output.data["image/png"]))
        about = output.metadata["image/png"]
        origin = _raw(f'<p class="origin">{html.escape(about.get("origin", ""))}</p>')
        return f"```{{image}} {picture.name}\n:alt: {about['alt']!r}\n```\n\n{origin}"

    def _show(self, result: str, sliders: bool = False) -> None:
        """Results that follow one another share the explanation that follows them."""
        last = self.slides[-1]
        follows = not self._waiting and last.parts[-1].startswith(("```{image}", "```{raw}"))
        sharing = self._explained if follows and not last.notes else []
        self._waiting.append(result)
        self._lay_out()
        if sliders:
            self.slides[-1].title = f"Your turn: move the sliders in lesson {self._stem.name}"
        self._explained = [*sharing, self.slides[-1]]
        self._is_opening = False

    def _lay_out(self) -> None:
        """Slides fill from the last one back, so that a question keeps most of its set-up."""
        pages: list[list[str]] = []
        for part in reversed(self._waiting):
            if not pages or sum(map(_lines, [part, *pages[0]])) > _ROOM:
                pages.insert(0, [])
            pages[0].insert(0, part)
        title = {
            "Exercises": f"Your turn: an exercise in lesson {self._stem.name}",
            "What if?": "Your turn: what if?",
            "": self.slides[0].title,
        }.get(self._section, self._section)
        for page in pages:
            self.slides.append(Slide(title, page))
            self._explained = self.slides[-1:]
        self._waiting = []


def _paragraphs(source: str) -> list[str]:
    """A slide has no links."""
    return _PARAGRAPH.findall(_LINK.sub(r"\1", re.sub(r" \(\[Solution\]\(.*?\)\)", "", source)))


def _raw(markup: str) -> str:
    return f"```{{raw}} html\n{markup}\n```"


def _breakable(heading: re.Match[str]) -> str:
    return heading[0].replace("_", "_<wbr>")


def _lines(part: str) -> float:
    """About how many lines of text it is as tall as, with the space around it."""
    if part.startswith(("```{raw}", "```{image}")):
        return 1 + 1.1 * part.count("<tr") if "<tr" in part else _ROOM
    if part.startswith("|"):
        head, _, *rows = (re.split(r" *\| *", row) for row in part.replace("`", "").splitlines())
        widest = [max(map(len, column)) for column in zip(head, *rows, strict=False)]
        width = _CHARACTERS / _SMALL - 3 * len(widest)
        squeeze = min(1, width / sum(widest))
        heights = (
            max(len(cell) / max(1, most * squeeze) for cell, most in zip(row, widest, strict=False))
            for row in (head, *rows)
        )
        return 0.5 + _SMALL * sum(math.ceil(height) + 0.4 for height in heights)
    if part.startswith("```") and not part.startswith("```{"):
        rows_of = (len(line) // _CHARACTERS + 1 for line in part.splitlines()[1:-1])
        return 1 + _SMALL * sum(rows_of)
    text = (re.sub(r"[*`]", "", line) for line in part.splitlines() if not line.startswith("```"))
    return 0.5 + sum(len(line) // _CHARACTERS + 1 for line in text)


def pieces(part: str) -> Iterator[str]:
    """A table, a list or a listing, in halves until each fits on a slide."""
    lines = part.splitlines()
    head, foot = {"|": (2, 0), "`": (1, 1)}.get(part[0], (0, 0))
    start, body, end = lines[:head], lines[head : len(lines) - foot], lines[len(lines) - foot :]
    if _lines(part) <= _ROOM or len(body) < 2:
        yield part
        return
    gaps = [number for number, line in enumerate(body) if not line] or [len(body) // 2]
    middle = min(gaps, key=lambda number: abs(number - len(body) / 2))
    for half in (body[:middle], body[middle:]):
        yield from pieces("\n".join([*start, "\n".join(half).strip("\n"), *end]))
