"""A graph that is at rest: as text, which needs no networkx and which no pass can change."""

from typing import NamedTuple

import numpy as np


class FrozenGraph(NamedTuple):
    """`constants` holds the long ones, by the digests that stand for them in the text. `parser.thaw` reads it."""

    text: str
    constants: dict[str, np.ndarray]
