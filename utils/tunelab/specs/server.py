"""A server configuration, under vLLM's own argument names."""

import os
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, fields, replace
from pathlib import Path
from typing import Any

from tunelab.errors import SettingsError
from tunelab.releases import commands
from tunelab.releases.flags import flag_name, may_add_positions, read_flags, words_of
from tunelab.releases.reading import Reading, read_command
from tunelab.releases.release import Release
from tunelab.releases.resolution import chunks
from tunelab.releases.settings import beside_cudagraph_mode, settings_of
from tunelab.releases.table import CURRENT
from tunelab.releases.vocabulary import KEYS
from tunelab.specs.models import ModelShape, built_in, find_shape, model_shape
from tunelab.specs.speculation import as_json
from tunelab.specs.values import call_text, one_of, positive, whole, whole_or_range

_COUNTS = (
    "tensor_parallel_size",
    "data_parallel_size",
    "max_model_len",
    "max_num_seqs",
    "max_num_batched_tokens",
    "num_gpu_blocks_override",
    "block_size",
    "kv_cache_memory_bytes",
    "max_cudagraph_capture_size",
    "stream_interval",
    "one_rank_of",
    "target_ongoing_requests",
)
_SWITCHES = (
    "enable_chunked_prefill",
    "enable_prefix_caching",
    "async_scheduling",
    "enable_expert_parallel",
)
_RESERVED_FLAGS = {
    "--host": "servers bind to loopback",
    "--port": "a free port is picked; ask for one with lab.launch(server, port=...)",
    "--served-model-name": "the server is checked by its model's name",
    "--api-key": "a command is logged and saved; set VLLM_API_KEY instead",
    "--hf-token": "a command is logged and saved; set HF_TOKEN instead",
}
# These were once given in extra_args, and still may be.
_ALSO_EXTRA = (
    "--kv-cache-memory-bytes",
    "--async-scheduling",
    "--long-prefill-token-threshold",
    "--optimization-level",
    "--enable-expert-parallel",
    "--speculative-config",
    "--data-parallel-size",
    "--kv-offloading-size",
    "--max-cudagraph-capture-size",
    "--stream-interval",
)
_MOST_CPU_GIB = 100_000  # so that a size in bytes is caught
ROUTERS = ("round_robin", "least_loaded", "prefix")
_RANDOM_WEIGHTS = re.compile(r"random-weights/(.+?)(?:-one-rank-of-(\d{1,3}))?(?:-fp8|-awq)?")
_CUDAGRAPH_MODES = ("NONE", "PIECEWISE", "FULL", "FULL_DECODE_ONLY", "FULL_AND_PIECEWISE", None)
MODEL_PLACEHOLDER = "<YOUR_MODEL>"
_WEIGHT_FILES = (".safetensors", ".bin", ".pt", ".gguf")


class _Unset(int):
    """A default that can be told from the same number given on purpose."""


_ONE_GPU = _Unset(1)


