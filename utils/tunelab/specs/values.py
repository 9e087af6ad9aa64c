"""Checks and conversions that the spec classes share."""

import json
import math
import os
import reprlib
from contextlib import suppress
from dataclasses import fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from tunelab.errors import SettingsError


class JsonObject(dict[str, Any]):
    """A copy of a dict that can be a field of a frozen, hashable spec."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))


def json_object(name: str, value: object) -> JsonObject:
    with suppress(TypeError, ValueError):
        if isinstance(value, dict):
            return JsonObject(json.loads(json.dumps(value, allow_nan=False)))
    raise SettingsError(f"{name} must be a dict that JSON can hold, not {value!r}.")


def whole(name: str, value: object, least: int = 1) -> int:
    """`value` as a plain int, so that a numpy integer names the same experiment."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise SettingsError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def whole_or_range(name: str, value: object) -> int | tuple[int, int]:
    if not isinstance(value, list | tuple):
        return whole(name, value)
    ends = [whole(name, end) for end in value]
    if len(ends) != 2 or ends[0] > ends[1]:
        raise SettingsError(f"{name} as a range is (lowest, highest), not {value!r}.")
    return ends[0], ends[1]


def positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not _is_finite_above_0(value):
        raise SettingsError(f"{name} must be a finite number above 0, not {reprlib.repr(value)}.")
    return float(value)


def _is_finite_above_0(value: Real) -> bool:
    try:
        return 0 < float(value) < math.inf
    except OverflowError:  # an int of hundreds of digits
        return False


def one_of(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise SettingsError(f"{name} must be one of {listed}, not {value!r}.")


def from_toml(setting: Any) -> Any:
    """A setting as our data files give it. TOML cannot write None, so "default" stands for it."""
    return None if setting == "default" else setting


def user_path(value: object) -> Path:
    """A path as a user typed it, with `~` expanded as a shell would."""
    if not isinstance(value, str | os.PathLike):
        raise wrong_kind("the path of a file", value)
    try:
        return Path(value).expanduser()
    except RuntimeError:  # no such user, so ~draft.csv is a file's name
        return Path(value)


def wrong_kind(wanted: str, value: object) -> SettingsError:
    given = f"a {type(value).__name__}"
    if value is None or isinstance(value, str | Real):
        given = reprlib.repr(value)
    return SettingsError(f"This needs {wanted}, not {given}.")


def non_default(spec: Any) -> dict[str, Any]:
    """The fields that were set. A field added later leaves older experiments' names unchanged."""
    values = ((field, getattr(spec, field.name)) for field in fields(spec))
    return {field.name: value for field, value in values if value != field.default}


def call_text(spec: Any) -> str:
    """The call that would build `spec` again."""
    arguments = ", ".join(f"{name}={value!r}" for name, value in non_default(spec).items())
    return f"{type(spec).__name__}({arguments})"
