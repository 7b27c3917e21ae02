"""Published SAEs, by their names in SAELens's directory or on Neuronpedia."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

from evoker.errors import EvokerError
from evoker.latents import saelens
from evoker.latents.checkpoint import Checkpoint, unsupported

# By the name of SAELens's loader.
_PICKLED = ("connor_rob_hook_z", "deepseek_r1", "dictionary_learning_1", "goodfire", "qwen_scope")
_REFUSED = {
    "temporal": "the architecture temporal",
    "befond": "the architecture befond",
    "mntss_clt_layer_transcoder": "cross-layer transcoders",
}
_MODELS = {"gemma-scope-9b-it-res": "gemma-2-9b-it"}  # where the directory is wrong
# What a name says of the site, the first match counting. A loaded SAE's own config has the last word.
_SITE_WORDS = {
    "embedding": r"embedding/",
    "mlp_norm": r"gemma-scope-\d+b-pt-transcoders",
    "mlp_in": r"transcoders|mlp\.hook_in",
    "resid_pre": r"hook_resid_pre",
    "resid_mid": r"hook_resid_mid",
    "attn_z": r"hook_z|gemma-scope.*-att\b",
    "attn_out": r"hook_attn_out|llama_scope_lxa",
    "mlp_out": r"hook_mlp_out|gemma-scope.*-mlp\b|llama_scope_lxm",
    "resid_post": r"resid_post|-res\b|llama_scope_(lxr|r1)|qwen-scope|goodfire",
}


@dataclass(frozen=True)
class Release:
    """What can be told of a release without downloading it."""

    name: str
    model: str
    sites: dict[str, str | None]  # the kind of site of each SAE id
    pickled: bool
    refusal: str | None

    @property
    def kinds(self) -> list[str]:
        return list(dict.fromkeys(filter(None, self.sites.values())))


def survey() -> list[Release]:
    return [describe(name) for name in saelens.directory()]


def describe(name: str) -> Release:
    entry = _entry(name)
    sites = {sae_id: _site(f"{name} {sae_id}") for sae_id in entry.saes_map}
    refusal = _REFUSED.get(entry.conversion_func)
    return Release(
        name, saelens.hub_id(_MODELS.get(name, entry.model)), sites, entry.conversion_func in _PICKLED, refusal
    )


def read(name: str, sae_id: str, allow_pickle: bool) -> Checkpoint:
    """`name` is a release, or a repository on the hub in SAELens's layout with `sae_id` its folder."""
    if "/" in name:
        listed = [(r, i) for r, i, file in _files() if file == (name, sae_id)]
        return read(*listed[0], allow_pickle) if listed else saelens.read_release(name, sae_id)
    release = describe(name)
    if sae_id not in release.sites:
        hint = _closest(sae_id, release.sites)
        raise EvokerError(f"{name} has no SAE {sae_id!r}.{hint} `evoker releases {name}` lists them.")
    if release.refusal:
        raise unsupported(release.refusal)
    if release.pickled and not allow_pickle:
        raise EvokerError(f"{name} is published as pickle files, which are opened only with --allow-pickle.")
    # Some loaders name the base of the model that the SAE was trained on, or drop its owner.
    return replace(saelens.read_release(name, sae_id), model=release.model, neuronpedia=neuronpedia_id(name, sae_id))


def find(neuronpedia: str) -> tuple[str, str]:
    """The release and SAE id behind a Neuronpedia id."""
    known = {page: (name, i) for name, e in saelens.directory().items() for i, page in e.neuronpedia_id.items() if page}
    if neuronpedia not in known:
        hint = _closest(neuronpedia, known)
        raise EvokerError(f"{neuronpedia} is not a folder, nor a Neuronpedia id whose weights SAELens knows.{hint}")
    return known[neuronpedia]


def model_of(neuronpedia: str) -> str:
    """The hub id of the model in a Neuronpedia id."""
    for name, entry in saelens.directory().items():
        if any(page and page.split("/")[0] == neuronpedia.split("/")[0] for page in entry.neuronpedia_id.values()):
            return describe(name).model
    raise EvokerError(f"{neuronpedia} is not a folder, nor a Neuronpedia id of a model that SAELens knows.")


def neuronpedia_id(name: str, sae_id: str) -> str | None:
    """One file can be listed under two releases, with the id under only one."""
    entry, directory = _entry(name), saelens.directory()
    same = [(r, i) for r, i, file in _files() if file == (entry.repo_id, entry.saes_map[sae_id])]
    return next(filter(None, (directory[r].neuronpedia_id[i] for r, i in [(name, sae_id), *same])), None)


def _files() -> Iterable[tuple[str, str, tuple[str, str]]]:
    return ((name, i, (e.repo_id, path)) for name, e in saelens.directory().items() for i, path in e.saes_map.items())


def _entry(name: str) -> Any:
    if name not in saelens.directory():
        hint = _closest(name, saelens.directory())
        raise EvokerError(f"SAELens has no release {name!r}.{hint} `evoker releases` lists them.")
    return saelens.directory()[name]


def _site(name: str) -> str | None:
    return next((kind for kind, words in _SITE_WORDS.items() if re.search(words, name)), None)


def _closest(name: str, known: Iterable[str]) -> str:
    return "".join(f" Did you mean {match}?" for match in get_close_matches(name, list(known), 1, 0.75))
