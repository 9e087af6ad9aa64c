"""A model folder with a shape and a tokenizer but no weights, for `--load-format dummy`.

With output lengths forced, a dense model does the same arithmetic whatever its weights hold. A
mixture of experts does not, as its weights choose the experts: see `Server.moe_routing`.
"""

import json
from pathlib import Path
from typing import Any

from tunelab.errors import SettingsError
from tunelab.results.files import replacing
from tunelab.specs.models import ModelShape, built_in_config, model_shape
from tunelab.specs.weight_formats import weight_format
from tunelab.specs.words import WORDS

_LIKE_LLAMA = ("llama", "mistral", "qwen2")
_SCHEMES = {  # as checkpoints that are already quantised, so that 16-bit weights never load
    "fp8": {"quant_method": "fp8", "activation_scheme": "static", "ignored_layers": ["lm_head"]},
    "awq": {
        "quant_method": "awq",
        "bits": 4,
        "group_size": 128,
        "zero_point": True,
        "version": "gemm",
    },
}
_SPLIT_OVER_RANKS = (
    "intermediate_size",
    "moe_intermediate_size",
    "shared_expert_intermediate_size",
    "linear_num_key_heads",
    "linear_num_value_heads",
)


def write_model_folder(folder: Path, shape: ModelShape, quantization: str | None) -> None:
    """`shape` is a built-in model's, one rank's share of it, or one layer of it."""
    config = _config(shape) | {"torch_dtype": "bfloat16"}
    if shape.quantization and weight_format(quantization) not in (None, shape.quantization):
        raise SettingsError(f"{shape.name} is already {shape.quantization}: name no quantization.")
    if quantization in _SCHEMES and not shape.quantization:
        config["quantization_config"] = _SCHEMES[quantization]
    # Every id is an ordinary word, so every token that the model picks shows up as text.
    words = [*WORDS, *(f"w{i}" for i in range(len(WORDS), shape.vocab_size))]
    vocabulary = {word: i for i, word in enumerate(words)}
    tokenizer: dict[str, Any] = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "chat_template": "{% for m in messages %}{{ m['content'] }} {% endfor %}",
    }
    if config["model_type"] == "qwen3_5_moe_text":
        # transformers puts Qwen's tokenizer in place of ours, unless this key is there.
        tokenizer["auto_map"] = {"AutoTokenizer": [None, "PreTrainedTokenizerFast"]}
    files = {
        "config.json": config,
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [],
            "pre_tokenizer": {"type": "WhitespaceSplit"},
            "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": words[-1]},
        },
        "tokenizer_config.json": tokenizer,
    }
    for name, content in files.items():
        with replacing(folder / name) as scratch:
            scratch.write_text(json.dumps(content), encoding="utf-8")


def _config(shape: ModelShape) -> dict[str, Any]:
    """A multimodal model is served as its language model, which needs no image processor."""
    whole = model_shape(shape.repo)
    stated = built_in_config(whole.name)
    config: dict[str, Any] = stated.get("text_config", stated)
    if "architectures" not in config:
        if shape.model_type not in _LIKE_LLAMA:
            raise SettingsError(f"{shape.name} has no random-weight form; leave load_format unset.")
        # These are Llama but for a bias. As Qwen2, vLLM would ignore head_dim, and transformers
        # would put Qwen's own tokenizer in place of ours.
        config |= {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
    if config.get("q_lora_rank") == 0:  # vLLM needs a null, which a TOML file cannot hold
        config["q_lora_rank"] = None
    ranks = whole.num_attention_heads // shape.num_attention_heads
    config |= {name: config[name] // ranks for name in _SPLIT_OVER_RANKS if name in config}
    return config | {
        "num_hidden_layers": shape.num_hidden_layers,
        "num_attention_heads": shape.num_attention_heads,
        "num_key_value_heads": shape.num_key_value_heads,
        "vocab_size": shape.vocab_size,
    }
