"""The map from site to module."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from evoker.errors import EvokerError
from evoker.model import internals
from evoker.model.hooks import HookPoint, capture
from evoker.model.inner_sites import Places, find_inner_sites
from evoker.model.mirror import mirror
from evoker.model.offload import keep_loaded
from evoker.model.sites import EMBEDDING, FINAL, HOOKS, Site

# Every block of these mixes tokens by attention alone, and is tested with the engine's shortcuts.
TESTED_FAMILIES = ("gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text")
_OUTPUTS = ("attn_out", "mlp_out", "resid_post")  # the other kinds are a module's input
_RESIDUAL = ("resid_pre", "resid_post")
_ATTENTION_INPUTS = ("attn.c_attn", "attention.query_key_value", *(f"self_attn.{x}_proj" for x in "qkv"))
_PROBE_TOKENS = 5


class Network:
    """A mirror of a transformers model. One made from another network has its weights in `dtype`, and its sites."""

    def __init__(self, original: Any, dtype: torch.dtype | None = None) -> None:
        self._parent: Network | None = original if isinstance(original, Network) else None
        self._inner: dict[int, Places] = {}
        self.module: Any = mirror(self._parent.module if self._parent else original, dtype)
        self.config = self.module.config.get_text_config()
        self.blocks = _find_blocks(self.module)
        self.embedding = self.module.get_input_embeddings()
        self.head = self.module.get_output_embeddings()
        for table in (self.embedding, self.head):  # searches read these weights themselves
            keep_loaded(table)
        self.device: torch.device = self.embedding.weight.device
        self.dtype: torch.dtype = self.embedding.weight.dtype
        self.logit_cap: float | None = getattr(self.config, "final_logit_softcapping", None)
        self.is_tested_family = self.config.model_type in TESTED_FAMILIES

    def __call__(self, attention: str = "eager", **inputs: Any) -> Any:
        """Eager attention is the one implementation that has every model's soft caps and sinks."""
        internals.set_attention(self.config, attention)
        return self.module(**{"use_cache": False, "return_dict": True} | inputs)

    def read(self, sites: Sequence[Site], input_ids: Tensor, **inputs: Any) -> list[Tensor]:
        """Each site's tensor, [tokens, width], from a pass that stops at the last of them."""
        points = [self.hook_point(site) for site in sites]
        hidden = capture(partial(self, input_ids=input_ids, **inputs), points, input_ids.shape)
        return [x.to(self.device) for x in hidden]

    def hook_point(self, site: Site) -> HookPoint:
        name = str(site)
        if site == FINAL:
            return HookPoint(self.head, "input", name=name)
        if site == EMBEDDING:
            return HookPoint(self.embedding, "output", name=name)
        if site.path:
            return HookPoint(self._module_at(site.path), "input" if site.kind == "input" else "output", name=name)
        module = self._module_of(site)
        return HookPoint(
            module,
            "output" if site.kind in _OUTPUTS else "input",
            derive=partial(_normalise_like, module) if site.kind == "mlp_norm" else None,
            stream=getattr(self.config, "altup_active_idx", None) if site.kind in _RESIDUAL else None,
            in_place=site.kind == "resid_mid",
            name=name,
        )

    def named(self, site: Site) -> Site:
        """A module path as the kind of site that it is, if it is one. The engine skips more work for those."""
        if not site.path:
            return site
        layer = self.layer_of(site)
        kinds = HOOKS if self.is_tested_family else (*_RESIDUAL, "mlp_in", "neurons")
        for candidate in [EMBEDDING] if layer is None else [Site(kind, layer) for kind in kinds]:
            with suppress(EvokerError):
                if self.hook_point(candidate) == self.hook_point(site):
                    return candidate
        return site

    @property
    def has_layer_norm(self) -> bool:
        """LayerNorm ignores the mean of the residual stream, and RMSNorm does not."""
        return any(isinstance(part, nn.LayerNorm) for part in self.blocks[0].children())

    @property
    def is_spread_or_quantised(self) -> bool:
        devices = {weight.device for weight in self.module.parameters()}
        return getattr(self.module, "is_quantized", False) or len(devices) > 1

    def value_bias(self, layer: int) -> Tensor:
        """The part of attention's z that is the same for every input, the norm's bias included."""
        if self.config.model_type != "gpt2":
            raise EvokerError(f"Evoker cannot reproduce fold_value_biases on {self.config.model_type} models.")
        block: Any = self.blocks[layer]
        nothing = torch.zeros(1, self.config.hidden_size, dtype=self.dtype, device=self.device)
        return block.attn.c_attn(block.ln_1(nothing))[0].chunk(3)[2]

    def attention_inputs(self, layer: int) -> list[nn.Module]:
        """The projections to a block's queries, keys and values, in a tested family."""
        found = (_child(self.blocks[layer], path) for path in _ATTENTION_INPUTS)
        return [module for module in found if module is not None]

    def layer_of(self, site: Site) -> int | None:
        """The block that holds a site, if one does."""
        if not site.path:
            return site.layer
        module = self._module_at(site.path)
        return next((i for i, block in enumerate(self.blocks) if module in block.modules()), None)

    def neuron_outputs(self, layer: int, neurons: Tensor) -> Tensor:
        """What each neuron adds to the residual stream, up to a positive factor."""
        down = self._module_of(Site("neurons", layer))
        weight = next(down.parameters())
        width = self.inner_sites(layer)["neurons"].input_width
        one_hot = torch.zeros(len(neurons), width, dtype=self.dtype).scatter_(1, neurons[:, None], 1)
        one_hot = one_hot.to(self.device if weight.is_meta else weight.device)
        # Calling the modules also serves transposed and quantised weights. A large input drowns the bias's rounding.
        written = down(1024 * one_hot) - down(0 * one_hot[:1])
        if norm := self.inner_sites(layer).get("norm_after_mlp"):
            return _child(self.blocks[layer], norm.path)(written)
        return written

    def inner_sites(self, layer: int) -> Places:
        if self._parent:
            return self._parent.inner_sites(layer)
        if layer not in self._inner:
            bare = mirror(self.module, user_hooks=False)  # with a hook's addition, a block's parts would not add up
            internals.set_attention(bare.config.get_text_config(), "eager")
            blocks = _find_blocks(bare)
            for earlier in blocks[: layer if self.is_tested_family else 0]:  # any input shows a block's structure
                earlier.forward = _skipped
            ids = torch.arange(_PROBE_TOKENS, device=self.device)[None] + len(self.embedding.weight) // 2
            forward = partial(bare, input_ids=ids, use_cache=False)
            eps = max(torch.finfo(self.dtype).eps, 1e-6)
            self._inner[layer] = find_inner_sites(blocks[layer], forward, _PROBE_TOKENS, eps)
        return self._inner[layer]

    def _module_at(self, path: str) -> Any:
        # A path may start at a PeftModel, at the top, at the base model, or at a multimodal model's text part.
        base = self.module.base_model
        plain = path.removeprefix("base_model.model.")
        text_path = plain.removeprefix("model.").removeprefix("language_model.")
        for root, inside in ((self.module, plain), (base, plain), (getattr(base, "language_model", None), text_path)):
            if (found := _child(root, inside)) is not None:
                return found
        raise EvokerError(f"The model has no module {path!r}. A site is a module path or one of {', '.join(HOOKS)}.")

    def _module_of(self, site: Site) -> Any:
        if site.layer is None or not 0 <= site.layer < len(self.blocks):
            raise EvokerError(f"Layer {site.layer} is out of range: the model has layers 0-{len(self.blocks) - 1}.")
        block = self.blocks[site.layer]
        if site.kind in _RESIDUAL:
            return block
        places = self.inner_sites(site.layer)
        if site.kind not in places:
            existing = ", ".join(kind for kind in HOOKS if kind in places or kind in _RESIDUAL)
            raise EvokerError(
                f"Layer {site.layer} of this {self.config.model_type} model has no known site {site.kind}. "
                f"It has {existing}, and any module path."
            )
        return _child(block, places[site.kind].path)


def _find_blocks(model: Any) -> nn.ModuleList:
    config = model.config.get_text_config()
    for path, part in model.named_modules():
        is_text = "vision" not in path and "audio" not in path
        if is_text and isinstance(part, nn.ModuleList) and len(part) == config.num_hidden_layers:
            return part
    raise EvokerError(f"Cannot find a list of {config.num_hidden_layers} layers in this {config.model_type} model.")


def _skipped(hidden_states: Tensor, *_args: Any, **_kwargs: Any) -> Tensor:
    return hidden_states


def _child(root: Any, path: str) -> Any:
    found = reduce(lambda parent, name: getattr(parent, name, None), path.split("."), root)
    return found if isinstance(found, nn.Module) else None


def _normalise_like(norm: Any, x: Tensor) -> Tensor:
    """What a LayerNorm or RMSNorm makes of `x` before its gain and bias."""
    normalise = F.layer_norm if isinstance(norm, nn.LayerNorm) else F.rms_norm
    return normalise(x.float(), x.shape[-1:], eps=getattr(norm, "eps", None) or norm.variance_epsilon)
