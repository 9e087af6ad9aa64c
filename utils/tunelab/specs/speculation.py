"""Speculative decoding, as vLLM's --speculative-config states it."""

import json
import re
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from numbers import Real
from typing import Any

from tunelab.errors import SettingsError
from tunelab.specs.models import ModelShape, model_shape
from tunelab.specs.values import whole

METHODS = ("ngram", "eagle", "eagle3", "mtp", "draft_model")
_MOST_DRAFTS = 64
_RANDOM_DRAFT = re.compile(r"random-weights/([\w.-]+)-eagle")
_LENGTH, _RATES = "synthetic_acceptance_length", "synthetic_acceptance_rates"
_READ = ("method", "model", "num_speculative_tokens", _LENGTH, _RATES)
_IN_THE_ACCEPTANCE = ("rejection_sample_method", "prompt_lookup_min", "prompt_lookup_max")


@dataclass(frozen=True)
class Speculation:
    method: str
    model: str | None  # that drafts
    num_speculative_tokens: int
    rates: tuple[float, ...] | None  # for each draft, the chance that it and all before it are kept
    not_modelled: tuple[str, ...]  # keys

    def acceptance_lengths(self) -> list[float]:
        """The tokens that a step yields on average, if it verifies 0, 1, 2, ... drafts.

        The target model always adds one of its own, after the last draft that it keeps.
        """
        if self.rates is None:
            raise SettingsError(
                "How many drafts are accepted depends on your text, so say it: add "
                f'"rejection_sample_method": "synthetic", "{_LENGTH}": 2.5 to '
                '--speculative-config, with the "Mean acceptance length" from your server\'s log.'
            )
        return list(accumulate(self.rates, initial=1.0))


def draft_model(config: object) -> str | None:
    """The model that a server's speculative_config names, if it names one and not a method."""
    model: str | None = json.loads(str(config or "{}")).get("model")
    return None if model in ("ngram", "[ngram]") else model


def random_draft(model: object) -> ModelShape | None:
    """`random-weights/NAME-eagle` is one layer of a built-in dense model, as an EAGLE draft is."""
    if not (named := _RANDOM_DRAFT.fullmatch(str(model))):
        return None
    target = model_shape(named[1])
    if not (target.plain and target.model_type in ("llama", "mistral", "qwen2")):
        raise SettingsError(f"{target.name} has no random-weight draft. Llama and Qwen2.5 have.")
    return replace(target, num_hidden_layers=1, groups=())


def as_json(config: object) -> str:
    """One spelling for each configuration, so that equal servers compare equal."""
    try:
        keys = json.loads(config) if isinstance(config, str) else config
        if isinstance(keys, dict):
            return json.dumps(keys, sort_keys=True, allow_nan=False)
    except (ValueError, TypeError, RecursionError):
        pass
    raise SettingsError(
        'speculative_config is a JSON object, such as {"method": "ngram", '
        '"num_speculative_tokens": 3}. In a shell, put it in single quotes.'
    )


def read_speculation(config: str) -> Speculation:
    keys = json.loads(config)
    model, method = keys.get("model"), _method(keys)
    drafts = whole("num_speculative_tokens", keys.get("num_speculative_tokens"))
    if drafts > _MOST_DRAFTS:
        raise SettingsError(f"num_speculative_tokens can be at most {_MOST_DRAFTS}, not {drafts}.")
    needs_model = method not in ("ngram", "mtp")
    if needs_model and not isinstance(model, str):
        raise SettingsError(f'The method {method} needs a "model": a name, or a config\'s path.')
    others = tuple(key for key in keys if key not in (*_READ, *_IN_THE_ACCEPTANCE))
    return Speculation(method, model if needs_model else None, drafts, _rates(keys, drafts), others)


def _method(keys: dict[str, Any]) -> str:
    """With none given, vLLM goes by the model's name."""
    name = str(keys.get("model")).lower()
    by_name = next((each for each in ("eagle3", "eagle", "ngram") if each in name), "draft_model")
    method = str(keys.get("method") or by_name)
    method = "mtp" if method.endswith("_mtp") else method
    if method not in METHODS:
        raise SettingsError(f"The simulator speculates by {', '.join(METHODS)}, not {method!r}.")
    return method


def _rates(keys: dict[str, Any], drafts: int) -> tuple[float, ...] | None:
    length, rates = keys.get(_LENGTH), keys.get(_RATES)
    if length is not None and rates is not None:
        raise SettingsError(f"Give {_LENGTH} or {_RATES}, not both.")
    if length is not None:
        if not isinstance(length, Real) or not 1 <= float(length) <= drafts + 1:
            raise SettingsError(
                f"With {drafts} drafts, {_LENGTH} is from 1 to {drafts + 1}, not {length!r}. It "
                "counts the target model's own token too."
            )
        # As in vLLM, the first drafts are always kept, and the last never.
        return tuple(min(1.0, max(0.0, float(length) - 1 - place)) for place in range(drafts))
    if rates is None:
        return None
    numbers = isinstance(rates, list) and all(isinstance(rate, Real) for rate in rates)
    if not numbers or len(rates) != drafts or any(a < b for a, b in pairwise([1, *rates, 0])):
        raise SettingsError(
            f"{_RATES} lists {drafts} chances, one for each draft, from 1 down to 0: not {rates!r}."
        )
    return tuple(map(float, rates))
