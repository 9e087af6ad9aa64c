"""What a try may change, and the server that it then starts."""

import json
from difflib import get_close_matches

from tunelab import memory
from tunelab.errors import SettingsError
from tunelab.missions.situation import Change, Situation
from tunelab.releases import vocabulary
from tunelab.releases.commands import flag_for
from tunelab.releases.flags import not_modelled
from tunelab.releases.reading import read_command
from tunelab.releases.table import CURRENT, NEWEST
from tunelab.simulator.deployment import Deployment
from tunelab.simulator.setups import Setup, prepare
from tunelab.specs.load import longest_request
from tunelab.specs.server import ROUTERS, Server, as_written, gpu_count, tokens_in_chunk
from tunelab.specs.speculation import read_speculation
from tunelab.specs.values import one_of, whole, wrong_kind

_SMALLEST_CHUNK = 128  # tokens; with less, a try has too many steps to answer quickly


def set_up(situation: Situation, change: Change) -> Setup:
    """Raises, with the reason, if the change escapes the problem or vLLM would not start."""
    _check_client(situation, change)
    server = server_of(change)
    _check_model(situation, server)
    _check_flags(situation, server)
    if (gpus := gpu_count(server)) > situation.most_gpus:
        raise SettingsError(f"That takes {gpus} GPUs, and {situation.most_gpus} are to be had.")
    if server.speculative_config:
        server = server.replace(speculative_config=_with_acceptance(situation, server))
    setup = prepare(server, situation.load(change), situation.gpu, None)
    _check_cache(situation, setup.config)
    return setup


def server_of(change: Change) -> Server:
    if not isinstance(change.command, str):
        raise wrong_kind('a command in quotes, such as "vllm serve MODEL ..."', change.command)
    if change.command.lstrip().startswith("-"):
        raise SettingsError("Give the whole command, from `vllm serve` on, and not only its flags.")
    reading = read_command(change.command)
    if reading.notes:
        raise SettingsError(f"A try takes only the flags of `vllm serve`. {reading.notes[0]}")
    if reading.settings["vllm_version"] not in (None, NEWEST):
        raise SettingsError(f"The release stays vLLM {NEWEST}: there is no time for an upgrade.")
    server = as_written(reading, vllm_version=CURRENT)
    one_of("router", change.router, ROUTERS)
    if whole("replicas", change.replicas) == 1:
        return server
    return server.replace(replicas=change.replicas, router=change.router)


def plainly(change: Change) -> Change:
    """With only the command's flags, as it is saved: no key, variable or config file."""
    return change.but(server_of(Change(change.command)).command())


def gpus_of(change: Change) -> int:
    return gpu_count(server_of(change))


def _check_client(situation: Situation, change: Change) -> None:
    running = situation.running
    if change.connections is not None:
        whole("connections", change.connections)
        if running.connections is None:
            raise SettingsError("These users connect directly, so there is no pool to resize.")
    if change.prompt and not running.prompt:
        raise SettingsError("These users write their own prompts, so there is no layout to change.")
    listed = isinstance(change.prompt, tuple)
    if not listed or sorted(map(str, change.prompt)) != sorted(running.prompt):
        raise SettingsError(
            f"The model needs every section of the prompt, once. List {list(running.prompt)} in "
            "the order that you want."
        )


def _check_model(situation: Situation, server: Server) -> None:
    running = server_of(situation.running)
    if server.model != running.model or server.one_rank_of > 1:
        raise SettingsError(f"The model stays {running.source}: its users rely on its replies.")
    if server.load_format == "dummy" or server.moe_routing:
        raise SettingsError("With random weights or routing, the replies would be nonsense.")
    if server.quantization == running.quantization:
        return
    if not situation.may_quantize:
        raise SettingsError(
            "--quantization changes the replies, and nobody has evaluated that for this product."
        )
    if server.quantization not in (None, "fp8"):
        raise SettingsError(
            f"--quantization {server.quantization} needs another checkpoint. vLLM can convert "
            "this one to fp8 as it loads."
        )


def _unrecorded(name: str) -> SettingsError:
    return SettingsError(
        f"No recording has {flag_for(name)}, so a try with it could not be judged fairly."
    )


def _check_flags(situation: Situation, server: Server) -> None:
    for flag in not_modelled(server.extra_args):
        name = flag.split()[0]
        near = get_close_matches(name, vocabulary.MODELLED, n=1, cutoff=0.8)
        guess = f" Did you mean {near[0]}?" if near and name not in vocabulary.KNOWN else ""
        raise SettingsError(f"The simulator does not know what {name} would do.{guess}")
    if server.max_cudagraph_capture_size:
        raise _unrecorded("max_cudagraph_capture_size")
    if tokens_in_chunk(server) > 1:
        raise _unrecorded("stream_interval")
    longest = max(map(longest_request, situation.traffic.values()))
    if (server.max_model_len or longest) < longest:
        raise SettingsError(
            f"Requests take up to {longest:,} tokens, so --max-model-len {server.max_model_len} "
            "would turn users away."
        )
    for name in ("max_num_batched_tokens", "long_prefill_token_threshold"):
        if (getattr(server, name) or _SMALLEST_CHUNK) < _SMALLEST_CHUNK:
            raise SettingsError(f"A mission takes a {flag_for(name)} of {_SMALLEST_CHUNK} or more.")


def _with_acceptance(situation: Situation, server: Server) -> dict[str, object]:
    """How many drafts are accepted is a fact of the traffic, so the mission supplies it."""
    keys = json.loads(str(server.speculative_config))
    if any("synthetic" in f"{key} {value}" for key, value in keys.items()):
        raise SettingsError(
            "Synthetic acceptance keeps drafts whether or not they are right, and is only for "
            "benchmarks. Here the users' text decides how many are accepted."
        )
    if not situation.drafts:
        raise SettingsError("No draft has been measured on this traffic, so none can be simulated.")
    speculation = read_speculation(json.dumps(keys))
    draft = speculation.model if speculation.method == "draft_model" else speculation.method
    if draft not in situation.drafts:
        raise SettingsError(f"The drafts at hand are {' and '.join(situation.drafts)}.")
    places = range(1, speculation.num_speculative_tokens + 1)
    rates = [situation.drafts[draft] ** place for place in places]
    return {**keys, "rejection_sample_method": "synthetic", "synthetic_acceptance_rates": rates}


def _check_cache(situation: Situation, config: Deployment) -> None:
    size = config.cache_bytes / memory.GIB
    if situation.most_cache_gib and size > situation.most_cache_gib:
        raise SettingsError(
            f"That takes {size:.1f} GiB of each GPU for the KV cache, and the other services on it "
            f"leave {situation.most_cache_gib:g}."
        )
