"""One run of one load against one server, whatever its origin."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tunelab.errors import SettingsError
from tunelab.results.delivery import completed_requests
from tunelab.results.provenance import Provenance
from tunelab.results.summary import summarize, with_latencies
from tunelab.specs.load import Load, Mix, parts_of
from tunelab.specs.server import Server


@dataclass(frozen=True)
class ClientHealth:
    """How well the client kept up with its own work."""

    longest_stall_s: float = 0.0
    stalled_s: float = 0.0  # in all


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A table of requests, the server's metrics over time, and where both came from.

    Times are seconds since the run began; docs/results.md lists the columns.
    """

    table: pd.DataFrame
    metrics: pd.DataFrame
    load: Load | Mix
    provenance: Provenance
    server: Server | None = None  # None for a server that we did not start
    label: str = "endpoint"
    client: ClientHealth = ClientHealth()
    notes: tuple[str, ...] = ()  # what the client saw that the table cannot show
    valid_share: float | None = None  # of the completed replies to a load with a json_schema
    reported: dict[str, Any] | None = None  # another tool's summary, in place of a table

    def __repr__(self) -> str:
        if self.reported is not None:
            return f"<Run on {self.label} [{self.provenance}]>"
        return f"<Run of {len(self.table)} requests on {self.label} [{self.provenance}]>"

    @cached_property
    def requests(self) -> pd.DataFrame:
        """One row per request, with its latencies in milliseconds (NaN if it failed)."""
        self._check_table()
        return with_latencies(self.table, streamed=self._streamed)

    @property
    def _streamed(self) -> bool:
        return not (self.server and self.server.offline)

    @cached_property
    def _summary(self) -> dict[str, Any]:
        return summarize(self)

    def summary(self) -> dict[str, Any]:
        """The figures of `vllm bench serve`, by its names and formulas, and a few more."""
        if self.reported is not None:
            return self.reported | {"origin": self.provenance.origin, "warnings": list(self.notes)}
        return dict(self._summary)

    def itl_ms(self) -> np.ndarray:
        """Every gap between two chunks of one reply, pooled over the completed requests."""
        replies = [times for times in completed_requests(self).chunk_s if len(times) > 1]
        gaps, at = np.empty(sum(map(len, replies)) - len(replies)), 0
        for times in replies:  # filled in place: a long run has tens of millions
            np.subtract(times[1:], times[:-1], out=gaps[at : (at := at + len(times) - 1)])
        gaps *= 1000
        return gaps

    def only(self, part: str) -> Run:
        """The requests of one part of a `Mix`. Server metrics still cover the whole mix."""
        parts = parts_of(self.load)
        if part not in parts:
            raise SettingsError(f"No part is called {part!r} in {self.load!r}.")
        table = self.table[self.table.part == part].reset_index(drop=True)
        return replace(self, table=table, load=parts[part])

    def _check_table(self) -> None:
        if self.reported is not None:
            raise SettingsError(
                f"{self.label} comes from {self.provenance.tool}, so it has a summary and no table "
                "of requests. It can be summarised, drawn as a point, and exported."
            )
