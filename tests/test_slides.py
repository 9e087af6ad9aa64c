"""What goes on a slide, and that every deck fits its screen."""

import re
import subprocess
import sys

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output

import test_browser
from tunelab.course.lessons import find_lessons
from tunelab.paths import COURSE

sys.path.append(str(COURSE / "book"))
import slides
from lesson_slides import LessonSlides
from tracks import terms, tracks

page = test_browser.page
GUIDE = (COURSE / "docs/teaching.md").read_text("utf-8")


def lessons():
    return {lesson.stem: nbformat.read(lesson, 4) for lesson in find_lessons()}


@pytest.fixture(scope="module")
def decks(tmp_path_factory):
    """Each deck's slides, as pairs of what is shown and the notes, with the saved figures."""
    folder = tmp_path_factory.mktemp("decks") / "source"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(slides, "redrawn", lambda lesson, _: lesson)
        slides.write_slides(lessons(), folder)
    return {
        file.stem: [
            slide.partition("````{revealjs-notes}\n")[::2]
            for slide in re.split(r"(?m)^(?=##+ )", file.read_text("utf-8"))
        ]
        for file in folder.glob("*.md")
    }


def first_with(words, deck):
    return next(number for number, (shown, _) in enumerate(deck) if words in shown)


def test_a_lesson_marks_what_goes_on_a_slide(tmp_path):
    def printing(text, *tags):
        return new_code_cell(
            metadata={"tags": list(tags)}, outputs=[new_output("stream", text=text)]
        )

    cells = [
        new_markdown_cell("# 99 Title"),
        new_markdown_cell("## Part\n\nOpening.\n\n<!-- notes -->\nAside.\n\n**Predict.** Why?"),
        printing("Command", "experiment"),
        printing("Wanted", "experiment", "slide"),
        printing("Unwanted", "no-slide"),
        new_markdown_cell("Because.\n\n<!-- slide -->\nStressed.\n\nA **knee** is a bend."),
    ]
    made = LessonSlides(cells, terms(), tmp_path / "99").slides
    words = [re.findall(r"[A-Z]\w+|knee", " ".join(slide.parts)) for slide in made[1:]]
    assert words == [["Opening", "Predict", "Why"], ["Wanted", "Stressed", "knee"]]
    assert [note for slide in made for note in slide.notes] == ["Aside.", "Because."]


def test_every_track_has_a_deck_with_each_question_of_its_lessons(decks):
    assert set(decks) == set(re.findall(r'href="\.\./slides/([\w-]+)\.html"', GUIDE))
    for track in tracks():
        shown = "".join(shown for shown, _ in decks[track.page])
        assert re.findall(r"(?m)^## (\d\d)", shown) == list(track.notes)
        prose = "".join(each.read_text("utf-8") for each in find_lessons(list(track.notes)))
        assert shown.count("**Predict.**") == prose.count("**Predict.**")
        assert shown.count("\ncheck(") == prose.count('"check(') > 0


def test_a_tracks_minutes_add_up():
    table = GUIDE[GUIDE.index("| Lesson | 90") :].partition("\n\n")[0].splitlines()[2:]
    *rows, totals = ([int(c.strip(" *") or 0) for c in row.split("|")[2:-2]] for row in table)
    assert list(map(sum, zip(*rows, strict=True))) == totals


def test_the_short_track_gives_each_question_its_set_up_and_its_terms(decks):
    deck = decks["index"]
    assert "24,576 tokens" in deck[first_with("How many fit at the start", deck)][0]
    assert first_with("**Prefill**", deck) == first_with("**Decode**", deck)
    for term, use in [("Chunked prefill", "chunked prefill"), ("Closed loop", "closed loop")]:
        assert first_with(f"**{term}.**", deck) < first_with(use, deck)


def test_the_classs_turns_are_marked_and_no_note_repeats_a_title(decks):
    for shown, notes in decks["a-full-day"]:
        title = shown.partition("\n")[0].lstrip("# ")
        assert title not in notes.splitlines()
        if "\ncheck(" in shown or re.search(r":alt: .\w+=", shown):  # a what-if names its settings
            assert title.startswith("Your turn") and "data-background-color" in shown


def test_the_glossary_links_every_term_to_its_lessons():
    assert all(term.lessons for term in terms())
    links = re.findall(r"\[(\d\d)\]\((.+?)\)", (COURSE / "docs/glossary.md").read_text("utf-8"))
    assert all(link == f"../notebooks/{find_lessons([number])[0].name}" for number, link in links)


@pytest.mark.delivery
@pytest.mark.xdist_group("book")  # as the site is, so that the figures are drawn only once
def test_no_slide_runs_over_its_edges(page, tmp_path):
    slides.write_slides(lessons(), tmp_path / "source")
    sphinx = [sys.executable, "-m", "sphinx", "-q", "-W", "-b", "revealjs", "-c", COURSE / "book"]
    subprocess.run([*sphinx, tmp_path / "source", tmp_path / "out"], check=True)
    too_large = """Reveal.getSlides().flatMap(slide => {
        const {h, v} = Reveal.getIndices(slide);
        Reveal.slide(h, v);
        return slide.scrollHeight > 720 || slide.scrollWidth > 1280 ? [slide.innerText] : [];
    })"""
    for track in tracks():
        page.goto((tmp_path / f"out/{track.page}.html").as_uri())
        page.wait_for_selector(".reveal.ready")
        assert page.evaluate("Reveal.getTotalSlides()") > 10 * len(track.notes)
        assert page.evaluate(too_large) == []
