"""One server's findings, each with its simulated gain, and what else its owner should know."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from tunelab.errors import TunelabError
from tunelab.memory import GIB
from tunelab.observe.activity import Activity
from tunelab.observe.diagnosis import findings_of_run, where_time_goes
from tunelab.observe.findings import Finding, find, level_of
from tunelab.observe.observation import Observation
from tunelab.observe.observed_run import observation_of_run
from tunelab.results.run import Run
from tunelab.triage.identity import Given, Identity, identify
from tunelab.triage.twin import Twin


@dataclass(frozen=True)
class Examination:
    title: str  # the server, and the origin of its figures
    seen: Observation
    had_traffic: bool
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]


def examine(source: Observation | Run, given: Given) -> Examination:
    run = source if isinstance(source, Run) else None
    seen = source if isinstance(source, Observation) else observation_of_run(source)
    identity = identify(seen.startup, given)
    activity = Activity(seen := replace(seen, startup=identity.startup))
    twin, comparison = _twin(identity, activity)
    findings = findings_of_run(run, activity, twin) if run else find(activity, twin)
    notes = [*seen.notes, *_gaps_in_the_evidence(activity), *comparison]
    if not findings:
        notes = [*(where_time_goes(run)[1] if run else _state(activity)), *notes]
    return Examination(
        title=f"{run.label} [{run.provenance}]" if run else _title(identity),
        seen=seen,
        had_traffic=activity.had_traffic or bool(run),
        findings=tuple(_predicted(finding, twin) for finding in findings),
        notes=tuple(notes),
    )


def _title(identity: Identity) -> str:
    startup = identity.startup
    release = startup.vllm_version and f"vLLM {startup.vllm_version}"
    facts = [release, startup.model, "by its own figures"]
    return f"The server [measured: {', '.join(filter(None, facts))}]"


def _twin(identity: Identity, activity: Activity) -> tuple[Twin | None, list[str]]:
    """With notes on how the server compares, or on why it was not compared."""
    if not activity.had_traffic or activity.startup.on_cpu:
        return None, []
    unknown = {"--model": identity.model, "--gpu": identity.gpu}
    if missing := " and ".join(flag for flag, value in unknown.items() if not value):
        return None, [f"Give {missing} to compare with the simulator, and to predict each gain."]
    try:
        twin = Twin(identity, activity)
        step_s = twin.step_s
    except TunelabError as error:
        return None, [*identity.guesses, f"It was not simulated. {error}"]
    notes = list(identity.guesses)
    if notes:
        notes.append("Give --model and --gpu to be sure.")
    if twin.missing_bytes:
        notes.append(
            f"The KV cache is {twin.missing_bytes / GIB:,.1f} GiB smaller than we expect, so the "
            "simulation lacks that much too. Look for another process on the GPU, or for a flag "
            "that takes memory."
        )
    if activity.pace and step_s:
        batch, measured_s = activity.pace
        notes.append(
            f"A step with {batch:,.0f} in the batch took {1000 * measured_s:,.1f} ms, and takes "
            f"{1000 * step_s:,.1f} ms when simulated."
        )
    notes.append(
        f"The simulation keeps {twin.users:,} open, as at the peak [{twin.run.provenance}]."
    )
    if activity.acceptance and "ngram" in str(
        twin.run.server and twin.run.server.speculative_config
    ):
        notes.append("It takes drafting to cost nothing. Give --command with the draft's config.")
    return twin, notes


def _predicted(finding: Finding, twin: Twin | None) -> Finding:
    if twin:
        with suppress(TunelabError):
            return replace(finding, predictions=twin.predictions(finding.cause))
    return finding


def _state(activity: Activity) -> Iterator[str]:
    """Of a server with no finding."""
    if activity.busy:
        waiting = max(sample.waiting for sample in activity.busy)
        usage = max(sample.kv_cache_usage or 0 for sample in activity.busy)
        yield (
            f"At most {activity.open:,.0f} requests were open and {waiting:,.0f} waited, and the "
            f"KV cache was at most {usage:.0%} full."
        )
    if level := level_of(activity):
        yield (
            f"The number open stayed at {level:,.0f}, as it does in a benchmark with so many "
            "users. If more users than that were waiting, the limit is in the client."
        )


def _gaps_in_the_evidence(activity: Activity) -> Iterator[str]:
    if activity.seen.from_client:
        return
    if activity.startup.flags is None:
        yield "The server's flags are not known: add its start-up log, or give --command."
    if not activity.startup.vllm_version:
        yield f"Remedies are for vLLM {activity.startup.release.version}: see --vllm-version."
    if (processes := activity.startup.api_processes or 1) > 1 and len(activity.busy) < 2:
        yield (
            f"With {processes} API processes, vLLM writes no periodic lines. While it is busy, "
            "give its URL or several scrapes."
        )
    if activity.had_traffic and not activity.totals.generation_tokens:
        yield "Pauses and time in the queue show only in /metrics: add a scrape."
    if activity.had_traffic and len(activity.busy) < 2:
        yield "Fewer than two samples are of a busy server, so a trend cannot show."
