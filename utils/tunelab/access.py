"""What both a server and a client need from the user's shell: the API key, and enough sockets."""

import os
import resource
from contextlib import suppress

from tunelab.errors import SettingsError

KEY_VARIABLES = ("VLLM_API_KEY", "OPENAI_API_KEY")
_SPARE_DESCRIPTORS = 128
_PLENTY = 65_536


def api_key() -> str | None:
    """Read when needed and stored nowhere, so that it cannot reach a result."""
    for name in KEY_VARIABLES:
        if key := os.environ.get(name, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise SettingsError(f"{name} holds a character that cannot go into a header.")
            return key
    return None


def auth_headers() -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if (key := api_key()) else {}


def without_key(text: str) -> str:
    """Some servers quote the key back. A stand-in key such as "EMPTY" or "x" is no secret."""
    key = api_key()
    return text.replace(key, "[key]") if key and len(key) > len("EMPTY") else text


def raise_descriptor_limit(wanted: int = _PLENTY) -> int:
    """Raise the soft limit on open files toward the hard one, and return it."""
    soft, hard = (
        wanted if limit == resource.RLIM_INFINITY else limit
        for limit in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    if soft < (target := min(wanted, hard)):
        with suppress(ValueError, OSError):  # macOS has a cap below its "unlimited"
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (target, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
            )
            return target
    return soft


def reserve_descriptors(connections: int) -> None:
    """Make room for so many sockets, or refuse before anything is sent."""
    needed = connections + _SPARE_DESCRIPTORS
    if (limit := raise_descriptor_limit(needed)) < needed:
        raise SettingsError(
            f"This load may hold {connections} connections open, but the limit on open files is "
            f"{limit}. Raise it with `ulimit -n {needed}`, or set a concurrency of "
            f"{max(1, limit - _SPARE_DESCRIPTORS)} or less."
        )
