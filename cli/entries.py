"""Chooses an entry of a `.cellc` file, by `--entry`."""

from collections.abc import Mapping
from typing import TypeVar

from ..backends.bundle import Bundle
from ..backends.program import Program
from ..loading import load
from .main import UsageError

T = TypeVar("T")


def only_entry(path: str, entries: Mapping[str, T]) -> T:
    if len(entries) > 1:
        raise UsageError(f"{path} has the entries {', '.join(entries)}. Choose one with --entry.")
    return next(iter(entries.values()))


def load_entry(path: str, target: str | None, entry: str | None) -> Program:
    loaded = load(path, target=target, entry=entry)
    return only_entry(path, loaded) if isinstance(loaded, Bundle) else loaded
