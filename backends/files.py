"""Writes files so that a failure leaves what was there before."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Gives a path to write to. What is there afterwards takes the place of `path`, in one step."""
    final = Path(path).resolve()  # a link is written through
    try:
        with tempfile.TemporaryDirectory(dir=final.parent, prefix=".partial-") as scratch:
            yield (partial := Path(scratch, final.name))
            partial.replace(final)
    except OSError as error:
        if ".partial-" not in str(error.filename or ".partial-"):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)
