"""The course's figures. Each names its units and where its numbers came from.

Importing this module applies the course's style to matplotlib.
"""

from tunelab.plot.curves import bars, latency_curve, published, sweep, trade_off
from tunelab.plot.histories import over_time, replicas
from tunelab.plot.searches import fleets, pareto, parity
from tunelab.plot.sliders import what_if
from tunelab.plot.steps import gantt
from tunelab.plot.style import cite, panels
from tunelab.plot.timelines import gaps, histogram, open_requests, pressure, reply, tokens

__all__ = [
    "bars",
    "cite",
    "fleets",
    "gantt",
    "gaps",
    "histogram",
    "latency_curve",
    "open_requests",
    "over_time",
    "panels",
    "pareto",
    "parity",
    "pressure",
    "published",
    "replicas",
    "reply",
    "sweep",
    "tokens",
    "trade_off",
    "what_if",
]
