"""A `Server` as the configuration of Ray Serve's LLM API."""

from typing import Any

import yaml

from tunelab.errors import SettingsError
from tunelab.releases import commands
from tunelab.releases.flags import json_or_text, read_flags
from tunelab.specs.load import bounds
from tunelab.specs.server import Server

__all__ = ["llm_config", "serve_yaml"]

# Seconds. Ray's defaults take about a minute to react, which is longer than a lesson's load.
_QUICK = {"upscale_delay_s": 5, "look_back_period_s": 10, "metrics_interval_s": 2}
# max_num_seqs of an engine that Ray builds: V1's defaults for each GPU are `vllm serve`'s own.
_V0_SEQS, _V1_SEQS = 256, 128


def llm_config(server: Server, *, accelerator_type: str | None = None) -> dict[str, Any]:
    """The arguments of `ray.serve.llm.LLMConfig`."""
    if server.router or server.prefill_replicas:
        raise SettingsError("This writes Ray Serve's defaults, with no router or prefill_replicas.")
    release = commands.release_for(server)
    source, *flags = commands.arguments(server, release)
    fewest, most = bounds(server.replicas or 1)
    scaling = {"min_replicas": fewest, "max_replicas": most, **_QUICK}
    deployment: dict[str, Any] = {"autoscaling_config": scaling}
    if server.target_ongoing_requests:
        scaling["target_ongoing_requests"] = server.target_ongoing_requests
    # Unset, Ray would give a replica 20. The rest wait in Ray, where a new replica can take them.
    default_seqs = _V0_SEQS if server.engine == "v0" else _V1_SEQS
    deployment["max_ongoing_requests"] = server.max_num_seqs or default_seqs
    config: dict[str, Any] = {
        "model_loading_config": {"model_id": source, "model_source": source},
        "deployment_config": deployment,
        "engine_kwargs": _keywords(flags),
        "runtime_env": {"env_vars": commands.variables(server, release)},
    }
    if accelerator_type:
        config["accelerator_type"] = accelerator_type
    return config


def serve_yaml(server: Server, *, accelerator_type: str | None = None) -> str:
    """A file for `serve run` or `serve deploy`."""
    config = llm_config(server, accelerator_type=accelerator_type)
    application = {
        "name": "llm",
        "route_prefix": "/",
        "import_path": "ray.serve.llm:build_openai_app",
        "args": {"llm_configs": [config]},
    }
    content = {"http_options": {"host": "127.0.0.1"}, "applications": [application]}
    return str(yaml.safe_dump(content, sort_keys=False))


def _keywords(flags: list[str]) -> dict[str, Any]:
    """`--max-num-seqs 8 --no-enable-x` as `{"max_num_seqs": 8, "enable_x": False}`."""
    keywords: dict[str, Any] = {}
    for flag in read_flags(flags):
        values = [json_or_text(word) for word in flag.values]
        value = flag.on if flag.on is not None else values
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        *parents, last = [
            flag.name.lstrip("-").replace("-", "_"),
            *filter(None, flag.key.split(".")),
        ]
        place = keywords
        for name in parents:  # `--a.b 1` is {"a": {"b": 1}}
            place = place.setdefault(name, {})
        place[last] = value
    return keywords
