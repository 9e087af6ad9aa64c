"""A simulated copy of a server under traffic like its own, for comparing and trying remedies."""

import json
import math
from contextlib import suppress
from functools import cached_property
from typing import Any

from tunelab.errors import SettingsError, TunelabError
from tunelab.observe.activity import Activity
from tunelab.observe.causes import CAUSES
from tunelab.observe.findings import facts_of
from tunelab.observe.limits import find_limit
from tunelab.observe.prefills import LONG_PROMPT
from tunelab.releases.commands import flag_for
from tunelab.results.run import Run
from tunelab.simulator.calibration import card_for
from tunelab.simulator.deployment import Deployment
from tunelab.simulator.simulation import simulate
from tunelab.simulator.startup import deploy
from tunelab.specs.load import Length, Load, Mix
from tunelab.specs.model_configs import find_model
from tunelab.specs.server import Server, engines_in_replica
from tunelab.specs.values import from_toml
from tunelab.triage.identity import Identity, server_of
from tunelab.triage.missing_cache import lacking, missing_bytes

_ROUNDS = 4  # requests from each user
_FEWEST_REQUESTS = 48
_MOST_TOKENS = 2_000_000  # of output in one simulation, which then takes a few seconds
_MOST_USERS = 2048
_SPREAD = 0.25  # of the replies' lengths, so that users do not stay in step
_NGRAM = {"method": "ngram", "num_speculative_tokens": 3}
_FIGURES = {
    "output_throughput": ("throughput", "tokens/s"),
    "mean_ttft_ms": ("mean TTFT", "ms"),
    "mean_tpot_ms": ("mean TPOT", "ms"),
    "max_itl_ms": ("longest pause", "ms"),
}


