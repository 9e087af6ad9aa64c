"""What vLLM keeps of a GPU for itself, beside the weights and the KV cache. Sizes are bytes.

The constants are read from start-up logs; docs/simulator.md says which, and how well they predict.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tunelab.memory import GIB
from tunelab.releases.flags import last_value
from tunelab.specs.gpus import HOPPER
from tunelab.specs.layers import Experts, FeedForward, LatentAttention, Layers, Recurrent

if TYPE_CHECKING:
    from tunelab.simulator.deployment import Deployment

SORTING_SAMPLER_BYTES = 38.7  # for each logit, where PyTorch sorts them all for top-p
_CONTEXT_GIB = 0.65  # CUDA's own, taken before vLLM first looks
_GRAPHS_GIB, _HOPPER_GRAPHS_GIB = 0.45, 0.95
_BLOCK_GRAPHS_GIB = 0.02  # on Hopper from 0.34, for each transformer block
_FULL_GRAPH_TOKENS = 512  # that figure is for graphs up to this size
_RESERVED_PER_BYTE = 1.5  # of activations, as PyTorch cannot reuse every gap between them
_ALL_REDUCE_GIB = 0.15  # before Hopper, whose figure depends on the release
_LEAST_MARGIN_GIB, _MARGIN_OF_PEAK = 1, 0.75  # vLLM's, in extensible_kv_cache.py
_DELTA_NET_CHUNK = 64  # tokens; vLLM's FLA_CHUNK_SIZE
_LATENT_REQUESTS, _LATENT_TOKENS = 8, 65536  # the most context that vLLM expands at once
GDN_BACKEND = "--gdn-prefill-backend"


@dataclass(frozen=True)
class WorkingMemory:
    """Before it sizes the cache, vLLM tries its largest step, and notes the peak."""

    resident: float  # held all the time
    step: float  # the activations of a full token budget
    sampling: float  # the logits of a full batch
    compiling: float  # on a first start only; later ones load the compiled model
    reserved: float = 0  # by PyTorch for that step, where vLLM leaves room for all of it

    @property
    def peak(self) -> float:
        return max(self.step, self.sampling, self.compiling)

    @property
    def total(self) -> float:
        return self.resident + max(self.peak, self.reserved)

    @property
    def outside_budget(self) -> float:
        """What a release that sizes its cache after warm-up leaves out, even at a share of 1."""
        return _CONTEXT_GIB * GIB + max(_LEAST_MARGIN_GIB * GIB, _MARGIN_OF_PEAK * self.peak)


def working_memory(config: Deployment) -> WorkingMemory:
    shape, budget = config.shape, config.max_num_batched_tokens
    vocabulary = shape.vocab_size * config.server.tensor_parallel_size  # logits are gathered
    logits = config.max_num_seqs * vocabulary
    resident = _resident_gib(config) * GIB + logits * config.traits.resident_sampler_bytes
    activations = budget * 2 * max(map(_values_per_token, shape.layers))
    expanded = _expanded_context(config)  # while the experts still hold their buffers
    reserved = activations * _RESERVED_PER_BYTE + expanded
    return WorkingMemory(
        resident=resident + _workspace_for_other_engines(config),
        step=activations + expanded + _copied_states(config),
        sampling=logits * _sampler_bytes(config),
        compiling=_compiling_bytes(config),
        reserved=reserved if config.traits.sizes_cache_after_warmup else 0,
    )


def _values_per_token(group: Layers) -> int:
    """That are held at once inside one layer. Each expert gets its own copy of the token."""
    if isinstance(group, FeedForward):
        return 3 * (group.width + group.hidden_size)
    if isinstance(group, Experts):
        return 2 * group.per_token * (group.width + group.hidden_size) + 3 * group.hidden_size
    return 3 * group.hidden_size


def _expanded_context(config: Deployment) -> int:
    """A prompt's latent attention gathers cached vectors, and makes keys and values of them."""
    if not config.traits.sizes_cache_after_warmup:
        return 0
    tokens = min(_LATENT_REQUESTS * config.max_model_len, _LATENT_TOKENS)
    for group in config.shape.layers:
        if isinstance(group, LatentAttention):
            gathered = group.kv_lora_rank + group.qk_rope_head_dim
            expanded = group.heads * (group.qk_nope_head_dim + group.v_head_dim)
            return 2 * tokens * (gathered + expanded)
    return 0


def _copied_states(config: Deployment) -> int:
    """Triton's kernels for a gated delta net work on copies of one layer's state.

    They are the default before Hopper. A warm-up gives them a prompt for each of max_num_seqs.
    """
    asked = last_value(config.server.extra_args, GDN_BACKEND)
    on_triton = asked == "triton" or config.gpu.capability < HOPPER
    if not (on_triton and config.traits.sizes_cache_after_warmup):
        return 0
    prompts = config.max_num_seqs
    chunks = prompts + config.max_num_batched_tokens // _DELTA_NET_CHUNK
    for group in config.shape.layers:
        if isinstance(group, Recurrent) and group.gated_delta_net:
            first_and_last = prompts * (group.state_value_bytes + 4)  # the last is in 32 bits
            return group.state_values * (first_and_last + 2 * chunks)
    return 0


def _workspace_for_other_engines(config: Deployment) -> int:
    """Experts get every engine's tokens, and keep two 16-bit buffers for the most that can come."""
    tokens = (config.engines_sharing_experts - 1) * config.max_num_batched_tokens
    routed = (group for group in config.shape.layers if isinstance(group, Experts))
    return tokens * 2 * max((2 * g.per_token * g.hidden_size for g in routed), default=0)


def _sampler_bytes(config: Deployment) -> float:
    return SORTING_SAMPLER_BYTES if config.engine == "v0" else config.traits.sampler_bytes


def _resident_gib(config: Deployment) -> float:
    traits, hopper = config.traits, config.gpu.capability >= HOPPER
    size = traits.runtime_gib + (traits.hopper_runtime_gib if hopper else 0)
    if config.server.tensor_parallel_size * config.engines_sharing_experts > 1:
        size += traits.hopper_all_reduce_gib if hopper else _ALL_REDUCE_GIB
    if traits.counts_cudagraphs and config.cudagraph_mode != "NONE":
        size += _graphs_gib(config)
    return size


def _graphs_gib(config: Deployment) -> float:
    if config.gpu.capability < HOPPER:
        return _GRAPHS_GIB
    if not config.traits.sizes_cache_after_warmup:
        return _HOPPER_GRAPHS_GIB
    share = min(1, config.max_cudagraph_tokens / _FULL_GRAPH_TOKENS)
    return _BLOCK_GRAPHS_GIB * config.model.num_hidden_layers * share


def _compiling_bytes(config: Deployment) -> float:
    """The compiler times its first kernel on a stand-in for the whole embedding table."""
    whole_table = config.server.tensor_parallel_size == 1
    if not (
        config.traits.times_kernels_when_compiling and config.optimization_level and whole_table
    ):
        return 0
    rows = config.shape.vocab_size + 2 * config.max_num_batched_tokens  # with input and output
    return 2 * rows * config.shape.hidden_size
