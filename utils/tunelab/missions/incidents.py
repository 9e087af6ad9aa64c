"""Real servers' logs and scrapes, from data/incidents. Its README says how they were made."""

from pathlib import Path
from typing import NamedTuple

from tunelab.paths import DATA
from tunelab.specs.values import one_of


class Incident(NamedTuple):
    log: Path
    metrics: Path
    origin: str


def incident(name: str) -> Incident:
    """The files of one folder of data/incidents, such as "stutter", and where they came from."""
    top = DATA / "incidents"
    one_of("name", name, tuple(sorted(path.name for path in top.iterdir() if path.is_dir())))
    origin = (top / name / "origin.txt").read_text(encoding="utf-8").strip()
    return Incident(top / name / "server.log", top / name / "metrics.txt", origin)
