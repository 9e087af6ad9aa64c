"""Memory arithmetic: what a model's weights and KV cache take on each GPU. Sizes are in bytes."""

from tunelab.specs.models import ModelShape

__all__ = ["GIB", "bytes_per_value", "kv_bytes_per_token", "weight_bytes"]

GIB = 2**30
_INT4_BYTES = 0.5 + 2.5 / 128  # each group of 128 weights also has a scale and a zero point


def bytes_per_value(dtype: str | None) -> int:
    """The width of a vLLM dtype. None and "auto" stand for the 16 bits that models ship in."""
    if dtype and dtype.startswith("fp8"):
        return 1
    return 4 if dtype in ("float32", "float") else 2


def weight_bytes(shape: ModelShape, dtype: str | None = None, *, ranks: int = 1) -> int:
    """Weights on each of `ranks` GPUs. With "fp8" or "int4", the embeddings stay in 16 bits."""
    share = shape.rank_share(ranks)
    width = _INT4_BYTES if dtype == "int4" else bytes_per_value(dtype)
    return int(share.layer_parameters * width + share.embedding_parameters * max(2, width))


def kv_bytes_per_token(shape: ModelShape, dtype: str | None = None, *, ranks: int = 1) -> int:
    """What one token adds to the KV cache of each of `ranks` GPUs: a key and a value a layer."""
    share = shape.rank_share(ranks)
    values = 2 * share.num_hidden_layers * share.num_key_value_heads * share.head_dim
    return values * bytes_per_value(dtype)
