"""From a site's tensor to activations."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

Index = int | list[int] | slice


@dataclass(frozen=True, eq=False)
class Encoder:
    """Every supported SAE, in one form: prepare the input, take an affine map, then gate it."""

    weight: Tensor | None  # [latents, width]; None reads coordinates, as for neurons
    bias: Tensor  # [latents], with any subtracted b_dec folded in
    threshold: Tensor | None = None  # [latents]; None leaves the value as it is, negative or not
    k: int | None = None  # a latent must also be among its token's k largest
    centre: bool = False
    normalise: Literal["none", "constant_norm_rescale", "layer_norm"] = "none"

    def __len__(self) -> int:
        return len(self.bias)

    @property
    def width(self) -> int:
        return len(self) if self.weight is None else self.weight.shape[1]

    def to(self, device: torch.device | str) -> "Encoder":
        tensors = {name: x for name, x in vars(self).items() if isinstance(x, Tensor)}
        return replace(self, **{name: x.detach().to(device, torch.float32) for name, x in tensors.items()})  # type: ignore[arg-type]

    def pre_activation(self, x: Tensor, index: Index) -> Tensor:
        x = x.to(self.bias.device)
        if self.weight is None:
            return x[..., index].float()
        return self._prepare(x.float()) @ self.weight[index].t() + self.bias[index]

    def activation(self, x: Tensor, index: Index) -> Tensor:
        if self.k is None:
            pre = self.pre_activation(x, index)
            return pre if self.threshold is None else pre.relu() * (pre > self.threshold[index])
        pre = self.pre_activation(x, slice(None))
        top = pre.topk(self.k)
        return torch.zeros_like(pre).scatter(-1, top.indices, top.values.relu())[..., index]

    def _prepare(self, x: Tensor) -> Tensor:
        if self.centre or self.normalise == "layer_norm":
            x = x - x.mean(-1, keepdim=True)
        if self.normalise == "layer_norm":
            return x / (x.std(-1, keepdim=True) + 1e-5)
        if self.normalise == "constant_norm_rescale":
            return torch.nn.functional.normalize(x, dim=-1) * x.shape[-1] ** 0.5
        return x
