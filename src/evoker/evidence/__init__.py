"""Top dataset examples: what a latent fires on in real text."""

from evoker.evidence.examples import Evidence, Example
from evoker.evidence.stored import StoredExamples

__all__ = ["Evidence", "Example", "StoredExamples"]
