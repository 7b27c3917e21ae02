"""Prompt search."""

from evoker.search.anatomy import dissect
from evoker.search.constraints import Constraints, Frame
from evoker.search.driver import Driver, Found, Options
from evoker.search.method import Method
from evoker.search.methods import METHODS, find_method
from evoker.search.state import Search

__all__ = [
    "METHODS",
    "Constraints",
    "Driver",
    "Found",
    "Frame",
    "Method",
    "Options",
    "Search",
    "dissect",
    "find_method",
]
