"""Several runs as tables: means over repeats, their intervals, and ratios."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import fields
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tunelab.errors import NoRunError, SettingsError
from tunelab.results.files import real_file
from tunelab.results.run import Run
from tunelab.results.storage import check_replaceable, load_runs, write_runs
from tunelab.specs.load import Load, parts_of
from tunelab.specs.server import Server
from tunelab.specs.values import one_of, user_path, wrong_kind

HEADLINE = ("output_throughput", "median_ttft_ms", "median_tpot_ms", "p99_itl_ms", "mean_e2el_ms")
DRIFT = 0.15  # how far one of our servers moved on its own (lesson 02)
_MORE_IS_BETTER = ("throughput", "goodput", "completed", "rate", "share")
_QUANTILE = 0.975  # two-sided 95%
_NO_RUNS = (
    'There are no runs to show. If a sweep said "NOT RECORDED YET", go back to its recorded '
    'settings, or measure yours on the target "live".'
)


class Runs:
    """Runs with the same label, server and load are repeats of one point."""

    def __init__(self, runs: Iterable[Run] = ()) -> None:
        self._runs = tuple(_flattened(runs))

    def __len__(self) -> int:
        return len(self._runs)

    def __iter__(self) -> Iterator[Run]:
        return iter(self._runs)

    def __getitem__(self, index: int) -> Run:
        try:
            return self._runs[index]
        except TypeError:
            raise wrong_kind("a run's number, or runs.select(server=...)", index) from None
        except IndexError:
            there = f"There is no run {index}: these are numbered from 0 to {len(self) - 1}."
            raise NoRunError(there if self._runs else _NO_RUNS) from None

    def __add__(self, other: Runs) -> Runs:
        return Runs([*self, *as_runs(other)])

    def __radd__(self, other: Run) -> Runs:
        return as_runs(other) + self

    def __repr__(self) -> str:
        return f"<{len(self)} runs [{'; '.join(self.origins())}]>"

    def origins(self) -> list[str]:
        """One line for each distinct source of these runs."""
        return list(dict.fromkeys(str(run.provenance) for run in self))

    def select(self, **wanted: Any) -> Runs:
        """The runs whose `server` label or load fields match: `select(server="V1", rate=16)`."""
        self.check_any()
        for name, value in wanted.items():
            if isinstance(value, pd.DataFrame | pd.Series | np.ndarray):
                raise wrong_kind(f"one value as {name}", value)
        if isinstance(server := wanted.get("server"), Server):
            wanted["server"] = next((r.label for r in self if r.server == server), server.name)
        found = [r for r in self if all(_facts(r).get(k) == v for k, v in wanted.items())]
        if not found:
            there = {key: list(dict.fromkeys(_facts(r).get(key) for r in self)) for key in wanted}
            raise SettingsError(f"No run has {wanted}. These runs have {there}.")
        return Runs(found)

    def only(self, part: str) -> Runs:
        """Each run cut down to one part of its `Mix`."""
        return Runs(run.only(str(part)) for run in self)

    def save(self, path: str | Path) -> None:
        """Write one file that `read_runs` and `tunelab show` open. It replaces only results."""
        path = user_path(path)
        if real_file(path).exists():
            check_replaceable(path)
            self.check_any()  # or an empty sweep would replace good results
        write_runs(path, self)

    def each(self, *metrics: str, keep: str | None = None) -> pd.DataFrame:
        """One row per run. `keep` is as in `summary`."""
        names = list(metrics or HEADLINE)
        points = self._points(keep)
        rows = [
            {**point, "repeat": repeat, **{name: _value(run, name) for name in names}}
            | {"origin": run.provenance.origin}
            for point, runs in points
            for repeat, run in enumerate(runs, 1)
        ]
        return pd.DataFrame(rows).set_index([*points[0][0], "repeat"])

    def summary(self, *metrics: str, keep: str | None = None) -> pd.DataFrame:
        """One row per point: the mean over its repeats, and how many requests failed in all.

        The index has the load fields that differ, and the field `keep` even if it does not.
        """
        return self._frame(
            lambda runs: (
                {name: _values(runs, name).mean() for name in metrics or HEADLINE}
                | {"failed": _count(_values(runs, "failed").sum()), "repeats": len(runs)}
            ),
            keep,
        )

    def interval(self, metric: str) -> pd.DataFrame:
        """The mean of each point with its 95% Student's t interval (NaN for a single run)."""
        return self._frame(
            lambda runs: mean_interval(_values(runs, metric)) | {"repeats": len(runs)}
        ).rename_axis(columns=metric)

    def ratio(self, metric: str, server: str, *, over: str) -> pd.DataFrame:
        """`server` divided by `over` at each load that both ran, with a 95% interval."""
        tops, bottoms = self.select(server=server), self.select(server=over)
        rows = []
        for point, top in tops._points():
            if not (bottom := [run for run in bottoms if run.load == top[0].load]):
                continue
            if len(set(map(_source, bottom))) > 1:
                raise SettingsError(
                    f"{over} has runs of one load that are not known to be repeats. Read the "
                    "one that you mean from its own file, or put repeats in one folder."
                )
            a, b = _values(top, metric), _values(bottom, metric)
            ratio = a.mean() / b.mean()
            # Relative errors add in quadrature; the smaller sample sets the degrees of freedom.
            error = np.hypot(_standard_error(a) / a.mean(), _standard_error(b) / b.mean())
            factor = np.exp(_t(min(len(a), len(b)) - 1) * error)
            rows.append(
                point
                | {"server": f"{tops[0].label} / {bottoms[0].label}", "ratio": ratio}
                | {"low": ratio / factor, "high": ratio * factor, "origin": _origin(top + bottom)}
            )
        if not rows:
            raise SettingsError(f"{server} and {over} have no load in common.")
        return pd.DataFrame(rows).set_index(list(point)).rename_axis(columns=metric)

    def changes(self, server: str, *metrics: str, over: str, noise: float = DRIFT) -> pd.DataFrame:
        """Whether each metric is `better` or `worse` on `server`, at each load that both ran.

        A change counts if it is larger than `noise`, a share, and its interval leaves out 1.
        It is the `same` only if all of its interval is within `noise`, and otherwise `unclear`.
        """
        tables = {}
        for metric in metrics or HEADLINE:
            table = self.ratio(metric, server, over=over)
            table.insert(3, "verdict", judged(table, metric, noise))
            tables[metric] = table.rename_axis(columns=None)
        return pd.concat(tables, names=["metric"])

    def check_any(self) -> None:
        """Raises if there are no runs, as after a sweep that has no recording."""
        if not self._runs:
            raise NoRunError(_NO_RUNS)

    def _frame(self, row: Any, keep: str | None = None) -> pd.DataFrame:
        points = self._points(keep)
        rows = [{**point, **row(runs), "origin": _origin(runs)} for point, runs in points]
        return pd.DataFrame(rows).set_index(list(points[0][0]))

    def _points(self, keep: str | None = None) -> list[tuple[dict[str, Any], list[Run]]]:
        """Each point's repeats, beside its label and the load fields that tell points apart."""
        self.check_any()
        groups: dict[Any, list[Run]] = {}
        for run in self:
            groups.setdefault(point_of(run), []).append(run)
        facts = [_facts(runs[0]) for runs in groups.values()]
        names = dict.fromkeys(name for fact in facts for name in fact)
        if keep is not None:
            check_name("a field of Load, as keep", keep)
            one_of("keep", keep, tuple(names))
        shown = [n for n in names if n in ("server", keep) or _differs(n, facts)]
        points = [{name: fact.get(name) for name in shown} for fact in facts]
        _name_sources(points, [runs[0] for runs in groups.values()])
        return list(zip(points, groups.values(), strict=True))


