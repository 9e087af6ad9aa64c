"""Layers that keep a state of fixed size for each request, in place of a KV cache."""

from tunelab.specs.configs.config import Config
from tunelab.specs.layers import Recurrent


def gated_delta_net(config: Config) -> Recurrent:
    """Each head's state is a matrix from keys to values."""
    heads, key_dim = config.size("linear_num_value_heads"), config.size("linear_key_head_dim")
    keys = config.size("linear_num_key_heads") * key_dim
    values = heads * config.size("linear_value_head_dim")
    convolved = 2 * keys + values  # queries are as wide as keys
    return Recurrent(
        count=1,
        hidden_size=config.size("hidden_size"),
        heads=heads,
        projection_width=convolved + 2 * heads + 2 * values,  # with the gates and the output
        conv_values=convolved * (config.size("linear_conv_kernel_dim") - 1),
        state_values=values * key_dim,
        state_value_bytes=_state_value_bytes(config),
        gated_delta_net=True,
    )


def kimi_delta_attention(config: Config) -> Recurrent:
    """Like a gated delta net, with gates made through a narrow layer, and a 32-bit state."""
    hidden, own = config.size("hidden_size"), Config(config.get("linear_attn_config"))
    heads, head_dim = own.size("num_heads"), own.size("head_dim")
    width = heads * head_dim
    narrow_gate = head_dim + head_dim * width // hidden
    gates = heads + narrow_gate + (width if own.get("use_full_rank_gate") else narrow_gate)
    return Recurrent(
        count=1,
        hidden_size=hidden,
        heads=heads,
        projection_width=4 * width + gates,  # queries, keys, values and the output
        conv_values=3 * width * (own.size("short_conv_kernel_size") - 1),
        state_values=width * head_dim,
        state_value_bytes=4,
    )


def mamba(config: Config) -> Recurrent:
    """Mamba-2: each channel keeps a state of `ssm_state_size` values."""
    heads, state_size = config.size("mamba_num_heads"), config.size("ssm_state_size")
    channels = heads * config.size("mamba_head_dim")
    convolved = channels + 2 * config.size("n_groups") * state_size
    return Recurrent(
        count=1,
        hidden_size=config.size("hidden_size"),
        heads=heads,
        projection_width=convolved + heads + 2 * channels,  # with the step, gate and output
        conv_values=convolved * (config.size("conv_kernel") - 1),
        state_values=channels * state_size,
        state_value_bytes=_state_value_bytes(config),
    )


def _state_value_bytes(config: Config) -> int:
    return 4 if config.get("mamba_ssm_cache_dtype") == "float32" else 2
