"""A `Mission`, played from a form."""

from functools import cache
from typing import Any

from in_page import fields
from tunelab.missions.mission import Mission
from tunelab.missions.mission_files import read_mission, shipped
from tunelab.missions.progress import progress_file, read_progress
from tunelab.specs.values import one_of

Form = dict[str, str]  # the fields of book/pages/play.md, as typed


def brief(name: str, seed: str) -> dict[str, Any]:
    """With the form of the last try, or of what is running. A field that has no use is empty."""
    text = repr(_mission(name, seed))
    situation = read_mission(name, int(seed))
    tries = read_progress(progress_file(situation, None)).tries
    change = tries[-1].change if tries else situation.running
    form = {
        "command": change.command,
        "replicas": change.replicas,
        "router": change.router,
        "connections": change.connections or "",
        "prompt": ", ".join(change.prompt),
    }
    return {"text": text, "form": form}


def move(name: str, seed: str, method: str, form: Form) -> str:
    """What that method of the mission shows."""
    mission = _mission(name, seed)
    call = getattr(mission, method)
    if method in ("log", "metrics", "client"):
        return str(call(fields.count("The try's number", form["number"])))
    if method in ("try_out", "submit"):
        return str(call(form["command"], **_change(form)))
    return str(call() or "")


def _change(form: Form) -> dict[str, Any]:
    pool, order = form["connections"], form["prompt"]
    return {
        "replicas": fields.count("replicas", form["replicas"]),
        "router": form["router"],
        "connections": fields.count("connections", pool) if pool else None,
        "prompt": [section.strip() for section in order.split(",")] if order else None,
    }


@cache
def _mission(name: str, seed: str) -> Mission:
    one_of("The mission", name, tuple(shipped()))
    return Mission(name, fields.count("Seed", seed), target="simulated")
