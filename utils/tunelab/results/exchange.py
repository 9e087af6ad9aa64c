"""One HTTP reply, kept word for word, for the lessons in which the text matters."""

from dataclasses import dataclass

from tunelab.results.provenance import Provenance


@dataclass(frozen=True)
class Exchange:
    content_type: str
    pieces: tuple[tuple[float, str], ...]  # (seconds since the request was sent, body text)
    provenance: Provenance
