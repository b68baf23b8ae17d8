"""Cells that hold other Cells. The children are attributes, named by position or by key."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from ...ir.errors import ArgumentTypeError
from ..cell import Cell
from ..origins import user_origin

__all__ = ["CellDict", "CellList", "SequentialCell"]


class _Container(Cell):
    def _children(self) -> dict[str, Cell]:
        """Unlike `name_cells`, with every place of a Cell that is held twice."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Cell)}

    def _prefix(self) -> str:
        """As in MindSpore, a container learns its own path from its children's names. An empty one has none."""
        firsts = ((key, next(child.parameters_and_names(), None)) for key, child in self._children().items())
        names = list(itertools.islice(((key, first[1].name.split(".")) for key, first in firsts if first), 2))
        for depth in reversed(range(min((len(parts) - 1 for _, parts in names), default=0))):
            if all(parts[depth] == key for key, parts in names):
                return "".join(f"{part}." for part in names[0][1][:depth])
        return ""

    def _checked(self, cell: Any) -> Cell:
        if not isinstance(cell, Cell):
            raise ArgumentTypeError(f"holds Cells only, but got {cell!r}.").at(user_origin(type(self).__name__))
        return cell

    def _put(self, cells: Iterable[tuple[str, Any]], prefix: str) -> None:
        for name, cell in [(name, self._checked(cell)) for name, cell in cells]:
            self.insert_child_to_cell(name, cell)
            if self.auto_prefix:
                cell.update_parameters_name(f"{prefix}{name}.")

    def __len__(self) -> int:
        return len(self._children())

    def __bool__(self) -> bool:
        return bool(self._children())


class _Sequence(_Container):
    def __iter__(self) -> Iterator[Cell]:
        return iter(self._children().values())

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return list(self)[index]
        part = type(self)()
        vars(part).update(list(self._children().items())[index])  # the Parameters keep their names
        return part

    def __setitem__(self, index: int, cell: Cell) -> None:
        self._put([(list(self._children())[index], cell)], self._prefix())

    def __delitem__(self, index: Any) -> None:
        cells = list(self)
        del cells[index]
        self._renumber(cells)

    def __iadd__(self, cells: Iterable[Cell]) -> Self:
        return self.extend(cells)

    def append(self, cell: Cell) -> Self:
        return self.extend([cell])

    def extend(self, cells: Iterable[Cell]) -> Self:
        free = (name for name in map(str, itertools.count(len(self))) if name not in vars(self))
        self._put(zip(free, list(cells), strict=False), self._prefix())
        return self

    def insert(self, index: int, cell: Cell) -> None:
        cells = list(self)
        cells.insert(index, self._checked(cell))
        self._renumber(cells)

    def _renumber(self, cells: list[Cell]) -> None:
        prefix = self._prefix()
        for name in self._children():
            delattr(self, name)
        self._put(((str(number), cell) for number, cell in enumerate(cells)), prefix)


class SequentialCell(_Sequence):
    """Takes Cells, a list of them, or a dict that names them."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        cells = args[0] if len(args) == 1 and isinstance(args[0], list | tuple | dict) else args
        named = cells.items() if isinstance(cells, dict) else enumerate(cells)
        self._put(((str(name), cell) for name, cell in named), "")

    @property
    def cell_list(self) -> list[Cell]:
        return list(self)

    @cell_list.setter
    def cell_list(self, cells: Iterable[Cell]) -> None:
        """Scripts set it to the children, after they have replaced some through `_cells`."""
        if (given := list(cells)) != list(self):
            self._renumber(given)

    def construct(self, input_data: Any) -> Any:
        for cell in self:
            input_data = cell(input_data)
        return input_data


class CellList(_Sequence):
    def __init__(self, cells: Iterable[Cell] | None = (), auto_prefix: bool = True) -> None:
        super().__init__(auto_prefix)
        self.extend(() if cells is None else cells)

    def __getitem__(self, index: Any) -> Any:
        """Unlike a SequentialCell's, a slice counts its Cells from 0."""
        part = super().__getitem__(index)
        if isinstance(index, slice):
            places = list(part._children())
            cells = [vars(part).pop(place) for place in places]
            vars(part).update((str(number), cell) for number, cell in enumerate(cells))
            part._sliced_from = dict(zip(part._children(), places, strict=True))
        return part


class CellDict(_Container):
    def __init__(self, cells: Mapping[str, Cell] | Iterable[tuple[str, Cell]] = (), auto_prefix: bool = True) -> None:
        super().__init__(auto_prefix)
        self.update(cells)

    def __getitem__(self, key: str) -> Cell:
        return self._children()[key]

    def __setitem__(self, key: str, cell: Cell) -> None:
        if key not in self and hasattr(self, key):
            raise KeyError(f"{key!r} is an attribute of CellDict, so it cannot be a key.")
        self._put([(key, cell)], self._prefix())

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._children())

    def pop(self, key: str) -> Cell:
        cell = self[key]
        delattr(self, key)
        return cell

    def clear(self) -> None:
        for key in list(self):
            del self[key]

    def update(self, cells: Mapping[str, Cell] | Iterable[tuple[str, Cell]]) -> None:
        for key, cell in dict(cells).items():  # pyright: ignore
            self[key] = cell

    def keys(self) -> Iterable[str]:
        return self._children().keys()

    def values(self) -> Iterable[Cell]:
        return self._children().values()

    def items(self) -> Iterable[tuple[str, Cell]]:
        return self._children().items()
