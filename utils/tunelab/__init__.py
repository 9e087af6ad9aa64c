"""The package behind the vLLM Tuning Lab's notebooks.

The names in `__all__` and the modules `doctor`, `memory`, `offline`, `plot` and `tables` are its
public surface. Everything else may change between releases.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tunelab.errors import NoRecordingError, TunelabError
from tunelab.specs.load import Load, Mix
from tunelab.specs.models import model_shape
from tunelab.specs.server import Server

if TYPE_CHECKING:
    from tunelab.exercises import check
    from tunelab.foreign.exporting import export_results
    from tunelab.foreign.reading import read_results
    from tunelab.lab.lab import Lab
    from tunelab.predict.search import tune
    from tunelab.predict.simulator import simulate, simulate_steps
    from tunelab.results.diagnosis import diagnose
    from tunelab.results.goal import Goal
    from tunelab.results.run import Run
    from tunelab.results.runs import Runs
    from tunelab.results.storage import read_runs
    from tunelab.traces.reading import read_trace

__version__ = "0.1.0"
__all__ = [
    "Goal",
    "Lab",
    "Load",
    "Mix",
    "NoRecordingError",
    "Run",
    "Runs",
    "Server",
    "TunelabError",
    "check",
    "diagnose",
    "export_results",
    "model_shape",
    "read_results",
    "read_runs",
    "read_trace",
    "simulate",
    "simulate_steps",
    "tune",
]

# Imported on first use, so that `tunelab --help` does not wait for pandas.
_LAZY = {
    "Goal": "results.goal",
    "Lab": "lab.lab",
    "Run": "results.run",
    "Runs": "results.runs",
    "check": "exercises",
    "diagnose": "results.diagnosis",
    "export_results": "foreign.exporting",
    "read_results": "foreign.reading",
    "read_runs": "results.storage",
    "read_trace": "traces.reading",
    "simulate": "predict.simulator",
    "simulate_steps": "predict.simulator",
    "tune": "predict.search",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'tunelab' has no attribute {name!r}")
    return getattr(import_module(f"tunelab.{_LAZY[name]}"), name)
