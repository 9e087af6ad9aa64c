"""Flags read as the fields of `Server`. What is no field is handed back, for `extra_args`."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

from tunelab.errors import SettingsError
from tunelab.releases import vocabulary
from tunelab.releases.flags import Flag, json_or_text, read_flags
from tunelab.releases.shell import Unknown

_COMPILATION = "--compilation-config"
_SPECULATION = "--speculative-config"
_POWERS = "kmgt"
_LONGEST_THAT_FITS = ("-1", "auto")  # of --max-model-len


def settings_of(flags: Sequence[Flag], names: Collection[str]) -> tuple[dict[str, Any], list[Flag]]:
    """The fields that the flags in `names` set, and the other flags. The last of a kind counts."""
    last = {flag.name: flag for flag in flags if flag.name in names}
    speculates = last.pop(_SPECULATION, None)  # which may take several flags to say
    settings = {name[2:].replace("-", "_"): _value(flag) for name, flag in last.items()}
    if speculates:
        settings["speculative_config"] = _speculation([f for f in flags if f.name == _SPECULATION])
    others = [flag for flag in flags if flag.name not in names]
    mode = dict(_compilation_keys(others)).get("cudagraph_mode")
    if isinstance(mode, str):
        return settings | {"cudagraph_mode": mode.upper()}, beside_cudagraph_mode(others)
    return settings, others


def beside_cudagraph_mode(flags: list[Flag]) -> list[Flag]:
    """With --compilation-config's other keys dotted, as the mode is written with a dot.

    vLLM lets a dotted key replace a whole JSON value, and not add to it.
    """
    if not (config := _compilation_keys(flags)):
        return flags
    dotted = []
    for key, value in config:
        if key != "cudagraph_mode":
            text = value if isinstance(value, str) else json.dumps(value)
            dotted += [f"{_COMPILATION}.{key}", text]
    return [flag for flag in flags if flag.name != _COMPILATION] + read_flags(dotted)


def size(name: str, text: str) -> int:
    """As in vLLM, 32k is 32,000 and 32K is 32,768, and only a small letter may follow a point."""
    match = re.fullmatch(r"(\d{1,18})(\.\d{1,18})?([kmgtKMGT]?)", text.strip().replace("_", ""))
    if not match or (match[2] and not match[3].islower()):
        raise SettingsError(
            f"{name} takes a whole number, or one like 32k (32,000), 1.5k or 32K (32,768), "
            f"not {text!r}."
        )
    whole, fraction, suffix = match.groups("")
    if not suffix:
        return int(whole)
    power = _POWERS.index(suffix.lower()) + 1
    unit: int = 1000**power if suffix.islower() else 1024**power
    return int(float(whole + fraction) * unit)


def model_length(text: str) -> int | None:
    """The simulator takes the longest length that fits whenever none is set."""
    return None if text.lower() in _LONGEST_THAT_FITS else size("--max-model-len", text)


def one_value(flag: Flag) -> str:
    _check_known(flag)
    if flag.key or not "".join(flag.values):
        raise SettingsError(f"{flag.name} needs a value after it.")
    return str(flag.values[0])


def _check_known(flag: Flag) -> None:
    for word in flag.words:
        if isinstance(word, Unknown):
            variable = re.search(r"\$\{?(\w+)", word)
            what = f"${variable[1]}" if variable else "a placeholder or a substitution"
            raise SettingsError(
                f"{flag.name or 'The model'} is given as {what}, whose value the command does not "
                "tell. Write the value in its place: no shell reads the command."
            )


def _value(flag: Flag) -> Any:
    if flag.name in vocabulary.ON_OR_OFF:
        _check_known(flag)
        if flag.on is None:
            raise SettingsError(f"{flag.name} takes true, false or no value.")
        return flag.on
    text = one_value(flag)
    if text == "None":
        return 1 if flag.name == "--tensor-parallel-size" else None
    if flag.name in vocabulary.CHOICES:
        return text
    if flag.name == "--max-model-len":
        return model_length(text)
    if flag.name in vocabulary.SIZES:
        return size(flag.name, text)
    try:
        return float(text)
    except ValueError:
        wanted = vocabulary.DECIMALS[flag.name]
        raise SettingsError(f"{flag.name} takes {wanted}, not {text!r}.") from None


def _speculation(given: Sequence[Flag]) -> Any:
    """As vLLM has it: the dotted keys if there are any, else the last JSON value."""
    for flag in given:
        _check_known(flag)
    if dotted := {flag.key: json_or_text("".join(flag.values)) for flag in given if flag.key}:
        return dotted
    return None if (text := one_value(given[-1])) == "None" else text


def _compilation_keys(flags: Sequence[Flag]) -> list[tuple[str, Any]]:
    """As vLLM has it: the dotted keys if there are any, else the last JSON value."""
    given = [flag for flag in flags if flag.name == _COMPILATION and flag.values]
    if dotted := [(flag.key, json_or_text(flag.values[0])) for flag in given if flag.key]:
        return dotted
    whole = json_or_text(given[-1].values[0]) if given else {}
    return list(whole.items()) if isinstance(whole, dict) else []
