"""Fast forward and backward passes."""

from evoker.engine.batches import Splice
from evoker.engine.passes import Engine
from evoker.engine.requests import Bound, Glance, Gradient, Predict, Prediction, Rank, Read, Steps, Trace
from evoker.engine.scheduler import Job, complete, schedule

__all__ = [
    "Bound",
    "Engine",
    "Glance",
    "Gradient",
    "Job",
    "Predict",
    "Prediction",
    "Rank",
    "Read",
    "Splice",
    "Steps",
    "Trace",
    "complete",
    "schedule",
]
