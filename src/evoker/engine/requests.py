"""What a search can ask of the engine. Requests of one type with equal `key` are served in the same passes."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Hashable, Iterable, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, Self, TypeVar

import torch
from torch import Tensor

from evoker.engine.passes import Engine

T = TypeVar("T")


class Request(ABC):
    @property
    @abstractmethod
    def key(self) -> Hashable: ...

    @classmethod
    @abstractmethod
    def serve(cls, engine: Engine, requests: Sequence[Self]) -> Sequence[Any]:
        """One reply for each request."""


Steps = Generator[Request, Any, T]  # a computation that pauses for the engine


def ask(request: Request) -> Steps[Any]:
    return (yield request)


def joined(lists: Iterable[Iterable[T]]) -> list[T]:
    return list(chain.from_iterable(lists))


def sized(sizes: Iterable[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


def spans(groups: Iterable[Any]) -> list[slice]:
    """Where each group lies once they are `joined`."""
    return sized(map(len, groups))


def ban(scores: Tensor, banned: Tensor) -> Tensor:
    return scores.index_fill_(1, banned.to(scores.device), -torch.inf)
