"""Request bodies with random prompts of an exact length, built with no tokenizer."""

import base64
import io
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from tunelab.specs.load import Load
from tunelab.specs.schedule import Planned
from tunelab.specs.words import WORDS

# Past the control tokens of common vocabularies, and inside the smallest one that we serve.
_TOKEN_IDS = (1_000, 8_000)
_IMAGE_PIXELS = 448  # a side
_IMAGE_SQUARES = 8  # a side; a model's work depends on the size, and few colours keep a file small


@dataclass(frozen=True)
class Dialect:
    """What a server accepts beyond the OpenAI API."""

    token_ids: bool
    ignore_eos: bool


def dialects(load: Load) -> list[Dialect]:
    """From the most exact to the most widely accepted."""
    every = [Dialect(True, True), Dialect(False, True), Dialect(False, False)]
    return every[1:] if load.text_prompts or load.api == "chat" else every


class Prompts:
    """Prompts of one run. They share the load's prefix, and nothing with any other run."""

    def __init__(self, load: Load, model: str, seed: int | None = None) -> None:
        self._load, self._model = load, model
        # No seed: a replayed prompt is answered from the prefix cache, and looks too fast.
        self._random = np.random.default_rng(load.seed if load.reuse_prompts else seed)
        self._prefix = self._random.integers(*_TOKEN_IDS, load.prefix_tokens)
        self._salt = int(self._random.integers(2**63))

    def body(self, planned: Planned, dialect: Dialect, *, warmup: bool = False) -> bytes:
        random = np.random.default_rng() if warmup else self._random
        prefix = self._prefix[:0] if planned.follows else self._prefix
        shared = np.concatenate([prefix, *map(self._block, planned.hash_ids)])
        own = random.integers(*_TOKEN_IDS, max(0, planned.input_tokens - len(shared)))
        ids = np.concatenate([shared, own])[: planned.input_tokens].tolist()
        prompt = ids if dialect.token_ids else " ".join(WORDS[i % len(WORDS)] for i in ids)
        body: dict[str, Any] = {
            "model": self._model,
            "max_tokens": planned.output_tokens,
            "temperature": 0.0,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if (schema := self._load.json_schema) is not None:
            # Unlike guided_json, this field means the same in every release. The grammar ends it.
            wanted = {"name": "reply", "schema": schema}
            body["response_format"] = {"type": "json_schema", "json_schema": wanted}
        elif dialect.ignore_eos:
            body["ignore_eos"] = True
        if self._load.n > 1:  # vLLM refuses several greedy replies; the usage tells them apart
            body |= {"n": self._load.n, "temperature": 1.0}
            body["stream_options"]["continuous_usage_stats"] = True
        body |= self._load.extra_body or {}
        if self._load.api == "chat":
            images = [_image(random) for _ in range(self._load.images)]
            content = [{"type": "text", "text": prompt}, *images] if images else prompt
            body["messages"] = [{"role": "user", "content": content}]
        else:
            body["prompt"] = prompt
        return json.dumps(body, separators=(",", ":")).encode()

    def _block(self, hash_id: int) -> np.ndarray:
        """The tokens that one of a trace's hash ids stands for in this run."""
        assert self._load.trace
        random = np.random.default_rng([self._salt, hash_id])
        return random.integers(*_TOKEN_IDS, self._load.trace.block_tokens)


def with_history(body: bytes, previous: bytes, reply: str) -> bytes:
    """A later turn's request, after the previous one's messages and the reply that it got."""
    request, history = json.loads(body), json.loads(previous)["messages"]
    request["messages"][:0] = [*history, {"role": "assistant", "content": reply}]
    return json.dumps(request, separators=(",", ":")).encode()


def _image(random: np.random.Generator) -> dict[str, Any]:
    colours = random.integers(0, 256, (_IMAGE_SQUARES, _IMAGE_SQUARES, 3), np.uint8)
    picture = Image.fromarray(colours).resize((_IMAGE_PIXELS,) * 2, Image.Resampling.NEAREST)
    picture.save(file := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}
