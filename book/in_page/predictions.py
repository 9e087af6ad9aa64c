"""A reader's own server and traffic: where it fits, and each point of its latency curve."""

import math
import shlex
from typing import Any

from in_page import fields
from in_page.plain_runs import MOST_OUTPUT_TOKENS, simulate
from in_page.refusals import explained
from tunelab.errors import SettingsError
from tunelab.memory import GIB
from tunelab.releases.commands import release_for
from tunelab.releases.reading import read_command
from tunelab.releases.release import Release
from tunelab.releases.resolution import chosen_engine
from tunelab.releases.table import CURRENT
from tunelab.simulator.startup import deploy
from tunelab.specs.gpus import GpuModel, built_in_gpus
from tunelab.specs.hardware import several
from tunelab.specs.load import Load, bounds, longest_request
from tunelab.specs.models import find_shape
from tunelab.specs.server import Server, as_written, gpu_count
from tunelab.specs.values import one_of

Form = dict[str, str]  # the fields of book/pages/predict.md, as typed

_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)  # of the peak load
_SECONDS = 30  # of arrivals, at a rate
_ROUNDS = 4  # requests from each user
_FEWEST_REQUESTS = 40
_MOST_REQUESTS = 20_000  # in one point


def outline(form: Form) -> dict[str, Any]:
    """All that needs no simulation. `link` is the form with no key, variable or address."""
    server, release, notes = _server(form)
    one_of("The GPU", form["gpu"], tuple(built_in_gpus()))
    peak = fields.amount("Peak load", form["peak"])
    one_of("The load", form["pace"], ("rate", "concurrency"))
    levels = [round(peak * share, 6) for share in _SHARES]
    if form["pace"] == "concurrency":
        levels = list(map(math.ceil, levels))
    tokens = longest_request(_load(form, peak))
    command = server.command(release.version) if form["command"].strip() else ""
    link = {"command": command, "model": "" if command else server.model}
    return {
        "link": form | link | {"release": release.version},
        "levels": sorted(set(levels)),
        "tokens": tokens,
        "fits": [_fit(server, gpu, release, tokens) for gpu in built_in_gpus().values()],
        "notes": notes,
    }


def point(form: Form, level: float) -> dict[str, Any]:
    """One simulated run. Its figures have the names that `tunelab predict --json` gives them."""
    server, release, _ = _server(form)
    load = _load(form, level)
    run = simulate(server, load, gpu=form["gpu"], vllm_version=release.version)
    return {
        "level": level,
        "figures": run.summary(),
        "origin": str(run.provenance),
        "notes": run.played.notes,
        "command": _command_line(server, release, form, load),
    }


def _server(form: Form) -> tuple[Server, Release, tuple[str, ...]]:
    if not (form["command"].strip() or form["model"]):
        raise SettingsError("Choose a model, or paste a `vllm serve` command.")
    reading = read_command(form["command"].strip() or ["vllm", "serve", form["model"]])
    server = as_written(reading, **({"model": form["model"]} if form["model"] else {}))
    if not find_shape(server.model):
        raise SettingsError(
            "This page knows only the models in its list, as it fetches nothing. Choose one of the "
            "same shape, and your flags will be kept. `tunelab predict` reads any config.json."
        )
    version = form["release"].strip() or server.vllm_version
    server = server.replace(vllm_version=None)
    release = release_for(server, version or (None if server.engine == "v0" else CURRENT))
    return server.replace(engine=chosen_engine(server, release)), release, reading.notes


def _load(form: Form, level: float) -> Load:
    at_a_rate = form["pace"] == "rate"
    requests = max(_FEWEST_REQUESTS, math.ceil(level * (_SECONDS if at_a_rate else _ROUNDS)))
    if requests > _MOST_REQUESTS:
        raise SettingsError(
            f"That load takes {requests:,} requests, and this page simulates at most "
            f"{_MOST_REQUESTS:,}. Lower the peak, or use `tunelab predict`."
        )
    load = Load(
        fields.length("Prompt", form["input_tokens"]),
        fields.length("Reply", form["output_tokens"]),
        prefix_tokens=fields.count("Shared prefix", form["prefix_tokens"] or "0"),
        requests=requests,
        rate=level if at_a_rate else None,
        concurrency=None if at_a_rate else math.ceil(level),
    )
    if bounds(load.output_tokens)[0] == 1:
        raise SettingsError("A reply needs two tokens or more to have a TPOT.")
    if requests * bounds(load.output_tokens)[1] > MOST_OUTPUT_TOKENS:
        raise SettingsError(
            f"This page simulates at most {MOST_OUTPUT_TOKENS:,} output tokens in a run. Lower "
            "the peak or the reply's length, or use `tunelab predict`."
        )
    return load


def _fit(server: Server, gpu: GpuModel, release: Release, tokens: int) -> dict[str, Any]:
    row = {"gpu": several(gpu_count(server), gpu.name)}
    try:
        config = deploy(server, gpu, release)
    except SettingsError as refusal:
        return row | {"refusal": explained(refusal)}
    if tokens > config.max_model_len:
        return row | {"refusal": f"Its max_model_len is only {config.max_model_len:,} tokens."}
    return row | {
        "weights_gib": config.weight_bytes / GIB,
        "kv_cache_gib": config.cache_bytes / GIB,
        "kv_cache_tokens": config.kv_cache_tokens,
        "requests": config.requests_that_fit(tokens),
        "notes": config.notes,
    }


def _command_line(server: Server, release: Release, form: Form, load: Load) -> str:
    options = {
        "--command": server.command(release.version),
        "--vllm-version": release.version,
        "--gpu": form["gpu"],
        "--input-tokens": form["input_tokens"].strip(),
        "--output-tokens": form["output_tokens"].strip(),
        "--prefix-tokens": load.prefix_tokens,
        "--requests": load.requests,
        "--rate": load.rate,
        "--concurrency": load.concurrency,
    }
    words = [str(word) for option in options.items() if option[1] for word in option]
    return shlex.join(["tunelab", "predict", *words])
