"""Evoker's own search method."""

from evoker.search.evoke.method import Evoke

__all__ = ["Evoke"]
