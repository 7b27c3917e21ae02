"""The papers' experiments. Each returns tidy rows, which `evoker.report` writes as tables and figures."""

from evoker.studies.categories import categorise
from evoker.studies.chat import EndpointChat, LocalChat
from evoker.studies.generation import generation_study

__all__ = ["EndpointChat", "LocalChat", "categorise", "generation_study"]
