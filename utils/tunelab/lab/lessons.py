"""Finding lessons, and executing them with papermill."""

from collections.abc import Sequence
from pathlib import Path

from tunelab.errors import FileError, SettingsError
from tunelab.paths import NOTEBOOKS


def find_lessons(names: Sequence[str] = ()) -> list[Path]:
    """A name is a number ("03" or "3"), a lesson's file name or a notebook's path. None is all."""
    lessons = sorted(NOTEBOOKS.glob("[0-9][0-9]_*.ipynb"))
    return list(dict.fromkeys(_find(name, lessons) for name in names)) if names else lessons


def _find(name: str, lessons: list[Path]) -> Path:
    if name.endswith(".ipynb") and Path(name).is_file():
        return Path(name).absolute()
    for lesson in lessons:
        if name.zfill(2) in (lesson.stem[:2], lesson.stem, lesson.name):
            return lesson
    raise SettingsError(f"No lesson is called {name!r}. Try: {', '.join(p.stem for p in lessons)}.")


def execute(lesson: Path, out: Path, target: str) -> str | None:
    """Write the executed notebook to `out`. Returns the error that stopped it, if one did."""
    import papermill  # not needed, and maybe not installed, where recordings are made

    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        if out.exists() and out.samefile(lesson):
            raise FileError(f"{out} is the lesson itself. Choose another folder for the output.")
        papermill.execute_notebook(
            lesson, out, {"TARGET": target}, kernel_name="python3", cwd=lesson.parent
        )
    except papermill.PapermillExecutionError as error:
        return f"{error.ename}: {error.evalue}"
    except OSError as error:
        raise FileError(f"Cannot write {out}: {error.strerror}.") from None
    except ValueError as error:
        raise FileError(f"{lesson} is not a notebook that can be run: {error}") from None
    return None