def read_runs(path: str | Path) -> Runs:
    """Open a file written by `Runs.save`, `tunelab bench --out` or `tunelab record`."""
    return Runs(load_runs(user_path(path)))


def as_runs(given: object) -> Runs:
    """A `Run`, or any list of runs, where `Runs` are wanted."""
    return given if isinstance(given, Runs) else Runs(_flattened(given))


def one_run(given: object) -> Run:
    """`Runs` stand for a `Run` only if they hold one: which repeat is meant cannot be guessed."""
    runs = as_runs(given)
    if len(runs) > 1:
        raise SettingsError(
            f"This needs one run, and was given {len(runs)}. Choose one, as in runs[0], or go "
            "through them with `for run in runs`."
        )
    return runs[0]


def point_of(run: Run) -> Hashable:
    """Equal for two runs if they are repeats."""
    return run.label, run.server, run.load, str(run.provenance), _source(run)


def check_name(of: str, given: object) -> None:
    if not isinstance(given, str):
        raise wrong_kind(f"the name of {of}", given)


def check_noise(noise: object) -> None:
    if not isinstance(noise, Real) or not 0 <= float(noise) < 1:
        raise SettingsError(
            f"noise is a share, from 0 to below 1, not {noise!r}. For 10%, give 0.1."
        )


