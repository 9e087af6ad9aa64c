"""The one list of reasons why a server is slow, from data/causes.toml.

Run as a module, it writes that list into the cheat sheet.
"""

import re
import tomllib
from collections.abc import Set
from dataclasses import dataclass, field
from typing import Any

from tunelab.paths import COURSE, DATA
from tunelab.releases.release import Release
from tunelab.releases.table import CURRENT, number

CHEAT_SHEET = COURSE / "docs/cheat-sheet.md"
_TABLES = re.compile(r"(?<=<!-- from data/causes.toml -->\n).*(?=<!-- end -->)", re.DOTALL)


@dataclass(frozen=True)
class Remedy:
    text: str
    since: str = "0"
    before: str | None = None
    when: list[str] = field(default_factory=list)
    unless: list[str] = field(default_factory=list)
    change: dict[str, Any] = field(default_factory=dict)

    def suits(self, release: Release) -> bool:
        too_new = self.before and release.number >= number(self.before)
        lacking = release.lacking(re.findall(r"--[a-z-]+", self.text))
        return release.number >= number(self.since) and not too_new and not lacking

    def applies(self, facts: Set[str]) -> bool:
        wanted = not self.when or not facts.isdisjoint(self.when)
        return wanted and facts.isdisjoint(self.unless)


@dataclass(frozen=True)
class Cause:
    """The fields are explained in the data file."""

    name: str
    symptom: str
    signs: str
    lessons: list[str]
    sections: list[str]
    remedies: tuple[Remedy, ...]
    promql: str | None = None
    check: str | None = None
    bottleneck: str | None = None

    def remedies_for(self, release: Release, facts: Set[str]) -> list[Remedy]:
        return [each for each in self.remedies if each.suits(release) and each.applies(facts)]

    def advice(self, release: Release, facts: Set[str]) -> str:
        """Its remedies and its lessons, as plain text."""
        texts = [each.text.replace("`", "") for each in self.remedies_for(release, facts)]
        *others, last = (lesson[:2] for lesson in self.lessons)
        lessons = f"lessons {', '.join(others)} and {last}" if others else f"lesson {last}"
        return " ".join([*texts, f"See {lessons}."])


def _read() -> dict[str, Cause]:
    causes = {}
    for name, row in tomllib.loads((DATA / "causes.toml").read_text("utf-8")).items():
        remedies = tuple(Remedy(**each) for each in row.pop("remedies"))
        causes[name] = Cause(name, remedies=remedies, **row)
    return causes


CAUSES = _read()


def cheat_sheet() -> str:
    """The page as it should be."""
    lines = ["", "| Symptom | Signs | What to try | Cause | Lesson |", "|---|---|---|---|---|"]
    lines += [_row(cause) for cause in CAUSES.values()]
    lines += ["", "## The signs in PromQL", "", "```text"]
    lines += [f"# {each.name}\n{each.promql}" for each in CAUSES.values() if each.promql]
    tables = "\n".join([*lines, "```", "", ""])
    return _TABLES.sub(lambda _: tables, CHEAT_SHEET.read_text("utf-8"))


def _row(cause: Cause) -> str:
    current = [each.text for each in cause.remedies if each.suits(Release(CURRENT))]
    older = [f"Before {each.before}: {each.text}" for each in cause.remedies if each.before]
    name = f"`{cause.name}`" if cause.bottleneck else ""
    lessons = ", ".join(map(_link, cause.sections))
    return f"| {cause.symptom} | {cause.signs} | {' '.join(current + older)} | {name} | {lessons} |"


def _link(section: str) -> str:
    """From such as "04 Preemption". The anchor is the book's."""
    page, _, heading = section.partition(" ")
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    if not page.isdigit():
        return f'[Manual]({page}.md#{anchor} "{heading}")'
    [file] = COURSE.glob(f"notebooks/{page}_*.ipynb")
    return f'[{page}](../notebooks/{file.name}#{anchor} "{heading}")'


if __name__ == "__main__":
    CHEAT_SHEET.write_text(cheat_sheet(), "utf-8")
