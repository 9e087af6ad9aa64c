"""The tracks that the instructor's guide lays out, and the glossary's terms."""

import re
from dataclasses import dataclass
from pathlib import Path

_DOCS = Path(__file__).parents[1] / "docs"


@dataclass(frozen=True)
class Track:
    name: str
    page: str  # its deck's file, with no suffix
    notes: dict[str, str]  # for each lesson's number: its minutes, and what to cut


@dataclass(frozen=True)
class Term:
    name: str
    meaning: str
    lessons: frozenset[str]  # those that explain it

    def is_in(self, text: str) -> bool:
        """In the plural too, and by its short form: "Tensor parallelism (TP)" has two."""
        forms = "|".join(map(re.escape, re.split(r" \(", self.name.rstrip(")"))))
        return bool(re.search(rf"(?i)\b({forms})s?\b", text))


def tracks() -> list[Track]:
    head, *rows = _table("teaching.md", "| Lesson | 90 minutes")
    lessons = {row[0][1:3]: row for row in rows if row[0].startswith("[")}
    found = []
    for column, name in enumerate(head[1:-1], 1):
        notes = {
            number: f"{row[column]} minutes. If time is short, cut: {row[-1]}"
            for number, row in lessons.items()
            if row[column]
        }
        found.append(Track(name, name.lower().replace(" ", "-") if column > 1 else "index", notes))
    return found


def terms() -> list[Term]:
    _, *rows = _table("glossary.md", "| Term |")
    return [
        Term(name, meaning, frozenset(re.findall(r"\[(\d\d)\]", lessons)))
        for name, meaning, lessons in rows
    ]


def _table(page: str, opening: str) -> list[list[str]]:
    text = (_DOCS / page).read_text(encoding="utf-8")
    head, _, *rows = text[text.index(opening) :].partition("\n\n")[0].splitlines()
    return [[cell.strip() for cell in row[1:-1].split("|")] for row in (head, *rows)]
