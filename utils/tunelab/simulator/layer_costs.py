"""How long each kind of layer keeps one GPU busy in a step, in seconds."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tunelab import memory
from tunelab.simulator.rates import Rates
from tunelab.specs.layers import Attention, Experts, LatentAttention, Layers, Recurrent

_STATE_FLOPS = 6  # for a token and each value of a state: decay it, add to it, and read it


@dataclass(slots=True)
class Work:
    """What a step has to do. A pair is a new token and a token that it attends to."""

    requests: int
    tokens: int
    context_tokens: float  # whose keys and values are read from the cache
    attention_pairs: float
    drafts: int = 0  # of the tokens, those that are guesses to verify
    prompt_pairs: float = 0  # of the pairs, those in prompts
    window_tokens: float = 0  # as context_tokens and attention_pairs, in a sliding window
    window_pairs: float = 0
    other_tokens: int = 0  # of the other engines that share these experts
    new_requests: int = 0  # of the requests, those that this step took from the queue


class Kernels(NamedTuple):
    """How the kernels that multiply by a model's matrices depart from the plain roofline."""

    floor: float = 0  # seconds in a step: a small matrix cannot keep the whole GPU busy
    serial_share: float = 0  # of the arithmetic, that does not overlap with reading


def roofline(reading: float, multiplying: float) -> float:
    """The slower of the two rules, with a rounded corner."""
    return float((reading**3 + multiplying**3) ** (1 / 3))


def _reading_rate(group: Layers, rates: Rates) -> float:
    return rates.int4_bytes if group.stored.name == "int4" else rates.bytes


class Matrices:
    """Each weight is read once a step, and multiplied and added once for each token."""

    def __init__(self, layers: Sequence[Layers], rates: Rates, kernels: Kernels) -> None:
        reading = sum(g.weight_bytes / _reading_rate(g, rates) for g in layers)
        token = sum(2 * g.parameters / rates.flops[g.stored.name] for g in layers)
        self._read = math.hypot(reading, kernels.floor)
        self._serial = token * kernels.serial_share
        self._token = token - self._serial
        self._known: dict[int, float] = {}

    def seconds(self, work: Work) -> float:
        if (tokens := work.tokens) not in self._known:
            self._known[tokens] = roofline(self._read, tokens * self._token) + tokens * self._serial
        return self._known[tokens]


class ExpertMatrices:
    """A token is multiplied by few experts, but a step reads every one that any token picks."""

    def __init__(self, group: Experts, rates: Rates, favoured_share: float) -> None:
        self._group, self._favoured_share = group, favoured_share
        self._read = group.expert_parameters * group.stored.bytes_per_weight / rates.experts.bytes
        self._read_router = 2 * group.common_parameters / rates.bytes
        flops = rates.flops[group.stored.name] * rates.experts.matmul_share
        self._token = 2 * group.active_parameters / flops
        self._combine = operator.add if rates.experts.serial else roofline
        # The largest of n normal samples is about 0.7 ln(n) deviations above their mean.
        self._deviations = 0.7 * math.log(group.expert_ranks)
        self._known: dict[int, float] = {}

    def seconds(self, work: Work) -> float:
        if (tokens := work.tokens + work.other_tokens) not in self._known:
            reading = self._busiest(tokens) * self._read
            self._known[tokens] = self._read_router + self._combine(reading, tokens * self._token)
        return self._known[tokens]

    def _busiest(self, tokens: int) -> float:
        """With expert parallelism, all wait for the GPU on which most experts were picked."""
        mean, held = self._group.touched(tokens, self._favoured_share), self._group.held
        deviation = math.sqrt(max(0, mean * (1 - mean / held)))
        return min(held, mean + self._deviations * deviation)


class Attending:
    """Each request's keys and values are read once, and each pair takes some arithmetic."""

    def __init__(self, group: Attention, rates: Rates, kv_cache_dtype: str | None) -> None:
        self._windowed = bool(group.window)
        self._read = memory.cache_bytes(group, kv_cache_dtype) / rates.bytes
        self._pair = group.pair_flops / rates.attention_flops

    def seconds(self, work: Work) -> float:
        if self._windowed:
            return work.window_tokens * self._read + work.window_pairs * self._pair
        return work.context_tokens * self._read + work.attention_pairs * self._pair


class LatentAttending:
    """There is little to read, but every head works on all of it, so arithmetic may rule."""

    def __init__(self, group: LatentAttention, rates: Rates, kv_cache_dtype: str | None) -> None:
        self._read = memory.cache_bytes(group, kv_cache_dtype) / rates.bytes
        self._prompt_pair = group.pair_flops / rates.attention_flops
        self._reply_pair = group.decode_pair_flops / rates.attention_flops

    def seconds(self, work: Work) -> float:
        replies = (work.attention_pairs - work.prompt_pairs) * self._reply_pair
        reading = work.context_tokens * self._read
        return roofline(reading, replies) + work.prompt_pairs * self._prompt_pair


class Recurring:
    """Each request's state is read and written, however long its context is."""

    def __init__(self, group: Recurrent, rates: Rates) -> None:
        self._request = 2 * group.state_bytes / rates.bytes
        self._token = _STATE_FLOPS * group.count * group.state_values / rates.recurrent_flops

    def seconds(self, work: Work) -> float:
        return (work.requests + work.drafts) * self._request + work.tokens * self._token


LayerCost = Matrices | ExpertMatrices | Attending | LatentAttending | Recurring


def layer_costs(
    layers: Sequence[Layers],
    rates: Rates,
    kernels: Kernels,
    kv_cache_dtype: str | None,
    favoured_share: float,
) -> list[LayerCost]:
    dense = [group for group in layers if not isinstance(group, Experts)]
    costs: list[LayerCost] = [Matrices(dense, rates, kernels)]
    for group in layers:
        if isinstance(group, Experts):
            costs.append(ExpertMatrices(group, rates, favoured_share))
        elif isinstance(group, Attention):
            costs.append(Attending(group, rates, kv_cache_dtype))
        elif isinstance(group, LatentAttention):
            costs.append(LatentAttending(group, rates, kv_cache_dtype))
        elif isinstance(group, Recurrent):
            costs.append(Recurring(group, rates))
    return costs
