"""The package behind the vLLM Tuning Lab's notebooks.

The names in `__all__` and the modules `doctor`, `memory`, `offline`, `plot`, `ray_serve` and
`tables` are its public surface. Everything else may change between releases.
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
    from tunelab.lab.comparing import compare
    from tunelab.lab.lab import Lab
    from tunelab.predict.search import tune
    from tunelab.predict.simulator import simulate, simulate_steps
    from tunelab.results.diagnosis import diagnose
    from tunelab.results.goal import Goal
    from tunelab.results.run import Run
    from tunelab.results.runs import Runs
    from tunelab.results.storage import read_runs
    from tunelab.tgi import from_tgi
    from tunelab.traces.reading import read_trace
    from tunelab.workloads import workload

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
    "compare",
    "diagnose",
    "export_results",
    "from_tgi",
    "model_shape",
    "read_results",
    "read_runs",
    "read_trace",
    "simulate",
    "simulate_steps",
    "tune",
    "workload",
]

# Imported on first use, so that `tunelab --help` does not wait for pandas.
_LAZY = {
    "Goal": "results.goal",
    "Lab": "lab.lab",
    "Run": "results.run",
    "Runs": "results.runs",
    "check": "exercises",
    "compare": "lab.comparing",
    "diagnose": "results.diagnosis",
    "export_results": "foreign.exporting",
    "from_tgi": "tgi",
    "read_results": "foreign.reading",
    "read_runs": "results.storage",
    "read_trace": "traces.reading",
    "simulate": "predict.simulator",
    "simulate_steps": "predict.simulator",
    "tune": "predict.search",
    "workload": "workloads",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'tunelab' has no attribute {name!r}")
    return getattr(import_module(f"tunelab.{_LAZY[name]}"), name)
