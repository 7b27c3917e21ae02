"""Things that are slow to make and safe to lose."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from uuid import uuid4

import xxhash
from platformdirs import user_cache_path

LIMIT = 4 * 2**30  # bytes on a shelf; past it the files used longest ago go
DIGEST = 8  # bytes of checksum that start a file


def folder() -> Path:
    return Path(os.environ.get("EVOKER_CACHE") or user_cache_path("evoker"))


def cached(shelf: str, key: object, make: Callable[[], bytes]) -> bytes:
    path = path_of(shelf, key)
    if (stored := read(path, Path.read_bytes)) is not None:
        return bytes(stored)
    content = make()
    write(path, content)
    return content


def path_of(shelf: str, key: object) -> Path:
    """`key` must name everything that the content depends on."""
    return folder() / shelf / xxhash.xxh3_128_hexdigest(repr(key).encode())


def read(path: Path, whole_file: Callable[[Path], bytes | memoryview]) -> memoryview | None:
    """What `write` was given, unless the file is missing or damaged."""
    with suppress(OSError):
        stored = memoryview(whole_file(path))
        content = stored[DIGEST:]
        if xxhash.xxh3_64_digest(content) == stored[:DIGEST]:
            with suppress(OSError):
                path.touch()
            return content
        path.unlink()
    return None


def write(path: Path, *parts: bytes | memoryview) -> None:
    """A cache that cannot be used only costs time. A file never changes, since a process may have mapped it."""
    digest = xxhash.xxh3_64()
    for part in parts:
        digest.update(part)
    with suppress(OSError):
        if path.exists():
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        _trim(path.parent)
        partial = path.with_name(uuid4().hex)
        with partial.open("xb") as file:
            file.writelines([digest.digest(), *parts])
        partial.replace(path)


@cache  # once a process: a shelf may hold many thousands of files
def _trim(shelf: Path) -> None:
    total = 0
    for path in sorted(shelf.iterdir(), key=lambda path: -path.stat().st_mtime):
        total += path.stat().st_size
        if total > LIMIT:
            path.unlink()
