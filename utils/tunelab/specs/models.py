"""Model shapes: the dimensions that decide a model's memory and speed."""

import tomllib
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

from tunelab.errors import SettingsError
from tunelab.paths import DATA
from tunelab.specs.configs import blocks, positions
from tunelab.specs.configs.checkpoint import Checkpoint, quantization_config
from tunelab.specs.configs.config import Config
from tunelab.specs.configs.encoders import encoders
from tunelab.specs.configs.model_types import MODEL_TYPES, NOT_IN_VLLM_0_9_2, family, language_model
from tunelab.specs.layers import Attention, Experts, FeedForward, Layers, WeightFormat

VOCAB_PADDING = 64  # vLLM pads the embedding to a multiple of this before it splits it


@dataclass(frozen=True)
class ModelShape:
    """Field names are those of a Hugging Face `config.json`.

    They describe a plain dense model. Any other has its layers in `groups`.
    """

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
    groups: tuple[Layers, ...] = ()
    encoder_parameters: int = 0  # for pictures or sound, in 16 bits
    mtp_layers: int = 0  # not among its weights: vLLM loads them only to speculate
    draft_vocab_size: int | None = None  # an EAGLE-3 draft picks among only this many tokens
    notes: tuple[str, ...] = ()  # warnings that a simulation must carry

    @cached_property
    def layers(self) -> tuple[Layers, ...]:
        if self.groups:
            return self.groups
        attention = Attention(
            count=self.num_hidden_layers,
            hidden_size=self.hidden_size,
            heads=self.num_attention_heads,
            kv_heads=self.num_key_value_heads,
            head_dim=self.head_dim,
            value_dim=self.head_dim,
        )
        feed_forward = FeedForward(
            count=self.num_hidden_layers,
            hidden_size=self.hidden_size,
            width=self.intermediate_size,
            matrices=MODEL_TYPES.get(self.model_type, {}).get("mlp_matrices", 3),
        )
        return attention, feed_forward

    def count(self, kind: type[Layers]) -> int:
        return sum(group.count for group in self.layers if isinstance(group, kind))

    @property
    def shared_expert_layers(self) -> int:
        return sum(g.count for g in self.layers if isinstance(g, FeedForward) and g.shared)

    @property
    def blocks(self) -> float:
        """Attention and a feed-forward layer make one. A shared expert is part of the latter."""
        return (self.count(Layers) - self.shared_expert_layers) / 2

    @property
    def layer_parameters(self) -> int:
        """Weights in the matrices of all layers."""
        return sum(group.parameters for group in self.layers)

    @property
    def embedding_parameters(self) -> int:
        return self.vocab_size * self.hidden_size * (1 if self.tie_word_embeddings else 2)

    @property
    def parameters(self) -> int:
        return self.layer_parameters + self.embedding_parameters + self.encoder_parameters

    @property
    def active_parameters(self) -> int:
        """Those of the language model that one token uses."""
        return round(sum(g.active_parameters for g in self.layers)) + self.embedding_parameters

    @property
    def quantization(self) -> str | None:
        """How its largest quantised group of layers is stored, if it has one."""
        quantised = [group for group in self.layers if group.stored.name]
        return max(quantised, key=lambda g: g.parameters).stored.name if quantised else None

    @property
    def plain(self) -> bool:
        """Whether it is dense, with full attention in every layer."""
        return all(
            isinstance(group, FeedForward) or (isinstance(group, Attention) and not group.window)
            for group in self.layers
        )

    @property
    def needs_current(self) -> bool:
        """Whether its architecture came to vLLM after 0.9.2."""
        return family(self.model_type) in NOT_IN_VLLM_0_9_2

    @property
    def has_experts(self) -> bool:
        return any(isinstance(group, Experts) for group in self.layers)

    def stored_as(self, stored: WeightFormat) -> "ModelShape":
        """With every layer in one format. The embeddings stay in 16 bits."""
        return replace(self, groups=tuple(replace(group, stored=stored) for group in self.layers))

    def tensor_parallel_sizes(self) -> list[int]:
        """Every size at which heads, KV heads, feed-forward width and vocabulary share out."""
        return [
            size
            for size in range(1, self.num_attention_heads + 1)
            if self._padded_vocab % size == 0 and all(g.splits_over(size) for g in self.layers)
        ]

    def rank_share(self, size: int, *, expert_parallel: bool = False) -> "ModelShape":
        """The part of the model that one of `size` tensor-parallel ranks holds."""
        if size == 1:
            return self
        if size not in (valid := self.tensor_parallel_sizes()):
            raise SettingsError(
                f"{self.name} does not split over {size} ranks: its {self.num_attention_heads} "
                f"attention heads, {self.num_key_value_heads} KV heads, feed-forward width and "
                f"vocabulary must share out evenly. Valid tensor-parallel sizes: "
                f"{', '.join(map(str, valid))}."
            )

        def share(group: Layers) -> Layers:
            if expert_parallel and isinstance(group, Experts):
                return group.dealt_out(size)
            return group.rank_share(size)

        return replace(
            self,
            name=f"{self.name}-one-rank-of-{size}",
            num_attention_heads=self.num_attention_heads // size,
            num_key_value_heads=max(1, self.num_key_value_heads // size),  # copied past one each
            intermediate_size=self.intermediate_size // size,
            vocab_size=self._padded_vocab // size,
            groups=tuple(map(share, self.groups)),
            encoder_parameters=self.encoder_parameters // size,
        )

    @property
    def _padded_vocab(self) -> int:
        return -(-self.vocab_size // VOCAB_PADDING) * VOCAB_PADDING


def shape_of(whole: dict[str, Any], name: str, repo: str) -> ModelShape:
    """From the contents of a `config.json`."""
    config = language_model(whole)
    groups = blocks.groups(config, Checkpoint(quantization_config(whole)))
    hidden, heads = config.size("hidden_size"), config.size("num_attention_heads")
    widths = [group.width for group in groups if isinstance(group, FeedForward | Experts)]
    encoder_parameters, notes = encoders(whole, hidden)
    return ModelShape(
        name=name,
        repo=repo,
        model_type=config.get("model_type"),
        hidden_size=hidden,
        intermediate_size=max(widths, default=hidden),
        num_hidden_layers=config.depth,
        num_attention_heads=heads,
        num_key_value_heads=config.size("num_key_value_heads", heads),
        head_dim=config.size("head_dim", hidden // heads),
        vocab_size=config.size("vocab_size"),
        tie_word_embeddings=bool(config.get("tie_word_embeddings")),
        max_position_embeddings=positions.longest(config),
        groups=groups,
        encoder_parameters=encoder_parameters,
        mtp_layers=config.count("num_nextn_predict_layers"),
        draft_vocab_size=Config(whole).count("draft_vocab_size") or None,
        notes=tuple(notes),
    )


class _BuiltIn(Mapping[str, ModelShape]):
    """Reads a shape when it is asked for, as reading them all would slow every command."""

    def __getitem__(self, name: str) -> ModelShape:
        return _built_in_shape(name)

    def __iter__(self) -> Iterator[str]:
        return iter(_entries())

    def __len__(self) -> int:
        return len(_entries())


def built_in() -> Mapping[str, ModelShape]:
    return _BuiltIn()


def built_in_config(name: str) -> dict[str, Any]:
    """What the `config.json` of a built-in model says of its shape."""
    entry = _entries()[name]
    if "config" in entry:
        return deepcopy(dict(entry["config"]))
    return {key: entry[key] for key in entry if key not in ("repo", "gated", "cpu_sized")}


@cache
def _entries() -> dict[str, dict[str, Any]]:
    files = (DATA / "models/shapes.toml", DATA / "models/configs.toml")
    plain, others = (tomllib.loads(file.read_text(encoding="utf-8")) for file in files)
    return plain | others


@cache
def _built_in_shape(name: str) -> ModelShape:
    entry = _entries()[name]
    if "config" not in entry:
        return ModelShape(name, **entry)
    return replace(shape_of(entry["config"], name, entry["repo"]), gated=entry.get("gated", False))


def find_shape(model: str) -> ModelShape | None:
    """The shape behind a built-in name or its Hugging Face repository, if we know it."""
    for name, entry in _entries().items():
        if model.lower() in (name, entry["repo"].lower()):
            return _built_in_shape(name)
    return None


def model_shape(model: str) -> ModelShape:
    """The dimensions of a built-in model, such as "llama-3.1-8b"."""
    if (shape := find_shape(model)) is None:
        raise SettingsError(f"No built-in model is called {model!r}. Try: {', '.join(built_in())}.")
    return shape
