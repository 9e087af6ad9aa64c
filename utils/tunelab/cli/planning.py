"""`tunelab plan`."""

import json
import sys
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tunelab.cli.destinations import check_picture_name, check_writable
from tunelab.cli.options import GivenServer, Json, WorkloadName, load_options, server_options, using
from tunelab.errors import SettingsError
from tunelab.releases.settings import size
from tunelab.specs.load import Load
from tunelab.specs.values import user_path

if TYPE_CHECKING:
    from tunelab.results.goal import Goal
    from tunelab.tuner.fleets import FleetPlan


@wraps(load_options)
def _traffic_options(**given: Any) -> Load | None:
    """A load's options, where all may be left out, and `--requests` always."""
    shape = [given[name] for name in ("workload", "trace", "input_tokens", "output_tokens")]
    pace = [given[name] for name in ("rate", "requests", "concurrency", "prefix_tokens")]
    if all(value is None for value in (*shape, *pace)):
        return None
    workload, trace, *lengths = shape
    if not (workload or trace or all(lengths)):
        raise SettingsError("Give --input-tokens and --output-tokens, or --workload, or --trace.")
    if given["requests"] is None and not trace:
        given["requests"] = 1  # the least, as a plan lengthens its runs
    load: Load = load_options(**given)
    return load


@using(written=server_options, load=_traffic_options)
def plan(
    written: GivenServer,
    load: Load | None,
    workload: WorkloadName = None,
    ttft_ms: Annotated[float | None, Option(help="Goal: the longest TTFT.")] = None,
    tpot_ms: Annotated[float | None, Option(help="Goal: the longest TPOT.")] = None,
    itl_ms: Annotated[float | None, Option(help="Goal: for 99% of a reply's gaps.")] = None,
    share: Annotated[float, Option(help="Of requests that must meet the goal.")] = 0.99,
    gpu: Annotated[
        list[str] | None,
        Option(help="Such as h100, or a .toml file; repeat it. Default: all, or h100 with a load."),
    ] = None,
    price: Annotated[
        list[str] | None, Option(help="Of one GPU for an hour: 3, or h100=3 for each kind.")
    ] = None,
    allow: Annotated[
        list[str] | None, Option(help="quantization, speculation or disaggregation; repeat it.")
    ] = None,
    plot: Annotated[
        Path | None, Option(parser=user_path, metavar="PATH", help="Draw cost against latency.")
    ] = None,
    request_tokens: Annotated[
        str | None,
        Option(metavar="SIZE", help="With no load: prompt plus reply. Default: 4096."),
    ] = None,
    vllm_version: Annotated[str | None, Option(help="A release. Default: current.")] = None,
    as_json: Json = False,
) -> None:
    """Find the cheapest fleets that hold a goal. With no load, say on which GPUs a model fits."""
    from tunelab.cli.plan_summaries import plan_as_json, plan_as_text
    from tunelab.tuner import plans
    from tunelab.tuner.fleets import FleetPlan

    if plot:
        _check_figure(plot, load)
    server, notes = written.server, written.notes
    if vllm_version:  # it wins over an image's tag
        server = server.replace(vllm_version=None)
    if workload:
        notes += (f"The shape and goal of {workload} are mostly assumptions. Check yours.",)
    found = plans.plan(
        server,
        load,
        _goal(load, workload, ttft_ms=ttft_ms, tpot_ms=tpot_ms, itl_ms=itl_ms),
        gpu=gpu or None,
        price=_prices(price or [], gpu or []),
        share=share,
        allow=allow or (),
        request_tokens=None if request_tokens is None else size("--request-tokens", request_tokens),
        vllm_version=vllm_version,
        progress=sys.stderr.isatty(),
    )
    found = replace(found, warnings=(*notes, *found.warnings))
    print(json.dumps(plan_as_json(found), indent=2) if as_json else plan_as_text(found))
    if plot and isinstance(found, FleetPlan):
        _draw(found, plot)


def _goal(load: Load | None, workload: str | None, **limits: float | None) -> "Goal | None":
    """A limit that is given wins over the workload's."""
    from tunelab.course import workloads
    from tunelab.results.goal import Goal

    given: dict[str, Any] = {name: limit for name, limit in limits.items() if limit is not None}
    if workload:
        return replace(workloads.workload(workload).goal, **given)
    if load and not given:
        raise SettingsError("Give a goal: one or more of --ttft-ms, --tpot-ms and --itl-ms.")
    return Goal(**given) if given else None


def _prices(texts: list[str], gpus: list[str]) -> float | dict[str, float] | None:
    """One for all, one after each --gpu, or each with its GPU's name."""
    if not texts:
        return None
    names = [text.rpartition("=")[0].strip() for text in texts]
    amounts = [_amount(text) for text in texts]
    if names == [""]:
        return amounts[0]
    if not any(names) and len(texts) == len(gpus):
        names = gpus
    if not all(names) or len(set(names)) < len(names):
        raise SettingsError("Give each GPU one price, such as --price h100=3 --price l40s=1.")
    return dict(zip(names, amounts, strict=True))


def _amount(text: str) -> float:
    try:
        return float(text.rpartition("=")[2])
    except ValueError:
        raise SettingsError(
            f"--price takes a number, like 2.5 or h100=2.5, not {text!r}."
        ) from None


def _check_figure(path: Path, load: Load | None) -> None:
    if not load:
        raise SettingsError("--plot draws fleets, so it needs traffic and a goal.")
    check_picture_name(path)
    check_writable(path)


def _draw(found: "FleetPlan", path: Path) -> None:
    import matplotlib.pyplot as plt

    from tunelab.plot import fleets
    from tunelab.results.files import replacing

    if not found.options:
        print(f"There is no fleet to draw, so {path} was not written.", file=sys.stderr)
        return
    fleets(found)
    with replacing(path) as scratch:
        plt.savefig(scratch, format=path.suffix.lower()[1:])
