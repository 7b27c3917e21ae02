"""Fast forward and backward passes."""

from evoker.engine.engine import Engine
from evoker.engine.gradients import Gradient, Rank
from evoker.engine.predictions import Bound, Predict, Predicted, Prediction, ReadHeadInputs
from evoker.engine.prefix_cache import PrefixCache
from evoker.engine.reads import ApproximateRead, CachedResidual, Read
from evoker.engine.requests import Steps
from evoker.engine.runtime import runtime_of
from evoker.engine.scheduler import Job, complete, schedule
from evoker.engine.splices import Splice

__all__ = [
    "ApproximateRead",
    "Bound",
    "CachedResidual",
    "Engine",
    "Gradient",
    "Job",
    "Predict",
    "Predicted",
    "Prediction",
    "PrefixCache",
    "Rank",
    "Read",
    "ReadHeadInputs",
    "Splice",
    "Steps",
    "complete",
    "runtime_of",
    "schedule",
]
