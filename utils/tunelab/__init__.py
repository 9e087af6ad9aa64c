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
    from tunelab.course.exercises import check
    from tunelab.course.tasks import Task
    from tunelab.course.workloads import workload
    from tunelab.formats.exports import export_results
    from tunelab.formats.result_files import read_results
    from tunelab.formats.tgi import from_tgi
    from tunelab.formats.traces import read_trace
    from tunelab.lab.lab import Lab
    from tunelab.lab.url_comparison import compare
    from tunelab.missions.incidents import incident
    from tunelab.missions.mission import Mission
    from tunelab.observe.diagnosis import diagnose
    from tunelab.results.goal import Goal
    from tunelab.results.run import Run
    from tunelab.results.runs import Runs, read_runs
    from tunelab.simulator.simulation import simulate, simulate_steps
    from tunelab.tuner.plans import plan
    from tunelab.tuner.search import tune

__version__ = "0.1.0"
__all__ = [
    "Goal",
    "Lab",
    "Load",
    "Mission",
    "Mix",
    "NoRecordingError",
    "Run",
    "Runs",
    "Server",
    "Task",
    "TunelabError",
    "check",
    "compare",
    "diagnose",
    "export_results",
    "from_tgi",
    "incident",
    "model_shape",
    "plan",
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
    "Mission": "missions.mission",
    "Run": "results.run",
    "Runs": "results.runs",
    "Task": "course.tasks",
    "check": "course.exercises",
    "compare": "lab.url_comparison",
    "diagnose": "observe.diagnosis",
    "export_results": "formats.exports",
    "from_tgi": "formats.tgi",
    "incident": "missions.incidents",
    "plan": "tuner.plans",
    "read_results": "formats.result_files",
    "read_runs": "results.runs",
    "read_trace": "formats.traces",
    "simulate": "simulator.simulation",
    "simulate_steps": "simulator.simulation",
    "tune": "tuner.search",
    "workload": "course.workloads",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'tunelab' has no attribute {name!r}")
    return getattr(import_module(f"tunelab.{_LAZY[name]}"), name)
