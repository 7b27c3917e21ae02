"""The output head, which costs as much as five of GPT-2's layers: in chunks, or only in part."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from evoker.engine.compiling import Compiled
from evoker.engine.matmul import linear
from evoker.model.network import Network
from evoker.model.precision import is_16_bit, sharp_logits

_COMMON = 2048  # tokens that stand in for the vocabulary in a bound


class Head:
    """`uncast` is the float32 weight, where the network is a 16-bit copy."""

    def __init__(self, network: Network, uncast: Tensor | None = None) -> None:
        config = network.config
        self.cap = network.logit_cap
        self.scale: float = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        # A soft cap keeps logits small. Without one, an offset common to all tokens would blur them in 16 bits.
        self._blurs = is_16_bit(network.dtype) and not self.cap
        if self._blurs and uncast is not None:
            network.head.weight = nn.Parameter(_centred(uncast, network.dtype), requires_grad=False)
            self._blurs = False
        self.weight: Tensor = network.head.weight
        self.bias: Tensor | None = network.head.bias
        self._product = sharp_logits if self._blurs else linear
        self.forward = partial(self._product, weight=self.weight, bias=self.bias)  # stands in for the module's own
        self._mass = torch.zeros(len(self.weight), device=self.weight.device)

    def logits(self, hidden: Tensor, tokens: Tensor | slice = slice(None)) -> Tensor:
        return _shaped(self._raw(hidden, tokens), self.scale, self.cap)

    def probabilities(self, hidden: Tensor) -> Tensor:
        return self.logits(hidden).softmax(-1)

    def log_probs(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """Of each row's own token: [rows, width], [rows] -> [rows]. It has a gradient."""
        logits = self.logits(hidden)
        targets = targets.to(logits.device)
        if is_16_bit(self.weight.dtype):  # rounding a likely token's logit would hide a search's small gains
            logits.scatter_(1, targets[:, None], self.chosen_logits(hidden, targets[:, None], in_float32=True))
        return -F.cross_entropy(logits, targets, reduction="none").to(hidden.device)

    def mean_probabilities(self, hidden: Tensor, rows: int) -> Tensor:
        """[latents, prompts, width] -> [latents, vocabulary], with about `rows` rows of logits at a time."""
        parts = hidden.split(max(1, rows // len(hidden)), 1)
        total = summed_softmax(self._raw(parts[0]), self.scale, self.cap)
        for part in parts[1:]:
            total += summed_softmax(self._raw(part), self.scale, self.cap)
        return total.div_(hidden.shape[1])

    def chosen_logits(self, hidden: Tensor, tokens: Tensor, in_float32: bool = False) -> Tensor:
        """Logits of each row's own few tokens: [rows, width], [rows, k] -> [rows, k]."""
        return self.pooled_logits(hidden[:, None], tokens, in_float32)[:, 0]

    def pooled_logits(self, hidden: Tensor, pools: Tensor, in_float32: bool = False) -> Tensor:
        """Logits of the tokens that a group of rows shares: [groups, rows, width], [groups, k] -> [groups, rows, k]."""
        pools = pools.to(self.weight.device)
        weights = F.embedding(pools, self.weight)
        if self._blurs or in_float32:
            weights = weights.float()
        raw = hidden.to(weights) @ weights.mT
        return _shaped(raw if self.bias is None else raw + self.bias[pools][:, None], self.scale, self.cap)

    def note_common(self, top: torch.return_types.topk) -> None:
        """Learn from top log-probabilities which tokens are common. This tightens bounds and nothing else."""
        self._mass.index_add_(0, top.indices.flatten(), top.values.exp().flatten())

    def forget_common(self) -> None:
        """So that not even the rounding of one call depends on those before it."""
        self._mass.zero_()

    def nll_bound(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """A lower bound on -log p(target): a sum over common tokens is less than one over all."""
        common = self._mass.topk(min(_COMMON, len(self._mass)), sorted=False).indices
        log_total = self.logits(hidden, common).logsumexp(-1)
        return (log_total - self.chosen_logits(hidden, targets[:, None])[:, 0]).relu()

    def _raw(self, hidden: Tensor, tokens: Tensor | slice = slice(None)) -> Tensor:
        bias = None if self.bias is None else self.bias[tokens]
        return self._product(hidden.to(self.weight), self.weight[tokens], bias)


def _centred(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """The head less its mean row, which leaves the softmax as it is."""
    mean = weight.mean(0)
    centred = torch.empty_like(weight, dtype=dtype)
    for rows, target in zip(weight.split(4096), centred.split(4096), strict=True):
        torch.sub(rows, mean, out=target)
    return centred


def _shaped(raw: Tensor, scale: float, cap: float | None) -> Tensor:
    logits = raw.float()
    if cap:
        squashed = logits.mul_(scale / cap).tanh_()
        return squashed * cap if squashed.requires_grad else squashed.mul_(cap)  # tanh's gradient needs its output
    return logits if scale == 1 else logits.mul_(scale)


@Compiled
def summed_softmax(raw: Tensor, scale: float, cap: float | None) -> Tensor:
    logits = _shaped(raw, scale, cap)
    probabilities = torch.softmax(logits, -1, out=logits) if logits.is_cpu else logits.softmax(-1)
    return probabilities.sum(1)
