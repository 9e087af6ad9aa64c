"""A learner's hints, tries and answer in one mission, kept in a JSON file and a copy."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tunelab.errors import FileError
from tunelab.missions.evidence import Evidence
from tunelab.missions.grading import Try
from tunelab.missions.situation import Change, Situation
from tunelab.results.files import FORMAT_VERSION, check_format, replacing
from tunelab.specs.values import user_path


@dataclass(frozen=True)
class Progress:
    hints: int = 0
    tries: tuple[Try, ...] = ()
    submitted: Try | None = None


def progress_file(situation: Situation, folder: str | Path | None) -> Path:
    """Another server or other traffic is another mission, so it gets a file of its own."""
    folder = folder or os.environ.get("TUNELAB_PROGRESS") or "~/.tunelab/missions"
    edition = _digest(repr((situation.gpu, situation.running, situation.load(situation.running))))
    return user_path(folder).absolute() / f"{situation.name}-{situation.seed}-{edition}.json"


def read_progress(path: Path) -> Progress:
    """A damaged file is answered by its copy. With both damaged, neither is ever overwritten."""
    if not os.path.lexists(path):
        return Progress()
    if not (fields := _intact(path) or _intact(_copy_of(path))):
        raise FileError(
            f"{path} holds your progress. It is cut off or damaged, and so is its copy. Both have "
            "been left as they are. Move the file away to begin this mission again."
        )
    submitted = fields["submitted"] and _try(fields["submitted"])
    return Progress(fields["hints"], tuple(map(_try, fields["tries"])), submitted)


def write_progress(path: Path, progress: Progress) -> None:
    fields = asdict(progress)
    saved = {"format": FORMAT_VERSION, "checksum": _digest(fields), "progress": fields}
    for each in (_copy_of(path), path):
        with replacing(each) as scratch:
            scratch.write_text(json.dumps(saved) + "\n", encoding="utf-8")


def _copy_of(path: Path) -> Path:
    return path.with_suffix(".copy")


def _intact(path: Path) -> dict[str, Any] | None:
    try:
        saved = json.loads(path.read_bytes())
        version, checksum, fields = saved["format"], saved["checksum"], saved["progress"]
    except (FileNotFoundError, ValueError, LookupError, TypeError, RecursionError):
        return None
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}.") from None
    check_format(path, version)
    return fields if checksum == _digest(fields) else None


def _try(fields: dict[str, Any]) -> Try:
    return Try(Change("").but(**fields["change"]), Evidence(**fields["evidence"]))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
