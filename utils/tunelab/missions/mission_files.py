"""A mission's TOML file, read into the `Situation` of one seed."""

import math
import reprlib
import tomllib
from pathlib import Path
from string import Template
from typing import Any

from tunelab.errors import FileError, SettingsError, TunelabError
from tunelab.missions.evidence import LATENCIES
from tunelab.missions.rules import gpus_of, set_up
from tunelab.missions.situation import LEVELS, Aim, Change, Section, Situation
from tunelab.observe.causes import CAUSES
from tunelab.paths import DATA
from tunelab.specs.gpus import DEFAULT_GPU
from tunelab.specs.load import Load, bounds
from tunelab.specs.values import one_of, positive, user_path, whole, whole_or_range

_MOST_BYTES = 100_000
_MOST_OUTPUT_TOKENS = 500_000  # so that a try answers in seconds
_REQUIRED: Any = object()
_KINDS = {str: "text in quotes", bool: "true or false", list: "a list", dict: "a table"}
_CHANGE_KEYS = ("command", "replicas", "router", "connections", "prompt")
_LOAD_KEYS = ("rate", "concurrency", "requests", "delay")
_CHAT_KEYS = ("turns", "think_time")


def shipped() -> dict[str, Path]:
    """From easy to hard, as the files are numbered."""
    files = sorted((DATA / "missions").glob("*.toml"))
    return {path.stem.partition("-")[2]: path for path in files}


def read_mission(name: str | Path, seed: int = 0) -> Situation:
    """`name` is that of a shipped mission, or the path of a file."""
    seed, path, known = whole("seed", seed, least=0), user_path(name), shipped()
    if str(name) in known:
        name, path = str(name), known[str(name)]
    elif path.suffix.lower() == ".toml":
        name = path.stem
    else:
        raise SettingsError(
            f"No mission is called {str(name)!r}. Try {', '.join(known)}, or a .toml file."
        )
    try:
        situation = _situation(name, seed, _Table("the file", _for_seed(_parsed(path), seed)))
        _check(situation)
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise FileError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (TunelabError, ValueError, RecursionError) as error:
        raise FileError(f"{path} cannot be played: {error}") from None
    return situation


class _Table:
    """Keys are taken out as they are read, so those that are left over are misspelt."""

    def __init__(self, name: str, keys: object) -> None:
        if not isinstance(keys, dict):
            raise SettingsError(f"{name} must be a table, not {reprlib.repr(keys)}.")
        self._name, self._keys = name, dict(keys)

    def take(self, key: str, kind: type = object, default: Any = _REQUIRED) -> Any:
        if key not in self._keys:
            if default is _REQUIRED:
                raise SettingsError(f"{self._name} needs `{key}`.")
            return default
        if not isinstance(value := self._keys.pop(key), kind):
            raise SettingsError(f"`{key}` must be {_KINDS[kind]}, not {reprlib.repr(value)}.")
        return value

    def texts(self, key: str) -> tuple[str, ...]:
        values = self.take(key, list)
        if not values or not all(isinstance(value, str) for value in values):
            raise SettingsError(f"`{key}` must list one or more texts in quotes.")
        return tuple(values)

    def some(self, *keys: str) -> dict[str, Any]:
        return {key: self._keys.pop(key) for key in keys if key in self._keys}

    def close(self) -> None:
        for key in self._keys:
            raise SettingsError(f"{self._name} has `{key}`, which is no key of it.")