@dataclass(frozen=True, repr=False)
class Server:
    """What `vllm serve` is started with. A setting left at None keeps vLLM's default.

    `model` is a built-in name ("llama-3.1-8b"), a Hugging Face repository or a folder.
    `engine` is "v0", "v1", or "auto" to leave VLLM_USE_V1 unset and let vLLM choose.
    `extra_args` holds any other flags, as on the command line.
    `one_rank_of=n` serves one rank's share of an n-way split, with random weights.
    `vllm_version` ties the server to one release, in place of the lab's. "current" is the newest
    that the target has, unless the lab names one.
    `optimization_level` is `-O`, and `cudagraph_mode` that key of `--compilation-config`.
    `moe_routing="uniform_random"` has vLLM pick experts at random, as random weights need. The
    simulator does so anyway, unless this is the share of the experts that all tokens keep to.
    `speculative_config` is vLLM's JSON, as text or a dict.
    `offline` runs `LLM.generate` with these settings, one request at a time, and no API server.
    `replicas`, a number or a (fewest, most) range, puts copies of the server behind Ray Serve,
    which adds one when each has more than `target_ongoing_requests` open.
    `router` ("round_robin", "least_loaded" or "prefix") takes the place of Ray Serve in front of
    a fixed number of them. `prefill_replicas` adds copies that only prefill, and `replicas` then
    only decode. That, and "least_loaded", can be simulated and not launched.
    `data_parallel_size` is vLLM's own way to run several engines. `kv_offloading_size` is in GiB.
    """

    model: str
    engine: str = "v1"
    _: KW_ONLY
    tensor_parallel_size: int = _ONE_GPU
    data_parallel_size: int | None = None
    max_model_len: int | None = None
    max_num_seqs: int | None = None
    max_num_batched_tokens: int | None = None
    enable_chunked_prefill: bool | None = None
    enable_prefix_caching: bool | None = None
    gpu_memory_utilization: float | None = None
    num_gpu_blocks_override: int | None = None
    kv_cache_memory_bytes: int | None = None
    kv_offloading_size: float | None = None
    block_size: int | None = None
    long_prefill_token_threshold: int | None = None
    async_scheduling: bool | None = None
    dtype: str | None = None
    quantization: str | None = None
    kv_cache_dtype: str | None = None
    enforce_eager: bool = False
    optimization_level: int | None = None
    cudagraph_mode: str | None = None
    max_cudagraph_capture_size: int | None = None
    stream_interval: int | None = None
    enable_expert_parallel: bool | None = None
    moe_routing: str | float | None = None
    speculative_config: str | dict[str, Any] | None = None
    load_format: str | None = None
    extra_args: tuple[str, ...] = ()
    one_rank_of: int = 1
    vllm_version: str | None = None
    offline: bool = False
    replicas: int | tuple[int, int] | None = None
    target_ongoing_requests: int | None = None
    router: str | None = None
    prefill_replicas: int | None = None
    label: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.model, str) or not self.model or self.model.startswith("-"):
            raise SettingsError(f'model must be a name such as "llama-3.1-8b", not {self.model!r}.')
        one_of("engine", self.engine, ("v0", "v1", "auto"))
        self._take_extra_args()
        for name in _COUNTS:
            if is_given(self, name):
                object.__setattr__(self, name, whole(name, getattr(self, name)))
        for name in ("long_prefill_token_threshold", "optimization_level"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole(name, value, least=0))
        one_of("optimization_level", self.optimization_level, (0, 1, 2, 3, None))
        one_of("cudagraph_mode", self.cudagraph_mode, _CUDAGRAPH_MODES)
        for name in _SWITCHES:
            one_of(name, getattr(self, name), (True, False, None))
        for name in ("enforce_eager", "offline"):
            one_of(name, getattr(self, name), (True, False))
        if self.vllm_version is not None:
            Release(self.vllm_version).check(self.engine)
        dtypes = ("auto", "bfloat16", "float16", "half", "float32", "float", None)
        one_of("dtype", self.dtype, dtypes)
        share = self.gpu_memory_utilization
        if share is not None and positive("gpu_memory_utilization", share) > 1:
            raise SettingsError(
                f"gpu_memory_utilization is a share of the card, at most 1: 0.9, not {share}."
            )
        if self.speculative_config is not None:
            object.__setattr__(self, "speculative_config", as_json(self.speculative_config))
        self._check_offloading()
        self._check_routing()
        self._check_replicas()
        self._check_shape()
        self._check_limits()

    def __repr__(self) -> str:
        return call_text(self)

    @classmethod
    def from_command(cls, command: str | Sequence[str]) -> "Server":
        """The server that a `vllm serve` or `docker run` command starts. Nothing is run.

        A flag that is no field goes to `extra_args`. Keys, and where it listens, are dropped, and
        a warning names whatever else is. "vllm serve --config FILE" reads a YAML file.
        """
        reading = read_command(command)
        server = as_written(reading)
        for note in reading.notes:
            warnings.warn(note, stacklevel=2)
        return server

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

    def command(self, vllm_version: str | None = None) -> str:
        """The line that you would type to start this server on a GPU."""
        release = commands.release_for(self, vllm_version)
        source, *flags = commands.arguments(self, release)
        model = MODEL_PLACEHOLDER if names_only_a_config(self) else source
        return commands.line(self, release, [model, *flags])

    @property
    def source(self) -> str:
        """What follows `vllm serve`: a repository, or a folder that holds only a shape."""
        shape = self.shape
        if shape and self.random_weights:
            scheme = f"-{self.quantization}" if self.quantization in ("fp8", "awq") else ""
            return f"random-weights/{shape.name}{scheme}"
        if shape and self.model.lower() in built_in():
            return shape.repo
        # A command quotes ~, so no shell would expand it. Path would also rewrite ./ and org/.
        model = os.path.expanduser(self.model)  # noqa: PTH111
        return str(Path(model).parent) if Path(model).name == "config.json" else model

    def _check_offloading(self) -> None:
        if self.kv_offloading_size is None:
            return
        size = positive("kv_offloading_size", self.kv_offloading_size)
        if size > _MOST_CPU_GIB:
            raise SettingsError(f"kv_offloading_size is in GiB, and no machine has {size:g}.")
        object.__setattr__(self, "kv_offloading_size", size)

    def _check_routing(self) -> None:
        routing = self.moe_routing
        is_share = isinstance(routing, int | float) and 0 < routing <= 1
        if not is_share and routing not in (None, commands.UNIFORM_ROUTING):
            raise SettingsError(
                f'moe_routing is "{commands.UNIFORM_ROUTING}", or a share of the experts such as '
                f"0.5, not {routing!r}."
            )

    def _check_replicas(self) -> None:
        if self.replicas is not None:
            object.__setattr__(self, "replicas", whole_or_range("replicas", self.replicas))
        if self.prefill_replicas is not None:
            count = whole("prefill_replicas", self.prefill_replicas, least=0)
            object.__setattr__(self, "prefill_replicas", count or None)
        one_of("router", self.router, (*ROUTERS, None))
        if self.data_parallel_size == 1:  # vLLM's default, so it names the same experiment
            object.__setattr__(self, "data_parallel_size", None)
        copied = self.replicas or self.prefill_replicas
        if self.offline and (copied or engines_in_replica(self) > 1):
            raise SettingsError("An offline run has no server to make replicas of.")
        if self.router and not copied:
            raise SettingsError(
                "router needs replicas to choose among, such as replicas=2. With "
                "data_parallel_size alone, vLLM does the choosing."
            )
        scales = isinstance(self.replicas, tuple) or self.target_ongoing_requests
        if scales and (self.router or self.prefill_replicas):
            raise SettingsError(
                "router and prefill_replicas need a fixed number of replicas, such as replicas=2. "
                "A range and target_ongoing_requests are for Ray Serve's autoscaler."
            )
        if self.target_ongoing_requests and not self.replicas:
            raise SettingsError("target_ongoing_requests needs replicas, such as replicas=(1, 2).")

    def _take_extra_args(self) -> None:
        """A flag that has become a field moves there, and wins as the later flag would."""
        words = self.extra_args
        if not isinstance(words, list | tuple) or not all(isinstance(w, str) for w in words):
            raise SettingsError('extra_args must be a list of strings, like ["--seed", "1"].')
        flags = read_flags(words)
        # -O stays where it is, as it must not move a server that runs on 0.9.2 to another release.
        moved = {flag.name for flag in flags if not flag.written.startswith("-O")} & set(
            _ALSO_EXTRA
        )
        settings, others = settings_of(flags, moved)
        if self.cudagraph_mode:
            others = beside_cudagraph_mode(others)
        own = {"tp", *(field.name for field in fields(self))}
        for flag in (flag for flag in others if flag.name):
            name = flag.name if flag.name in KEYS else flag_name(flag.written)
            if name in _RESERVED_FLAGS:
                raise SettingsError(f"extra_args cannot hold {name}: {_RESERVED_FLAGS[name]}.")
            if name.lstrip("-").removeprefix("no-").replace("-", "_") in own:
                raise SettingsError(f"Give {name} as an argument of Server, not in extra_args.")
        for name, value in (settings | {"extra_args": words_of(others)}).items():
            object.__setattr__(self, name, value)

    def _check_shape(self) -> None:
        if self.one_rank_of > 1:
            model_shape(self.model)
            if self.tensor_parallel_size > 1:
                raise SettingsError("one_rank_of runs on one GPU; leave tensor_parallel_size at 1.")
        if (shape := self.shape) is None:
            return
        shape.rank_share(self.tensor_parallel_size)
        longest = shape.max_position_embeddings
        stretched = may_add_positions(self.extra_args)
        if (self.max_model_len or 0) > longest and not stretched:
            raise SettingsError(
                f"{shape.name} has {longest} positions, so max_model_len={self.max_model_len} is "
                f"too long. Use {longest} or less."
            )

    def _check_limits(self) -> None:
        budget, length = self.max_num_batched_tokens, self.max_model_len
        check_budget(self, self.max_num_seqs)
        chunked = chunks(self.enable_chunked_prefill, self.engine, length)
        if budget and length and budget < length and not chunked:
            raise SettingsError(
                f"Without chunked prefill a whole prompt must fit one step, but "
                f"max_num_batched_tokens={budget} is below max_model_len={length}. Set "
                f"enable_chunked_prefill=True, or max_num_batched_tokens={length}."
            )
        if length and (threshold := self.long_prefill_token_threshold or 0) > length:
            raise SettingsError(
                f"long_prefill_token_threshold={threshold} is above max_model_len={length}, which "
                "vLLM refuses. Lower it, or leave it out."
            )
        # Until its release is known, a server may yet get the current one's larger blocks.
        release = commands.release_for(self, None if self.engine == "v0" else CURRENT)
        check_blocks(self, self.block_size or release.traits.block_size)


