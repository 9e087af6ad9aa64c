"""The model that drafts tokens for speculative decoding."""

from dataclasses import dataclass, replace

from tunelab.errors import SettingsError
from tunelab.specs.layers import Attention, FeedForward, Layers, Recurrent
from tunelab.specs.model_configs import read_shape
from tunelab.specs.models import ModelShape
from tunelab.specs.speculation import Speculation, random_draft

_JOINED = {
    "eagle": 2,
    "eagle3": 3,
    "mtp": 2,
}  # vectors that one matrix joins into the draft's input


@dataclass(frozen=True)
class Draft:
    shape: ModelShape
    shares_embeddings: bool  # with the target model, so they take no more memory


def find_draft(speculation: Speculation, target: ModelShape) -> Draft | None:
    """None for n-grams, which are looked up in the request's own text."""
    if speculation.method == "ngram":
        return None
    model = speculation.model
    shape = random_draft(model) or (read_shape(model) if model else _built_in_draft(target))
    if speculation.method == "draft_model":
        return Draft(shape, shares_embeddings=False)
    if shape.hidden_size != target.hidden_size:
        raise SettingsError(
            f"An EAGLE draft reads its target's hidden states, but {shape.name} has a hidden_size "
            f"of {shape.hidden_size}, and {target.name} of {target.hidden_size}."
        )
    hidden = target.hidden_size
    width = _JOINED[speculation.method] * hidden
    joining = FeedForward(count=1, hidden_size=hidden, width=width, matrices=1, shared=True)
    shape = replace(shape, groups=(*shape.layers, joining))
    if words := shape.draft_vocab_size:  # it has a smaller output matrix, of its own
        return Draft(
            replace(shape, vocab_size=words, tie_word_embeddings=True), shares_embeddings=False
        )
    return Draft(shape, shares_embeddings=True)


def _built_in_draft(target: ModelShape) -> ModelShape:
    """Multi-token prediction is one more block: full attention, and experts if it has any."""
    if not target.mtp_layers:
        raise SettingsError(f"{target.name} has no multi-token-prediction layer to draft with.")

    def belongs(group: Layers) -> bool:
        if isinstance(group, FeedForward):
            return group.shared or not target.has_experts
        return not (isinstance(group, Recurrent) or (isinstance(group, Attention) and group.window))

    kinds = {type(group): replace(group, count=1) for group in target.layers if belongs(group)}
    return replace(target, groups=tuple(kinds.values()), num_hidden_layers=1, encoder_parameters=0)
