"""The verbs. They join the rooms below, and the command line is a thin layer over them."""

from evoker.api.evidence import examples
from evoker.api.generation import scan, steer
from evoker.api.prompts import explain, score, visualize

__all__ = ["examples", "explain", "scan", "score", "steer", "visualize"]
