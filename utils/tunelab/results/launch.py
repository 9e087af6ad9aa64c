"""One start of a server."""

import re
from dataclasses import dataclass

from tunelab.results.provenance import Provenance, Settings


@dataclass(frozen=True, repr=False)
class Launch:
    """`log` holds vLLM's own log lines up to the moment when the server was ready."""

    log: tuple[str, ...]
    startup_s: float
    provenance: Provenance

    def __repr__(self) -> str:
        engine = self.settings.engine.upper()
        return f"{engine} was ready after {self.startup_s:.0f} s [{self.provenance}]"

    @property
    def settings(self) -> Settings:
        assert self.provenance.settings, "a launch is only made from a log that names its engine"
        return self.provenance.settings

    def grep(self, pattern: str, width: int = 130) -> None:
        """Print the log lines that match a regular expression, cut to `width` characters."""
        for line in self.log:
            if re.search(pattern, line):
                print(line if len(line) <= width else f"{line[: width - 4]} ...")
