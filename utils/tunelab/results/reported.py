"""A run that another tool summarised, so that it has figures but no table of requests."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from tunelab.errors import SettingsError
from tunelab.results.run import Run


@dataclass(frozen=True, repr=False)
class StatedLoad:
    """As much of a `Load` as a file gives. Lengths are means."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    requests: int | None = None
    concurrency: int | None = None
    rate: float | None = None

    def __repr__(self) -> str:
        known = (f"{name}={value:g}" for name, value in vars(self).items() if value is not None)
        return f"<a load with {', '.join(known) or 'nothing stated'}>"


@dataclass(frozen=True, eq=False, repr=False)
class ReportedRun(Run):
    figures: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Run on {self.label} [{self.provenance}]>"

    @property
    def requests(self) -> pd.DataFrame:
        raise self._no_requests()

    def summary(self) -> dict[str, Any]:
        return self.figures | {"origin": self.provenance.origin, "warnings": list(self.notes)}

    def itl_ms(self) -> np.ndarray:
        raise self._no_requests()

    def _no_requests(self) -> SettingsError:
        return SettingsError(
            f"{self.label} comes from {self.provenance.tool}, so it has a summary and no table of "
            "requests. It can be summarised, drawn as a point, and exported."
        )
