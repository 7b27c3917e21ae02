"""Loading a model that the hub's cache already holds. transformers would ask the hub about each file in turn."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import huggingface_hub

_READ = (
    "config.json",
    "generation_config.json",
    "adapter_config.json",
    "model*.safetensors*",
    "tokenizer*",
    "vocab*",
    "merges*",
    "*.model",
    "*.tiktoken",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template*",
    "additional_chat_templates/*",
)
_TIMEOUT = 5  # seconds


def cache_options(name: str) -> dict[str, Any]:
    """For `from_pretrained`: to stay off the network, if one request shows that the newest files are all here."""
    try:
        if Path(name).exists() or not _is_cached(name, "config.json"):
            return {}
        newest = huggingface_hub.model_info(name, timeout=_TIMEOUT)
        files = [file.rfilename for file in newest.siblings]
    except Exception:  # whatever its HTTP client raises; the real load meets it again, and names it
        return {}
    needed = [file for file in files if any(fnmatchcase(file, pattern) for pattern in _READ)]
    has_weights = any(file.endswith(".safetensors") for file in needed)
    if has_weights and all(_is_cached(name, file, newest.sha) for file in needed):
        return {"revision": newest.sha, "local_files_only": True}
    return {}


def _is_cached(name: str, file: str, revision: str | None = None) -> bool:
    return isinstance(huggingface_hub.try_to_load_from_cache(name, file, revision=revision), str)
