"""Every lesson through papermill, once: that run also serves its conclusions and nbval."""

import re
from pathlib import Path

import nbformat
import pytest

from helpers import alive, executed, printed
from saved_outputs import differences
from tunelab import tables
from tunelab.course.lessons import find_lessons

LESSONS = find_lessons()
each_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem[:2])

# Appended to a lesson, so that its conclusions are checked against its own variables.
CLAIMS = """
import runpy, types

def says(quote, holds):
    assert quote in {prose!r}, f"The lesson no longer says: {{quote}}"
    assert holds, f"The data does not show: {{quote}}"

def near(value, stated, within=0.05):
    return abs(value / stated - 1) <= within

runpy.run_path({claims!r})["conclusions"](says, near, types.SimpleNamespace(**globals()))
"""


def prose_of(notebook):
    return "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")


@each_lesson
def test_a_lesson_runs_and_its_data_shows_what_it_says(lesson, tmp_path, request):
    notebook = nbformat.read(lesson, 4)
    claims = Path(__file__).parent / "conclusions" / f"lesson_{lesson.stem[:2]}.py"
    code = CLAIMS.format(prose=prose_of(notebook), claims=str(claims))
    notebook.cells.append(nbformat.v4.new_code_cell(code))
    nbformat.write(notebook, copy := tmp_path / lesson.name)
    ran = executed(copy, tmp_path / "out", "recorded")
    assert "Not answered yet" in printed(ran)
    if stale := list(differences(lesson, ran, request.session)):
        pytest.fail("\n\n".join(["Run `make outputs`, if these are right.", *stale]), pytrace=False)


def test_a_changed_line_table_or_figure_differs_from_the_saved_one(request):
    (lesson,) = find_lessons(["03"])
    assert not list(differences(lesson, nbformat.read(lesson, 4), request.session))
    for kind in ("text", "text/html", "image/png"):
        ran = nbformat.read(lesson, 4)
        outputs = (output for cell in ran.cells for output in cell.get("outputs", ()))
        shown = next(data for each in outputs if kind in (data := each.get("data", each)))
        shown["text/plain" if kind == "image/png" else kind] += "1"  # a figure's words, not pixels
        assert len(list(differences(lesson, ran, request.session))) == 1


@each_lesson
def test_it_has_the_frame_of_every_lesson(lesson):
    notebook = nbformat.read(lesson, 4)
    prose, code = prose_of(notebook), [c for c in notebook.cells if c.cell_type == "code"]
    assert re.match(r"# \d\d .+\n\n\*\*.+\?\*\*\n\nAbout \d+ minutes\. You will:", prose)
    assert prose.index("**Predict.**") < prose.index("## Exercise") < prose.index("## The rule")
    assert "vllm serve" in printed(notebook)
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    for link in re.findall(r"\]\((?!http)([^)#]+)", prose):
        assert (lesson.parent / link).exists(), link


def test_a_published_table_is_credited_before_it_is_shown():
    shown = []
    for lesson in LESSONS:
        prose = ""
        for cell in nbformat.read(lesson, 4).cells:
            if cell.cell_type == "markdown":
                prose += cell.source
            for name in re.findall(r'tables\.published\("([^"]+)"', cell.source):
                assert tables.published(name).attrs["source"] in prose, (lesson.name, name)
                shown.append(name)
    assert shown


def test_a_lesson_runs_against_a_url(standin, tmp_path):
    server = standin(tokens_per_chunk=32)
    text = printed(executed(find_lessons(["03"])[0], tmp_path, server.url))
    assert "Skipped on this endpoint" in text and re.search(r"endpoint +1 ", text)
    assert len(server.bodies) > 100 and server.most_open <= 8 and "cut to 8 open" in text


@pytest.mark.parametrize(("gpus", "sizes"), [(1, []), (4, ["1", "2", "4"])])
def test_lesson_06_launches_what_the_gpus_allow(stub, tmp_path, gpus, sizes):
    stub.gpus(gpus)
    stub.set(tokens_per_chunk=64)
    text = printed(executed(find_lessons(["06"])[0], tmp_path, "live"))
    commands = [" ".join(start["argv"]) + " --tensor-parallel-size 1" for start in stub.starts()]
    whole = [re.search(r"parallel-size (\d)", c)[1] for c in commands if "Qwen2.5-7B" in c]
    assert whole == sizes and "The answers agree" in text
    assert re.findall(r"one-rank-of-(\d)", " ".join(commands)) == ["2", "4", "8"]
    assert alive(stub.pids()) == []
