"""One recording on disk: a start-up log or a reply as JSON, or a load's runs as Parquet."""

import gzip
import json
import tomllib
import zlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tunelab.errors import FileError
from tunelab.lab.transcripts import Transcript
from tunelab.results.exchange import Exchange
from tunelab.results.files import FORMAT_VERSION, check_format, replacing
from tunelab.results.launch import Launch
from tunelab.results.provenance import Provenance
from tunelab.results.run import Run
from tunelab.results.storage import read_header, write_runs

Result = Launch | Exchange | list[Run] | tuple[Run, Transcript]


def header(path: Path) -> dict[str, Any]:
    """It names the `experiment`. For a JSON recording, it is the whole file."""
    if path.suffix == ".parquet":
        return read_header(path)
    try:
        saved: dict[str, Any] = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise FileError(f"{path} is cut off or damaged: {error}") from None
    if not isinstance(saved, dict) or "experiment" not in saved:
        raise FileError(f"{path} is not a recording.")
    check_format(path, saved.get("format"))
    return saved


def write(path: Path, result: Result, about: dict[str, Any]) -> None:
    if isinstance(result, tuple):  # the transcript first, so that no run is found without it
        run, transcript = result
        with replacing(_transcript_path(path)) as scratch:
            text = json.dumps({"format": FORMAT_VERSION, **asdict(transcript)})
            scratch.write_bytes(gzip.compress(text.encode(), mtime=0))
        result = [run]
    if isinstance(result, list):
        runs = [replace(run, provenance=_recorded(run.provenance)) for run in result]
        write_runs(path, runs, about | {"repeats": len(runs)})
        return
    fields = asdict(replace(result, provenance=_recorded(result.provenance)))
    with replacing(path) as scratch:
        text = json.dumps({"format": FORMAT_VERSION, **about, **fields}, indent=1)
        scratch.write_text(text + "\n", encoding="utf-8")


def read_transcript(measurement: Path) -> Transcript:
    path = _transcript_path(measurement)
    try:
        saved = json.loads(gzip.decompress(path.read_bytes()))
        check_format(path, saved["format"])
        return Transcript(tuple(saved["log"]), saved["scrape_before"], saved["scrape_after"])
    except (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError) as error:
        raise FileError(f"{path} is missing, cut off or damaged: {error}") from None


def _transcript_path(measurement: Path) -> Path:
    return measurement.with_name(f"{measurement.stem.replace('measurement', 'transcript')}.json.gz")


def completed(about: Provenance, folder: Path) -> Provenance:
    """With what the folder's provenance.toml adds to recordings that name no machine."""
    notes = folder / "provenance.toml"
    if about.machine or about.on_cpu or not about.settings or not notes.exists():
        return about
    version = about.settings.vllm_version
    for entry in tomllib.loads(notes.read_text(encoding="utf-8"))["entry"]:
        in_time = entry.get("since", "") <= about.date < entry["until"]
        if in_time and entry.get("vllm_version", version) == version:
            about = replace(
                about,
                machine=entry.get("machine", about.machine),
                build=entry.get("build", about.build),
                adaptations=(*about.adaptations, *entry.get("adaptations", ())),
            )
    return about


def _recorded(provenance: Provenance) -> Provenance:
    return replace(provenance, origin="recorded")