def is_given(server: Server, name: str) -> bool:
    """Whether a setting was chosen, even if at the value that it has by default."""
    value = getattr(server, name)
    return value is not None and not isinstance(value, _Unset)


def engines_in_replica(server: Server) -> int:
    return server.data_parallel_size or 1


def replica_count(server: Server) -> int:
    """At its largest, without those that only prefill."""
    return server.replicas[1] if isinstance(server.replicas, tuple) else server.replicas or 1


def engine_count(server: Server) -> int:
    """In the whole fleet, at its largest."""
    return (replica_count(server) + (server.prefill_replicas or 0)) * engines_in_replica(server)


def gpu_count(server: Server) -> int:
    """Each engine has a GPU for every tensor-parallel rank."""
    return engine_count(server) * server.tensor_parallel_size


def tokens_in_chunk(server: Server) -> int:
    """The least that it streams at once, after a reply's first token."""
    return server.stream_interval or 1


def has_fp8_cache(server: Server) -> bool:
    return str(server.kv_cache_dtype).startswith("fp8")


def names_only_a_config(server: Server) -> bool:
    """A config is enough to simulate a model. vLLM needs the weights too."""
    source = Path(server.source)
    if source.suffix == ".json":
        return True
    if server.shape or server.random_weights:
        return False
    files = []
    with suppress(OSError, ValueError):  # a repository's name, or another machine's folder
        files = [file.name for file in source.iterdir()]
    has_config = "config.json" in (Path(server.model).name, *files)
    return has_config and not any(name.endswith(_WEIGHT_FILES) for name in files)


