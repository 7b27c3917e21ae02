"""Names for the tensors inside a transformer."""

import re
from dataclasses import dataclass

from evoker.errors import EvokerError

# Each kind of site, with the TransformerLens hook that it equals.
HOOKS = {
    "resid_pre": "hook_resid_pre",
    "attn_z": "attn.hook_z",
    "attn_out": "hook_attn_out",
    "resid_mid": "hook_resid_mid",
    "mlp_norm": "ln2.hook_normalized",
    "mlp_in": "mlp.hook_in",
    "neurons": "mlp.hook_post",
    "mlp_out": "hook_mlp_out",
    "resid_post": "hook_resid_post",
}
_KINDS = {hook: kind for kind, hook in HOOKS.items()} | {kind: kind for kind in HOOKS} | {"hook_z": "attn_z"}


@dataclass(frozen=True)
class Site:
    """A kind from `HOOKS` in a layer, or the "input" or "output" of the module at `path`."""

    kind: str
    layer: int | None = None
    path: str | None = None

    @classmethod
    def parse(cls, name: str, layer: int | None = None) -> "Site":
        """Read a kind, a TransformerLens hook name, or a module path with an optional `.input`."""
        if name in ("embedding", "hook_embed"):
            return EMBEDDING
        if hook := re.fullmatch(r"blocks\.(\d+)\.(.*hook_.*)", name):
            if hook[2] not in _KINDS:
                raise EvokerError(f"The site {name} is not supported; the hooks are {', '.join(HOOKS.values())}.")
            return cls(_KINDS[hook[2]], int(hook[1]))
        if name in _KINDS:
            if layer is None:
                raise EvokerError(f"The site {name} needs a layer (--layer).")
            return cls(_KINDS[name], layer)
        path, _, side = name.rpartition(".")
        return cls(side, path=path) if side in ("input", "output") else cls("output", path=name)

    def __str__(self) -> str:
        if self == EMBEDDING:
            return "hook_embed"
        return f"{self.path}.{self.kind}" if self.path else f"blocks.{self.layer}.{HOOKS.get(self.kind, self.kind)}"


FINAL = Site("final")  # what the output head reads
EMBEDDING = Site("embedding")
