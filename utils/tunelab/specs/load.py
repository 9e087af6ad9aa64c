"""A load: which requests are sent, and when."""

import math
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any

from tunelab.errors import SettingsError
from tunelab.specs.trace import Trace
from tunelab.specs.values import (
    call_text,
    json_object,
    non_default,
    one_of,
    positive,
    whole,
    whole_or_range,
)

Length = int | tuple[int, int]

MAX_REQUESTS = 1_000_000
MAX_PROMPT_TOKENS = 500_000_000  # in one load: prompts are built before the clock starts
MAX_DAYS = 1000  # to the last arrival: times are floats, which lose their microseconds far past it
_MAX_RATE = 1e12  # requests a second
_MAX_COUNT = 2**31 - 1  # a result file holds counts in 32 bits
CHAT_FIELDS = ("turns", "images", "json_schema")
_DAY = 86_400  # seconds
_IMAGE_TOKENS = 1000  # what an image counts towards that limit
_ROUNDS = 2  # requests per user, when `requests` is not given
_OWN_FIELDS = ("model", "prompt", "messages", "max_tokens", "n", "stream", "stream_options")
_SECONDS = 5  # of arrivals, when `requests` is not given


@dataclass(frozen=True, repr=False)
class Load:
    """Requests of a set shape. A length is a number of tokens or a (shortest, longest) range.

    `concurrency` alone is a closed loop: that many users, each sending when its last reply ends.
    `rate` alone is an open loop: Poisson arrivals, in requests per second. With both, arrivals
    wait in the client for a free slot. With neither, every request is sent at once.

    `input_tokens` includes `prefix_tokens`, the opening that all prompts share. `seed` fixes
    lengths and arrivals. Prompts are new on every run, unless `reuse_prompts` asks otherwise.
    They are token ids, of an exact length, unless `text_prompts` or the chat `api` asks for words.
    `delay` holds the load back, and `timeout` bounds each request, both in seconds.
    `n` asks for that many replies to each prompt, and each then counts as a request in the results.
    `extra_body` holds further fields of each request, such as `top_p`.
    These need the chat `api`: `turns` makes conversations, whose later prompts carry the real
    history and a new message, `think_time` seconds after the last reply; `images` adds that many
    new pictures to each prompt; `json_schema` asks for replies that follow it, and checks them.
    `trace` is set by `read_trace`, and then gives the arrivals and lengths.
    """

    input_tokens: Length
    output_tokens: Length
    _: KW_ONLY
    requests: int | None = None
    concurrency: int | None = None
    rate: float | None = None
    prefix_tokens: int = 0
    warmup: int = 1
    seed: int = 0
    reuse_prompts: bool = False
    api: str = "completions"
    text_prompts: bool = False
    delay: float = 0.0
    timeout: float = 600.0
    n: int = 1
    extra_body: dict[str, Any] | None = None
    turns: int = 1
    think_time: float = 0.0
    images: int = 0
    json_schema: dict[str, Any] | None = None
    trace: Trace | None = None

    def __post_init__(self) -> None:
        clean: dict[str, Any] = {
            "input_tokens": whole_or_range("input_tokens", self.input_tokens),
            "output_tokens": whole_or_range("output_tokens", self.output_tokens),
            "timeout": positive("timeout", self.timeout),
            "delay": 0.0 if self.delay == 0 else positive("delay", self.delay),
            "rate": None if self.rate in (None, math.inf) else positive("rate", self.rate),
            "n": whole("n", self.n),
            "extra_body": _extra_body(self.extra_body),
            "turns": whole("turns", self.turns),
            "think_time": 0.0 if self.think_time == 0 else positive("think_time", self.think_time),
            "json_schema": _schema(self.json_schema),
        }
        for name in ("prefix_tokens", "warmup", "seed", "images"):
            clean[name] = whole(name, getattr(self, name), least=0)
        for name in ("requests", "concurrency"):
            if getattr(self, name) is not None:
                clean[name] = whole(name, getattr(self, name))
        for name, value in clean.items():
            object.__setattr__(self, name, value)
        one_of("api", self.api, ("completions", "chat"))
        shortest, longest = bounds(self.input_tokens)
        if self.prefix_tokens > shortest:
            raise SettingsError(
                f"input_tokens includes the shared prefix, so prefix_tokens={self.prefix_tokens} "
                f"cannot exceed it. Use prefix_tokens={shortest} or less, or longer prompts."
            )
        self._check_chat()
        self._check_sizes()
        sent = self.count + self.warmup
        tokens = sent * (longest + self.images * _IMAGE_TOKENS)
        if self.trace:
            self._check_replay(self.trace)
            tokens = sum(each.input_tokens for each in self.trace.arrivals) + self.warmup * longest
        if max(self.count, self.warmup) * self.n > MAX_REQUESTS or tokens > MAX_PROMPT_TOKENS:
            raise SettingsError(
                f"One load holds at most {MAX_REQUESTS:,} requests and {MAX_PROMPT_TOKENS:,} "
                f"prompt tokens; this one asks for {sent * self.n:,}, with up to {tokens:,} tokens."
            )
        self._check_span()

    def __repr__(self) -> str:
        return call_text(self)

    @property
    def count(self) -> int:
        """How many requests are measured: by default two per user, or five seconds of arrivals."""
        if self.trace:
            return len(self.trace.arrivals)
        if self.requests:
            return self.requests
        if self.rate:
            return math.ceil(self.rate * _SECONDS)
        return max(_ROUNDS, self.turns) * (self.concurrency or 1)

    def _open_if_each_takes(self, seconds: float) -> int:
        """About the most requests that are open at once; in an open loop, they pile up."""
        if self.trace:
            return min(self.count, self.concurrency or self.count, self.trace.most_within(seconds))
        arriving = math.ceil(self.rate * seconds) if self.rate else self.count
        return min(self.count, self.concurrency or arriving, arriving)

    def replace(self, **changes: Any) -> "Load":
        """A copy with some fields changed."""
        return replace(self, **changes)

    @classmethod
    def _replaying(cls, trace: Trace, like: "Load | None" = None) -> "Load":
        return replace(like or cls(1, 1), **trace.ranges, trace=trace)

    def _check_sizes(self) -> None:
        for name in ("output_tokens", "concurrency", "turns"):
            if bounds(getattr(self, name) or 0)[1] > _MAX_COUNT:
                raise SettingsError(f"{name} must be at most {_MAX_COUNT:,}.")
        if self.rate and self.rate > _MAX_RATE:
            raise SettingsError(
                f"rate must be at most {_MAX_RATE:g} requests a second, not {self.rate:g}. Leave "
                "it out to send every request at once."
            )

    def _check_span(self) -> None:
        """A run that would never end is a slip of the finger, or of a unit."""
        arriving, remedy = 0.0, ""
        if self.trace:
            arriving, remedy = self.trace.duration, "Raise speed, or choose a part with seconds."
        elif self.rate:
            arriving = self.count / self.rate
            remedy = f"Raise rate={self.rate:g}, in requests a second, or send fewer requests."
        thinking = self.think_time * max(self.turns, self.count / (self.concurrency or self.count))
        if self.delay > arriving:
            remedy = f"Lower delay={self.delay:g}, in seconds."
        if thinking > max(arriving, self.delay):
            remedy = f"Lower think_time={self.think_time:g}, in seconds."
        if (days := (self.delay + arriving + thinking) / _DAY) > MAX_DAYS:
            raise SettingsError(
                f"This load would take {days:.3g} days to send, and the limit is {MAX_DAYS}. "
                f"{remedy}"
            )

    def _check_chat(self) -> None:
        asked = [name for name in CHAT_FIELDS if name in non_default(self)]
        if asked and (self.api != "chat" or self.n > 1):
            raise SettingsError(f'{asked[0]} needs api="chat" and n=1.')
        if self.think_time and self.turns == 1:
            raise SettingsError("think_time comes between turns, so it needs turns=2 or more.")
        if self.turns > 1 and self.prefix_tokens == bounds(self.input_tokens)[0]:
            raise SettingsError(
                "A later turn adds input_tokens less prefix_tokens, which must be 1 or more."
            )

    def _check_replay(self, trace: Trace) -> None:
        fixed = trace.ranges | {"requests": None, "rate": None, "prefix_tokens": 0, "turns": 1}
        if changed := [name for name, value in fixed.items() if getattr(self, name) != value]:
            raise SettingsError(
                f"A trace gives its own arrivals and lengths, so {changed[0]} cannot be set. "
                "Choose a part of it, or its pace, with start, seconds and speed."
            )


