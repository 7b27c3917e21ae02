"""The methods by name."""

from typing import Any

from evoker.errors import EvokerError
from evoker.search.adapt import Adapt
from evoker.search.beast import Beast
from evoker.search.epo import Epo
from evoker.search.evoke import Evoke
from evoker.search.gcg import Gcg
from evoker.search.method import Method

METHODS: dict[str, type[Method]] = {"evoke": Evoke, "adapt": Adapt, "gcg": Gcg, "beast": Beast, "epo": Epo}


def find_method(method: str | Method, settings: dict[str, Any]) -> Method:
    """A method by name, or one already made, with `settings` changed."""
    if isinstance(method, Method):
        return method.but(**settings)
    if method not in METHODS:
        raise EvokerError(f"Unknown method {method!r}; choose from {', '.join(METHODS)}.")
    return METHODS[method](**settings)
