"""Finding lessons, copying them for a learner, and executing them with papermill."""

import json
from collections.abc import Sequence
from pathlib import Path

from tunelab.errors import FileError, SettingsError
from tunelab.paths import COURSE
from tunelab.results.files import replacing
from tunelab.specs.values import user_path

_LESSON = "[0-9][0-9]_*.ipynb"


def course_folder() -> Path:
    """The copy of the course that we are in, or else the one that came with the package."""
    here = Path.cwd()
    top = here.parent if here.name == "notebooks" else here
    return top if any(top.glob(f"notebooks/{_LESSON}")) else COURSE


def copy_course(folder: Path, clear_outputs: bool = False) -> tuple[int, int]:
    """Returns how many files were written, and how many were there already and are kept."""
    patterns = ("notebooks/*.ipynb", "notebooks/solutions/*.ipynb", "docs/*.*")
    files = {folder / f.relative_to(COURSE): f for p in patterns for f in sorted(COURSE.glob(p))}
    try:
        new = [copy for copy in files if not (copy.exists() or copy.is_symlink())]
        for copy in new:
            content = files[copy].read_bytes()
            if clear_outputs and copy.suffix == ".ipynb":
                content = _without_outputs(content)
            with replacing(copy) as scratch:
                scratch.write_bytes(content)
    except OSError as error:
        raise FileError(f"Cannot write the course to {folder}: {error.strerror}.") from None
    return len(new), len(files) - len(new)


def _without_outputs(content: bytes) -> bytes:
    notebook = json.loads(content)
    notebook["metadata"].pop("widgets", None)
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            cell.update(outputs=[], execution_count=None)
    return json.dumps(notebook, indent=1, ensure_ascii=False).encode() + b"\n"


def find_lessons(names: Sequence[str] = ()) -> list[Path]:
    """A name is a number ("03" or "3"), a lesson's file name or a notebook's path. None is all."""
    lessons = sorted((course_folder() / "notebooks").glob(_LESSON))
    return list(dict.fromkeys(_find(name, lessons) for name in names)) if names else lessons


def _find(name: str, lessons: list[Path]) -> Path:
    if name.endswith(".ipynb") and user_path(name).is_file():
        return user_path(name).absolute()
    for lesson in lessons:
        if name.zfill(2) in (lesson.stem[:2], lesson.stem, lesson.name):
            return lesson
    raise SettingsError(f"No lesson is called {name!r}. Try: {', '.join(p.stem for p in lessons)}.")


def execute(lesson: Path, out: Path, target: str) -> str | None:
    """Write the executed notebook to `out`. Returns the error that stopped it, if one did."""
    import papermill  # not needed, and maybe not installed, where recordings are made
    from nbclient.exceptions import DeadKernelError

    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        if out.exists() and out.samefile(lesson):
            raise FileError(f"{out} is the lesson itself. Choose another folder for the output.")
        papermill.execute_notebook(
            lesson, out, {"TARGET": target}, kernel_name="python3", cwd=lesson.parent
        )
    except papermill.PapermillExecutionError as error:
        return f"{error.ename}: {error.evalue}"
    except DeadKernelError:
        return "its kernel died, as one does when the machine runs out of memory"
    except RuntimeError as error:  # how jupyter_client says that a kernel did not start
        return f"its kernel did not start: {error}"
    except OSError as error:
        raise FileError(f"Cannot write {out}: {error.strerror}.") from None
    except ValueError as error:
        raise FileError(f"{lesson} is not a notebook that can be run: {error}") from None
    return None
