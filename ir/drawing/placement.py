"""Puts a box's children on a grid. The grid does not depend on their sizes, so folding one rearranges nothing."""

from collections import defaultdict
from itertools import count
from typing import NamedTuple

from .boxes import OUTSIDE, Box


class Grid(NamedTuple):
    """`cells` has each child's row and column. An edge that skips rows runs down the column that `lanes` gives it."""

    cells: list[tuple[int, int]]
    lanes: list[int | None]


def place(box: Box) -> Grid:
    before, after = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
    for source, target in box.edges:
        before[target].append(source)
        after[source].append(target)
    numbers, rows = range(len(box.children)), {OUTSIDE: -1}
    for child in numbers:
        rows[child] = 1 + max((rows[source] for source in before[child]), default=-1)
    bottom = max(rows.values()) + 1

    def row_of_end(target: int) -> int:
        return bottom if target == OUTSIDE else rows[target]

    floating = {child for child in numbers if not before[child] and box.children[child].kind != "port"}
    floating.update(child for child in numbers if before[child] and floating.issuperset(before[child]))
    for child in sorted(floating, reverse=True):  # work on weights alone goes just above its reader
        rows[child] = min(map(row_of_end, after[child]), default=1) - 1

    taken: dict[int, int] = defaultdict(int)  # for each column, a bit for each row

    def take(first: int, end: int, near: int) -> int:
        wanted = (1 << end) - (1 << first)
        candidates = (near + step * side for step in count() for side in (1, -1))
        column = next(each for each in candidates if each >= 0 and not taken[each] & wanted)
        taken[column] |= wanted
        return column

    columns = {OUTSIDE: 0}
    for child in sorted(numbers, key=floating.__contains__):
        nearest = max(before[child], key=lambda each: (each not in floating, rows[each]), default=OUTSIDE)
        columns[child] = take(rows[child], rows[child] + 1, columns.get(nearest, 0))
    ends = {source: max(map(row_of_end, targets)) for source, targets in after.items() if targets}
    lanes = {
        source: take(rows[source] + 1, end, columns[source]) for source, end in ends.items() if end > rows[source] + 1
    }
    return Grid(
        [(rows[child], columns[child]) for child in numbers],
        [lanes[source] if row_of_end(target) > rows[source] + 1 else None for source, target in box.edges],
    )
