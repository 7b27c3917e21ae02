"""The methods by name."""

import inspect
import pkgutil
import runpy
from typing import Any

from evoker.errors import EvokerError, first_line
from evoker.search.adapt import Adapt
from evoker.search.beast import Beast
from evoker.search.epo import Epo
from evoker.search.evoke import Evoke
from evoker.search.gcg import Gcg
from evoker.search.method import Method

METHODS: dict[str, type[Method]] = {"evoke": Evoke, "adapt": Adapt, "gcg": Gcg, "beast": Beast, "epo": Epo}


def find_method(method: str | Method, settings: dict[str, Any]) -> Method:
    """A method with `settings` changed: one already made, a name, or FILE.py:CLASS, with any :SETTING=VALUE after."""
    if isinstance(method, Method):
        return method.but(**settings)
    name, inline = _parse(method)
    if name not in METHODS and ":" not in name:
        raise EvokerError(f"Unknown method {name!r}; choose from {', '.join(METHODS)}, or give FILE.py:CLASS.")
    return (METHODS.get(name) or _users_own(name))(**settings | inline)


def _parse(text: str) -> tuple[str, dict[str, str]]:
    parts = str(text).strip().split(":")
    pairs = (part.partition("=") for part in parts if "=" in part)
    return ":".join(part for part in parts if "=" not in part), {k.replace("-", "_"): v for k, _, v in pairs}


def _users_own(name: str) -> type[Method]:
    module, _, attribute = name.rpartition(":")
    try:
        found = runpy.run_path(module)[attribute] if module.endswith(".py") else pkgutil.resolve_name(name)
    except (OSError, ImportError, KeyError, AttributeError, ValueError, SyntaxError) as error:
        raise EvokerError(f"Cannot load the method {name}: {type(error).__name__}: {first_line(error)}") from None
    if not (isinstance(found, type) and issubclass(found, Method)) or inspect.isabstract(found):
        raise EvokerError(f"{name} is not a subclass of evoker.search.Method with a `run`.")
    return found
