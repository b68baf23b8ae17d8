"""The disk cache of object code. An entry is its own checksum followed by its content."""

import hashlib
import os
import tempfile
import warnings
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path

import platformdirs


def folder() -> Path:
    return Path(os.environ.get("CELLC_CACHE_DIR") or platformdirs.user_cache_dir("cellc")).expanduser()


@cache
def _toolchain() -> str:
    """All that turns a kernel's source into code: the back ends' own source, and the compilers under them."""
    digest = hashlib.sha256(f"{version('numba')} {version('llvmlite')}".encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def key_for(source: str, target: object) -> str:
    return hashlib.sha256(f"{_toolchain()}\n{target!r}\n{source}".encode()).hexdigest()[:40]


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """The entry's content. One that is missing or damaged is built and stored."""
    path = folder() / f"{key}.o"
    try:
        entry = path.read_bytes()
    except OSError:
        entry = b""
    if entry[:32] == _checksum(key, entry[32:]):
        return entry[32:]
    content = build()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, _checksum(key, content) + content)
    except OSError as error:
        _warn_once(f"cellc cannot write to its kernel cache, {path.parent}: {error.strerror}.")
    return content


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=1)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def write_atomically(path: Path, content: bytes) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
        partial = Path(scratch, path.name)
        partial.write_bytes(content)
        partial.replace(path)
