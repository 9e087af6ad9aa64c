"""The ledger as terminal text and as Markdown."""

import re
from collections import Counter
from collections.abc import Sequence
from operator import attrgetter

from tunelab.ledger.entries import Entry, Point

_ONE_RUN = " (one run)"
_PAGE_TOP = """\
# The ledger

Published claims beside our own numbers. [One rule](claims.md#the-rule) computes each verdict.
Brackets hold 95% intervals over repeats. `make ledger` writes this page from `data/published`.
"""


def as_text(entries: list[Entry]) -> list[str]:
    lines = []
    for entry in entries:
        lines += [
            f"{_verdict(entry).upper()}: {entry.claim}",
            f"  {entry.publisher}, {entry.source}",
        ]
        lines += [f"  {name}: {text}" for name, text in _facts(entry).items()]
        for point in entry.points:
            ours = "" if point.ours is None else f", ours {_ours(point)}"
            lines.append(f"    {_at(point)}published {_number(point.published)}{ours}")
        lines.append("")
    return [*lines, tally(entries)]


def as_page(entries: list[Entry]) -> str:
    """Those that have our number come first."""
    lines = [_PAGE_TOP, tally(entries)]
    sections = {
        "Tested": [e for e in entries if e.origin],
        "Waiting for a recording": [e for e in entries if e.awaits_recording],
        "Not testable here": [e for e in entries if not (e.origin or e.awaits_recording)],
    }
    for title, chosen in sections.items():
        lines += ["", f"## {title}"] * bool(chosen)
        for above, entry in zip([None, *chosen], chosen, strict=False):
            lines += ["", f"### {_literal(entry.claim)}", ""]
            lines += [f"**{_verdict(entry).capitalize()}.** {_link(entry)}.", ""]
            lines += [f"- {name}: {_literal(text)}" for name, text in _news(entry, above).items()]
            lines += ["", *_points(entry)]
    return "\n".join(lines) + "\n"


def as_table(entries: list[Entry]) -> str:
    """The headline claims, for the README."""
    lines = ["| Claim | Published | Ours | Verdict |", "|---|--:|--:|---|"]
    for entry in (each for each in entries if each.headline):
        ends = [entry.points[0], *entry.points[1:][-1:]]
        published = " to ".join(_number(point.published) for point in ends)
        ours = "-"
        if entry.origin:
            figures, once = _all_ours(ends)
            ours = f"{' to '.join(figures)}{once}, {entry.origin}"
        claim = f"{_literal(entry.claim)} ({_link(entry)})"
        lines.append(f"| {claim} | {published} | {ours} | {_verdict(entry)} |")
    return "\n".join(lines) + "\n"


def tally(entries: list[Entry]) -> str:
    counts = Counter(map(_verdict, entries))
    return f"{len(entries)} claims: {'; '.join(f'{n} {name}' for name, n in counts.most_common())}."


def _verdict(entry: Entry) -> str:
    return entry.verdict + " (no recording yet)" * entry.awaits_recording


def _facts(entry: Entry) -> dict[str, str]:
    facts = {
        "Why": "" if entry.awaits_recording else entry.reason,
        "Metric": entry.metric,
        "Set-up": entry.setup,
        "Not stated": "; ".join(entry.not_stated),
        "Ours": "; ".join(entry.provenance),
        "Assumed": "; ".join(entry.assumed),
        "Differences": "; ".join(entry.differences),
    }
    return {name: text for name, text in facts.items() if text}


def _news(entry: Entry, above: Entry | None) -> dict[str, str]:
    """A source's claims follow each other, and its set-up is spelled out for the first."""
    facts = _facts(entry)
    set_up = attrgetter("source", "setup", "not_stated")
    if above and set_up(above) == set_up(entry):
        facts["Set-up"] = "as above"
        facts.pop("Not stated", None)
    return facts


def _points(entry: Entry) -> list[str]:
    """A column for each point."""
    names = ", ".join(entry.points[0].at)
    rows = [
        [_literal(names), *(_literal(", ".join(map(str, p.at.values()))) for p in entry.points)],
        ["---", *["--:"] * len(entry.points)],
        ["Published", *(_number(point.published) for point in entry.points)],
    ]
    if entry.origin:
        figures, once = _all_ours(entry.points)
        rows.append([f"Ours{once}", *figures])
    return [f"| {' | '.join(row)} |" for row in rows]


def _at(point: Point) -> str:
    return "".join(f"{name}={value}: " for name, value in point.at.items())


def _ours(point: Point) -> str:
    assert point.ours is not None
    if point.low is None or point.high is None:
        return _number(point.ours, 3) + _ONE_RUN
    return f"{_number(point.ours, 3)} [{_number(point.low, 3)}, {_number(point.high, 3)}]"


def _all_ours(points: Sequence[Point]) -> tuple[list[str], str]:
    """Our figures, and the note to say once for them all if each is of one run."""
    figures = list(map(_ours, points))
    once = _ONE_RUN * all(figure.endswith(_ONE_RUN) for figure in figures)
    return [figure.removesuffix(once) for figure in figures], once


def _number(value: float, digits: int = 7) -> str:
    """A published figure keeps its digits; one worked out from two of them gets three."""
    exact = float(f"{value:.{digits}g}") == value
    return f"{float(f'{value:.{digits if exact else 3}g}'):,.{digits + 3}g}"


def _link(entry: Entry) -> str:
    return f"[{_literal(entry.publisher)}](<{entry.source}>)"


def _literal(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))
