"""`tunelab diagnose`."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tunelab.cli.destinations import check_picture_name
from tunelab.cli.options import Json, server_options
from tunelab.errors import FileError, printable_line
from tunelab.specs.values import user_path

if TYPE_CHECKING:
    from tunelab.triage.examination import Examination

_WIDTH = 100


def diagnose(
    sources: Annotated[
        list[str],
        Argument(
            metavar="FILE...|URL",
            help="One server's log, /metrics scrapes or URL, or result files. - is standard input.",
        ),
    ],
    gpu: Annotated[str | None, Option(help="Such as h100, to compare with the simulator.")] = None,
    model: Annotated[str | None, Option(help="A built-in or Hub name, or a config.json.")] = None,
    command: Annotated[str | None, Option(help="The `vllm serve` line that started it.")] = None,
    config: Annotated[
        Path | None, Option(parser=user_path, metavar="PATH", help="Its YAML file of flags.")
    ] = None,
    vllm_version: Annotated[str | None, Option(help="If no log says. Default: current.")] = None,
    seconds: Annotated[float, Option(help="How long to watch a URL.")] = 10,
    plot: Annotated[
        Path | None,
        Option(parser=user_path, metavar="FILE", help="Draw the timeline: .png, .svg or .pdf."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Name what limits a server, with the evidence, a remedy and its simulated gain."""
    from tunelab.triage.examination import examine
    from tunelab.triage.identity import Given
    from tunelab.triage.sources import read_sources

    if plot:
        _check_plot(plot)
    server = None
    if command or config:  # its model may be a folder on another machine, so --model may stand in
        server = server_options(None if command else model, command, config).server
    found = read_sources(sources, seconds)
    given = Given(model, server, gpu, vllm_version)
    examined = [examine(each, given) for each in (found if isinstance(found, list) else [found])]
    if plot:
        from tunelab.plot.server_timeline import save_timeline

        save_timeline([(each.title, each.seen) for each in examined], plot)
    texts = ("\n".join(map(printable_line, _lines(each))) for each in examined)
    print(json.dumps(_as_json(examined), indent=2) if as_json else "\n\n".join(texts))


def _check_plot(path: Path) -> None:
    check_picture_name(path)
    if not path.absolute().parent.is_dir():
        raise FileError(f"Cannot write {path}: there is no folder {path.parent}.")


def _as_json(examined: list[Examination]) -> dict[str, Any]:
    """The findings of several runs follow one another, and each names its `source`."""
    return {
        "findings": [
            asdict(finding) | {"source": each.title}
            for each in examined
            for finding in each.findings
        ],
        "had_traffic": any(each.had_traffic for each in examined),
        "notes": list(dict.fromkeys(note for each in examined for note in each.notes)),
    }


def _lines(examined: Examination) -> Iterator[str]:
    from tunelab.observe.causes import CAUSES

    yield examined.title
    if not examined.had_traffic:
        yield from ("", "It shows no traffic, so only the flags can be judged.")
    elif not examined.findings:
        yield from ("", "No finding: nothing here says that the server is at fault.")
    for rank, finding in enumerate(examined.findings, 1):
        yield from ("", f"{rank}. {finding.cause}: {CAUSES[finding.cause].symptom}")
        yield from _labelled("Evidence", finding.evidence)
        yield from _labelled("Remedy", (finding.remedy,))
        yield from _labelled("Gain", finding.predictions)
        yield from _labelled("To be sure", (finding.check,) if finding.check else ())
    if examined.notes:
        yield ""
        yield from _labelled("Notes", examined.notes)


def _labelled(label: str, texts: tuple[str, ...]) -> Iterator[str]:
    for at, text in enumerate(texts):
        first = f"   {'' if at else label:<12}"
        yield from textwrap.wrap(
            text,
            _WIDTH,
            initial_indent=first,
            subsequent_indent=" " * len(first),
            break_on_hyphens=False,  # a flag stays whole
        )
