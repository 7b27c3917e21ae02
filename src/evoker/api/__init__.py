"""The verbs. They join the rooms below, and the command line is a thin layer over them."""

from evoker import report as _report  # noqa: F401  (results learn to draw themselves)
from evoker.api.generation import scan, steer
from evoker.api.prompts import explain, score, visualize

__all__ = ["explain", "scan", "score", "steer", "visualize"]
