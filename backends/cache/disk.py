"""The disk cache of object code. An entry is its own checksum followed by its content.

Entries get run, so only the user's own are read. An entry's modification time is that of its last use.
"""

import hashlib
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ...ir.errors import ArgumentError
from ..formats.atomic import remove_abandoned, staged
from ..runtime.locks import collector_paused, using_compiler

DEFAULT_MB = 1000
BLOCK = 4096  # an entry counts as whole ones, as on the disk
KEPT = 0.8  # of the limit, by a trim, so that the next one is a while off
TALLY = "cellc.tally"  # a file with a byte for each block in use. Any process can append to it without a lock

_warn_once = cache(warnings.warn)


class CompileJob(NamedTuple):
    """`run` leaves the entry `key` in the cache. It can be pickled."""

    key: str
    run: Callable[[], object]


def folder() -> Path:
    import platformdirs

    return Path(os.environ.get("CELLC_CACHE_DIR") or platformdirs.user_cache_dir("cellc")).expanduser()


def limit() -> int:
    """In bytes."""
    text = os.environ.get("CELLC_CACHE_MB", "").strip() or str(DEFAULT_MB)
    if not re.fullmatch(r"\d{1,12}(\.\d*)?", text):
        raise ArgumentError(f"CELLC_CACHE_MB must be a number of megabytes, such as {DEFAULT_MB}, but is {text!r}.")
    return round(float(text) * 1e6)


@cache
def release() -> str:
    """Identifies all of cellc that shapes machine code or calls it, and the layout of objects that such code reads."""
    digest, root = hashlib.sha256(f"{tuple.__basicsize__} {object.__basicsize__}".encode()), Path(__file__).parents[2]
    for layer in ("ir", "passes", "backends"):
        for path in _sources(str(root / layer)):
            with open(path, "rb", buffering=0) as file:
                digest.update(file.read())
    return digest.hexdigest()[:40]


def _sources(folder: str) -> Iterator[str]:
    """A saved program waits for this as it starts, and `Path.rglob` takes longer than reading the files."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            yield entry.path
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry.path)


@cache
def versions(*packages: str) -> list[str]:
    from importlib.metadata import distributions  # slow to import, and a saved program does without

    return [each.version for name in packages for each in distributions(name=name)]


def key_for(source: str, target: object) -> str:
    text = f"{release()} {versions('numba', 'llvmlite')}\n{target!r}\n{source}"
    return hashlib.sha256(text.encode()).hexdigest()[:40]


def is_cached(key: str) -> bool:
    """A guess, which `read` may yet refuse."""
    return os.path.exists(folder() / f"{key}.o")


def cached(key: str, compile: Callable[[], bytes]) -> bytes:
    with using_compiler():
        if (content := read(key)) is None:
            with collector_paused():
                write(key, content := compile())
    return content


def read(key: str) -> bytes | None:
    """None if the entry is missing, damaged or not to be trusted."""
    path = folder() / f"{key}.o"
    try:
        with path.open("rb") as file:
            # The open file's own status counts too, since a folder can be swapped or made private later.
            if distrust(path.parent.stat()) or distrust(os.fstat(file.fileno())):
                return None
            checksum, content = file.read(32), file.read()
    except OSError:
        return None
    with suppress(OSError):  # a cache that is read-only still serves
        os.utime(path)
    return content if checksum == _checksum(key, content) else None


def write(key: str, content: bytes) -> None:
    place, most, entry = folder(), limit(), _checksum(key, content) + content
    try:
        place.mkdir(mode=0o700, parents=True, exist_ok=True)
        if reason := distrust(place.stat()):
            return _warn_once(f"cellc does not use its kernel cache, {place}: {reason}")
        if (size := _on_disk(len(entry))) <= most * KEPT:
            with staged(place / f"{key}.o") as partial:
                partial.touch(0o600)
                partial.write_bytes(entry)
            with (place / TALLY).open("ab", buffering=0) as tally:
                tally.write(bytes(size // BLOCK))
                used = tally.tell() * BLOCK
            if used > most or used == size:  # a new tally knows nothing of the entries that were there before
                trim(int(most * KEPT))
    except OSError as error:
        _warn_once(f"cellc cannot write to its kernel cache, {place}: {error.strerror}.")


def distrust(status: os.stat_result) -> str:
    """Why another user could have put code in this folder or file, or "". Windows has neither owner nor mode here."""
    if sys.platform == "win32":
        return ""
    if status.st_uid != os.geteuid():
        return "another user owns it. Set CELLC_CACHE_DIR to a folder of your own."
    return "other users can write to it. Give it the mode 700." if status.st_mode & 0o022 else ""


def entries() -> dict[Path, int]:
    """With their sizes, the most recently used first. Only cellc's own files: the folder may hold others."""
    found = []
    for path in folder().glob("[0-9a-f]" * 40 + ".o"):
        with suppress(FileNotFoundError):  # another process is trimming
            found.append((path, path.stat()))
    found.sort(key=lambda each: -each[1].st_mtime_ns)
    return {path: _on_disk(status.st_size) for path, status in found}


def trim(most: int) -> None:
    """Remove the least recently used entries, until no more than this many bytes are left."""
    sizes = entries()
    used = sum(sizes.values())
    while sizes and (used > most or not most):
        path, size = sizes.popitem()
        path.unlink(missing_ok=True)
        used -= size
    remove_abandoned(folder())
    if used:
        (folder() / TALLY).write_bytes(bytes(used // BLOCK))
    else:
        (folder() / TALLY).unlink(missing_ok=True)


def _on_disk(size: int) -> int:
    return size + -size % BLOCK


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()
