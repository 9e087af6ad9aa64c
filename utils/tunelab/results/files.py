"""What all of our files share: a format version, and a write that is whole or absent."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tunelab.errors import FileError
from tunelab.specs.values import user_path

FORMAT_VERSION = 1


def check_format(path: Path, version: object) -> None:
    if version != FORMAT_VERSION:
        raise FileError(
            f"{path} has format version {version!r}, and this tunelab reads {FORMAT_VERSION}. "
            "Upgrade tunelab to open it."
        )


def real_file(path: Path) -> Path:
    """The file that a write to `path` would change. It need not exist yet."""
    path = user_path(path)
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        mode = stat.S_IFREG
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror}.") from None
    if not stat.S_ISREG(mode):
        kind = "a folder" if stat.S_ISDIR(mode) else "a pipe, a socket or a device"
        raise FileError(f"Cannot write {path}: it is {kind}, not a file.")
    return path.resolve()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that takes the place of `path` only once it is fully written.

    A symbolic link stays, and the file behind it is replaced.
    """
    path = real_file(path)
    scratch = path.parent / f".{secrets.token_hex(8)}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("r+b") as written:  # Windows syncs only what is open to write
                os.fsync(written.fileno())
            with suppress(OSError):  # there may be no earlier file, or no modes on this disk
                shutil.copymode(path, scratch)
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror or error}.") from None
