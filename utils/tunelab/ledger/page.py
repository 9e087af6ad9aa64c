"""The ledger as Markdown: docs/ledger.md, and the README's table."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from tunelab.ledger.entries import Entry, Point
from tunelab.ledger.report import ONE_RUN, number, our_figure, outcome, tally
from tunelab.ledger.sources import lesson_names

_SOURCE = attrgetter("source", "setup", "not_stated")
_TOP = """\
# The ledger

Published claims beside our own numbers. [One rule](claims.md#the-rule) computes each verdict, which
links to its lesson. Brackets hold 95% intervals over repeats. `make ledger` writes this page from
`data/published`. `tunelab ledger` prints every claim in full, with its set-up.
"""
_WAITING = """\
Each has its experiment, and no number of ours until `tunelab record` measures it.
[The recent ones](claims.md#the-recent-claims) were chosen before any was measured."""
_UNTESTABLE = """\
The last column is **simulated**, on a set-up that is partly assumed. The simulator is not
calibrated for several GPUs, and its values never earn a verdict."""


def as_page(entries: list[Entry]) -> str:
    blocks = [_TOP.rstrip(), tally(entries)]
    if tested := [e for e in entries if e.origin]:
        blocks += ["## Tested", *_by_source(tested)]
    if waiting := [e for e in entries if e.awaits_recording]:
        blocks += ["## Not recorded yet", _WAITING, _waiting(waiting)]
    if untestable := [e for e in entries if not (e.origin or e.awaits_recording)]:
        blocks += ["## Not testable here", _UNTESTABLE, _untestable(untestable)]
    return "\n\n".join(blocks) + "\n"


def as_table(entries: list[Entry]) -> str:
    """The headline claims, for the README."""
    lines = ["| Claim | Published | Ours | Verdict |", "|---|--:|--:|---|"]
    for entry in (each for each in entries if each.headline):
        ends = [entry.points[0], *entry.points[1:][-1:]]
        published = " to ".join(number(point.published) for point in ends)
        ours = f"{_ours(ends, ' to ')}, {entry.origin}" if entry.origin else "-"
        claim = f"{_literal(entry.claim)} ({_source(entry)})"
        lines.append(_row([claim, published, ours, _to_lesson(outcome(entry), entry, "")]))
    return "\n".join(lines) + "\n"


def _by_source(entries: list[Entry]) -> list[str]:
    return [block for _, group in groupby(entries, _SOURCE) for block in _section(list(group))]


def _section(entries: list[Entry]) -> list[str]:
    """One source's claims. What holds for them all is said once, and the rest in notes."""
    first, facts = entries[0], list(map(_facts, entries))
    common = {
        name: [text for text in texts if all(text in each[name] for each in facts)]
        for name, texts in facts[0].items()
    }
    notes: list[str] = []
    rows = []
    for entry, own in zip(entries, facts, strict=True):
        rest = {name: [text for text in own[name] if text not in common[name]] for name in own}
        remarks = [entry.reason] if entry.reason else []
        remarks += _sentences(rest)
        notes += [remark for remark in remarks if remark not in notes]
        marks = ", ".join(str(notes.index(remark) + 1) for remark in remarks)
        ours, verdict = _ours(entry.points, "; "), _to_lesson(entry.verdict, entry, "../")
        rows.append([_claim(entry), _at(entry), _published(entry), ours, verdict, marks])
    blocks = [
        f"### {_literal(first.publisher)}: {_literal(first.setup)}",
        " ".join([f"From {_sources(first)}.", *map(_literal, _sentences(common))]),
        _table(["Claim", "At", "Published", "Ours", "Verdict", "Notes"], rows),
        "\n".join(f"{mark}. {_with_links(_literal(note))}" for mark, note in enumerate(notes, 1)),
    ]
    return [block for block in blocks if block]


def _facts(entry: Entry) -> dict[str, list[str]]:
    return {
        "Not stated": entry.not_stated,
        "Ours": entry.provenance,
        "Assumed": entry.assumed,
        "Differences": entry.differences,
    }


def _sentences(facts: dict[str, list[str]]) -> list[str]:
    return [f"{name}: {'; '.join(texts)}." for name, texts in facts.items() if texts]


def _waiting(entries: list[Entry]) -> str:
    rows = [
        [source, _claim(entry), _at(entry), _published(entry), _lesson(entry)]
        for source, entry in _under_sources(entries)
    ]
    return _table(["Source", "Claim", "At", "Published", "Lesson"], rows)


def _untestable(entries: list[Entry]) -> str:
    rows, above = [], None
    for source, entry in _under_sources(entries):
        why = entry.reason
        if entry.assumed:
            why += f" The simulation assumes: {'; '.join(entry.assumed)}."
        said = "As above." if why == above else _with_links(_literal(why))
        figures = [_at(entry), _published(entry), _simulated(entry)]
        rows.append([source, _claim(entry), said, _lesson(entry), *figures])
        above = why
    return _table(["Source", "Claim", "Why not", "Lesson", "At", "Published", "Simulated"], rows)


def _under_sources(entries: list[Entry]) -> Iterator[tuple[str, Entry]]:
    """A source is named beside the first of its claims."""
    for _, (first, *others) in groupby(entries, _SOURCE):
        yield _sources(first), first
        yield from (("", entry) for entry in others)


def _claim(entry: Entry) -> str:
    return f"{_literal(entry.claim)}. {_literal(entry.metric)}"


def _lesson(entry: Entry) -> str:
    return _to_lesson(entry.lesson[:2], entry, "../") if entry.lesson else ""


def _sources(entry: Entry) -> str:
    copy = f" ([figures from a copy](<{entry.figures_from}>))" if entry.figures_from else ""
    return _source(entry) + copy


def _at(entry: Entry) -> str:
    if not (names := ", ".join(entry.points[0].at)):
        return ""
    places = (", ".join(map(str, point.at.values())) for point in entry.points)
    return _literal(f"{names}: {'; '.join(places)}")


def _published(entry: Entry) -> str:
    return "; ".join(number(point.published) for point in entry.points)


def _ours(points: Sequence[Point], between: str) -> str:
    """If each figure is of one run, that is said once."""
    figures = list(map(our_figure, points))
    if all(figure.endswith(ONE_RUN) for figure in figures):
        return between.join(figure.removesuffix(ONE_RUN) for figure in figures) + ONE_RUN
    return between.join(figures)


def _simulated(entry: Entry) -> str:
    if not entry.simulated_with:
        return ""
    values = (point.simulated for point in entry.points)
    return "simulated: " + "; ".join("-" if v is None else number(v, 3) for v in values)


def _with_links(note: str) -> str:
    def link(found: re.Match[str]) -> str:
        file = lesson_names().get(found[1])
        return f"[{found[0]}](../notebooks/{file})" if file else found[0]

    return re.sub(r"[Ll]esson (\d\d)\b", link, note)


def _to_lesson(text: str, entry: Entry, top: str) -> str:
    """`top` leads from the page to the top of the course."""
    return f"[{text}]({top}notebooks/{entry.lesson})" if entry.lesson else text


def _source(entry: Entry) -> str:
    return f"[{_literal(entry.publisher)}](<{entry.source}>)"


def _table(names: list[str], rows: list[list[str]]) -> str:
    return "\n".join(map(_row, [names, ["---" for _ in names], *rows]))


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _literal(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))
