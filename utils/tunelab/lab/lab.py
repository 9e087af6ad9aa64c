"""`Lab`: where a lesson's experiments go."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Self

from tunelab.errors import SettingsError
from tunelab.lab import sweeps
from tunelab.lab.connection import Connection
from tunelab.lab.experiments import Measurement, Start
from tunelab.lab.notices import Notices
from tunelab.lab.recorded import Recorded
from tunelab.lab.recordings import Recordings
from tunelab.lab.simulated import Simulated
from tunelab.lab.target import REPEATS, Target
from tunelab.lab.url_cap import chosen_cap
from tunelab.paths import recordings_dir
from tunelab.releases.release import Release
from tunelab.releases.table import ON_PATH
from tunelab.results.comparison import Comparison
from tunelab.results.goal import Goal
from tunelab.results.launch import Launch
from tunelab.results.run import Run
from tunelab.results.runs import Runs
from tunelab.specs.gpus import DEFAULT_GPU
from tunelab.specs.load import Load, Mix
from tunelab.specs.models import built_in
from tunelab.specs.server import Server
from tunelab.specs.values import one_of, positive, whole, wrong_kind


class Lab:
    """Answers experiments from a target: "recorded", "simulated", "live", or a server's URL.

    An argument left at None is read from TUNELAB_TARGET, TUNELAB_VLLM_VERSION, TUNELAB_WEIGHTS
    or TUNELAB_MODEL. On the live target, `vllm_version` is an installed release or "path", and
    `weights` is "real" or "random". On a URL, `model` picks one of the server's models. The
    recorded and simulated targets take any `vllm_version`, and a `gpu` as `simulate` does. With
    `simulate=False`, a sweep that is neither measured nor recorded returns no runs. With a
    `ray_address`, live servers that have `replicas` are deployed on that cluster. On a URL, loads
    are cut to `max_concurrency` open requests (TUNELAB_MAX_CONCURRENCY, else 8; 0 is no cap).
    Live, a recorded experiment that this machine cannot run says why, and shows its recording.
    """

    def __init__(
        self,
        target: str | Target | None = None,
        *,
        vllm_version: str | None = None,
        weights: str | None = None,
        model: str | None = None,
        gpu: str | None = None,
        simulate: bool = True,
        ray_address: str | None = None,
        max_concurrency: int | None = None,
    ) -> None:
        self._simulate = simulate
        self._warned: set[str] = set()
        self._kept: dict[Measurement, list[Run]] = {}
        if isinstance(target, Target):
            self._target = target
            return
        if not isinstance(target, str | None):
            raise wrong_kind('a target: "recorded", "simulated", "live" or a URL', target)
        for name, value in {"vllm_version": vllm_version, "model": model, "gpu": gpu}.items():
            if not isinstance(value, str | os.PathLike | None):
                raise wrong_kind(f"a name in quotes as {name}", value)
        gpu = os.fspath(gpu) if gpu else None  # it may be a folder of constants
        target = target or os.environ.get("TUNELAB_TARGET") or "recorded"
        if target == "simulated" and not simulate:
            print("These experiments are never simulated, so the recordings answer.")
            target = "recorded"
        self._target = _open(
            target,
            vllm_version or os.environ.get("TUNELAB_VLLM_VERSION"),
            weights or os.environ.get("TUNELAB_WEIGHTS") or "real",
            model or os.environ.get("TUNELAB_MODEL"),
            gpu,
            ray_address,
            chosen_cap(max_concurrency),
        )

    def __repr__(self) -> str:
        return f"<Lab, {self._target}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def gpus(self) -> int:
        """How many GPUs this lab can start servers on."""
        return self._target.gpus

    @property
    def finished(self) -> Runs:
        """The runs that an interrupted sweep had finished."""
        return Runs(run for runs in self._kept.values() for run in runs)

    def fit(self, server: Server) -> Server:
        """The server that stands for this one here; small hardware gets a smaller model."""
        return self._target.fit(sweeps.only(server, Server))

    def or_recorded(
        self, servers: Server | Iterable[Server], loads: Load | Mix | Iterable[Load | Mix] = ()
    ) -> "Lab":
        """This lab if its hardware can run every load on every server; else the recorded one.

        Its recordings are from the card that has those loads, wherever that card has one.
        """
        servers = sweeps.listed(servers, Server) if servers else []
        loads = sweeps.listed(loads, Load, Mix) if loads else []
        reason = self._refusal(servers, loads)
        lab = self._recorded_instead(reason) if reason else self
        section = [Measurement(server, load, 1) for server in servers for load in loads]
        target = lab._target.for_section(section)
        return lab if target is lab._target else Lab(target, simulate=self._simulate)

    def launch(self, server: Server, *, port: int | None = None) -> Launch:
        """Start a server in place of the running one, and return its start-up log."""
        server = sweeps.only(server, Server)
        return self._answering([Start(server)])._target.launch(server, port)

    def connect(self, server: Server) -> Connection:
        """An `openai` client for a server, which is started if need be."""
        server = sweeps.only(server, Server)
        return self._answering([Start(server)])._target.connect(server)

    def sweep(
        self,
        servers: Server | Iterable[Server],
        loads: Load | Mix | Iterable[Load | Mix],
        *,
        repeats: int | None = None,
        fresh: bool = False,
        kill_replica_after: float | None = None,
        **varied: Iterable[Any],
    ) -> Runs:
        """Run every load on every server, for each value of the `Load` fields in `varied`.

        Each point runs three times, or once on a CPU, unless `repeats` says otherwise. `fresh`
        restarts the server before each run. An interrupted sweep goes on where it stopped.
        `kill_replica_after` kills one of Ray's replicas, that many seconds after all are running.
        """
        servers = sweeps.listed(servers, Server)
        loads = sweeps.points(sweeps.listed(loads, Load, Mix), varied)
        repeats = None if repeats is None else whole("repeats", repeats)
        kill_after = None
        if kill_replica_after is not None:
            if not all(server.replicas for server in servers):
                raise SettingsError("kill_replica_after needs servers that have replicas.")
            kill_after, fresh = positive("kill_replica_after", kill_replica_after), True
        asked = [
            Measurement(server, load, repeats or REPEATS, fresh, kill_after=kill_after)
            for server in servers
            for load in loads
        ]
        lab = self._answering(asked)
        experiments = lab._target.experiments(servers, loads, repeats, fresh)
        return lab._measure([replace(each, kill_after=kill_after) for each in experiments])

    def compare_with_llama_cpp(
        self, server: Server, load: Load, *, users: Iterable[int], goal: Goal, repeats: int = 3
    ) -> Comparison:
        """As `compare`, with llama.cpp's server as A and this server as B, on the same model."""
        server, load = sweeps.only(server, Server), sweeps.only(load, Load)
        if not isinstance(goal, Goal):
            raise wrong_kind("a Goal, such as Goal(ttft_ms=500, tpot_ms=50)", goal)
        try:
            self._target.check_llama_cpp(server)
            target = self._target
        except SettingsError as reason:
            print(f"{reason}\nThe recordings are shown instead.")
            target = _recorded()
        loads = sweeps.points([load], {"concurrency": users})
        experiments = target.experiments([server], loads, whole("repeats", repeats, 2), False)
        paired = [replace(each, beside_llama_cpp=True) for each in experiments]
        rounds = map(target.runs, target.chosen(paired))
        return Comparison(Runs(chain.from_iterable(rounds)), goal)

    def pids(self) -> list[int]:
        """The processes of the server that this lab has running."""
        return self._target.pids()

    def stop(self) -> None:
        """Stop the running server and all its workers."""
        self._target.stop()

    def _refusal(self, servers: Iterable[Server], loads: list[Load | Mix]) -> str | None:
        try:
            for server in servers:
                self._target.check(server, loads)
        except SettingsError as reason:
            return str(reason)
        return None

    def _recorded_instead(self, reason: str) -> "Lab":
        print(f"{reason}\nThe recordings are shown instead.")
        return Lab(_recorded(), simulate=self._simulate)

    def _answering(self, asked: Sequence[Start | Measurement]) -> "Lab":
        """The recorded lab, if this machine refuses experiments that are all recorded.

        What has a recording has run somewhere, so it is no mistake of the user's. Anything else
        stays with this lab, which raises.
        """
        servers = dict.fromkeys(each.server for each in asked)
        if not self._target.starts_servers or any(map(_names_real_weights, servers)):
            return self
        loads = dict.fromkeys(each.load for each in asked if isinstance(each, Measurement))
        if not (reason := self._refusal(servers, list(loads))):
            return self
        recordings = _recorded().recordings
        if all(map(recordings.has, recordings.on_one_gpu(asked))):
            return self._recorded_instead(reason)
        return self

    def _measure(self, experiments: list[Measurement]) -> Runs:
        experiments = self._target.chosen(experiments)
        if not self._simulate and (lacking := list(filter(self._target.lacks, experiments))):
            print(_not_recorded(lacking))
            return Runs()
        experiments = sweeps.labelled(experiments)
        notices = Notices(self._warned)
        try:
            for experiment in sorted(experiments, key=self._needs_a_start):
                notices.show(self._complete(experiment))
        except BaseException:
            if kept := len(self.finished):
                print(f"{kept} finished runs are in lab.finished. Run the sweep again to go on.")
            raise
        return Runs(run for each in experiments for run in self._kept.pop(each)[: each.repeats])

    def _needs_a_start(self, experiment: Measurement) -> bool:
        return not self._target.is_running(experiment.server)

    def _complete(self, experiment: Measurement) -> list[Run]:
        runs = self._kept.setdefault(experiment, [])
        if (left := experiment.repeats - len(runs)) > 0:
            for run in self._target.runs(replace(experiment, repeats=left)):
                runs.append(replace(run, label=experiment.server.label or run.label))
        return runs


