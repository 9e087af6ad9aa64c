"""What fits where: one replica of a model on each kind and number of GPUs, by memory alone."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import pandas as pd

from tunelab.errors import SettingsError
from tunelab.memory import GIB
from tunelab.releases.release import Release
from tunelab.simulator.calibration import card_for
from tunelab.simulator.deployment import Deployment
from tunelab.simulator.startup import deploy
from tunelab.specs.gpus import DEFAULT_GPU, GPUS_IN_A_NODE, GpuModel, built_in_gpus, runs_on
from tunelab.specs.server import Server, command_notes, engines_in_replica, is_given
from tunelab.specs.values import whole
from tunelab.tuner.margins import with_margin

DEFAULT_REQUEST_TOKENS = 4096
_ENDLESS_GIB = 2**24


@dataclass(frozen=True)
class Option:
    """A way to serve the model."""

    gpu: str  # as `gpu=` takes it
    gpus: int  # in all
    replicas: int
    requests: int  # of the plan's length, that the cache holds at once
    kv_cache_tokens: int  # as vLLM's log gives it
    weights_gib_per_gpu: float
    kv_cache_gib_per_gpu: float
    request_gib_per_gpu: float
    max_model_len: int
    max_num_seqs: int
    command: str  # of one replica
    warnings: tuple[str, ...]  # beside the plan's own


@dataclass(frozen=True)
class Refusal:
    """Why a kind of GPU has no option, at the largest count that was tried."""

    gpu: str
    gpus: int
    reason: str


@dataclass(frozen=True, repr=False)
class Plan:
    """Sizes are of the whole model, as one GPU would hold it."""

    model: str
    vllm_version: str
    weights_gib: float
    kv_bytes_per_token: int  # in the layers whose cache grows without limit
    request_tokens: int
    request_gib: float  # of cache, with windows and states
    options: tuple[Option, ...]  # the fewest GPUs first, and then the most requests
    refusals: tuple[Refusal, ...]  # the largest card first
    warnings: tuple[str, ...]

    def __repr__(self) -> str:
        warnings = (f"Warning: {warning}" for warning in self.warnings)
        return "\n".join([self.headline(), *warnings, self.verdict()])

    def headline(self) -> str:
        token_kib, request_mib = self.kv_bytes_per_token / 1024, self.request_gib * 1024
        return (
            f"{self.model} on vLLM {self.vllm_version} [simulated]\n"
            f"Weights: {self.weights_gib:,.1f} GiB. KV cache: {token_kib:,.1f} KiB for each "
            f"token, and {request_mib:,.0f} MiB for a request of {self.request_tokens:,} tokens."
        )

    def verdict(self) -> str:
        if not self.options:
            return "Nothing fits."
        best = self.options[0]
        return f"The most room on the fewest GPUs is on {best.gpus} x {best.gpu}:\n{best.command}"

    def table(self) -> pd.DataFrame:
        """One row for each option, the best first."""
        table = pd.DataFrame(map(asdict, self.options), columns=list(Option.__annotations__))
        return table.assign(origin="simulated")


def what_fits(
    server: Server, cards: dict[str, GpuModel], release: Release, request_tokens: int | None
) -> Plan:
    unsplit = unsplit_of(server, release)
    tokens = _request_tokens(unsplit, request_tokens)
    common = (*unsplit.notes, *command_notes(server))
    options, refusals = [], []
    for name, card in cards.items():
        configs, refusal = placements(server, name, card, release, tokens)
        options += [_option(name, config, tokens, common) for config in configs]
        refusals += [refusal] if refusal else []
    return Plan(
        model=unsplit.model.name,
        vllm_version=release.version,
        weights_gib=gib(unsplit.weight_bytes),
        kv_bytes_per_token=unsplit.kv_bytes_per_token,
        request_tokens=tokens,
        request_gib=gib(unsplit.request_bytes(tokens)),
        options=tuple(sorted(options, key=lambda o: (o.gpus, -o.requests, -o.kv_cache_tokens))),
        refusals=tuple(sorted(refusals, key=lambda each: -cards[each.gpu].memory_gib)),
        warnings=common,
    )


def placements(
    server: Server, gpu: str, card: GpuModel, release: Release, tokens: int
) -> tuple[list[Deployment], Refusal | None]:
    """The server at each size that starts on a card, or else why none does."""
    configs: list[Deployment] = []
    refusal = None
    for size in _sizes(server, unsplit_of(server, release), card):
        if configs and size > GPUS_IN_A_NODE:
            break
        try:
            split = server.replace(tensor_parallel_size=size)
            configs.append(started(split, card, release, tokens))
        except SettingsError as error:
            refusal = Refusal(gpu, size * engines_in_replica(server), str(error))
    return configs, None if configs else refusal


def cards_of(gpu: str | Sequence[str] | None) -> dict[str, GpuModel]:
    """Each card once, and a built-in one under its short name."""
    if gpu is None:
        return built_in_gpus()
    given = gpu if isinstance(gpu, list | tuple) else [gpu]
    if not given:
        raise SettingsError("gpu is an empty list. Name one or more, or leave it out for all.")
    short_names = {card: name for name, card in built_in_gpus().items()}
    names = {card_for(str(name)): str(name) for name in given}
    return {short_names.get(card, name): card for card, name in names.items()}


def unsplit_of(server: Server, release: Release) -> Deployment:
    """The whole model on a card with no end of memory. What fails there is bad input."""
    endless = replace(built_in_gpus()[DEFAULT_GPU], memory_gib=_ENDLESS_GIB)
    server = server.replace(kv_cache_memory_bytes=None, num_gpu_blocks_override=None)
    deploy(server, endless, release)  # refuses a given size that the model does not split over
    return deploy(server.replace(tensor_parallel_size=1, data_parallel_size=None), endless, release)


def _request_tokens(unsplit: Deployment, asked: int | None) -> int:
    longest = unsplit.max_model_len
    if asked is None:
        return unsplit.server.max_model_len or min(DEFAULT_REQUEST_TOKENS, longest)
    if (tokens := whole("request_tokens", asked)) > longest:
        raise SettingsError(
            f"A request of {tokens} tokens is longer than this server's max_model_len, {longest}."
        )
    return tokens


def _sizes(server: Server, unsplit: Deployment, card: GpuModel) -> list[int]:
    """The tensor-parallel sizes to try: those within a node, and then two whole nodes."""
    if is_given(server, "tensor_parallel_size") or server.one_rank_of > 1:
        return [server.tensor_parallel_size]
    valid = unsplit.model.tensor_parallel_sizes()
    sizes = [size for size in valid if size <= GPUS_IN_A_NODE or size == 2 * GPUS_IN_A_NODE]
    # A refusal is slow, as it looks for what would fit, so only the largest is tried in vain.
    each_rank = engines_in_replica(server) * card.memory_gib * GIB  # engines may share experts
    hold_weights = [size for size in sizes if size * each_rank > unsplit.weight_bytes]
    return hold_weights or sizes[-1:]


def started(server: Server, card: GpuModel, release: Release, tokens: int) -> Deployment:
    """Raises unless the server would start, and take a request of `tokens`."""
    if not runs_on(card, release):
        raise SettingsError(f"vLLM {release.version} has no kernels for the {card.name}.")
    config, notes = with_margin(server, card, release, tokens)
    if tokens > config.max_model_len:
        raise SettingsError(
            f"The weights fit, but leave room for max_model_len={config.max_model_len}, and a "
            f"request has {tokens} tokens."
        )
    if not config.requests_that_fit(tokens):
        raise SettingsError(f"The KV cache has no room for one request of {tokens} tokens.")
    return replace(config, notes=(*config.notes, *notes))


def notes_on(config: Deployment, common: tuple[str, ...]) -> tuple[str, ...]:
    """What to say of one option, beside what is said of all."""
    size = config.server.tensor_parallel_size * engines_in_replica(config.server)
    notes = [*config.notes, *command_notes(config.server)]
    if size > GPUS_IN_A_NODE:
        nodes = -(-size // GPUS_IN_A_NODE)
        notes.append(
            f"{size} GPUs need {'two' if nodes == 2 else nodes} nodes of {GPUS_IN_A_NODE}. The "
            "command does not join them: see vLLM's guide to serving on several nodes."
        )
    return tuple(note for note in notes if note not in common)


def _option(gpu: str, config: Deployment, tokens: int, common: tuple[str, ...]) -> Option:
    return Option(
        gpu=gpu,
        gpus=config.server.tensor_parallel_size * engines_in_replica(config.server),
        replicas=1,
        requests=config.requests_that_fit(tokens),
        kv_cache_tokens=config.kv_cache_tokens,
        weights_gib_per_gpu=gib(config.weight_bytes),
        kv_cache_gib_per_gpu=gib(config.cache_bytes),
        request_gib_per_gpu=gib(config.request_bytes(tokens)),
        max_model_len=config.max_model_len,
        max_num_seqs=config.max_num_seqs,
        command=config.server.command(config.release.version),
        warnings=notes_on(config, common),
    )


def gib(size: float) -> float:
    return round(size / GIB, 4)
