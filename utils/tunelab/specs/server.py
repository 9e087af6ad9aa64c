"""A server configuration, under vLLM's own argument names."""

import shlex
from dataclasses import KW_ONLY, dataclass, fields, replace
from pathlib import PurePath
from typing import Any

from tunelab.errors import SettingsError
from tunelab.specs.models import ModelShape, built_in, find_shape, model_shape
from tunelab.specs.values import call_text, non_default, one_of, positive, whole, whole_or_range
from tunelab.specs.versions import COURSE_VERSION, Release

_NOT_FLAGS = (
    *("model", "engine", "extra_args", "one_rank_of", "vllm_version", "offline", "label"),
    *("replicas", "target_ongoing_requests"),
)
_COUNTS = (
    "tensor_parallel_size",
    "max_model_len",
    "max_num_seqs",
    "max_num_batched_tokens",
    "num_gpu_blocks_override",
    "block_size",
    "one_rank_of",
    "target_ongoing_requests",
)
_RESERVED_FLAGS = {
    "--host": "servers bind to loopback",
    "--port": "a free port is picked; ask for one with lab.launch(server, port=...)",
    "--served-model-name": "the server is checked by its model's name",
    "--api-key": "a command is logged and saved; set VLLM_API_KEY instead",
    "--hf-token": "a command is logged and saved; set HF_TOKEN instead",
}
_V0_CHUNKS_ABOVE = 32_768  # tokens of max_model_len, past which V0 chunks by default


