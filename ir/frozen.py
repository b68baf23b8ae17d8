"""A graph that is at rest: as text, which needs no networkx and which no pass can change."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from .graph import Graph


class FrozenGraph(NamedTuple):
    """`constants` holds the long ones, by the digests that stand for them in the text."""

    text: str
    constants: dict[str, np.ndarray]

    def thaw(self) -> Graph:
        from .parser import parse

        return parse(self.text, self.constants)
