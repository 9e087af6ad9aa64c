"""A mission's facts, for one seed: the server, its traffic, the goal and a good answer."""

from dataclasses import dataclass
from itertools import takewhile

from tunelab.specs.load import Length, Load, Mix, bounds

LEVELS = ("easy", "medium", "hard")


@dataclass(frozen=True)
class Change:
    """All that a learner decides."""

    command: str
    replicas: int = 1
    router: str = "least_loaded"
    connections: int | None = None  # in the client's pool
    prompt: tuple[str, ...] = ()  # the names of its sections, in order

    def but(
        self,
        command: str | None = None,
        replicas: int | None = None,
        router: str | None = None,
        connections: int | None = None,
        prompt: list[str] | tuple[str, ...] | None = None,
    ) -> "Change":
        """What is not given stays as it is."""
        order = tuple(prompt) if isinstance(prompt, list) else prompt
        return Change(
            self.command if command is None else command,
            self.replicas if replicas is None else replicas,
            self.router if router is None else router,
            self.connections if connections is None else connections,
            self.prompt if order is None else order,
        )


@dataclass(frozen=True)
class Section:
    """A piece of a prompt. It has one example if all requests share it, and two if they do not."""

    tokens: Length
    examples: tuple[str, ...]

    @property
    def shared(self) -> bool:
        return len(self.examples) == 1


@dataclass(frozen=True)
class Aim:
    """One line of a goal: `ms`, or `margin` times the good answer's figure if that is more."""

    part: str
    latency: str
    ms: float = 0
    margin: float = 0


@dataclass(frozen=True)
class Situation:
    """docs/missions.md explains the fields. The client and the prompt are the first part's."""

    name: str
    seed: int
    title: str
    level: str
    complaint: str
    running: Change
    traffic: dict[str, Load]
    sections: dict[str, Section]
    aims: tuple[Aim, ...]
    answer: Change
    tempting: Change
    hints: tuple[str, ...]
    causes: tuple[str, ...]
    evidence: str
    why_answer: str
    why_not_tempting: str
    gpu: str
    most_gpus: int
    most_cache_gib: float | None
    may_quantize: bool
    drafts: dict[str, float]  # for each draft, the chance that its next token is accepted
    tries: int
    recordable: bool

    def load(self, change: Change, day: int = 0) -> Mix:
        """Each `day` has the same kind of traffic, with other arrivals and lengths."""
        parts = {
            name: part.replace(seed=1000 * self.seed + 100 * day + number)
            for number, (name, part) in enumerate(self.traffic.items())
        }
        name, first = next(iter(parts.items()))
        # A prefix cache matches from the first token, up to the first that differs.
        opening = takewhile(lambda each: each.shared, map(self.sections.__getitem__, change.prompt))
        parts[name] = first.replace(
            concurrency=change.connections or first.concurrency,
            prefix_tokens=sum(bounds(each.tokens)[0] for each in opening),
        )
        return Mix(**parts)
