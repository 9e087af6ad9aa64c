"""A model as groups of like layers. Each group knows its weights, its cache and its arithmetic.

A transformer block is two layers here: one that mixes tokens (attention, or a recurrent layer),
and one that transforms each token alone (feed-forward, or experts). Norms and biases, which are
under 0.1% of the weights, are left out. Every figure is for all `count` layers of a group.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self


class WeightFormat(NamedTuple):
    name: str | None  # None for the 16 bits that models ship in
    bytes_per_weight: float  # with its share of the scales


SIXTEEN_BIT = WeightFormat(None, 2)
FP8 = WeightFormat("fp8", 1)
INT4 = WeightFormat("int4", 0.5 + 2.5 / 128)  # 128 weights share a scale and a zero point
MXFP4 = WeightFormat("mxfp4", 0.5 + 1 / 32)  # 32 share a scale of one byte
NVFP4 = WeightFormat("nvfp4", 0.5 + 1 / 16)


@dataclass(frozen=True, kw_only=True)
class Layers:
    count: int
    hidden_size: int
    stored: WeightFormat = SIXTEEN_BIT

    @property
    def parameters(self) -> int:
        raise NotImplementedError

    @property
    def active_parameters(self) -> float:
        """Those that each token is multiplied by."""
        return self.parameters

    @property
    def weight_bytes(self) -> float:
        return self.parameters * self.stored.bytes_per_weight

    @property
    def cached_values(self) -> int:
        """That each token adds to the KV cache."""
        return 0

    @property
    def state_bytes(self) -> int:
        """That each request holds, whatever its length."""
        return 0

    @property
    def untimed(self) -> str | None:
        """The name of what it has, if we know its memory and cannot tell its time."""
        return None

    def splits_over(self, ranks: int) -> bool:
        raise NotImplementedError

    def rank_share(self, ranks: int) -> Self:
        """What one of `ranks` tensor-parallel GPUs holds."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Attention(Layers):
    """With a `window`, a token attends to only that many before it, and older ones are freed."""

    heads: int
    kv_heads: int
    head_dim: int
    value_dim: int
    window: int | None = None
    gated: bool = False  # the query's matrix also makes a gate for the output
    values_are_keys: bool = False  # one matrix makes both, though both are cached

    @property
    def parameters(self) -> int:
        query = self.heads * self.head_dim * (2 if self.gated else 1)
        key = self.kv_heads * self.head_dim
        value = 0 if self.values_are_keys else self.kv_heads * self.value_dim
        output = self.heads * self.value_dim
        return self.count * self.hidden_size * (query + key + value + output)

    @property
    def cached_values(self) -> int:
        return self.count * self.kv_heads * (self.head_dim + self.value_dim)

    @property
    def pair_flops(self) -> int:
        """For a new token to attend to one before it: a score, then a weighted value."""
        return 2 * self.count * self.heads * (self.head_dim + self.value_dim)

    def splits_over(self, ranks: int) -> bool:
        return self.heads % ranks == 0 and (
            self.kv_heads % ranks == 0 or ranks % self.kv_heads == 0
        )

    def rank_share(self, ranks: int) -> Self:
        """Past one KV head for each rank, they are copied."""
        return replace(self, heads=self.heads // ranks, kv_heads=max(1, self.kv_heads // ranks))


@dataclass(frozen=True, kw_only=True)
class LatentAttention(Layers):
    """MLA caches one short vector for each token, from which every head's key and value follow."""

    heads: int
    q_lora_rank: int  # 0 if queries come straight from the hidden state
    kv_lora_rank: int
    qk_nope_head_dim: int
    qk_rope_head_dim: int
    v_head_dim: int
    gated: bool = False  # one more matrix makes a gate for the output

    @property
    def parameters(self) -> int:
        queries = self.heads * (self.qk_nope_head_dim + self.qk_rope_head_dim)
        query = self.hidden_size * queries
        if self.q_lora_rank:
            query = self.q_lora_rank * (self.hidden_size + queries)
        down = self.hidden_size * (self.kv_lora_rank + self.qk_rope_head_dim)
        up = self.kv_lora_rank * self.heads * (self.qk_nope_head_dim + self.v_head_dim)
        output = self.heads * self.v_head_dim * self.hidden_size * (2 if self.gated else 1)
        return self.count * (query + down + up + output)

    @property
    def cached_values(self) -> int:
        return self.count * (self.kv_lora_rank + self.qk_rope_head_dim)

    @property
    def pair_flops(self) -> int:
        """In a prompt, whose keys and values are expanded for each head."""
        width = self.qk_nope_head_dim + self.qk_rope_head_dim + self.v_head_dim
        return 2 * self.count * self.heads * width

    @property
    def decode_pair_flops(self) -> int:
        """In a reply, where each head works on the cached vector itself."""
        return 2 * self.count * self.heads * (2 * self.kv_lora_rank + self.qk_rope_head_dim)

    def splits_over(self, ranks: int) -> bool:
        return self.heads % ranks == 0

    def rank_share(self, ranks: int) -> Self:
        """The cached vector belongs to no head, so every rank keeps all of it."""
        return replace(self, heads=self.heads // ranks)


@dataclass(frozen=True, kw_only=True)
class Recurrent(Layers):
    """Linear attention or a state-space layer: a request's past is one state of fixed size."""

    heads: int
    projection_width: int  # of the matrices into and out of it, together
    conv_values: int  # one layer keeps its last few inputs, in 16 bits
    state_values: int  # of one layer
    state_value_bytes: int
    gated_delta_net: bool = False  # whose kernels --gdn-prefill-backend chooses

    @property
    def parameters(self) -> int:
        return self.count * self.hidden_size * self.projection_width

    @property
    def state_bytes(self) -> int:
        return self.count * (2 * self.conv_values + self.state_value_bytes * self.state_values)

    def splits_over(self, ranks: int) -> bool:
        return self.heads % ranks == 0

    def rank_share(self, ranks: int) -> Self:
        return replace(
            self,
            heads=self.heads // ranks,
            projection_width=self.projection_width // ranks,
            conv_values=self.conv_values // ranks,
            state_values=self.state_values // ranks,
        )


@dataclass(frozen=True, kw_only=True)
class FeedForward(Layers):
    """Every token passes through it. A `shared` expert is one that stands beside routed ones."""

    width: int
    matrices: int = 3  # 2 without a gate
    shared: bool = False

    @property
    def parameters(self) -> int:
        return self.count * self.matrices * self.hidden_size * self.width

    def splits_over(self, ranks: int) -> bool:
        return self.width % ranks == 0

    def rank_share(self, ranks: int) -> Self:
        return replace(self, width=self.width // ranks)


@dataclass(frozen=True, kw_only=True)
class Experts(Layers):
    """A router sends each token through `per_token` of many small feed-forward layers."""

    width: int
    experts: int
    per_token: int
    matrices: int = 3
    latent_size: int | None = None  # if tokens are narrowed to this before the experts
    expert_ranks: int = 1  # GPUs that deal the experts out among them; these figures are one's

    @property
    def expert_parameters(self) -> int:
        """Of one expert in each layer."""
        return self.count * self.matrices * (self.latent_size or self.hidden_size) * self.width

    @property
    def held(self) -> int:
        return -(-self.experts // self.expert_ranks)

    @property
    def common_parameters(self) -> int:
        """The router's, and those that narrow and widen a token. They stay in 16 bits."""
        return self.count * self.hidden_size * (self.experts + 2 * (self.latent_size or 0))

    @property
    def parameters(self) -> int:
        return self.common_parameters + self.held * self.expert_parameters

    @property
    def active_parameters(self) -> float:
        return self.common_parameters + self.per_token * self.expert_parameters / self.expert_ranks

    @property
    def weight_bytes(self) -> float:
        experts = self.held * self.expert_parameters * self.stored.bytes_per_weight
        return 2 * self.common_parameters + experts

    def touched(self, tokens: float, favoured_share: float = 1) -> float:
        """How many of its experts a batch reads, on average.

        Each token picks at random among the `favoured_share` of the experts; 1 is uniform routing.
        """
        favoured = max(self.per_token, favoured_share * self.experts)
        missed = float((1 - self.per_token / favoured) ** tokens)
        return favoured * (1 - missed) / self.expert_ranks

    def splits_over(self, ranks: int) -> bool:
        return self.width % ranks == 0

    def rank_share(self, ranks: int) -> Self:
        return replace(self, width=self.width // ranks)

    def dealt_out(self, ranks: int) -> Self:
        """With expert parallelism, a rank holds some experts whole, and not a slice of each."""
        return replace(self, expert_ranks=ranks)


@dataclass(frozen=True, kw_only=True)
class Untimed(Layers):
    """Layers whose memory we know, and whose time we do not. Every rank holds all of them."""

    kind: str  # as a message names it, such as "sparse attention"
    layer_parameters: int
    layer_cache_bytes: int = 0  # for each token, whatever the KV cache's dtype

    @property
    def parameters(self) -> int:
        return self.count * self.layer_parameters

    @property
    def untimed(self) -> str:
        return self.kind

    def splits_over(self, ranks: int) -> bool:
        return True

    def rank_share(self, ranks: int) -> Self:
        return self
