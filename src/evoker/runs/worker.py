"""One Ray worker, and the parcel that it starts from."""

import io
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from ray import cloudpickle

from evoker.errors import EvokerError
from evoker.latents import Dictionary
from evoker.model import Model, load_model
from evoker.runs.work import Work


@dataclass(frozen=True)
class Parcel:
    """A work with its SAEs but not its model, which each worker loads by name."""

    work: bytes
    sources: list[dict[str, Any]]
    model: str
    tokenizer: Any
    dtype: str
    exact: bool
    fingerprint: str

    @classmethod
    def pack(cls, work: Work[Any]) -> "Parcel":
        sources: list[Dictionary] = []

        class Packer(cloudpickle.Pickler):
            def persistent_id(self, value: object) -> int | None:
                if isinstance(value, Dictionary) and value not in sources:
                    sources.append(value)
                return sources.index(value) if isinstance(value, Dictionary) else None

        Packer(buffer := io.BytesIO()).dump(work)
        model = work.sources[0].model
        if not model.network.module.config.name_or_path:
            raise EvokerError("Workers load the model by name, and this one has none; save it and give its folder.")
        name = str(Path(model.name).absolute()) if Path(model.name).is_dir() else model.name
        about = model.tokens.tokenizer, model.dtype, model.exact, model.fingerprint()
        return cls(buffer.getvalue(), list(map(_detached, sources)), name, *about)

    def unpack(self, device: str) -> Work[Any]:
        model = self._load(device)
        own = [Dictionary(**fields, model=model) for fields in self.sources]
        own = [replace(source, encoder=source.encoder.to(model.device)) for source in own]

        class Unpacker(pickle.Unpickler):  # of what the process that started this worker packed
            def persistent_load(self, number: int) -> Dictionary:
                return own[number]

        return Unpacker(io.BytesIO(self.work)).load()

    def _load(self, device: str) -> Model:
        model = load_model(self.model, self.tokenizer, device, self.dtype)
        if model.fingerprint() != self.fingerprint:
            raise EvokerError(f"A worker's copy of {self.model} differs from this one; save it and give its folder.")
        model.exact = self.exact
        return model


class Worker:
    def __init__(self, parcel: Parcel, device: str, threads: int) -> None:
        self._parcel, self._device = parcel, device
        torch.set_num_threads(threads)

    @cached_property
    def _work(self) -> Work[Any]:
        return self._parcel.unpack(self._device)

    def compute(self, todo: Sequence[int]) -> list[Any] | EvokerError:
        """With nothing to do it only loads the model. Ray would wrap a raised error in a traceback."""
        try:
            work = self._work
            return list(work.compute(todo)) if todo else []
        except EvokerError as error:
            return error


def _detached(source: Dictionary) -> dict[str, Any]:
    decoder = None if source.decoder is None else source.decoder.cpu()
    portable = replace(source, examples=(), encoder=source.encoder.to("cpu"), decoder=decoder)
    return {name: value for name, value in vars(portable).items() if name != "model"}
