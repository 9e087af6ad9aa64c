"""The package as users get it: in a new environment, far from the checkout."""

import json
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from helpers import tunelab
from tunelab.course.lessons import find_lessons
from tunelab.paths import COURSE

UV = [sys.executable, "-m", "uv"]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.delivery
@pytest.mark.parametrize(  # the wheel's whole course is work enough for one worker
    "source", ["wheel", pytest.param("git", marks=pytest.mark.xdist_group("browser"))]
)
def test_the_installed_course_runs_in_a_folder_of_its_own(source, tmp_path):
    if source == "wheel":
        run(*UV, "build", "--wheel", "--out-dir", tmp_path, cwd=COURSE)
    package = next(tmp_path.glob("*.whl"), f"git+{COURSE.as_uri()}")
    run(*UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run(*UV, "pip", "install", "--compile-bytecode", "--python", "env", package, cwd=tmp_path)
    command = tmp_path / "env/bin/tunelab"
    assert (
        "tunelab init"
        in subprocess.run([command, "lab"], cwd=tmp_path, capture_output=True, text=True).stderr
    )
    run(command, "init", "course", cwd=tmp_path)
    # Both sources go through one build, so two lessons do for git: the first, and the ledger's.
    chosen = ["00", "09"] if source == "git" else []
    passed = run(command, "run", *chosen, cwd=tmp_path / "course").count(": passed")
    assert passed == len(find_lessons(chosen))


@pytest.mark.delivery
def test_the_course_runs_on_the_lowest_releases_that_the_package_allows(tmp_path):
    needs = tomllib.loads((COURSE / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    lowest = [need.replace(">=", "==") for need in needs]
    run(*UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run(*UV, "pip", "install", "--python", "env", *lowest, "-e", COURSE, cwd=tmp_path)
    command = [tmp_path / "env/bin/tunelab", "run"]
    lessons = [lesson.stem for lesson in find_lessons()]
    with ThreadPoolExecutor(2) as pool:
        halves = lessons[::2], lessons[1::2]
        said = pool.map(lambda half: run(*command, *half, cwd=tmp_path), halves)
        assert "".join(said).count(": passed") == len(lessons)


def test_init_can_clear_the_outputs_and_keeps_all_else(tmp_path):
    assert tunelab("init", tmp_path, "--clear-outputs").returncode == 0
    for lesson in [*find_lessons(), *COURSE.glob("notebooks/solutions/*.ipynb")]:
        ours, copy = (
            json.loads(file.read_bytes())
            for file in (lesson, tmp_path / lesson.relative_to(COURSE))
        )
        assert "widgets" not in copy["metadata"]
        for before, after in zip(ours["cells"], copy["cells"], strict=True):
            cleared = {"outputs": [], "execution_count": None} if "outputs" in before else {}
            assert after == before | cleared
    assert (tmp_path / "docs/stall.png").read_bytes() == (COURSE / "docs/stall.png").read_bytes()


def test_init_keeps_a_learners_work_and_run_uses_it(tmp_path):
    folder = tmp_path / "my course"
    assert tunelab("init", folder).returncode == 0
    lesson, page = folder / "notebooks/01_launch_v0_and_v1.ipynb", folder / "docs/glossary.md"
    lesson.write_text(lesson.read_text().replace("import pandas as pd", "1 / 0"))
    page.unlink()
    assert "Wrote 1 files" in tunelab("init", folder).stdout and page.exists()
    for inside in (folder, lesson.parent):
        assert "FAILED, ZeroDivisionError" in tunelab("run", "01", cwd=inside).stdout


def test_init_on_a_file_names_the_cause(tmp_path):
    (file := tmp_path / "course").write_text("mine")
    done = tunelab("init", file)
    assert done.returncode == 2 and "Not a directory" in done.stderr and file.read_text() == "mine"
