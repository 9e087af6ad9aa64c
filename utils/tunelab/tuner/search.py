"""The search for the settings with the most goodput, whether they are simulated or measured."""

import math
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tunelab.errors import EndpointError, EngineError, OutOfTimeError, SettingsError
from tunelab.releases.commands import release_for
from tunelab.results.goal import Goal
from tunelab.results.run import Run
from tunelab.results.steady_state import burst_cautions, is_paced, steadiness_of
from tunelab.simulator.calibration import card_for
from tunelab.simulator.startup import release_to_simulate
from tunelab.specs.load import Load, Mix, parts_of
from tunelab.specs.server import Server, gpu_count, is_given
from tunelab.specs.values import non_default, positive, whole
from tunelab.tuner.choices import CHOICES, neighbours, splits
from tunelab.tuner.margins import simulate_with_margin
from tunelab.tuner.shares import fleet_over_share, is_sustained, share_of
from tunelab.tuner.trials import Runner, Trial, Tuning, judge

MARGIN = 1.01  # a smaller gain is not worth a flag
FP8_KV_MARGIN = 1.05  # more, as it can change the model's answers
_ROOM_MARGIN = 1.1  # at equal goodput, a change must bring the worse latency down by this much
_ROOM_ENOUGH = 0.5  # of the goal's limits; below it, more room is not sought
_LONGER = 4  # times, for the run that checks the best setting
_SAME_SHARE = 0.05  # of requests in the goal; two runs of one setting differ by this much
_NEAR = 0.9  # of another goodput
_PLAINLY_MISSED = 0.5  # of requests in the goal
_AS_GOOD = 0.99  # of requests in the goal, for fewer GPUs to be worth a word
_SIZES = ("tensor_parallel_size", "data_parallel_size", "replicas", "prefill_replicas")


def tune(
    server: Server,
    load: Load | Mix,
    goal: Goal,
    *,
    gpu: str = "h100",
    gpus: int = 1,
    vllm_version: str | None = None,
    price: float | None = None,
) -> Tuning:
    """Search the simulator. What `server` sets is held fixed; `price` is one GPU for an hour."""
    if not isinstance(server, Server):
        raise SettingsError(
            f'A search needs a server such as Server("llama-3.1-8b"), and was given {server!r}.'
        )
    release = release_to_simulate(server, card_for(str(gpu)), vllm_version)
    runner = partial(simulate_with_margin, gpu=str(gpu), release=release)
    search = partial(Search, runner, load, goal, price=price, vllm_version=release.version)
    tuning, seconds = search(gpus, seconds=0).climb(server), 0.0
    # The best of a short run may owe its place to the run's ending before a queue could form.
    while is_sustained(load) and (seen := tuning.winner.steadiness):
        seconds = max(_LONGER * seen.span_s, 2 * seen.needed_s)
        longer = search(gpus, seconds=seconds).compare([tuning.best]).winner
        if _stands(tuning.winner, longer):
            break
        tuning = search(gpus, seconds=seconds).climb(server, _outdone(tuning, longer))
    spare = _spare_gpus(tuning, partial(search, seconds=seconds))
    return replace(tuning, notes=(*tuning.notes, *spare))


def _spare_gpus(tuning: Tuning, search: Callable[[int], "Search"]) -> Iterator[str]:
    """Tries the best setting of each split on 1, 2, 4, ... GPUs, until one does as well."""
    best, gpus = tuning.winner, 1
    leaders = {gpu_count(trial.server): trial.server for trial in tuning.ranked()[::-1]}
    while gpus < best.gpus and best.met >= _AS_GOOD:
        if fitting := [server for size, server in leaders.items() if size <= gpus]:
            fewer = search(gpus).compare(fitting).winner
            keeps_up = not (fewer.steadiness and fewer.steadiness.queue_grows)
            if keeps_up and fewer.met >= _AS_GOOD and fewer.goodput >= _NEAR * best.goodput:
                yield (
                    f"`tune` spends every GPU that it is given, and this traffic does not need "
                    f"{best.gpus}: on {fewer.gpus}, {fewer.met:.0%} of requests are in the goal. "
                    "`tunelab plan` finds the smallest fleet, with its command."
                )
                return
        gpus *= 2


def _stands(trial: Trial, longer: Trial) -> bool:
    """Whether a longer run of the same setting gives no reason to search again."""
    seen, later = trial.steadiness, longer.steadiness
    assert seen and later
    if later.count <= seen.count:  # it could not be lengthened
        return True
    both_miss = max(trial.met, longer.met) < _PLAINLY_MISSED
    alike = both_miss or abs(trial.met - longer.met) < _SAME_SHARE
    if seen.queue_grows and later.queue_grows:
        return alike
    return alike and not (seen.warning() or later.warning())


def _outdone(tuning: Tuning, longer: Trial) -> set[int]:
    """The tensor-parallel sizes that fell short of `longer` even with a short run's help."""
    sizes = {trial.server.tensor_parallel_size for trial in tuning.trials}
    near = (trial for trial in tuning.trials if trial.goodput >= _NEAR * longer.goodput)
    return sizes - {trial.server.tensor_parallel_size for trial in (longer, *near)}


