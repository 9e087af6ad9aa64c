"""`Mission`: one incident, as a learner plays it."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from tunelab.errors import FileError, SettingsError
from tunelab.missions import reports, views
from tunelab.missions.audit import flaws
from tunelab.missions.grading import Try, graded, standard_of
from tunelab.missions.mission_files import read_mission, shipped
from tunelab.missions.pages import Page, page, prose, table
from tunelab.missions.progress import Progress, progress_file, read_progress, write_progress
from tunelab.missions.rules import plainly, server_of, set_up
from tunelab.missions.simulated import simulated
from tunelab.missions.situation import Change
from tunelab.paths import recordings_dir
from tunelab.specs.values import one_of, whole


class Mission:
    """A slow server to mend. Show it to read the brief; `Mission.catalogue()` lists them all.

    `name` may be the path of a .toml file. `seed` varies the particulars. With seed 0, a mission
    that has recordings shows them, unless `target` is "simulated". With "live", tries run on this
    machine if it has the mission's GPU. None follows `tunelab lab --target`. Progress is saved in
    the folder `progress`, else in TUNELAB_PROGRESS, else in ~/.tunelab/missions.
    """

    def __init__(
        self,
        name: str | Path,
        seed: int = 0,
        *,
        target: str | None = None,
        progress: str | Path | None = None,
    ) -> None:
        target = target or os.environ.get("TUNELAB_TARGET") or "recorded"
        if "://" not in str(target):  # a lesson's URL is someone's server, and is left alone
            one_of("target", target, ("recorded", "simulated", "live"))
        self._target = target
        self._situation = read_mission(name, seed)
        self._file = progress_file(self._situation, progress)
        read_progress(self._file)  # so that damage is reported here, and not by a repr
        self._standard = standard_of(self._situation)

    def __repr__(self) -> str:
        return str(reports.brief(self._situation, self._standard, self._opening, self._progress))

    @staticmethod
    def catalogue() -> Page:
        """The missions that come with the course, from easy to hard."""
        situations = map(read_mission, shipped())
        return page(table([(each.name, each.level, each.title) for each in situations], left=3))

    @property
    def command(self) -> str:
        """The line that started the running server."""
        return self._situation.running.command

    def log(self, number: int = 0, *, whole: bool = False) -> Page:
        """The server's log as you found it, or during that try. `whole` is all of a real one."""
        return views.log_view(*self._seen(number), whole=whole)

    def metrics(self, number: int = 0) -> Page:
        """The server's /metrics as you found it, or during that try."""
        return views.metrics_view(*self._seen(number))

    def client(self, number: int = 0) -> Page:
        """What the client sends, and how long its users wait."""
        return views.client_view(*self._seen(number), self._situation)

    def hint(self) -> Page:
        """The next hint, after those already taken."""
        progress, hints = self._progress, self._situation.hints
        taken = min(progress.hints + 1, len(hints))
        if not progress.submitted:
            write_progress(self._file, replace(progress, hints=taken))
        shown = enumerate(hints if progress.submitted else hints[:taken], 1)
        return page(*(prose(text, f"Hint {number} of {len(hints)}: ") for number, text in shown))

    def try_out(
        self,
        command: str | None = None,
        *,
        replicas: int | None = None,
        router: str | None = None,
        connections: int | None = None,
        prompt: list[str] | None = None,
    ) -> Page:
        """Send the same traffic to a changed server. What you leave out stays as it is running.

        `command` is a whole `vllm serve` line. `replicas` copies of it stand behind a `router`:
        "round_robin", "least_loaded" or "prefix". `connections` is the size of the client's pool,
        and `prompt` lists the prompt's sections in a new order. A repeated try costs nothing.
        """
        situation, progress = self._situation, self._progress
        change = situation.running.but(command, replicas, router, connections, prompt)
        try:
            set_up(situation, change)
        except (SettingsError, FileError) as error:
            raise SettingsError(f"{error}\nThat cost no try.") from None
        for number, earlier in enumerate(progress.tries, 1):
            if _effect(earlier.change) == _effect(change):
                return reports.try_report(
                    situation, self._standard, progress, self._opening, number
                )
        if _effect(change) == _effect(situation.running):
            raise SettingsError("That is what is running now.\nThat cost no try.")
        if progress.submitted:
            raise SettingsError("You have submitted. Read .debrief(), or .restart() the mission.")
        if len(progress.tries) >= situation.tries:
            raise SettingsError("No tries are left. .submit() one of them, or an untried command.")
        tried = self._tried(plainly(change))
        progress = self._progress  # a live try takes minutes, and another notebook may be open
        progress = replace(progress, tries=(*progress.tries, tried))
        write_progress(self._file, progress)
        number = len(progress.tries)
        return reports.try_report(situation, self._standard, progress, self._opening, number)

    def submit(
        self,
        answer: int | str | None = None,
        *,
        replicas: int | None = None,
        router: str | None = None,
        connections: int | None = None,
        prompt: list[str] | None = None,
    ) -> Page:
        """Be graded, once, on fresh traffic: for meeting the goal, and for the GPUs that it takes.

        Give a try's number, or the arguments of `try_out`. With neither, it is your last try.
        """
        situation, progress = self._situation, self._progress
        if all(each is None for each in (answer, replicas, router, connections, prompt)):
            if progress.submitted:
                return reports.grade_report(situation, self._standard, progress.submitted)
            if not progress.tries:
                raise SettingsError("You have no try to submit. Begin with .try_out(...).")
            answer = len(progress.tries)
        if isinstance(answer, int):
            change = self._seen(answer)[1].change.but(None, replicas, router, connections, prompt)
        else:
            change = situation.running.but(answer, replicas, router, connections, prompt)
        submitted = graded(situation, self._standard, plainly(change))
        if progress.submitted and _effect(progress.submitted.change) != _effect(change):
            raise SettingsError("You have submitted. Read .debrief(), or .restart() the mission.")
        write_progress(self._file, replace(progress, submitted=submitted))
        return reports.grade_report(situation, self._standard, submitted)

    def debrief(self) -> Page:
        """The cause, what pointed to it, and your tries beside a good answer."""
        situation, progress = self._situation, self._progress
        if not progress.submitted:
            raise SettingsError("The debrief comes after .submit(). If stuck, take a .hint().")
        answer = self._shown(situation.answer)
        return reports.debrief(situation, self._standard, progress, self._opening, answer)

    def restart(self) -> None:
        """Forget this seed's hints, tries and answer."""
        write_progress(self._file, Progress())

    def audit(self) -> Page:
        """For its author: whether this seed is won by the good answer, and not without thought."""
        return page(*map(prose, flaws(self._situation))) or page("No flaw found.")

    @property
    def _progress(self) -> Progress:
        """Read each time, as the mission may be open in two places."""
        return read_progress(self._file)

    @cached_property
    def _opening(self) -> Try:
        return self._shown(self._situation.running)

    def _seen(self, number: int) -> tuple[str, Try]:
        if whole("A try's number", number, least=0) == 0:
            return "as you found it", self._opening
        if number > len(tries := self._progress.tries):
            raise SettingsError(f"There is no try {number}: you have made {len(tries)}.")
        return f"in try {number}", tries[number - 1]

    def _shown(self, change: Change) -> Try:
        """From a recording, if there is one."""
        situation, evidence = self._situation, None
        wanted = situation.recordable and situation.seed == 0 and self._target != "simulated"
        if wanted and any(recordings_dir().rglob("transcript-*")):
            with suppress(ModuleNotFoundError):  # recordings need pyarrow, which a browser may lack
                from tunelab.missions.measured import recorded

                evidence = recorded(situation, change)
        return Try(change, evidence or simulated(situation, change))

    def _tried(self, change: Change) -> Try:
        if self._target != "live":
            return Try(change, simulated(self._situation, change))
        from tunelab.missions.measured import live

        return Try(change, live(self._situation, change))


def _effect(change: Change) -> object:
    """Equal for two spellings of one change."""
    return server_of(change), change.connections, change.prompt
