"""The course's own `Task`, marked on a `PlainRun`."""

from typing import Any

from in_page.plain_runs import simulate
from tunelab.course import tasks
from tunelab.specs.load import Load, Mix
from tunelab.specs.server import Server


class Task(tasks.Task):
    def _simulate(self, server: Server, load: Load | Mix) -> Any:
        return simulate(server, load, gpu=self._gpu)
