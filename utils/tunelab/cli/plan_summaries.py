"""A plan, as `plan` prints it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd

from tunelab.cli.summaries import printable
from tunelab.tuner.fleets import Fleet, FleetPlan, rate_text
from tunelab.tuner.limits import NAMES
from tunelab.tuner.placements import Option, Plan

_REASONS_SHOWN = 3


def plan_as_json(plan: Plan | FleetPlan) -> dict[str, Any]:
    if isinstance(plan, Plan):
        return {"origin": "simulated", **asdict(plan)}
    return {"origin": "simulated", **vars(plan)} | {
        "load": repr(plan.load),
        "goal": asdict(plan.goal),
        "options": [option.figures() for option in plan.options],
        "shortfalls": [asdict(each) | {"reason": str(each)} for each in plan.shortfalls],
        "refusals": [asdict(each) for each in plan.refusals],
    }


def plan_as_text(plan: Plan | FleetPlan) -> str:
    body = [_grid(plan)] if isinstance(plan, Plan) else _fleets(plan)
    parts = [plan.headline().splitlines(), *body, _refusals(plan), _warnings(plan)]
    parts.append(plan.verdict().splitlines())
    return "\n\n".join(printable(lines) for lines in parts if lines)


def _fleets(plan: FleetPlan) -> list[list[str]]:
    """A table of the options, how to run each, and the cards that have none."""
    shortfalls = [str(each) for each in plan.shortfalls]
    if not plan.options:
        return [shortfalls]
    numbers = range(1, len(plan.options) + 1)
    table = pd.DataFrame(map(_fleet_row, plan.options), index=numbers).to_string().splitlines()
    key = [
        f"Latencies are in ms, for {100 * plan.share:g}% of requests. Rates are requests/s.",
        "With error: the GPUs that it takes if real servers are that much slower.",
    ]
    if plan.options[0].cost_per_hour:
        key.append("Per million: of output tokens, at this traffic.")
    how = []
    for number, option in zip(numbers, plan.options, strict=True):
        router = f", behind a {option.router.replace('_', '-')} router" if option.router else ""
        how += [f"{number}. {option.split}{router}:", f"   {option.command}"]
    return [[*table, *key], how, shortfalls]


def _fleet_row(option: Fleet) -> dict[str, str]:
    row = {"GPUs": f"{option.gpus:,} x {option.gpu}"}
    if option.cost_per_hour:
        row["Per hour"] = f"{option.cost_per_hour:,.2f}"
        row["Per million"] = f"{option.cost_per_million:,.3f}"
    row |= {NAMES[name]: f"{ms:,.0f}" for name, ms in option.latency_ms.items()}
    return row | {
        "Highest rate": rate_text(option.highest_rate),
        "Limit": option.limit or "-",
        "With error": f"{option.gpus_with_error or 'none'} at {option.error:.0%}",
    }


def _grid(plan: Plan) -> list[str]:
    """A row for each kind of GPU, and a column for each count."""
    if not plan.options:
        return []
    columns: dict[str, dict[str, str]] = defaultdict(dict)
    for option in plan.options:
        column = columns["1 GPU" if option.gpus == 1 else f"{option.gpus} GPUs"]
        column[option.gpu] = f"{option.requests:,} ({option.kv_cache_tokens:,})"
        column["Weights on each"] = f"{option.weights_gib_per_gpu:,.1f} GiB"
        column["A request on each"] = f"{option.request_gib_per_gpu * 1024:,.0f} MiB"
    cards = dict.fromkeys(option.gpu for option in plan.options)
    grid = pd.DataFrame(columns, index=[*cards, "Weights on each", "A request on each"])
    lines = [
        "Such requests that the KV cache holds at once (and its size in tokens):",
        *grid.to_string(na_rep="-").splitlines(),
    ]
    if any(option.requests > option.max_num_seqs for option in plan.options):
        lines.append("No more than max_num_seqs of them run at once.")
    return lines


def _refusals(plan: Plan | FleetPlan) -> list[str]:
    shown, others = plan.refusals[:_REASONS_SHOWN], plan.refusals[_REASONS_SHOWN:]
    lines = [f"Not on {each.gpus} x {each.gpu}: {each.reason}" for each in shown]
    if others:
        lines.append(f"Nor on {', '.join(each.gpu for each in others)}: --json says why.")
    return lines


def _warnings(plan: Plan | FleetPlan) -> list[str]:
    """Each once, with the options that it is about."""
    places = defaultdict(list)
    options: Sequence[Option | Fleet] = plan.options
    for number, option in enumerate(options, 1):
        name = f"{option.gpus} x {option.gpu}" if isinstance(plan, Plan) else f"option {number}"
        for warning in option.warnings:
            places[warning].append(name)
    lines = [f"Warning: {warning}" for warning in plan.warnings]
    for warning, names in places.items():
        is_of_all = isinstance(plan, FleetPlan) and len(names) == len(options)
        lines.append(f"Warning{'' if is_of_all else ' for ' + ', '.join(names)}: {warning}")
    return lines
