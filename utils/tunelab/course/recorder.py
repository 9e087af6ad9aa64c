"""Measuring the experiments that have no recording yet."""

import codecs
import json
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from threading import Event

from tunelab.client.background import run_blocking
from tunelab.client.endpoint import Endpoint
from tunelab.client.pool import Pool
from tunelab.client.stream import RawReply
from tunelab.course import batches
from tunelab.course.rehearsal import rehearse, rehearse_load
from tunelab.errors import EndpointError, OutOfTimeError, SettingsError, TunelabError
from tunelab.lab.experiments import ApiCall, Experiment, Measurement, Start, device_for
from tunelab.lab.host import Host
from tunelab.lab.recording_files import Result
from tunelab.lab.recordings import Recordings
from tunelab.lab.transcripts import transcribe
from tunelab.launch.served import Served
from tunelab.releases.commands import names_no_release
from tunelab.results.exchange import Exchange
from tunelab.results.run import Run
from tunelab.specs.hardware import one_gpu
from tunelab.specs.server import Server

Work = dict[Server, list[Experiment]]
_REQUEST_TIMEOUT_S = 600


@dataclass
class Progress:
    recorded: int = 0
    left: int = 0  # that this machine could record, given more time
    errors: list[str] = field(default_factory=list)

    @contextmanager
    def trying(self, server: Server) -> Iterator[None]:
        """One server's failure does not stop the others."""
        try:
            yield
        except OutOfTimeError:
            raise
        except TunelabError as error:
            self.errors.append(f"{server!r}: {error}")
            print(f"  Failed: {error}")


def missing(
    sweeps: Iterable[Sequence[Experiment]], recordings: Recordings, gpu: str | None = None
) -> Work:
    """What is left to record, by server, in the order that takes the fewest starts.

    A sweep needs all its points from one card. If none has them all, `gpu` is to supply them.
    A sweep that names another card is left out.
    """
    wanted: dict[Server, dict[Experiment, Experiment]] = {}
    for sweep in sweeps:
        card = _card_named_by(sweep)
        if card and card != gpu:
            continue
        tied = list(sweep) if card else recordings.on_one_gpu(sweep)
        if gpu and not all(map(recordings.has, tied)):
            tied = [replace(each, gpu=gpu) for each in sweep]
        for experiment in filterfalse(recordings.has, tied):
            server = experiment.server.replace(label=None)
            plain, known = replace(experiment, server=server), wanted.setdefault(server, {})
            known[plain] = max(known.get(plain, plain), plain, key=_repeats)
    return {server: sorted(each.values(), key=_turn) for server, each in wanted.items()}


def missing_elsewhere(
    sweeps: Sequence[Sequence[Experiment]], recordings: Recordings, gpu: str | None
) -> dict[str, Work]:
    """What `missing` leaves out, by the card that it waits for."""
    by_card: dict[str, list[Sequence[Experiment]]] = {}
    for sweep in sweeps:
        if (card := _card_named_by(sweep)) and card != gpu:
            by_card.setdefault(card, []).append(sweep)
    left = {card: missing(its, recordings, card) for card, its in sorted(by_card.items())}
    return {card: work for card, work in left.items() if work}


def _card_named_by(sweep: Sequence[Experiment]) -> str | None:
    return next((each.gpu for each in sweep if each.gpu), None)


def record(work: Work, recordings: Recordings, host: Host, *, together: int = 1) -> Progress:
    """Each experiment is saved as it ends, so that a later call goes on from there.

    Up to `together` servers share the GPU at a time.
    """
    progress, slowest_start = Progress(left=sum(map(len, work.values()))), 0.0
    for batch in _batches(work, host, together):
        if host.deadline and time.monotonic() + slowest_start > host.deadline:
            break
        began = time.monotonic()
        try:
            with _started(batch, recordings, host) as starts:
                slowest_start = max(slowest_start, time.monotonic() - began)
                for server, start in starts.items():
                    with progress.trying(server):
                        _record_server(server, start.result(), work, recordings, host, progress)
        except OutOfTimeError:
            break
    return progress


def _batches(work: Work, host: Host, together: int) -> Iterator[dict[Server, Server]]:
    """For each server of a batch, the one that is started for it."""
    forms: dict[Server, Server | None] = dict.fromkeys(work)
    if together == 1 or not host.machine.gpus:
        yield from ({server: _weightless(server)} for server in work)
        return
    gpu = host.machine.gpus[0]
    for server, experiments in work.items():
        if any(map(_transcribed, experiments)):  # its log must show its own command and cache
            continue
        with suppress(SettingsError):  # its release is not installed, which its start will report
            release = host.engine_for(server).release
            forms[server] = batches.sharing_form(_weightless(server), experiments, gpu, release)
    for batch in batches.packed(forms, gpu, together):
        shared = forms if len(batch) > 1 else {}
        yield {server: shared.get(server) or _weightless(server) for server in batch}


def _weightless(server: Server) -> Server:
    built_in = server.shape is not None and device_for(server) == "gpu"
    return server.replace(load_format="dummy") if built_in else server


