"""Plain text that reads the same in a notebook, a terminal and a web page."""

import textwrap
from collections.abc import Sequence

from tunelab.errors import printable_line

WIDTH = 92  # characters; a notebook on a laptop shows about 100


class Page(str):
    """Text that shows as itself, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def page(*blocks: str) -> Page:
    """With an empty line between blocks. A mission's author cannot send control codes."""
    text = "\n\n".join(filter(None, blocks))
    return Page("\n".join(map(printable_line, text.split("\n"))))


def prose(text: str, label: str = "") -> str:
    """Wrapped, with a hanging indent after `label`."""
    return textwrap.fill(
        " ".join(text.split()),
        WIDTH,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_on_hyphens=False,
        break_long_words=False,
    )


def table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """The first `left` columns are words, and the rest are figures."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [
            cell.ljust(width) if place < left else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        lines.append(f"  {'   '.join(cells)}".rstrip())
    return "\n".join(lines)


def duration(ms: float) -> str:
    if ms >= 10_000:
        return f"{ms / 1000:,.1f} s"
    return f"{ms:,.0f} ms" if ms >= 30 else f"{ms:.1f} ms"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