def judged(table: pd.DataFrame, metric: str, noise: float) -> np.ndarray:
    """The verdict on each row's `ratio`, whose interval runs from `low` to `high`."""
    check_noise(noise)
    bound = 1 + noise
    low, high = table.low.fillna(table.ratio), table.high.fillna(table.ratio)
    rose, fell = (table.ratio > bound) & (low > 1), (table.ratio < 1 / bound) & (high < 1)
    gained, lost = (rose, fell) if metric.endswith(_MORE_IS_BETTER) else (fell, rose)
    level = (low >= 1 / bound) & (high <= bound)
    return np.select([gained, lost, level], ["better", "worse", "same"], "unclear")


def mean_interval(values: np.ndarray) -> dict[str, float]:
    mean, half = float(values.mean()), _t(len(values) - 1) * _standard_error(values)
    return {"mean": mean, "low": mean - half, "high": mean + half}


def _flattened(given: object) -> Iterator[Run]:
    if isinstance(given, Run):
        yield given
    elif isinstance(given, Iterable) and not isinstance(given, str | dict | pd.DataFrame):
        for each in given:
            yield from _flattened(each)
    else:
        raise wrong_kind("runs, as from lab.sweep, simulate or read_results", given)


def _source(run: Run) -> tuple[str, ...]:
    """Where a summary from a file was found, and the settings that it states."""
    return getattr(run.load, "source", ())


def _name_sources(points: list[dict[str, Any]], runs: list[Run]) -> None:
    """Adds a `source` to each point if nothing else tells two of them apart."""
    sources = [set(source) for source in map(_source, runs) if source]
    if not sources or len({tuple(point.values()) for point in points}) == len(points):
        return
    shared = set.intersection(*sources)
    for point, run in zip(points, runs, strict=True):
        point["source"] = " ".join(part for part in _source(run) if part not in shared)


def _facts(run: Run) -> dict[str, Any]:
    facts: dict[str, Any] = {"server": run.label}
    for part, load in parts_of(run.load).items():
        for field in fields(load):  # another tool's load has only some of them
            if field.name != "source":
                facts[f"{part}_{field.name}" if part else field.name] = getattr(load, field.name)
    return facts


def _differs(name: str, facts: list[dict[str, Any]]) -> bool:
    """A setting that some loads lack tells them apart only if it is not at its default."""
    default = getattr(Load, name, None)
    return len({fact.get(name, default) for fact in facts}) > 1


def _value(run: Run, metric: str) -> float:
    check_name('a metric, such as "median_ttft_ms"', metric)
    summary = run.summary()
    numeric = [key for key, v in summary.items() if v is None or isinstance(v, int | float)]
    if metric not in numeric:
        raise SettingsError(f"No metric is called {metric!r}. Try: {', '.join(numeric)}.")
    return np.nan if summary[metric] is None else float(summary[metric])


def _values(runs: Sequence[Run], metric: str) -> np.ndarray:
    return np.array([_value(run, metric) for run in runs])


def _count(value: float) -> float:
    return value if np.isnan(value) else int(value)


def _standard_error(values: np.ndarray) -> float:
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else np.nan


def _t(degrees_of_freedom: int) -> float:
    if not degrees_of_freedom:
        return np.nan
    from scipy.special import stdtrit  # slow to import, and only repeats need it

    return float(stdtrit(degrees_of_freedom, _QUANTILE))


def _origin(runs: Sequence[Run]) -> str:
    return ", ".join(dict.fromkeys(run.provenance.origin for run in runs))
