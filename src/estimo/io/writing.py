"""Writing a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex

from estimo.errors import DataError

AnyPath = str | os.PathLike[str]


@contextmanager
def failing_as(doing: str, path: AnyPath) -> Iterator[None]:
    """Turn a failure of the system or of libsndfile into an error that names the file."""
    try:
        yield
    except OSError as error:
        raise DataError(f"Cannot {doing} {path}: {error.strerror or error}.") from None
    except RuntimeError as error:
        if not hasattr(error, "error_string"):  # which libsndfile's errors have
            raise
        raise DataError(f"Cannot {doing} {path}: {error.error_string.rstrip('.')}.") from None


def check_writable(path: AnyPath) -> Path:
    """The file that a write to `path` would replace."""
    with failing_as("write", path):
        target = Path(path).resolve()
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise DataError(f"Cannot write {path}: it is not a file that may be replaced.")
        if not target.parent.is_dir():
            raise DataError(f"Cannot write {path}: there is no folder {Path(path).parent}.")
    return target


@contextmanager
def replacing(path: AnyPath) -> Iterator[Path]:
    """A new file that takes the place of `path` if all goes well, and else is removed."""
    target = check_writable(path)
    draft = target.with_name(f".estimo-{token_hex(8)}.part")
    with failing_as("write", path):
        try:
            draft.touch(target.stat().st_mode if target.exists() else 0o666, exist_ok=False)
            yield draft
            with open(draft, "rb+") as file:
                os.fsync(file.fileno())  # or a loss of power could leave the new name on an empty file
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
