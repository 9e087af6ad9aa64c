"""Model shapes: the dimensions that decide a dense model's memory and speed."""

import tomllib
from dataclasses import dataclass, replace
from functools import cache

from tunelab.errors import SettingsError
from tunelab.paths import DATA

VOCAB_PADDING = 64  # vLLM pads the embedding to a multiple of this before it splits it
TWO_MATRIX_TYPES = ("gpt2", "gpt_neox", "gptj", "nemotron", "opt", "phi", "starcoder2")  # no gate


@dataclass(frozen=True)
class ModelShape:
    """Field names are those of a Hugging Face `config.json`."""

    name: str
    repo: str
    model_type: str
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    vocab_size: int
    tie_word_embeddings: bool
    max_position_embeddings: int
    gated: bool = False  # its weights need a Hugging Face token
    cpu_sized: bool = False  # small enough to serve, and so to record, on a CPU

    @property
    def layer_parameters(self) -> int:
        """Weights in the attention and feed-forward matrices of all layers."""
        heads = 2 * self.num_attention_heads + 2 * self.num_key_value_heads  # Q, O and K, V
        feed_forward_matrices = 2 if self.model_type in TWO_MATRIX_TYPES else 3
        width = heads * self.head_dim + feed_forward_matrices * self.intermediate_size
        return self.num_hidden_layers * self.hidden_size * width

    @property
    def embedding_parameters(self) -> int:
        return self.vocab_size * self.hidden_size * (1 if self.tie_word_embeddings else 2)

    def tensor_parallel_sizes(self) -> list[int]:
        """Every size at which heads, KV heads, feed-forward width and vocabulary share out."""
        heads, kv_heads = self.num_attention_heads, self.num_key_value_heads
        return [
            size
            for size in range(1, heads + 1)
            if heads % size == self.intermediate_size % size == self._padded_vocab % size == 0
            and (kv_heads % size == 0 or size % kv_heads == 0)
        ]

    def rank_share(self, size: int) -> "ModelShape":
        """The part of the model that one of `size` tensor-parallel ranks holds."""
        if size not in (valid := self.tensor_parallel_sizes()):
            raise SettingsError(
                f"{self.name} does not split over {size} ranks: its {self.num_attention_heads} "
                f"attention heads, {self.num_key_value_heads} KV heads, feed-forward width and "
                f"vocabulary must share out evenly. Valid tensor-parallel sizes: "
                f"{', '.join(map(str, valid))}."
            )
        if size == 1:
            return self
        return replace(
            self,
            name=f"{self.name}-one-rank-of-{size}",
            num_attention_heads=self.num_attention_heads // size,
            num_key_value_heads=max(1, self.num_key_value_heads // size),  # copied past one each
            intermediate_size=self.intermediate_size // size,
            vocab_size=self._padded_vocab // size,
        )

    @property
    def _padded_vocab(self) -> int:
        return -(-self.vocab_size // VOCAB_PADDING) * VOCAB_PADDING


@cache
def built_in() -> dict[str, ModelShape]:
    table = tomllib.loads((DATA / "models/shapes.toml").read_text(encoding="utf-8"))
    return {name: ModelShape(name, **dimensions) for name, dimensions in table.items()}


def find_shape(model: str) -> ModelShape | None:
    """The shape behind a built-in name or its Hugging Face repository, if we know it."""
    wanted = model.lower()
    return next((s for s in built_in().values() if wanted in (s.name, s.repo.lower())), None)


def model_shape(model: str) -> ModelShape:
    """The dimensions of a built-in model, such as "llama-3.1-8b"."""
    if (shape := find_shape(model)) is None:
        raise SettingsError(f"No built-in model is called {model!r}. Try: {', '.join(built_in())}.")
    return shape
