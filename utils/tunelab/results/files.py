"""What all of our files share: a format version, and a write that is whole or absent."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tunelab.errors import FileError

FORMAT_VERSION = 1


def check_format(path: Path, version: object) -> None:
    if version != FORMAT_VERSION:
        raise FileError(
            f"{path} has format version {version!r}, and this tunelab reads {FORMAT_VERSION}. "
            "Upgrade tunelab to open it."
        )


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that takes the place of `path` only once it is fully written."""
    scratch = path.parent / f".{secrets.token_hex(8)}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb") as written:
                os.fsync(written.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror or error}.") from None
