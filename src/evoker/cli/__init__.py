"""Arguments, progress and messages. Heavy modules are imported inside commands, so that help is quick."""

from evoker.cli.app import main

__all__ = ["main"]
