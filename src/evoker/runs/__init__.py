"""Long work: its records, the run folder, resuming, and spreading it over Ray."""

from evoker.runs.folder import Run, RunWriter, load_run
from evoker.runs.gathering import Spread, collect
from evoker.runs.records import Explanation, Scores, Visualization

__all__ = ["Explanation", "Run", "RunWriter", "Scores", "Spread", "Visualization", "collect", "load_run"]