@contextmanager
def _started(
    batch: dict[Server, Server], recordings: Recordings, host: Host
) -> Iterator[dict[Server, Future[Served]]]:
    """All have started, or failed to, before any is measured."""
    adaptations = (batches.ADAPTATION,) if len(batch) > 1 else ()

    def start(server: Server) -> Served:
        _check_same_setup(recordings, host, server)
        return host.start(batch[server], adaptations=adaptations, cancelled=cancelled)

    host.clear()
    pool, cancelled = ThreadPoolExecutor(len(batch)), Event()
    starts = {server: pool.submit(start, server) for server in batch}
    try:
        wait(starts.values())
        yield starts
    finally:
        cancelled.set()
        pool.shutdown()
        for each in starts.values():
            if not each.exception():
                each.result().stop()


def _record_server(
    server: Server,
    serving: Served,
    work: Work,
    recordings: Recordings,
    host: Host,
    progress: Progress,
) -> None:
    host.adopt(serving)
    launch = serving.launch
    print(f"  {launch!r}")
    shrunk = serving.server.kv_cache_memory_bytes != server.kv_cache_memory_bytes
    start = Start(server, shared=shrunk, gpu=one_gpu(str(launch.provenance.hardware)))
    recordings.save(start, launch, launch.provenance)
    on_gpu = cold = bool(host.machine.gpus)
    for experiment in work[server]:
        began = time.monotonic()
        if on_gpu and isinstance(experiment, Measurement) and not experiment.fresh:
            if cold:
                rehearse(serving.server, host)
                cold = False
            rehearse_load(serving.server, experiment.load, host)
        if not isinstance(experiment, Start):
            result = _result(experiment, serving.server, host, shrunk)
            recordings.save(experiment, result, launch.provenance)
        progress.recorded, progress.left = progress.recorded + 1, progress.left - 1
        print(f"  {time.monotonic() - began:4.0f} s  {_describe(experiment)}", flush=True)


def _repeats(experiment: Experiment) -> int:
    return experiment.repeats if isinstance(experiment, Measurement) else 1


def _transcribed(experiment: Experiment) -> bool:
    return isinstance(experiment, Measurement) and experiment.transcript


def _turn(experiment: Experiment) -> int:
    """The log first, then what needs a server that has seen no request, or few."""
    if isinstance(experiment, Start):
        return 0
    if isinstance(experiment, Measurement) and experiment.fresh:
        return 1
    return 2 if _transcribed(experiment) else 3


def _describe(experiment: Experiment) -> str:
    if isinstance(experiment, Measurement):
        return f"{experiment.repeats} x {experiment.load!r}"
    return experiment.route if isinstance(experiment, ApiCall) else "start-up log"


def _check_same_setup(recordings: Recordings, host: Host, server: Server) -> None:
    """A lesson cannot ask for a CPU, nor for the release of a server that names none."""
    machine, version = host.machine, host.engine_for(server).release.version
    for shelf in recordings.shelves:
        if shelf.release.device != machine.device:
            continue
        other_cpu = not machine.gpus and shelf.hardware != machine.describe()
        other_default = shelf.by_default and names_no_release(server)
        if other_cpu or (other_default and shelf.release.version != version):
            raise SettingsError(
                f"{recordings.folder} was recorded on {shelf.hardware} with vLLM "
                f"{shelf.release.version}, and this is {machine.describe()} with vLLM {version}. "
                "Record into a new folder with --out."
            )


def _result(experiment: Measurement | ApiCall, served: Server, host: Host, shrunk: bool) -> Result:
    if isinstance(experiment, ApiCall):
        return _exchange(experiment, host.use(served), host.deadline)
    if experiment.transcript:
        run, transcript = transcribe(host, replace(experiment, server=served))
        _check_whole(run)
        return run, transcript
    runs = list(host.measure(replace(experiment, server=served), progress=False))
    for run in runs:
        if not experiment.kill_after:
            _check_whole(run)
        if shrunk and run.summary()["preemptions"]:
            raise EndpointError(
                "Its share of the GPU ran out, so nothing was kept. Record it alone."
            )
    return runs


def _check_whole(run: Run) -> None:
    if len(errors := run.table.error[run.table.failure != ""]):
        raise EndpointError(f"{len(errors)} requests failed, so nothing was kept: {errors.iloc[0]}")


def _exchange(request: ApiCall, serving: Served, deadline: float | None) -> Exchange:
    body = json.dumps(json.loads(request.body) | {"model": serving.model}).encode()

    async def post() -> RawReply:
        endpoint = Endpoint(serving.url)
        async with endpoint.session() as session, Pool(endpoint, session) as pool:
            return await pool.send(request.route, body, _REQUEST_TIMEOUT_S)

    raw = run_blocking(post(), deadline=deadline)
    decoder = codecs.getincrementaldecoder("utf-8")()  # a read may end inside a character
    texts = [decoder.decode(read) for read in raw.reads]
    if raw.failure or raw.status != 200:
        raise EndpointError(
            f"The request failed, so nothing was kept: {raw.error or ''.join(texts)}"
        )
    times = [round(time - raw.sent, 6) for time in raw.times]
    pieces = tuple(zip(times, texts, strict=True))
    return Exchange(raw.content_type, pieces, serving.launch.provenance)
