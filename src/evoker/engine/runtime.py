"""The owner of everything that is made for one loaded model, and is worth keeping between calls."""

import logging
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, TypeVar

import torch

from evoker.engine import compiling, hardware, self_checks
from evoker.engine.attention import explicit_attention
from evoker.engine.engine import Engine
from evoker.engine.head import summed_softmax
from evoker.engine.identity import Identity, probe
from evoker.engine.seeds import SeedBank, Seeds
from evoker.model import Ids, Model, Site, memory
from evoker.model.precision import DTYPES, is_16_bit
from evoker.model.snapshot import Snapshot
from evoker.model.stamp import checksums

T = TypeVar("T")

log = logging.getLogger("evoker")


class Runtime:
    """A model's identity, its engines with their casts and graphs, and its seeds. Use it inside `Model.in_use`.

    All of them belong to the model as it is at that call. Only a model that the user passed in can change, and the
    first use in each call looks for that in three ways. Its snapshot shows new weights, hooks and settings. Sums of
    its weights show edits through `.data`. One short pass shows state that lives elsewhere, such as a hook's own.
    """

    def __init__(self, model: Model) -> None:
        self._model: Model = weakref.proxy(model)  # so that dropping the model frees everything at once
        self._call = -1
        self._snapshot: Snapshot | None = None
        self._checksums: list[int] = []
        self._identity = Identity(self._model)
        self.pinned_dtype: str | None = None
        self._forget()

    @property
    def identity(self) -> Identity:
        self._catch_up()
        return self._identity

    @property
    def why_no_cast(self) -> str | None:
        """Why searches do not run on a bfloat16 copy. It is decided once, since that copy then takes memory itself."""
        return self.kept("why no cast", self._try_casting)

    @property
    def search_dtype(self) -> torch.dtype:
        if self.pinned_dtype in DTYPES and not self._model.exact:
            return DTYPES[self.pinned_dtype]
        return self._model.network.dtype if self.why_no_cast else torch.bfloat16

    def engine(self, purpose: Literal["search", "exact"]) -> Engine:
        """The exact one is in the model's own dtype. Where searches are too, there is only one."""
        self._catch_up()
        dtype = self.search_dtype if purpose == "search" else self._model.network.dtype
        if dtype not in self._engines:
            self._engines[dtype] = Engine(self._model, dtype)
        return self._engines[dtype]

    def seeds(self, lead: Ids, sites: tuple[Site, ...], blocks: int) -> Seeds:
        return self.seed_bank().seeds(lead, sites, blocks)

    def seed_bank(self) -> SeedBank:
        engine = self.engine("search")
        return self.kept(("seeds", engine.dtype), lambda: SeedBank(engine, self.identity.for_cache()))

    def kept(self, name: Hashable, make: Callable[[], T]) -> T:
        """Anything else that depends on the model alone."""
        self._catch_up()
        if name not in self._kept:
            self._kept[name] = make()
        return self._kept[name]

    @contextmanager
    def searching_in(self, dtype: str | None) -> Iterator[None]:
        """Keep to the dtype that a run's searches began with, whatever memory is free now."""
        before = self.pinned_dtype
        self.pinned_dtype = dtype
        try:
            yield
        finally:
            self.pinned_dtype = before

    def describe(self) -> dict[str, str | None]:
        """For each fast path, why it is off; None if it is on."""
        search, exact = self.engine("search"), self.engine("exact")
        why_no_graphs = hardware.why_no_graphs(self._model) or (search.graphs.failure if search.graphs else None)
        return {
            "prefix sharing": exact.why_no_sharing or search.why_no_sharing,
            "16-bit search": None if is_16_bit(search.dtype) else self.why_no_cast,
            "fused kernels": None if exact.fused_modules else "the model has no module that they replace",
            "graphs": why_no_graphs or (None if search.shares else "they need prefix sharing"),
            "compiling": compiling.why_off(self._model.device, [explicit_attention, summed_softmax]),
            "interventions": None if exact.reproduces_logits else "the model changes its logits after its output head",
        }

    def release(self) -> None:
        """Give back all the memory but the model's own. The next call makes what it needs again."""
        with self._model.lock:
            self._forget()
        memory.give_back()

    def _try_casting(self) -> str | None:
        if reason := hardware.why_not_bfloat16(self._model):
            return reason
        try:
            cast = Engine(self._model, torch.bfloat16)
            check = partial(self_checks.why_not_cast, self._model, cast.network)
            reason = self.identity.remembered("why not bfloat16", check)
        except (RuntimeError, MemoryError) as error:
            if not memory.is_out_of_memory(error):
                raise
            reason = "there was no room for a second copy of the weights"
        if reason:
            log.info("Searching in %s, since %s.", self._model.dtype, reason)
        else:
            self._engines[torch.bfloat16] = cast
        return reason

    def _forget(self) -> None:
        self._engines: dict[torch.dtype, Engine] = {}
        self._kept: dict[Hashable, Any] = {}

    def _catch_up(self) -> None:
        model = self._model
        if self._call == model.calls and self._snapshot is model.snapshot:
            return
        if model.is_passed_in:
            self._follow_changes()
        self._snapshot = model.snapshot
        self._call = model.calls
        for engine in self._engines.values():
            engine.begin_call()

    def _follow_changes(self) -> None:
        model = self._model
        probed = probe(model)
        sums = checksums(model.network.module)
        is_same = self._snapshot is model.snapshot and sums == self._checksums
        if not is_same or not torch.equal(probed, self._identity.probed):
            self._forget()
            self._identity = Identity(model, probed)
            self._checksums = sums


def runtime_of(model: Model) -> Runtime:
    with model.lock:
        if model.runtime is None:
            model.runtime = Runtime(model)
        return model.runtime
