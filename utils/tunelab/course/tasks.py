"""Tasks: the learner chooses a server's flags or designs a load, and the outcome is marked.

They are in data/tasks.toml. Every outcome is simulated, so that any answer can be tried.
"""

import tomllib
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from tunelab.errors import SettingsError
from tunelab.paths import DATA
from tunelab.specs.load import Load, Mix
from tunelab.specs.server import Server, gpu_count
from tunelab.specs.values import from_toml, one_of, wrong_kind

if TYPE_CHECKING:
    from tunelab.results.run import Run


@dataclass(frozen=True)
class Limit:
    """A bound on a key of a run's summary, on its count of `warnings`, or on its `gpus`."""

    metric: str
    feedback: str
    at_most: float | None = None
    at_least: float | None = None
    part: str | None = None  # of a mix
    ratio: bool = False  # over the same figure of the task's rival

    def figure(self, run: "Run") -> float:
        if self.metric == "gpus":
            assert run.server
            return gpu_count(run.server)
        summary = (run.only(self.part) if self.part else run).summary()
        value = summary[self.metric]
        return float(len(value) if self.metric == "warnings" else value or 0)

    def allows(self, value: float) -> bool:
        too_high = self.at_most is not None and value > self.at_most
        too_low = self.at_least is not None and value < self.at_least
        return not (too_high or too_low)

    def describe(self, value: float) -> str:
        name = f"{self.metric} of {self.part}" if self.part else self.metric
        figure = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        unit = " times the rival's" if self.ratio else ""
        bound = f"at least {self.at_least:,}" if self.at_least else f"at most {self.at_most:,}"
        return f"{name} is {figure}{unit}, and must be {bound}"


class Task:
    """Start from its `server` or its `load`, change what `may_change` names, and `mark` that."""

    def __init__(self, name: str) -> None:
        tasks = tomllib.loads((DATA / "tasks.toml").read_text(encoding="utf-8"))
        one_of("A task's name", name, tuple(tasks))
        task = tasks[name]
        self.server = Server(**task["server"])
        self.load = _load_of(task)
        self.may_change: tuple[str, ...] = tuple(task["may_change"])
        self._chooses = task["chooses"]
        self._gpu, self._hint = task["gpu"], task["hint"]
        changes = {field: from_toml(value) for field, value in task.get("rival", {}).items()}
        self._rival = self.server.replace(**changes) if changes else None
        self._limits = [Limit(**limit) for limit in task["limits"]]

    def __repr__(self) -> str:
        return self._set_up(self.server, self.load)

    def hint(self) -> None:
        print(f"Hint: {self._hint}")

    def mark(self, answer: Server | Load) -> None:
        """Simulate the answer, and say which limits it meets."""
        self._check(answer)
        server = answer if isinstance(answer, Server) else self.server
        load = answer if isinstance(answer, Load) else self.load
        run = self._simulate(server, load)
        rival = self._rival and self._simulate(self._rival, load)
        lines, done = [], True
        for limit in self._limits:
            value = limit.figure(run)
            if limit.ratio and rival:
                value /= limit.figure(rival)
            if limit.allows(value):
                lines.append(f"  Met:    {limit.describe(value)}.")
            else:
                lines.append(f"  Missed: {limit.describe(value)}.\n          {limit.feedback}")
                done = False
            if limit.metric == "warnings":
                lines += [f"          {warning}" for warning in run.summary()["warnings"]]
        verdict = f"{'Done' if done else 'Not yet'} [{run.provenance}]"
        print(self._set_up(server, load), "", verdict, *lines, sep="\n")

    def _simulate(self, server: Server, load: Load | Mix) -> "Run":
        from tunelab.simulator.simulation import simulate  # it needs pandas, which a browser lacks

        return simulate(server, load, gpu=self._gpu)

    def _set_up(self, server: Server, load: Load | Mix) -> str:
        rival = [f"Rival:  {self._rival.command()}"] if self._rival else []
        allowed = f"You may change the {self._chooses}'s {', '.join(self.may_change)}."
        return "\n".join([f"Server: {server.command()}", *rival, f"Load:   {load!r}", allowed])

    def _check(self, answer: object) -> None:
        start = getattr(self, self._chooses)
        if not isinstance(answer, type(start)):
            example = f"task.{self._chooses}.replace({self.may_change[0]}=...)"
            raise wrong_kind(f"a {type(start).__name__}, such as {example}", answer)
        fixed = (f.name for f in fields(start) if f.name not in (*self.may_change, "label"))
        if changed := [name for name in fixed if getattr(answer, name) != getattr(start, name)]:
            raise SettingsError(
                f"This task fixes {', '.join(changed)}. Start from task.{self._chooses}, and "
                f"change only {', '.join(self.may_change)}."
            )


def _load_of(task: dict[str, Any]) -> Load | Mix:
    if "mix" in task:
        return Mix(**{name: Load(**part) for name, part in task["mix"].items()})
    return Load(**task["load"])
