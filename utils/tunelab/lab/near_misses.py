"""How the recordings that exist differ from one that was asked for."""

from collections.abc import Iterable, Iterator
from typing import Any

_NEAREST = 3


def nearest(asked: dict[str, Any], others: Iterable[dict[str, Any]]) -> list[str]:
    """For each of the few that are most alike, what it has in place of what was asked."""
    wanted = dict(_flat(asked))
    changes = sorted((_changes(wanted, dict(_flat(other))) for other in others), key=_distance)
    lines = (", ".join(f"{name}={_shown(new)}" for name, _, new in each) for each in changes)
    return [line for line in dict.fromkeys(lines) if line][:_NEAREST]


def most_alike(asked: dict[str, Any], others: Iterable[dict[str, Any]]) -> dict[str, Any] | None:
    wanted = dict(_flat(asked))
    return min(others, key=lambda one: _distance(_changes(wanted, dict(_flat(one)))), default=None)


def _flat(facts: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in facts.items():
        if isinstance(value, dict):
            named_part = name not in ("server", "load", "body", "")
            yield from _flat(value, f"{prefix}{name}." if named_part else prefix)
        else:
            yield prefix + name, value


def _changes(asked: dict[str, Any], other: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    pairs = ((name, asked.get(name), other.get(name)) for name in asked | other)
    return [(name, old, new) for name, old, new in pairs if old != new]


def _distance(changes: list[tuple[str, Any, Any]]) -> float:
    """One for each changed setting, and up to one more for how far a number moved."""

    def moved(old: Any, new: Any) -> float:
        numbers = all(isinstance(value, int | float) and value > 0 for value in (old, new))
        return float(1 - min(old, new) / max(old, new)) if numbers else 1.0

    return sum(1 + moved(old, new) for _, old, new in changes)


def _shown(value: Any) -> str:
    return "(default)" if value is None else repr(value)
