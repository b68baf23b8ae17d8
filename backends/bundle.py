"""Several Programs as the entry points of one model."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from ..ir.errors import ArgumentError, ArgumentTypeError
from .program import Program, check_entries, save
from .runtime.state import State


class Bundle(Mapping[str, Program]):
    """Programs by name, such as `Bundle(prefill=..., decode=...)`, that are saved, reset and cloned as one.

    They share the Parameters that they were compiled from. The state is all that any of them updates.
    """

    def __init__(self, /, **entries: Program) -> None:
        if len(entries) < 2:
            hint = "One Program saves, resets and clones itself."
            raise ArgumentError(f"A Bundle needs two Programs or more, but got {len(entries)}.", hint)
        for name, program in entries.items():
            if not isinstance(program, Program):
                kind = type(program).__name__
                raise ArgumentTypeError(f"A Bundle needs what cellc.compile returns, but its {name!r} is a {kind}.")
        if len(devices := {str(program.memory) for program in entries.values()}) > 1:
            raise ArgumentError(f"A Bundle runs on one device, but got Programs for {' and '.join(sorted(devices))}.")
        check_entries(entries)
        self._state = State.joined(program.state for program in entries.values())
        self._entries = {name: program.with_state(self._state, {}) for name, program in entries.items()}

    def __getitem__(self, name: str) -> Program:
        if name not in self._entries:
            raise KeyError(f"There is no entry {name!r}. The entries are {', '.join(self)}.")
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"Bundle({', '.join(f'{name}={program}' for name, program in self.items())})"

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        hint = f"Call one of them, as in `bundle[{next(iter(self))!r}](...)`."
        raise ArgumentTypeError(f"A Bundle has several entries: {', '.join(self)}.", hint)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one `.cellc` file, in which the entries share their weights and state. `cellc.load` reads it."""
        save(path, self)

    def reset(self) -> None:
        """Give the state the values that it had when the entries were compiled or loaded."""
        self._state.reset()

    def clone(self) -> Bundle:
        """Returns a Bundle with its own copy of the present state. It shares the weights and the machine code."""
        state, copies = self._state.clone()
        return Bundle(**{name: program.with_state(state, copies) for name, program in self.items()})
