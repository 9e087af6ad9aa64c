"""The evidence of a real server, from a recording or from this machine. It needs pandas."""

from collections import defaultdict
from dataclasses import replace

from prometheus_client.parser import text_string_to_metric_families

from tunelab.errors import EndpointError, EngineError, SettingsError
from tunelab.lab.experiments import Measurement
from tunelab.lab.recordings import Recordings
from tunelab.lab.transcripts import Transcript, transcribe
from tunelab.missions.evidence import COUNTERS, HISTOGRAMS, Evidence, Reply, timings_of
from tunelab.missions.mission_files import read_mission, shipped
from tunelab.missions.rules import server_of
from tunelab.missions.simulated import simulated
from tunelab.missions.situation import Change, Situation
from tunelab.paths import recordings_dir
from tunelab.results.run import Run
from tunelab.simulator.calibration import card_for
from tunelab.specs.load import parts_of

_GAUGES = ["time_s", "running", "waiting", "kv_cache_usage"]


def sweeps() -> list[list[Measurement]]:
    """For `tunelab record`: the opening and the good answer of each recordable mission."""
    situations = [each for each in map(read_mission, shipped()) if each.recordable]
    asked = [experiment_of(s, change) for s in situations for change in (s.running, s.answer)]
    # A server's log remembers its hits, so the traffic that must show few goes first.
    asked.sort(key=lambda each: max(part.prefix_tokens for part in parts_of(each.load).values()))
    return [[each] for each in asked]


def recorded(situation: Situation, change: Change) -> Evidence | None:
    recordings, experiment = Recordings(recordings_dir()), experiment_of(situation, change)
    if not recordings.has(experiment):
        return None
    return _evidence(recordings.runs(experiment)[0], recordings.transcript(experiment))


def live(situation: Situation, change: Change) -> Evidence:
    """A try that this machine cannot stand for is simulated, with the reason."""
    from tunelab.lab.host import local_host  # it needs Linux

    experiment = experiment_of(situation, change)
    server = experiment.server.replace(load_format="dummy")  # so nothing is downloaded
    try:
        if server.replicas or server.speculative_config:
            raise SettingsError("Routers and drafts are only simulated.")
        if not server.shape or not server.shape.plain:
            raise SettingsError("Only a built-in dense model is started for a mission.")
        host = local_host(None)
        if not host.machine.gpus or host.machine.describe() != experiment.gpu:
            raise SettingsError(f"The goal is for the {experiment.gpu}, which this machine lacks.")
        host.check(server)
    except (SettingsError, EngineError) as reason:
        evidence = simulated(situation, change)
        return replace(evidence, notes=[f"Not run live. {reason}", *evidence.notes])
    try:
        run, transcript = transcribe(host, replace(experiment, server=server))
    finally:
        host.stop()
    if len(errors := run.table.error[run.table.failure != ""]):
        raise EndpointError(f"{len(errors)} requests failed, so that cost no try: {errors.iloc[0]}")
    return _evidence(run, transcript)


def experiment_of(situation: Situation, change: Change) -> Measurement:
    card = card_for(situation.gpu).name
    return Measurement(server_of(change), situation.load(change), transcript=True, gpu=card)


def _evidence(run: Run, transcript: Transcript) -> Evidence:
    rows = run.table[["part", "planned_s", "chunk_s", "output_tokens"]].itertuples(index=False)
    replies = (Reply(part, asked, times.tolist(), tokens) for part, asked, times, tokens in rows)
    before, after = _counters(transcript.scrape_before), _counters(transcript.scrape_after)
    return Evidence(
        origin=run.provenance.origin,
        caption=str(run.provenance),
        log=transcript.log,
        gauges=run.metrics.reindex(columns=_GAUGES).dropna().to_numpy().tolist(),
        counters={name: value - before[name] for name, value in after.items()},
        timings=timings_of(replies),
        notes=list(run.notes),
    )


def _counters(scrape: str) -> dict[str, float]:
    wanted = {*COUNTERS, *(f"{name}_{end}" for name in HISTOGRAMS for end in ("sum", "count"))}
    totals: dict[str, float] = defaultdict(float)
    for family in text_string_to_metric_families(scrape):
        for sample in family.samples:
            if (name := sample.name.removeprefix("vllm:")) in wanted:
                totals[name] += sample.value
    return totals
