"""Fast forward and backward passes."""

from evoker.engine.batches import Splice
from evoker.engine.gradients import Gradient, Rank
from evoker.engine.parents import Parents
from evoker.engine.passes import Engine
from evoker.engine.predictions import Bound, Predict, Prediction
from evoker.engine.reads import Glance, Read, Trace
from evoker.engine.requests import Steps, ask
from evoker.engine.scheduler import Job, complete, schedule

__all__ = [
    "Bound",
    "Engine",
    "Glance",
    "Gradient",
    "Job",
    "Parents",
    "Predict",
    "Prediction",
    "Rank",
    "Read",
    "Splice",
    "Steps",
    "Trace",
    "ask",
    "complete",
    "schedule",
]
