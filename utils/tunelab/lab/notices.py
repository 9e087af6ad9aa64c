"""Printing a sweep's warnings as its points finish, without saying one thing over and over."""

import textwrap

from tunelab.results.delivery import PER_CHUNK
from tunelab.results.run import Run


class Notices:
    """`simulated` holds the simulator's warnings that this lab has shown, in any sweep."""

    def __init__(self, simulated: set[str]) -> None:
        self._simulated = simulated
        self._last: object = None
        self._told_of_drafts = False

    def show(self, repeats: list[Run]) -> None:
        # Repeats warn alike, in other figures: the most troubled run speaks for the point.
        for worst in sorted(repeats, key=_trouble)[-1:]:
            if warnings := self._unexpected(worst):
                self._show(worst, warnings)

    def _unexpected(self, run: Run) -> list[str]:
        """With drafts, every point has several tokens in a chunk, so that is said only once."""
        warnings: list[str] = run.summary()["warnings"]
        if not (run.server and run.server.speculative_config):
            return warnings
        if not self._told_of_drafts:
            self._told_of_drafts = True
            print(f"With drafts, a step's tokens come in one chunk, {PER_CHUNK}")
        return [each for each in warnings if not each.endswith(PER_CHUNK)]

    def _show(self, run: Run, warnings: list[str]) -> None:
        if run.provenance.origin == "simulated":  # they would be the same for every point
            for warning in warnings:
                if warning not in self._simulated:
                    self._simulated.add(warning)
                    self._last = None
                    print(f"Warning: {warning}")
        elif (run.load, warnings) == self._last:
            print(f"The same warning for {run.label}.")
        else:
            self._last = run.load, warnings
            load = textwrap.shorten(repr(run.load), 160, placeholder=" ...)")
            print(f"Warning for {run.label}, {load}:", *warnings, sep="\n  ")


def _trouble(run: Run) -> tuple[int, int]:
    summary = run.summary()
    return summary["failed"], len(summary["warnings"])