class Search:
    """Changes one setting at a time, keeps what helps, and goes round until nothing does.

    With `seconds`, a sustained load is lengthened to at least that. Without, it is run as given.
    """

    def __init__(
        self,
        runner: Runner,
        load: Load | Mix,
        goal: Goal,
        gpus: int,
        price: float | None,
        *,
        vllm_version: str | None = None,
        seconds: float | None = None,
    ) -> None:
        if not isinstance(load, Load | Mix):
            raise SettingsError(f"A search needs a load such as Load(512, 128), not {load!r}.")
        if not isinstance(goal, Goal):
            raise SettingsError(f"A search needs a goal such as Goal(ttft_ms=500), not {goal!r}.")
        self._runner, self._load, self._goal = runner, load, goal
        self._gpus = whole("gpus", gpus)
        self._price = None if price is None else positive("price", price)
        self._version = vllm_version
        self._seconds = seconds if is_sustained(load) else None
        self._at_steady_state = self._seconds is not None
        self._tried: dict[Server, Trial | None] = {}
        self._refusals: dict[object, str] = {}
        self._best: Trial | None = None

    def climb(self, server: Server, outdone: Container[int] = ()) -> Tuning:
        """`outdone` holds tensor-parallel sizes whose settings are not worth varying."""
        starts = self._splits(server)
        with suppress(OutOfTimeError):
            for start in starts:
                self._try(start)
            for start in sorted(starts, key=lambda each: -self._goodput(each)):
                failed = start in self._refusals  # a real server; its variants would fail too
                if not failed and start.tensor_parallel_size not in outdone:
                    self._climb_from(start)
        return self._result()

    def compare(self, servers: list[Server]) -> Tuning:
        with suppress(OutOfTimeError):
            for server in servers:
                self._try(server)
        return self._result()

    def _splits(self, server: Server) -> list[Server]:
        """Each way to spend the GPUs on tensor parallelism and replicas."""
        if gpu_count(server) > self._gpus:
            sizes = (f"{name}={getattr(server, name)}" for name in _SIZES if is_given(server, name))
            raise SettingsError(
                f"{' with '.join(sizes)} needs {gpu_count(server)} GPUs, and gpus={self._gpus}."
            )
        return [each for each in splits(server, (1, 2, 4, 8)) if gpu_count(each) <= self._gpus]

    def _climb_from(self, start: Server) -> None:
        free = [name for name in CHOICES if not is_given(start, name)]
        release = release_for(start, self._version)
        path, before = [start], 0
        while len(path) > before:
            before = len(path)
            for name in free:
                for candidate in neighbours(path[-1], name, release):
                    better = self._better(self._try(candidate), self._tried[path[-1]])
                    if better and candidate not in path:
                        path.append(candidate)

    def _try(self, server: Server) -> Trial | None:
        if server not in self._tried:
            trial = None
            try:
                trial = self._run(server)
            except (SettingsError, EngineError, EndpointError) as refusal:
                # Every variant of a split that is too small is refused alike: keep the first.
                kind = server.tensor_parallel_size if isinstance(refusal, SettingsError) else server
                self._refusals.setdefault(kind, str(refusal))
            self._tried[server] = trial
            if self._better(trial, self._best):
                self._best = trial
        return self._tried[server]

    def _run(self, server: Server) -> Trial:
        """Replicas share nothing, so one of them is run, on its share of the traffic."""
        replicas = self._gpus // gpu_count(server)
        share = share_of(self._load, replicas, self._seconds)
        run = self._runner(server, share)
        if not (self._best or self._at_steady_state):  # decided once, so that trials compare
            self._at_steady_state = _shows_steady_state(run)
        scale = fleet_over_share(self._load, share, replicas)
        return judge(
            run, server, self._goal, replicas, scale, at_steady_state=self._at_steady_state
        )

    def _goodput(self, server: Server) -> float:
        trial = self._tried[server]
        return trial.goodput if trial else -1

    def _better(self, new: Trial | None, old: Trial | None) -> bool:
        if not (new and old):
            return bool(new)
        if max(_worth(new), _worth(old)) > MARGIN * min(_worth(new), _worth(old)):
            return _worth(new) > _worth(old)
        # A tie goes to the one that is further inside the goal, or nearer to reaching it.
        return _ROOM_MARGIN * max(self._strain(new), _ROOM_ENOUGH) < self._strain(old)

    def _strain(self, trial: Trial) -> float:
        """The p90 latency that is worst against its limit, as a share of that limit."""
        ratios = (trial.p90[name] / limit for name, limit in non_default(self._goal).items())
        return max((ratio for ratio in ratios if not math.isnan(ratio)), default=math.inf)

    def _result(self) -> Tuning:
        if not self._best and self._refusals:
            raise SettingsError(next(iter(self._refusals.values())))
        if not self._best:
            raise OutOfTimeError(
                "The search ended before one setting was measured. Allow more minutes."
            )
        trials = tuple(trial for trial in self._tried.values() if trial)
        skipped = tuple(dict.fromkeys(self._refusals.values()))
        return Tuning(self._goal, trials, self._best, self._price, skipped, self._notes())

    def _notes(self) -> tuple[str, ...]:
        if isinstance(self._load, Load) and (burst := tuple(burst_cautions(self._load))):
            return burst
        if _is_open_loop(self._load) and not self._at_steady_state:
            return (
                "Goodput and cost count the ramp and the drain, as the traffic is too short to "
                "show steady state.",
            )
        return ()


def _is_open_loop(load: Load | Mix) -> bool:
    return all(map(is_paced, parts_of(load).values()))


def _shows_steady_state(run: Run) -> bool:
    steadiness = steadiness_of(run)
    return bool(_is_open_loop(run.load) and steadiness and not steadiness.too_short)


def _worth(trial: Trial) -> float:
    return trial.goodput / (FP8_KV_MARGIN if trial.server.kv_cache_dtype == "fp8" else 1)
