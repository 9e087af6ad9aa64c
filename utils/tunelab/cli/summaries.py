"""What `bench` and `show` print."""

from dataclasses import asdict
from typing import Any

from tunelab.results.run import Run
from tunelab.specs.trace import Trace
from tunelab.traces.reading import summarize_trace

_LATENCIES = ("ttft", "tpot", "itl", "e2el")
_STATISTICS = ("mean", "median", "p95", "p99")


def run_as_json(run: Run) -> dict[str, Any]:
    about = {"label": run.label, "load": repr(run.load), "provenance": asdict(run.provenance)}
    return run.summary() | about


def run_as_text(run: Run) -> str:
    summary = run.summary()

    def cell(key: str) -> str:
        return f"{'-' if summary[key] is None else format(summary[key], '.2f'):>11}"

    lines = [
        f"{run.label} [{run.provenance}]",
        repr(run.load),
        f"{summary['completed']} completed, {summary['failed']} failed in "
        f"{summary['duration']:.2f} s: {summary['request_throughput']:.2f} requests/s, "
        f"{summary['output_throughput']:.1f} output tokens/s",
        "(ms)" + "".join(f"{name:>11}" for name in _STATISTICS),
        *(
            f"{name.upper():<4}" + "".join(cell(f"{stat}_{name}_ms") for stat in _STATISTICS)
            for name in _LATENCIES
        ),
        *(f"Warning: {warning}" for warning in summary["warnings"]),
    ]
    return _printable(lines)


def trace_as_json(trace: Trace) -> dict[str, Any]:
    latencies = dict.fromkeys(f"{stat}_{name}_ms" for name in _LATENCIES for stat in _STATISTICS)
    about = {"origin": "recorded", "warnings": [], "label": "trace", "load": repr(trace)}
    return summarize_trace(trace) | latencies | about


def trace_as_text(trace: Trace) -> str:
    summary = summarize_trace(trace)
    rate = f", {summary['request_throughput']:.3f} a second" if trace.duration else ""
    return _printable(
        [
            f"{trace.name} [a trace]",
            f"{summary['completed']:,} requests in {trace.duration:,.1f} s{rate}",
            f"Median tokens: {summary['median_input_tokens']:,g} in, "
            f"{summary['median_output_tokens']:,g} out",
        ]
    )


def _printable(lines: list[str]) -> str:
    """A server's or a file's words must not reach the terminal as control codes."""
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)
