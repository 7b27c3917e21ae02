"""Neuronpedia's names for things: `MODEL/SOURCE`, with or without a latent, alone or in a URL."""

import re
from pathlib import Path
from typing import NamedTuple

_ADDRESS = re.compile(
    r"(?:(?:https?://)?(?:www\.)?neuronpedia\.org/(?:api/feature/)?)?"
    r"(?P<id>\w[\w.-]*/(?:\d|e-)[\w.-]*)(?:/(?P<latent>\d{1,12}))?/?(?:[?#].*)?",
    re.ASCII | re.IGNORECASE,
)


class Address(NamedTuple):
    id: str
    latent: int | None


def parse_address(text: str) -> Address | None:
    """A file or folder of the same name comes first."""
    match = _ADDRESS.fullmatch(text.strip())
    if not match or ("neuronpedia.org" not in text.lower() and Path(text).exists()):
        return None
    return Address(match["id"], int(match["latent"]) if match["latent"] else None)


def page_url(source: str, latent: int) -> str:
    return f"https://www.neuronpedia.org/{source}/{latent}"
