"""A `Server` written as the command that starts it on one release."""

from __future__ import annotations

import shlex
from dataclasses import fields
from typing import TYPE_CHECKING

from tunelab.releases.flags import flag_name
from tunelab.releases.release import Release
from tunelab.releases.table import CURRENT, DEFAULT_VERSION
from tunelab.releases.vocabulary import ALIASES

if TYPE_CHECKING:
    from tunelab.specs.server import Server

NOT_FLAGS = (
    *("model", "engine", "extra_args", "one_rank_of", "vllm_version", "offline", "label"),
    *("replicas", "target_ongoing_requests", "router", "prefill_replicas", "moe_routing"),
)
ROUTING_VARIABLE, UNIFORM_ROUTING = "VLLM_MOE_ROUTING_SIMULATION_STRATEGY", "uniform_random"
_SPELLINGS = {"cudagraph_mode": "--compilation-config.cudagraph_mode"}


def release_for(server: Server, asked: str | None = None) -> Release:
    """The server's own release, else the one asked for, else the default.

    "current" gives way to a release that was asked for. A server with a flag or a model that came
    after the default release gets the current one.
    """
    if server.vllm_version not in (None, CURRENT):
        return Release(server.vllm_version)
    if named := asked or server.vllm_version:
        return Release(named)
    return Release(CURRENT if needs_current(server) else DEFAULT_VERSION)


def names_no_release(server: Server) -> bool:
    return server.vllm_version is None and not needs_current(server)


def needs_current(server: Server) -> bool:
    lacking = Release(DEFAULT_VERSION).lacking(_features(server))
    recent_model = server.shape is not None and server.shape.needs_current
    return (bool(lacking) or recent_model) and server.engine != "v0"


def behind_ray(server: Server) -> bool:
    return bool(server.replicas) and not (server.router or server.prefill_replicas)


def flag_for(setting: str) -> str:
    return _SPELLINGS.get(setting, "--" + setting.replace("_", "-"))


def flags(server: Server) -> list[str]:
    """The words after the model's name."""
    words = []
    for field in fields(server):
        value, flag = getattr(server, field.name), flag_for(field.name)
        if field.name == "load_format" and server.random_weights:
            value = "dummy"
        if field.name in NOT_FLAGS or value == field.default:
            continue
        if isinstance(value, bool):
            words.append(flag if value else flag.replace("--", "--no-", 1))
        else:
            words += [flag, str(value)]
    return [*words, *server.extra_args]


def flag_names(words: list[str]) -> list[str]:
    """As the table of releases has them. A dotted flag also counts as its stem."""
    found = []
    for word in (word for word in words if word.startswith("-")):
        stem, dot, key = flag_name(word).partition(".")
        if stem != "-O":  # which every release has, though not always for the same flag
            stem = ALIASES.get(stem, stem)
        found += [stem + dot + key, stem]
    return list(dict.fromkeys(found))


def arguments(server: Server, release: Release) -> list[str]:
    """What follows `vllm serve`. Raises if the release would refuse or ignore any of it."""
    release.check(server.engine, [*_features(server), f"--quantization {server.quantization}"])
    return [server.source, *flags(server)]


def _features(server: Server) -> list[str]:
    """What it asks of a release, by the names in the table of releases."""
    routing = [ROUTING_VARIABLE] if server.moe_routing == UNIFORM_ROUTING else []
    return [*flag_names(flags(server)), *routing]


def variables(server: Server, release: Release) -> dict[str, str]:
    found = {}
    if server.engine != "auto" and release.traits.reads_engine_variable:
        found["VLLM_USE_V1"] = "1" if server.engine == "v1" else "0"
    if server.moe_routing == UNIFORM_ROUTING:
        found[ROUTING_VARIABLE] = UNIFORM_ROUTING
    return found


def line(server: Server, release: Release, words: list[str]) -> str:
    """The whole command, quoted for a shell, with `words` as its arguments."""
    assignments = [f"{name}={value}" for name, value in variables(server, release).items()]
    program = ["vllm", "serve"]
    if server.offline or behind_ray(server):
        program = ["python", "offline.py" if server.offline else "ray_app.py"]
    return shlex.join([*assignments, *program, *words])