def command_notes(server: Server) -> list[str]:
    """What its printed command needs before it can be run."""
    notes = []
    if server.quantization not in (None, "fp8") and server.shape:
        notes.append("In the command, name a checkpoint that is already quantised to 4 bits.")
    if server.router or server.prefill_replicas:
        notes.append("The command starts one replica. Start each, and a router in front of them.")
    if server.prefill_replicas:
        notes.append("Each replica also needs a --kv-transfer-config: see docs/fleets.md.")
    if names_only_a_config(server):
        notes.append(
            f"In the command, replace {MODEL_PLACEHOLDER} with the model's repository, or the "
            "folder of its weights."
        )
    return notes


def as_written(reading: Reading, **changes: Any) -> Server:
    """With `changes` in place of the command's flags, and a built-in model by its short name."""
    settings = reading.settings | _behind(reading.settings["model"]) | changes
    server = Server(**settings)
    # Where there is only V1, the two engines have the same command.
    if server.engine == "auto" and not commands.release_for(server).traits.reads_engine_variable:
        return server.replace(engine="v1")
    return server


def _behind(source: str) -> dict[str, Any]:
    """The reverse of `Server.source`."""
    random = _RANDOM_WEIGHTS.fullmatch(source)
    if random and random[1] in built_in():
        if random[2]:
            return {"model": random[1], "one_rank_of": int(random[2]), "load_format": None}
        return {"model": random[1]}
    return {"model": next((s.name for s in built_in().values() if s.repo == source), source)}


def check_budget(server: Server, max_num_seqs: int | None) -> None:
    budget = server.max_num_batched_tokens
    if budget and max_num_seqs and budget < max_num_seqs:
        default = "" if server.max_num_seqs else " (vLLM's default here)"
        raise SettingsError(
            f"max_num_batched_tokens={budget} is below max_num_seqs={max_num_seqs}{default}, "
            f"and each running sequence needs one token a step. Set max_num_seqs={budget}, or "
            f"a budget of {max_num_seqs} or more."
        )


def check_blocks(server: Server, block_size: int) -> None:
    length, blocks = server.max_model_len, server.num_gpu_blocks_override
    if length and blocks and blocks * block_size < length:
        raise SettingsError(
            f"{blocks} KV blocks of {block_size} hold {blocks * block_size} tokens, less than one "
            f"sequence of max_model_len={length}. Use {-(-length // block_size)} blocks or more, "
            f"or max_model_len={blocks * block_size}."
        )


def described(server: Server, model: str, weights: str | None) -> str:
    """The model as a figure's caption names it."""
    words = [model, weights]
    if has_fp8_cache(server):
        words.append("with fp8 KV")
    if server.speculative_config:
        words.append("with speculation")
    if server.one_rank_of > 1:
        words.append(f"(one rank of {server.one_rank_of}, no all-reduce)")
    if server.kv_offloading_size:
        words.append("with KV offloading")
    if server.prefill_replicas:
        words.append(f"({server.prefill_replicas} to prefill, {server.replicas or 1} to decode)")
    if server.router:
        words.append(f"behind a {server.router.replace('_', '-')} router")
    if commands.behind_ray(server):
        words.append("behind Ray Serve")
    return " ".join(filter(None, words))