@dataclass(frozen=True, init=False, repr=False)
class Mix:
    """Named loads sent to one server at the same time: `Mix(chat=Load(...), docs=Load(...))`."""

    parts: tuple[tuple[str, Load], ...]

    def __init__(self, **parts: Load) -> None:
        if not parts or not all(isinstance(load, Load) for load in parts.values()):
            raise SettingsError("Mix takes one or more named loads: Mix(chat=Load(512, 128)).")
        object.__setattr__(self, "parts", tuple(parts.items()))

    def __repr__(self) -> str:
        return f"Mix({', '.join(f'{name}={load!r}' for name, load in self.parts)})"


def parts_of(load: Load | Mix) -> dict[str, Load]:
    """A plain load is a mix with one unnamed part."""
    return dict(load.parts) if isinstance(load, Mix) else {"": load}


def bounds(length: Length) -> tuple[int, int]:
    return (length, length) if isinstance(length, int) else length


def load_to_dict(load: Load | Mix, *, defaults: bool = True) -> dict[str, Any]:
    """Without `defaults` it only names the load, so a trace is stood for by its digest."""
    parts = {}
    for name, part in parts_of(load).items():
        parts[name] = dict(vars(part)) if defaults else non_default(part)
        if trace := part.trace:
            whole_trace = {field.name: getattr(trace, field.name) for field in fields(trace)}
            parts[name]["trace"] = whole_trace if defaults else trace.digest
    return parts


