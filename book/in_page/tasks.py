"""The course's own `Task`, marked on a `PlainRun`."""

import sys
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from in_page.plain_runs import PlainRun, simulate

# Its two imports that need pandas. They are replaced only while it is being imported.
_REPLACED: dict[str, Any] = {
    "tunelab.results.run": SimpleNamespace(Run=PlainRun),
    "tunelab.simulator.simulation": SimpleNamespace(simulate=simulate),
}


def task_class() -> Any:
    sys.modules.update(_REPLACED)
    try:
        return import_module("tunelab.course.tasks").Task
    finally:
        for name in _REPLACED:
            del sys.modules[name]