def _parsed(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        content = file.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise SettingsError(f"a mission has at most {_MOST_BYTES:,} bytes.")
    return tomllib.loads(content.decode("utf-8-sig"))


def _for_seed(keys: dict[str, Any], seed: int) -> Any:
    """Each `$name` becomes the seed's entry in that list of `particulars`."""
    lists = _Table("the file", keys).take("particulars", dict, {})
    lengths = {len(values) if isinstance(values, list) else 0 for values in lists.values()}
    if len(lengths) > 1 or 0 in lengths:
        raise SettingsError("[particulars] must hold lists of one length.")
    chosen = {name: values[seed % len(values)] for name, values in lists.items()}

    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: filled(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(filled, value))
        if not isinstance(value, str):
            return value
        if value.startswith("$") and value[1:] in chosen:
            return chosen[value[1:]]  # a number stays one
        for name in Template(value).get_identifiers():
            if name not in chosen:
                raise SettingsError(f"${name} is not in [particulars]. Write $$ for a dollar sign.")
        return Template(value).safe_substitute(chosen)

    return filled({key: value for key, value in keys.items() if key != "particulars"})


def _situation(name: str, seed: int, top: _Table) -> Situation:
    sections = {key: _section(key, keys) for key, keys in top.take("prompt", dict, {}).items()}
    running = Change(top.take("command", str), prompt=tuple(sections))
    running = running.but(**top.some("replicas", "router", "connections"))
    traffic = _traffic(top.take("traffic", dict), sections, top.take("seconds", default=20))
    answer, why_answer = _change("[answer]", top.take("answer"), running)
    tempting, why_not = _change("[tempting]", top.take("tempting"), running)
    most_cache = top.take("most_cache_gib", default=None)
    situation = Situation(
        name=name,
        seed=seed,
        title=top.take("title", str),
        level=top.take("level", str),
        complaint=top.take("complaint", str),
        running=running,
        traffic=traffic,
        sections=sections,
        aims=_aims(top.take("goal", dict), traffic),
        answer=answer,
        tempting=tempting,
        hints=top.texts("hints"),
        causes=top.texts("causes"),
        evidence=top.take("evidence", str),
        why_answer=why_answer,
        why_not_tempting=why_not,
        gpu=top.take("gpu", str, DEFAULT_GPU),
        most_gpus=whole("most_gpus", top.take("most_gpus", default=4)),
        most_cache_gib=None if most_cache is None else positive("most_cache_gib", most_cache),
        may_quantize=top.take("may_quantize", bool, False),
        drafts={key: _chance(key, value) for key, value in top.take("drafts", dict, {}).items()},
        tries=whole("tries", top.take("tries", default=4)),
        recordable=top.take("recordable", bool, False),
    )
    top.close()
    return situation


def _section(name: str, keys: object) -> Section:
    table = _Table(f"[prompt.{name}]", keys)
    section = Section(whole_or_range("tokens", table.take("tokens")), table.texts("examples"))
    table.close()
    if section.shared and not isinstance(section.tokens, int):
        raise SettingsError(f"[prompt.{name}] has one example, so it has one length.")
    return section


def _traffic(parts: dict[str, Any], sections: dict[str, Section], seconds: Any) -> dict[str, Load]:
    loads: dict[str, Load] = {}
    for name, keys in parts.items():
        table = _Table(f"[traffic.{name}]", keys)
        fields: dict[str, Any]
        if sections and not loads:
            ends = zip(*(bounds(each.tokens) for each in sections.values()), strict=True)
            fields = {"input_tokens": list(map(sum, ends))}
        else:
            fields = {"input_tokens": table.take("input_tokens")}
        fields["output_tokens"] = table.take("output_tokens")
        load = Load(**fields, **table.some(*_LOAD_KEYS))
        if chat := table.some(*_CHAT_KEYS):
            load = load.replace(api="chat", **chat)
        if load.rate and not load.requests:
            load = load.replace(requests=math.ceil(load.rate * positive("seconds", seconds)))
        table.close()
        loads[name] = load
    if not loads:
        raise SettingsError("[traffic] needs a part, such as [traffic.chat].")
    if sum(load.count * bounds(load.output_tokens)[1] for load in loads.values()) > (
        _MOST_OUTPUT_TOKENS
    ):
        raise SettingsError(f"the replies may come to {_MOST_OUTPUT_TOKENS:,} tokens at most.")
    return loads


def _aims(goal: dict[str, Any], traffic: dict[str, Load]) -> tuple[Aim, ...]:
    aims = []
    for part, keys in goal.items():
        one_of("A part of [goal]", part, tuple(traffic))
        latencies = _Table(f"[goal.{part}]", keys)
        for latency, limit in latencies.some(*LATENCIES).items():
            table = _Table(f"`{latency}`, as in {{ ms = 500 }} or {{ margin = 1.5 }},", limit)
            given = {key: positive(key, value) for key, value in table.some("ms", "margin").items()}
            table.close()
            if not given or given.get("margin", 1) < 1:
                raise SettingsError(f"`{latency}` needs `ms`, or a `margin` of 1 or more.")
            aims.append(Aim(part, latency, **given))
        latencies.close()
    if not aims:
        raise SettingsError(f"[goal] needs a limit on one of {', '.join(LATENCIES)}.")
    return tuple(aims)


def _change(name: str, keys: object, running: Change) -> tuple[Change, str]:
    table = _Table(name, keys)
    change, why = running.but(**table.some(*_CHANGE_KEYS)), table.take("why", str)
    table.close()
    return change, why


def _chance(name: str, value: object) -> float:
    if (chance := positive(name, value)) > 1:
        raise SettingsError(f"{name} is a chance, from 0 to 1, not {value}.")
    return chance


def _check(situation: Situation) -> None:
    one_of("level", situation.level, LEVELS)
    for cause in situation.causes:
        one_of("A cause", cause, tuple(CAUSES))
    first = next(iter(situation.traffic.values()))
    if situation.running.connections and (first.concurrency or not first.rate):
        raise SettingsError("`connections` needs a first part with a `rate` and no `concurrency`.")
    changes = {
        "`command`": situation.running,
        "[answer]": situation.answer,
        "[tempting]": situation.tempting,
    }
    for name, change in changes.items():
        try:
            set_up(situation, change)
        except TunelabError as error:
            raise SettingsError(f"{name} is refused. {error}") from None
    gpus = max(gpus_of(situation.running), gpus_of(situation.answer))
    if situation.recordable and (gpus > 1 or situation.drafts):
        raise SettingsError("a recordable mission runs on one GPU, and has no drafts.")
