"""The disk cache of object code. An entry is its own checksum followed by its content."""

import gc
import hashlib
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from .files import write_atomically


def folder() -> Path:
    import platformdirs

    return Path(os.environ.get("CELLC_CACHE_DIR") or platformdirs.user_cache_dir("cellc")).expanduser()


@cache
def release() -> str:
    """Identifies all of cellc that shapes machine code or calls it, and the layout of objects that such code reads."""
    digest, root = hashlib.sha256(f"{tuple.__basicsize__} {object.__basicsize__}".encode()), Path(__file__).parents[1]
    for layer in ("ir", "passes", "backends"):
        for path in sorted((root / layer).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:40]


@cache
def versions(*packages: str) -> list[str]:
    from importlib.metadata import distributions  # slow to import, and a saved program does without

    return [each.version for name in packages for each in distributions(name=name)]


def key_for(source: str, target: object) -> str:
    return hashlib.sha256(f"{release()} {versions('numba', 'llvmlite')}\n{target!r}\n{source}".encode()).hexdigest()[
        :40
    ]


def entries() -> list[Path]:
    """Only cellc's own files: the folder may have been set to one that holds others."""
    return list(folder().glob("[0-9a-f]" * 40 + ".o"))


def read(key: str) -> bytes | None:
    """None if the entry is missing or damaged."""
    try:
        entry = (folder() / f"{key}.o").read_bytes()
    except OSError:
        return None
    return entry[32:] if entry[:32] == _checksum(key, entry[32:]) else None


def write(key: str, content: bytes) -> None:
    try:
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(folder() / f"{key}.o", _checksum(key, content) + content)
    except OSError as error:
        _warn_once(f"cellc cannot write to its kernel cache, {folder()}: {error.strerror}.")


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    if (content := read(key)) is None:
        with _collector_paused():
            write(key, content := build())
    return content


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling makes many objects that live until it ends, and looking for garbage takes a tenth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=1)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()