@dataclass(frozen=True, repr=False)
class Server:
    """What `vllm serve` is started with. A setting left at None keeps vLLM's default.

    `model` is a built-in name ("llama-3.1-8b"), a Hugging Face repository or a folder.
    `engine` is "v0", "v1", or "auto" to leave VLLM_USE_V1 unset and let vLLM choose.
    `extra_args` holds any other flags, as on the command line.
    `one_rank_of=n` serves one rank's share of an n-way split, with random weights.
    `vllm_version` ties the server to one release, in place of the lab's.
    `offline` runs `LLM.generate` with these settings, one request at a time, and no API server.
    `replicas`, a number or a (fewest, most) range, puts copies of the server behind Ray Serve,
    which adds one when each has more than `target_ongoing_requests` open.
    """

    model: str
    engine: str = "v1"
    _: KW_ONLY
    tensor_parallel_size: int = 1
    max_model_len: int | None = None
    max_num_seqs: int | None = None
    max_num_batched_tokens: int | None = None
    enable_chunked_prefill: bool | None = None
    enable_prefix_caching: bool | None = None
    gpu_memory_utilization: float | None = None
    num_gpu_blocks_override: int | None = None
    block_size: int | None = None
    dtype: str | None = None
    quantization: str | None = None
    kv_cache_dtype: str | None = None
    enforce_eager: bool = False
    load_format: str | None = None
    extra_args: tuple[str, ...] = ()
    one_rank_of: int = 1
    vllm_version: str | None = None
    offline: bool = False
    replicas: int | tuple[int, int] | None = None
    target_ongoing_requests: int | None = None
    label: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.model, str) or not self.model or self.model.startswith("-"):
            raise SettingsError(f'model must be a name such as "llama-3.1-8b", not {self.model!r}.')
        one_of("engine", self.engine, ("v0", "v1", "auto"))
        for name in _COUNTS:
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole(name, value))
        for name in ("enable_chunked_prefill", "enable_prefix_caching"):
            one_of(name, getattr(self, name), (True, False, None))
        for name in ("enforce_eager", "offline"):
            one_of(name, getattr(self, name), (True, False))
        if self.vllm_version is not None:
            Release(self.vllm_version).check(self.engine, ())
        dtypes = ("auto", "bfloat16", "float16", "half", "float32", "float", None)
        one_of("dtype", self.dtype, dtypes)
        share = self.gpu_memory_utilization
        if share is not None and positive("gpu_memory_utilization", share) > 1:
            raise SettingsError(
                f"gpu_memory_utilization is a share of the card, at most 1: 0.9, not {share}."
            )
        self._check_replicas()
        self._check_extra_args()
        self._check_shape()
        self._check_limits()

    def __repr__(self) -> str:
        return call_text(self)

    @property
    def name(self) -> str:
        """What tables and legends call this server."""
        return self.label or self.engine.upper()

    @property
    def shape(self) -> ModelShape | None:
        """The shape that is served, or None for a model that is not built in."""
        whole_model = find_shape(self.model)
        return whole_model and whole_model.rank_share(self.one_rank_of)

    @property
    def random_weights(self) -> bool:
        return self.load_format == "dummy" or self.one_rank_of > 1

    def replace(self, **changes: Any) -> "Server":
        """A copy with some settings changed."""
        return replace(self, **changes)

    def command(self, vllm_version: str = COURSE_VERSION) -> str:
        """The line that you would type to start this server on a GPU."""
        release = Release(self.vllm_version or vllm_version)
        return self._line(release, self._arguments(release))

    def _line(self, release: Release, arguments: list[str]) -> str:
        variables = [f"{name}={value}" for name, value in self._variables(release).items()]
        script = "offline.py" if self.offline else self.replicas and "ray_app.py"
        program = ["python", script] if script else ["vllm", "serve"]
        return shlex.join([*variables, *program, *arguments])

    def _described(self, model: str, weights: str | None) -> str:
        share = f" (one rank of {self.one_rank_of}, no all-reduce)" * (self.one_rank_of > 1)
        cache = " with fp8 KV" * str(self.kv_cache_dtype).startswith("fp8")
        ray = " behind Ray Serve" * bool(self.replicas)
        return model + f" {weights}" * bool(weights) + cache + share + ray

    def _variables(self, release: Release) -> dict[str, str]:
        if self.engine == "auto" or not release.reads_engine_variable:
            return {}
        return {"VLLM_USE_V1": "1" if self.engine == "v1" else "0"}

    def _source(self) -> str:
        """What follows `vllm serve`: a repository, or a folder that holds only a shape."""
        shape = self.shape
        if shape and self.random_weights:
            return f"random-weights/{shape.name}{'-fp8' if self.quantization == 'fp8' else ''}"
        if shape and self.model.lower() in built_in():
            return shape.repo
        path = PurePath(self.model)
        return str(path.parent) if path.name == "config.json" else self.model

    def _arguments(self, release: Release) -> list[str]:
        settings = non_default(self) | ({"load_format": "dummy"} if self.random_weights else {})
        words = []
        for name, value in settings.items():
            flag = name.replace("_", "-")
            if name in _NOT_FLAGS:
                continue
            if name.startswith(("enable_", "enforce_")):
                words.append(f"--{flag}" if value else f"--no-{flag}")
            else:
                words += [f"--{flag}", str(value)]
        words += self.extra_args
        release.check(self.engine, map(_flag_name, words))
        return [self._source(), *words]

    def _check_replicas(self) -> None:
        if self.replicas is not None:
            object.__setattr__(self, "replicas", whole_or_range("replicas", self.replicas))
        if self.replicas and self.offline:
            raise SettingsError("An offline run has no server to make replicas of.")
        if self.target_ongoing_requests and not self.replicas:
            raise SettingsError("target_ongoing_requests needs replicas, such as replicas=(1, 2).")

    def _check_extra_args(self) -> None:
        words = self.extra_args
        if not isinstance(words, list | tuple) or not all(isinstance(w, str) for w in words):
            raise SettingsError('extra_args must be a list of strings, like ["--seed", "1"].')
        object.__setattr__(self, "extra_args", tuple(words))
        own = {field.name for field in fields(self)} | {"tp"}
        for flag in (_flag_name(word) for word in words if word.startswith("-")):
            if flag in _RESERVED_FLAGS:
                raise SettingsError(f"extra_args cannot hold {flag}: {_RESERVED_FLAGS[flag]}.")
            if flag.lstrip("-").removeprefix("no-").replace("-", "_") in own:
                raise SettingsError(f"Give {flag} as an argument of Server, not in extra_args.")

    def _check_shape(self) -> None:
        if self.one_rank_of > 1:
            model_shape(self.model)
            if self.tensor_parallel_size > 1:
                raise SettingsError("one_rank_of runs on one GPU; leave tensor_parallel_size at 1.")
        if (shape := self.shape) is None:
            return
        shape.rank_share(self.tensor_parallel_size)
        longest = shape.max_position_embeddings
        if (self.max_model_len or 0) > longest:
            raise SettingsError(
                f"{shape.name} has {longest} positions, so max_model_len={self.max_model_len} is "
                f"too long. Use {longest} or less."
            )

    def _check_budget(self, max_num_seqs: int | None) -> None:
        budget = self.max_num_batched_tokens
        if budget and max_num_seqs and budget < max_num_seqs:
            default = "" if self.max_num_seqs else " (vLLM's default here)"
            raise SettingsError(
                f"max_num_batched_tokens={budget} is below max_num_seqs={max_num_seqs}{default}, "
                f"and each running sequence needs one token a step. Set max_num_seqs={budget}, or "
                f"a budget of {max_num_seqs} or more."
            )

    def _chunks(self, max_model_len: int | None) -> bool:
        if self.enable_chunked_prefill is None:
            return self.engine != "v0" or (max_model_len or 0) > _V0_CHUNKS_ABOVE
        return self.enable_chunked_prefill

    def _check_limits(self) -> None:
        budget, length = self.max_num_batched_tokens, self.max_model_len
        self._check_budget(self.max_num_seqs)
        if budget and length and budget < length and not self._chunks(length):
            raise SettingsError(
                f"Without chunked prefill a whole prompt must fit one step, but "
                f"max_num_batched_tokens={budget} is below max_model_len={length}. Set "
                f"enable_chunked_prefill=True, or max_num_batched_tokens={length}."
            )
        block = self.block_size or 16
        if length and (blocks := self.num_gpu_blocks_override) and blocks * block < length:
            raise SettingsError(
                f"{blocks} KV blocks hold {blocks * block} tokens, less than one sequence of "
                f"max_model_len={length}. Use {-(-length // block)} blocks or more, or "
                f"max_model_len={blocks * block}."
            )


def _flag_name(word: str) -> str:
    """vLLM reads `--a_b=1` as `--a-b 1`."""
    return word.partition("=")[0].replace("_", "-")
