"""A deck for each track of the instructor's guide, drawn from its notebooks."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from lesson_slides import LessonSlides, Slide, pieces
from slide_figures import redrawn
from tracks import Term, Track, terms, tracks

_KEPT = Path(__file__).parents[1] / "build/slide-figures"
_NOT_PROSE = re.compile(r"(?s:```(\{raw\}|\{image\}|text).*?```)|(?<!`)`[^`\n]+`")


def write_slides(notebooks: dict[str, Any], folder: Path) -> None:
    folder.mkdir(parents=True)
    taught = {number for track in tracks() for number in track.notes}
    lessons = {name[:2]: notebook for name, notebook in notebooks.items() if name[:2] in taught}
    with ThreadPoolExecutor(2) as pool:
        drawn = pool.map(lambda lesson: redrawn(lesson, _KEPT), lessons.values())
    slides = {
        number: LessonSlides(lesson.cells, terms(), folder / number).slides
        for number, lesson in zip(lessons, drawn, strict=True)
    }
    for track in tracks():
        text = "\n\n".join(slide.markdown() for slide in _deck(track, slides))
        (folder / f"{track.page}.md").write_text(f"---\norphan: true\n---\n{text}", "utf-8")


def list_of_decks() -> str:
    """A page of the book."""
    links = (
        f'- <a href="slides/{track.page}.html">{track.name}</a>: lessons {", ".join(track.notes)}'
        for track in tracks()
    )
    guide = "There is a deck for each track of [the instructor's guide](docs/teaching.md)."
    return "\n".join(["# Slides", "", guide, "", *links])


def _deck(track: Track, slides: dict[str, list[Slide]]) -> list[Slide]:
    about = [f"The track: {track.name.lower()}.", "Press Space to go on, and S for notes."]
    deck, unknown = [Slide("vLLM Tuning Lab", about, level=1)], terms()
    for number, note in track.notes.items():
        title, *rest = slides[number]
        shown = (part for slide in slides[number] for part in slide.parts)
        prose = _NOT_PROSE.sub("", "\n".join(shown))
        unknown = [term for term in unknown if number not in term.lessons]
        needed = [term for term in unknown if term.is_in(prose)]
        unknown = [term for term in unknown if term not in needed]
        deck += [replace(title, notes=[note, *title.notes]), *_definitions(needed), *rest]
    return deck


def _definitions(needed: list[Term]) -> list[Slide]:
    listed = "\n".join(f"- **{term.name}.** {term.meaning}." for term in needed)
    return [Slide("Terms from other lessons", [page]) for page in pieces(listed)] if needed else []
