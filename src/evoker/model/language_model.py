"""A model with its tokeniser, and the plain forward pass behind every reported number."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evoker.errors import EvokerError
from evoker.model import memory, precision
from evoker.model.hooks import capture
from evoker.model.network import Network
from evoker.model.sites import Site
from evoker.model.snapshot import Snapshot
from evoker.model.stamp import stamp
from evoker.model.tokens import Ids, Tokens

Reload = Callable[[str], Any]  # loads the same model again, in the dtype that it is given
Reader = Callable[[Ids | NDArray[Any], Sequence[Site]], list[Tensor] | None]  # None if it could not


class Model:
    """One that Evoker loaded has a `reload`. One that was passed in has none, and may change between calls.

    `exact` says that the user chose the dtype, so searches keep to it too.
    """

    def __init__(self, module: Any, tokenizer: Any, name: str, exact: bool, reload: Reload | None = None) -> None:
        self.name = name
        self.exact = exact
        self.allows_pickle = False
        self.lock = threading.RLock()
        self.calls = 0
        self.runtime: Any = None  # see `engine.runtime_of`
        self.read_elsewhere: Reader | None = None  # serves `read` while the weights are off the GPU
        self._module = module
        self._reload = reload
        self._depth = 0
        self.snapshot = Snapshot(module, stamp(module))
        self.tokens = Tokens(tokenizer, len(self.network.embedding.weight))
        self._default_dtype = self.dtype

    @property
    def is_passed_in(self) -> bool:
        return self._reload is None

    @property
    def network(self) -> Network:
        return self.snapshot.network

    @property
    def device(self) -> torch.device:
        return self.network.device

    @property
    def dtype(self) -> str:
        return precision.name_of(self.network.dtype)

    @property
    def width(self) -> int:
        return self.network.config.hidden_size

    @property
    def window(self) -> int:
        return getattr(self.network.config, "max_position_embeddings", None) or 2**20

    @property
    def unembedding(self) -> Tensor:
        return self.network.head.weight

    @property
    def end_tokens(self) -> set[int]:
        """The tokens that end a reply: those at which `generate` stops, or else the tokeniser's."""
        ends = getattr(getattr(self.network.module, "generation_config", None), "eos_token_id", None)
        ends = self.tokens.tokenizer.eos_token_id if ends is None else ends
        return set(ends) if isinstance(ends, list | tuple) else {ends} - {None}

    @contextmanager
    def in_use(self, dtype: str | None = None) -> Iterator[None]:
        """One call: other threads wait, and the snapshot is of the model as it is now.

        `dtype` is that of a run being resumed. A model that Evoker loaded is loaded again in it, if it has to be.
        """
        with self.lock, torch.inference_mode(False):
            outer = self.snapshot if self._depth and self.is_passed_in else None
            if self._reload:
                self._settle(self._reload, dtype)
            else:
                self._follow_user()
            self.calls += 1
            self._depth += 1
            try:
                with torch.autocast(self.device.type, enabled=False):
                    yield
            finally:
                self._depth -= 1
                self.snapshot = outer or self.snapshot

    @contextmanager
    def parked(self) -> Iterator[None]:
        """Keep a model that Evoker loaded off its GPU, while workers need the room."""
        device = self.device
        if self.is_passed_in or device.type == "cpu" or self.network.is_spread_or_quantised:
            yield
            return
        self._adopt(lambda: self._module.to("cpu"))
        try:
            yield
        finally:
            self._adopt(lambda: self._module.to(device))

    def check_unedited(self) -> None:
        if self.snapshot.is_edited:
            raise EvokerError(
                f"The weights of {self.name} were edited during this call, so its results would be mixed."
            )

    def check_fits(self, length: int, what: str) -> None:
        if length > self.window:
            raise EvokerError(f"{what} needs {length:,} tokens, but {self.name} reads at most {self.window:,}.")

    def check_finite(self, values: Tensor) -> Tensor:
        if not values.isfinite().all():
            raise EvokerError(f"{self.name} gave NaN or infinity in {self.dtype}; try the dtype bfloat16 or float32.")
        return values

    def read(self, ids: Ids | NDArray[Any], sites: Sequence[Site]) -> list[Tensor]:
        """Each site's tensor, [tokens, width], from a pass over one row or several that stops at the last site."""
        with self._plain_pass():
            if self.read_elsewhere and (hidden := self.read_elsewhere(ids, sites)):
                return hidden
            return [self.check_finite(x) for x in self.network.read(sites, self._rows(ids))]

    def read_each(self, prompts: Sequence[Ids], site: Site) -> list[Tensor]:
        """`read` for several prompts. They are not padded for a user's hook, which may take `[:, -1]` for the end."""
        with self._plain_pass():
            if self.snapshot.user_code:
                return [self.read(prompt, [site])[0] for prompt in prompts]
            longest = max(map(len, prompts))
            rows = np.array([(*prompt, *[0] * (longest - len(prompt))) for prompt in prompts])
            hidden = self.read(rows, [site])[0].unflatten(0, rows.shape)
            return [x[: len(prompt)] for x, prompt in zip(hidden, prompts, strict=True)]

    def forward(self, ids: Ids | NDArray[Any], sites: Sequence[Site] = ()) -> tuple[list[Tensor], Tensor]:
        """Each site's tensor and the log-probabilities after each token, from a whole pass over one row or several."""
        outputs: list[Any] = []
        with self._plain_pass():
            rows = self._rows(ids)
            points = [self.network.hook_point(site) for site in sites]
            hidden = capture(lambda: outputs.append(self.network(input_ids=rows)), points, rows.shape, stop=False)
            log_probs = outputs[0].logits.flatten(0, 1).float().log_softmax(-1).to(self.device)
            self.check_finite(log_probs.amax(-1))  # a token that is ruled out is at -inf, rightly
            return [self.check_finite(x).to(self.device) for x in hidden], log_probs

    @contextmanager
    def _plain_pass(self) -> Iterator[None]:
        """Part of the call under way, or else a call by itself."""
        with self.lock, nullcontext() if self._depth else self.in_use(), torch.no_grad():
            yield

    def _follow_user(self) -> None:
        now = stamp(self._module)
        if now != self.snapshot.stamp:
            self.snapshot = Snapshot(self._module, now)
        rows = len(self.network.embedding.weight)
        if rows != self.tokens.rows:
            self.tokens = Tokens(self.tokens.tokenizer, rows)

    def _settle(self, reload: Reload, dtype: str | None) -> None:
        """Be in `dtype`, unless the user chose another. By default, be as loaded or as the call around this one is."""
        wanted = dtype or (self.dtype if self._depth else self._default_dtype)
        was_cut_short = self.device.type == "meta"
        if self.exact or (wanted == self.dtype and not was_cut_short):
            return
        if not self.network.is_spread_or_quantised:
            self._module = self._module.to("meta")  # two copies may not fit
        self._adopt(lambda: reload(wanted))

    def _adopt(self, make: Callable[[], Any]) -> None:
        """Let go of everything that holds the old weights, and then take the new ones."""
        self.runtime = None
        self.snapshot = Snapshot(self._module, [])
        memory.give_back()
        self._module = make()
        self.snapshot = Snapshot(self._module, [])
        memory.give_back()

    def _rows(self, ids: Ids | NDArray[Any]) -> Tensor:
        return torch.atleast_2d(torch.tensor(ids, device=self.device))
