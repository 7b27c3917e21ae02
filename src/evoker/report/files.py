"""Writing reports' files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evoker.errors import EvokerError, first_line


@contextmanager
def writing(path: str | Path) -> Iterator[Path]:
    """The path with its folder made. A failure to write in the block becomes a message."""
    path = Path(path).expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield path
    except OSError as error:
        raise EvokerError(f"Cannot write {error.filename or path}: {error.strerror or first_line(error)}.") from None
