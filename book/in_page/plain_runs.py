"""A simulated run and its summary, for a browser, which cannot import `Run`.

tunelab/results/summary.py defines these figures. tests/test_in_page.py holds the two equal.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import sub
from statistics import fmean
from typing import Any

from tunelab.errors import SettingsError
from tunelab.results.provenance import Provenance
from tunelab.simulator.clients import Call
from tunelab.simulator.playback import Playback, playback_of
from tunelab.simulator.provenance import provenance_of
from tunelab.simulator.setups import prepare
from tunelab.specs.load import Load, Mix
from tunelab.specs.server import Server

MOST_OUTPUT_TOKENS = 3_000_000  # a browser has less memory, and its reader less patience
_PERCENTILES = {"median": 50, "p95": 95, "p99": 99, "max": 100}


class NeedsPandasError(SettingsError):
    """Only a notebook can give what was asked for."""


class _Summary(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        raise NeedsPandasError(f"This is marked on a run's {key}, which this page cannot work out.")


@dataclass(frozen=True)
class PlainRun:
    played: Playback
    server: Server
    provenance: Provenance

    def only(self, part: str) -> "PlainRun":
        calls = [call for call in self.played.calls if call.part == part]
        return replace(self, played=replace(self.played, calls=calls))

    def summary(self) -> dict[str, Any]:
        calls, totals = self.played.calls, self.played.samples[-1]
        duration = max(call.ended for call in calls) - min(call.asked for call in calls)
        queries = totals.prefix_cache_queries
        summary = _Summary(
            request_throughput=len(calls) / duration,
            output_throughput=sum(call.output_tokens for call in calls) / duration,
            preemptions=totals.preemptions,
            prefix_cache_hit_rate=totals.prefix_cache_hits / queries if queries else None,
        )
        seconds = {
            "ttft": [call.first_token - call.sent for call in calls],
            "tpot": [_tpot(call) for call in calls if call.output_tokens > 1],
            "itl": [gap for call in calls for gap in _gaps(call)],
            "e2el": [call.ended - call.sent for call in calls],
        }
        for name, values in seconds.items():
            summary.update({f"{key}_{name}_ms": ms for key, ms in _spread_ms(values).items()})
        return summary


def simulate(
    server: Server, load: Load | Mix, *, gpu: str = "h100", vllm_version: str | None = None
) -> PlainRun:
    setup = prepare(server, load, gpu, vllm_version, MOST_OUTPUT_TOKENS)
    played = playback_of(setup.config, setup.constants, load, setup.accuracy, setup.warnings)
    return PlainRun(played, server, provenance_of(setup.config, setup.accuracy))


def _tpot(call: Call) -> float:
    return (call.ended - call.first_token) / (call.output_tokens - 1)


def _gaps(call: Call) -> Iterator[float]:
    return map(sub, call.token_times[1:], call.token_times)


def _spread_ms(seconds: list[float]) -> dict[str, float | None]:
    if not seconds:
        return dict.fromkeys(("mean", *_PERCENTILES))
    ranked, last = sorted(seconds), len(seconds) - 1
    figures: dict[str, float | None] = {"mean": 1000 * fmean(ranked)}
    for name, percent in _PERCENTILES.items():
        below, hundredths = divmod(last * percent, 100)  # between two values, as NumPy does it
        low, high = ranked[below], ranked[min(below + 1, last)]
        figures[name] = 1000 * (low + (high - low) * hundredths / 100)
    return figures
