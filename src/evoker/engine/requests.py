"""What a search can ask of the engine."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Hashable, Iterable, Mapping, Sequence, Sized
from itertools import accumulate, chain, pairwise
from typing import Any, Generic, Self, TypeVar

import torch
from torch import Tensor

from evoker.engine.engine import Engine

T = TypeVar("T")
Reply = TypeVar("Reply")

Steps = Generator["Request[Any]", Any, T]  # a computation that pauses for the engine


class Request(ABC, Generic[Reply]):
    """`reply = yield from request` pauses a search until the engine has served it."""

    @property
    @abstractmethod
    def key(self) -> Hashable:
        """Requests of one type with equal keys are served in the same passes."""

    @classmethod
    @abstractmethod
    def serve(cls, engine: Engine, requests: Sequence[Self]) -> Sequence[Reply]:
        """One reply for each request."""

    def __iter__(self) -> Steps[Reply]:
        return (yield self)


def joined(lists: Iterable[Iterable[T]]) -> list[T]:
    return list(chain.from_iterable(lists))


def slices(sizes: Iterable[int]) -> list[slice]:
    """Consecutive slices of these sizes."""
    return [slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


def spans(groups: Iterable[Sized]) -> list[slice]:
    """Where each group lies once they are `joined`."""
    return slices(map(len, groups))


def by_request(replies: Mapping[int, T], groups: Iterable[Sized]) -> list[list[T]]:
    """Each group's own replies, which are numbered as the groups' members are once `joined`."""
    return [[replies[i] for i in range(span.start, span.stop)] for span in spans(groups)]


def ban(scores: Tensor, banned: Tensor) -> Tensor:
    return scores.index_fill_(1, banned.to(scores.device), -torch.inf)
