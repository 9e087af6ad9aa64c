"""The course's figures. Each names its units and where its numbers came from.

Importing this module applies the course's style to matplotlib.
"""

from tunelab.plot.curves import bars, latency_curve, published, sweep, trade_off
from tunelab.plot.style import cite, panels
from tunelab.plot.timelines import gaps, histogram, open_requests, pressure, reply, tokens

__all__ = [
    "bars",
    "cite",
    "gaps",
    "histogram",
    "latency_curve",
    "open_requests",
    "panels",
    "pressure",
    "published",
    "reply",
    "sweep",
    "tokens",
    "trade_off",
]