class Twin:
    """Raises a TunelabError if the simulator cannot run such a server."""

    def __init__(self, identity: Identity, activity: Activity) -> None:
        if not (activity.lengths and activity.lasting_open):
            raise SettingsError("The lengths of prompts and replies are not known: add a scrape.")
        self._identity, self._activity = identity, activity
        self._prompt, self._reply = (max(2, round(each)) for each in activity.lengths)
        self.users = min(_MOST_USERS, math.ceil(activity.lasting_open))
        self._tried: dict[str, list[tuple[str, Run]]] = {}
        server = server_of(identity)
        if not find_model(server)[0].has_experts:  # the evidence is of one engine, which will do
            server = server.replace(data_parallel_size=None)
        self._engines = engines_in_replica(server)
        self._server = self._speculating(self._limited(self._sized(server)))
        self.missing_bytes = missing_bytes(self._deploy(self._server), identity.startup)
        self._load = self._traffic()
        self.run = self._simulate(self._server, self._load)

    def slowness(self) -> float | None:
        pace, step_s = self._activity.pace, self.step_s
        return pace[1] / step_s if pace and step_s and not self._identity.guesses else None

    def gain(self, cause: str) -> float | None:
        rates = [run.summary()["output_throughput"] for _, run in self._remedied(cause)[:1]]
        return rates[0] / self.run.summary()["output_throughput"] if rates else None

    @cached_property
    def step_s(self) -> float | None:
        """With the batch that the server had."""
        if not self._activity.pace:
            return None
        users = min(self.users, round(self._activity.pace[0]))
        each_step = self._server.replace(stream_interval=None)  # so that a gap is one step
        gap_ms = self._simulate(each_step, self._users_load(users)).summary()["mean_itl_ms"]
        return float(gap_ms) / 1000 if gap_ms else None

    def predictions(self, cause: str) -> tuple[str, ...]:
        if cause == "overload":
            return (self._capacity(),)
        if cause == "client_limit":
            more = self._simulate(self._server, self._users_load(2 * self.users))
            return (self._beside(f"with {2 * self.users:,} open", more),)
        if cause == "prefix_misses":
            load = self._users_load(self.users, cached=0.8)
            sharing = self._simulate(self._server.replace(enable_prefix_caching=True), load)
            return (self._beside("if 80% of each prompt were found in the cache", sharing),)
        tried = self._remedied(cause)
        # One flag may override another, whose removal then changes nothing.
        telling = [(change, run) for change, run in tried if _ends(run) != _ends(self.run)]
        return tuple(self._beside(change, run) for change, run in telling or tried)

    def _capacity(self) -> str:
        served = self.run.summary()["request_throughput"] / self._engines
        growth = self._activity.growth
        text = f"Simulated, one replica finishes about {served:,.1f} such requests a second"
        if not (growth and growth.arrived):
            return f"{text}."
        replicas = max(2, math.ceil(growth.arrived / served))
        return f"{text}, so {growth.arrived:,.1f} a second need {replicas} replicas."

    def _beside(self, change: str, run: Run) -> str:
        before, after = self.run.summary(), run.summary()
        figures = [
            f"{name} {_short(before[key])} to {_short(after[key])} {unit}"
            for key, (name, unit) in _FIGURES.items()
            if before[key] and after[key]
        ]
        return f"Simulated, {change}: {', '.join(figures)}."

    def _remedied(self, cause: str) -> list[tuple[str, Run]]:
        if cause not in self._tried:
            self._tried[cause] = []
            release, facts = self._identity.startup.release, facts_of(self._activity)
            for remedy in CAUSES[cause].remedies_for(release, facts):
                with suppress(TunelabError):  # this GPU or model rules it out
                    self._try(cause, {k: self._value(v) for k, v in remedy.change.items()})
        return self._tried[cause]

    def _try(self, cause: str, change: dict[str, Any]) -> None:
        change = {k: v for k, v in change.items() if v != getattr(self._server, k)}
        if change:
            words = " and ".join(_in_words(name, value) for name, value in change.items())
            run = self._simulate(self._server.replace(**change), self._load)
            self._tried[cause].append((words, run))

    def _value(self, value: Any) -> Any:
        if value == "demand":
            return 2 ** math.ceil(math.log2(self.users))
        return from_toml(value)

    def _deploy(self, server: Server) -> Deployment:
        return deploy(server, card_for(str(self._identity.gpu)), self._identity.startup.release)

    def _simulate(self, server: Server, load: Load | Mix) -> Run:
        if self.missing_bytes:
            server = lacking(self._deploy(server), self.missing_bytes)
        version = self._identity.startup.release.version
        return simulate(server, load, gpu=str(self._identity.gpu), vllm_version=version)

    def _sized(self, server: Server) -> Server:
        """A model's whole context may not fit a small cache, and only the traffic's needs to."""
        longest = self._prompt + round((1 + _SPREAD) * self._reply)
        prompts = self._activity.totals.prompts
        if server.max_model_len or (prompts and prompts.above(LONG_PROMPT)[0]):
            return server
        return server.replace(max_model_len=max(LONG_PROMPT, longest))

    def _limited(self, server: Server) -> Server:
        """With no flags known, the batch at which requests queued stands for the limit."""
        activity, limit = self._activity, find_limit(self._activity)
        if activity.startup.flags is None and limit and limit.cause == "sequence_limit":
            return server.replace(max_num_seqs=math.ceil(activity.running or 1))
        return server

    def _speculating(self, server: Server) -> Server:
        """With the acceptance that the server had. An unknown draft is taken to cost nothing."""
        if not (acceptance := self._activity.acceptance):
            return server
        config = self._identity.startup.flag("speculative_config") or {}
        config = json.loads(config) if isinstance(config, str) else config
        drafts = config.get("num_speculative_tokens") or max(3, math.ceil(acceptance[0]))
        measured = {
            "num_speculative_tokens": drafts,
            "synthetic_acceptance_length": round(acceptance[0], 2),
        }
        if config.get("model") or config.get("method") == "mtp":
            draft = {key: config.get(key) for key in ("method", "model")}
            with suppress(TunelabError):
                drafting = server.replace(speculative_config=draft | measured)
                self._deploy(drafting)
                return drafting
        return server.replace(speculative_config=_NGRAM | measured)

    def _traffic(self) -> Load | Mix:
        """As many users as were open. A few long prompts among short ones stay a few long ones."""
        alike, prompts = self._users_load(self.users), self._activity.totals.prompts
        count, share = prompts.above(LONG_PROMPT) if prompts else (0, 0)
        if not (prompts and 0 < count < prompts.count / 2 and self.users > 1):
            return alike
        short = min(LONG_PROMPT, prompts.total * (1 - share) / (prompts.count - count))
        long = (prompts.total - short * (prompts.count - count)) / count
        users = max(1, round(self.users * count / prompts.count))
        return Mix(
            short=self._users_load(max(1, self.users - users), round(short)),
            long=self._users_load(users, round(long)).replace(
                requests=max(2, round(alike.count * count / prompts.count))
            ),
        )

    def _users_load(self, users: int, prompt: int = 0, cached: float | None = None) -> Load:
        users = min(_MOST_USERS, users * self._engines) if self._engines > 1 else users
        prompt, room = prompt or self._prompt, self._server.max_model_len or math.inf
        prompt = int(max(1, min(prompt, room - self._reply)))
        spread = int(max(0, min(_SPREAD * self._reply, room - prompt - self._reply)))
        replies: Length = (self._reply - spread, self._reply + spread)
        requests = min(max(_ROUNDS * users, _FEWEST_REQUESTS), _MOST_TOKENS // self._reply)
        if cached is None:  # a preempted request hits its own blocks, which is no shared prefix
            cached = 0 if self._activity.preemptions else self._activity.hit_rate or 0
        return Load(
            prompt,
            replies,
            concurrency=users,
            requests=max(users, requests),
            prefix_tokens=int(min(1, cached) * prompt),
        )


def _ends(run: Run) -> list[float]:
    return list(run.table.ended_s)


def _in_words(name: str, value: Any) -> str:
    if value is None or value is False:
        return f"without {flag_for(name)}"
    return f"with {flag_for(name)}" if value is True else f"with {flag_for(name)} {value}"


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"