def _names_real_weights(server: Server) -> bool:
    """The repository of a built-in shape, for which a recording of that shape is no answer."""
    return server.shape is not None and server.model.lower() not in built_in()


def _not_recorded(lacking: list[Measurement]) -> str:
    models = ", ".join(dict.fromkeys(each.server.model for each in lacking))
    return (
        f"NOT RECORDED YET: {len(lacking)} of this sweep's points ({models}), so it has no "
        'results.\nThe target "live" or `tunelab record` measures them.'
    )


def _open(
    target: str,
    vllm_version: str | None,
    weights: str,
    model: str | None,
    gpu: str | None,
    ray_address: str | None,
    cap: int,
) -> Target:
    """Only the chosen target is imported, as the live one needs Linux."""
    one_of("weights", weights, ("real", "random"))
    if target == "live":
        from tunelab.lab.host import local_host
        from tunelab.lab.live import Live

        return Live(local_host(vllm_version, ray_address), random_weights=weights == "random")
    version = None if vllm_version == ON_PATH else vllm_version
    if version:
        Release(version)
    if target == "recorded":
        return Recorded(Recordings(recordings_dir(), gpu, version))
    if target == "simulated":
        return Simulated(_recorded(), gpu or DEFAULT_GPU, version)
    if "://" not in str(target):
        raise SettingsError(
            'The target is "simulated", "recorded", "live" or a URL like http://127.0.0.1:8000, '
            f"not {target!r}."
        )
    from tunelab.client.endpoint import Endpoint
    from tunelab.lab.url import Url

    return Url(Endpoint.parse(target), model, _recorded(), cap)


def _recorded() -> Recorded:
    """For what another target cannot answer, whatever its GPU and release."""
    return Recorded(Recordings(recordings_dir()))
