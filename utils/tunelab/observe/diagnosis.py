"""Naming the likely bottleneck of a run: by the rules for any server, and by what a client sees."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tunelab.errors import SettingsError
from tunelab.observe.activity import Activity
from tunelab.observe.causes import CAUSES
from tunelab.observe.findings import Finding, find, finding_of
from tunelab.observe.leads import Expectation, Lead
from tunelab.observe.observed_run import observation_of_run, waited_in_the_client
from tunelab.results.cautions import client_bound
from tunelab.results.delivery import pace_is_hidden
from tunelab.results.run import Run
from tunelab.specs.load import parts_of

_LONG_GAP = 2  # times the lower quartile of gaps, which stands for a step that only decodes
_MUCH = 0.25  # share of the time between tokens
_SLOWER = 1.3  # a reply's last gaps over its first

# Every run has a bottleneck. These say where the time goes, though nothing may be at fault.
_NEXT = {
    "prefill": "Share prefixes, tune the token budget, or add replicas (lessons 04 and 05).",
    "growing context": "Try an fp8 KV cache, or more GPUs to read it (lessons 10 and 11).",
    "decode": "Only a faster step helps: smaller weights, more GPUs, a newer release (lesson 10).",
    "unknown": "Measure the server directly, or turn off the buffering on the way to it.",
}


@dataclass(frozen=True, repr=False)
class Diagnosis:
    bottleneck: str
    evidence: tuple[str, ...]
    remedy: str
    origin: str

    def __repr__(self) -> str:
        lines = (f"  {line}" for line in (*self.evidence, f"Next: {self.remedy}"))
        return "\n".join([f"Likely bottleneck: {self.bottleneck} [{self.origin}]", *lines])


def diagnose(run: Run) -> Diagnosis:
    """What most likely limited a run, and why we think so. It is a lead to test, not a proof."""
    if not isinstance(run, Run):
        raise SettingsError(f"diagnose takes one run, such as runs[0], not {run!r}.")
    findings = findings_of_run(run, Activity(observation_of_run(run)))
    symptoms = [(str(CAUSES[each.cause].bottleneck), each.evidence) for each in findings]
    if not findings or pace_is_hidden(run):
        symptoms.append(where_time_goes(run))
    (bottleneck, why), *others = symptoms
    evidence = [*why, *(f"Also {name}: {' '.join(lines)}" for name, lines in others)]
    if not {"running", "waiting"} <= set(run.metrics) and bottleneck != "unknown":
        evidence.append("With no server metrics, a queue or a full KV cache looks like prefill.")
    remedy = findings[0].remedy if findings else _NEXT[bottleneck]
    return Diagnosis(bottleneck, tuple(evidence), remedy, str(run.provenance))


def findings_of_run(
    run: Run, activity: Activity, expected: Expectation | None = None
) -> list[Finding]:
    """Failures and the client come first, as they put every other figure in doubt."""
    found = [finding_of(activity, lead) for lead in _client(run)] + find(activity, expected)
    return sorted(found, key=lambda finding: finding.cause != "failures")


def where_time_goes(run: Run) -> tuple[str, tuple[str]]:
    """A bottleneck and its evidence, for a run in which no rule finds a fault."""
    if pace_is_hidden(run):
        return "unknown", (
            "Something on the way buffers the stream, which hides the server's pace.",
        )
    summary = run.summary()
    ttft, e2el = (summary[f"mean_{name}_ms"] or 0 for name in ("ttft", "e2el"))
    if e2el and ttft > e2el / 2:
        return "prefill", (f"{ttft / e2el:.0%} of a request's time passed before its first token.",)
    if not run.provenance.tool and (slow := next(_gaps(run, summary.get("preemptions")), None)):
        return slow[0], (slow[1],)
    tpot = summary["mean_tpot_ms"] or summary["median_tpot_ms"]
    pace = f"Tokens came {tpot:.1f} ms apart" if tpot else "The run does not time its tokens"
    return "decode", (f"{pace}, and no other symptom shows.",)


def _client(run: Run) -> Iterator[Lead]:
    evidence = []
    if not run.provenance.tool and client_bound(run):
        evidence.append(f"It stalled for {run.client.stalled_s:.2f} s in all.")
    if wait_ms := waited_in_the_client(run):
        evidence.append(f"Requests waited {wait_ms:,.0f} ms on average for a concurrency slot.")
    if evidence:
        yield Lead("client_limit", tuple(evidence))


def _gaps(run: Run, preemptions: float | None) -> Iterator[tuple[str, str]]:
    replies = [np.diff(times) for times in run.table.chunk_s if len(times) > 8]
    if not replies:
        return
    quarters = [np.array_split(gaps, 4) for gaps in replies]
    first, last = (1000 * np.median([np.median(each[at]) for each in quarters]) for at in (0, -1))
    if last > _SLOWER * first and not _has_arrivals(run):
        yield "growing context", f"Gaps grew from {first:.1f} to {last:.1f} ms along a reply."
        return
    gaps = np.concatenate(replies)
    share = gaps[gaps > _LONG_GAP * np.quantile(gaps, 0.25)].sum() / max(gaps.sum(), 1e-9)
    if share > _MUCH and not preemptions:
        yield (
            "prefill",
            f"{share:.0%} of the time between tokens went in gaps over twice a plain step.",
        )


def _has_arrivals(run: Run) -> bool:
    """A batch that fills up slows a reply's last tokens too."""
    return any(part.rate or part.trace or part.delay for part in parts_of(run.load).values())
