"""Importing torch and transformers in less time. It affects the whole process, so only the command line does it."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from evoker.patching import replaced

# transformers imports these wherever they are installed, for object detection and assisted generation.
_UNUSED = ("scipy", "sklearn")
_SCAN = "create_import_structure_from_path"


def import_libraries() -> None:
    if "transformers" in sys.modules:
        return
    with _uncollected():
        with _hidden(_UNUSED):
            _import_transformers()
            import_module("transformers.modeling_utils")
        import_module("evoker.report.views")


@contextmanager
def _uncollected() -> Iterator[None]:
    """Imports make a million objects that stay. The collector would walk them again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _hidden(packages: tuple[str, ...]) -> Iterator[None]:
    """As if they were not installed, which is what None in `sys.modules` means."""
    absent: dict[str, Any] = {name: None for name in packages if name not in sys.modules}
    sys.modules.update(absent)
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


def _import_transformers() -> None:
    """It reads all its models' files twice, since it asks its own cache for their folder by two names."""
    utilities = import_module("transformers.utils.import_utils")
    if scan := getattr(utilities, _SCAN, None):
        with replaced(utilities, **{_SCAN: _by_folder(scan)}):
            import_module("transformers.models")


def _by_folder(scan: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda path: scan(Path(path).parent if Path(path).is_file() else path)
