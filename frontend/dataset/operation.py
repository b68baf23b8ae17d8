"""What a pipeline may assume about the transforms that come with cellc."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


class Operation:
    """A callable on a row's values that is thread-safe, leaves them unchanged and draws only from `generator()`."""

    needs_pil = False  # if not, a PIL image from the user's code becomes an array before it

    def __call__(self, *values: Any) -> Any:
        raise NotImplementedError

    def parts(self) -> Sequence[Any]:
        """The callables that it calls in turn, which may be the user's."""
        return ()

    def steps(self) -> Sequence[Any]:
        """What a map runs in its place."""
        return (self,)

    def fused(self, following: Any) -> Operation | None:
        """One operation that does the work of this one and then of `following`, where that is faster."""
        return None
