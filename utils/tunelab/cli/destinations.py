"""Where a command may write, and what it may replace there."""

from __future__ import annotations

import os
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from tunelab.errors import FileError, SettingsError
from tunelab.specs.values import user_path

if TYPE_CHECKING:
    from tunelab.results.run import Run

_PICTURES = (".png", ".svg", ".pdf")


def check_out(path: Path) -> None:
    """Results may go to a new or empty file, or replace earlier results.

    No input of these commands is a result file, so this also protects every input.
    """
    from tunelab.results.files import real_file
    from tunelab.results.storage import check_replaceable

    file = real_file(path)
    check_writable(file)
    check_replaceable(user_path(path))
    if user_path(path).is_symlink() and not _holds_something(file):  # such as /dev/stdout
        raise FileError(f"{path} is a link, and not to a result file. Give --out another name.")


def check_picture_name(path: Path) -> None:
    if path.suffix.lower() not in _PICTURES:
        raise SettingsError(f"--plot takes a file that ends in {', '.join(_PICTURES)}, not {path}.")


def check_writable(path: Path) -> None:
    """Before the work, so that a long run is not lost to a typing mistake."""
    path = user_path(path)
    try:
        if path.is_dir():
            raise FileError(f"--out names a file, and {path} is a folder.")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror}.") from None
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise FileError(f"Cannot write {path}: {folder} is not a folder that you can write to.")


def save_out(path: Path, runs: list[Run]) -> str | None:
    """Saves the runs. Where the file holds better ones, it stays, and the reason is returned."""
    from tunelab.results.files import real_file
    from tunelab.results.storage import load_runs, write_runs

    check_out(path)  # again, as a measurement can take hours
    file = real_file(path)
    is_good = _any_completed(runs) and _are_whole(runs)
    earlier = load_runs(file) if not is_good and _holds_something(file) else []
    if _any_completed(earlier) and not _any_completed(runs):
        return f"No request completed, so {path} keeps its earlier results."
    if _any_completed(earlier) and _are_whole(earlier):
        write_runs(beside := _free_name_beside(user_path(path)), runs)
        return f"{path} keeps its complete results, and these partial ones are in {beside}."
    write_runs(file, runs)
    return None


def _free_name_beside(path: Path) -> Path:
    """For runs.parquet: runs.partial-1.parquet, or the next number that is not taken."""
    names = (path.with_name(f"{path.stem}.partial-{n}{path.suffix}") for n in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _holds_something(file: Path) -> bool:
    return file.exists() and file.stat().st_size > 0


def _any_completed(runs: list[Run]) -> bool:
    return any((run.table.failure == "").any() for run in runs)


def _are_whole(runs: list[Run]) -> bool:
    from tunelab.results.partial import is_partial

    return not any(map(is_partial, runs))
