"""The limit on open files, which caps how many connections a process can hold."""

import sys
from contextlib import suppress

from tunelab.errors import SettingsError

_SPARE_DESCRIPTORS = 128
_PLENTY = 65_536


def raise_descriptor_limit(wanted: int = _PLENTY) -> int:
    """Raise the soft limit on open files toward the hard one, and return it."""
    if sys.platform == "win32":  # it sets no such limit on sockets
        return wanted
    import resource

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