def load_from_dict(parts: dict[str, Any]) -> Load | Mix:
    loads = {}
    for name, saved in parts.items():
        trace: Any = saved.get("trace") and Trace.from_dict(saved["trace"])
        loads[name] = Load(**saved | {"trace": trace})
    return loads[""] if "" in loads else Mix(**loads)


def longest_request(load: Load | Mix) -> int:
    """Prompt and reply together, in tokens."""
    if isinstance(load, Mix):
        return max(map(longest_request, parts_of(load).values()))
    if load.trace:
        return max(each.input_tokens + each.output_tokens for each in load.trace.arrivals)
    turn = bounds(load.input_tokens)[1] + bounds(load.output_tokens)[1] - load.prefix_tokens
    return load.prefix_tokens + load.turns * turn


def check_length(load: Load, max_model_len: int) -> None:
    if (longest := longest_request(load)) > max_model_len:
        raise SettingsError(
            f"A request of {load!r} takes up to {longest} tokens, and the server allows "
            f"{max_model_len}. Shorten it, or use max_model_len={longest}."
        )


def _schema(value: object) -> dict[str, Any] | None:
    if value is None:
        return None
    from jsonschema import Draft202012Validator, SchemaError  # slow to import

    try:
        Draft202012Validator.check_schema(schema := json_object("json_schema", value))
    except SchemaError as error:
        raise SettingsError(f"json_schema is not a JSON Schema: {error.message}.") from None
    return schema


def _extra_body(value: object) -> dict[str, Any] | None:
    body = json_object("extra_body", {} if value is None else value)
    if taken := [name for name in _OWN_FIELDS if name in body]:
        raise SettingsError(f"extra_body cannot hold {taken[0]!r}: the load sets that itself.")
    return body or None
