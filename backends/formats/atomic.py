"""Writes files so that a failure leaves what was there before."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PARTIAL = ".partial-cellc-"  # starts the name of a folder in which a file is being written
ABANDONED_SECONDS = 3600  # without a write, after which its process must have been killed


@contextmanager
def replacing(path: str | os.PathLike[str], private: bool = False) -> Iterator[Path]:
    """For a user's file. Gives a path to write to, and what is there afterwards takes the place of `path`.

    A file that is replaced keeps its mode. A new one that is `private` can be read by its owner alone.
    """
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        yield Path(path)  # a pipe or a device must stay what it is
        return
    final = Path(path).resolve()  # a link is written through
    remove_abandoned(final.parent)
    try:
        with staged(final) as partial:
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())  # or a power cut could leave the new name without its content
            with suppress(OSError):  # there is no old file, or the disk knows no modes
                if private:
                    partial.chmod(0o600)
                shutil.copymode(final, partial)
    except OSError as error:
        if PARTIAL not in str(error.filename or PARTIAL):
            raise
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


@contextmanager
def staged(final: Path) -> Iterator[Path]:
    """A path in a private folder. The file that is made there becomes `final` in one step."""
    with tempfile.TemporaryDirectory(dir=final.parent, prefix=PARTIAL) as scratch:
        yield (partial := Path(scratch, final.name))
        partial.replace(final)


def remove_abandoned(folder: Path) -> None:
    for scratch in folder.glob(f"{PARTIAL}*"):
        with suppress(OSError):  # its writer has just finished, or it is another user's
            if all(each.stat().st_mtime < time.time() - ABANDONED_SECONDS for each in (scratch, *scratch.iterdir())):
                shutil.rmtree(scratch)
