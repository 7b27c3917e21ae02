"""Results as they are kept: their records, and the run folder."""

from evoker.runs.folder import Run, RunWriter, load_run
from evoker.runs.records import Explanation, Scores, Visualization

__all__ = ["Explanation", "Run", "RunWriter", "Scores", "Visualization", "load_run"]
