"""What a pipeline may assume about the transforms that come with cellc."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


class Operation:
    """A callable on a row's values that is thread-safe, leaves them unchanged and draws only from `generator()`."""

    def parts(self) -> Sequence[Any]:
        """The callables that it calls in turn, which may be the user's."""
        return ()

    def fused(self, following: Any) -> Operation | None:
        """One operation that does the work of this one and then of `following`, where that is faster."""
        return None
