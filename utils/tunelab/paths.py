"""Where the course's files and the user's cache live."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel carries data/, docs/ and notebooks/ inside the package; a checkout has them at its top.
IN_A_WHEEL = (_PACKAGE / "data").is_dir()
COURSE = _PACKAGE if IN_A_WHEEL else _PACKAGE.parents[1]
DATA = COURSE / "data"
CALIBRATION = DATA / "calibration"


def cache_dir() -> Path:
    """Holds installed engines, model folders for random weights, and server logs."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "tunelab"
    return Path(os.environ.get("TUNELAB_CACHE") or default).expanduser().absolute()


def recordings_dir() -> Path:
    return Path(os.environ.get("TUNELAB_RECORDINGS") or DATA / "recordings").expanduser()
