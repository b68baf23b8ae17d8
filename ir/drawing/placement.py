"""Arranges a box's children in rows and tracks. Neither depends on their sizes, so folding one rearranges nothing.

A track is a path through the graph that is drawn as one vertical line. The heaviest path is the first, in the middle.
Each other goes to the left or the right of all before it, the shortest first, so that nested paths do not cross.
"""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from .boxes import ENDS, Box, Wire


class Grid(NamedTuple):
    """Its items are the children, and then a lane for each wire, which that runs along past rows.

    `spans` has each item's first row and the one after its last. A track has its side, -1, 0 or 1, and its items.
    """

    rows: int  # the first is for inlets, and the last for outlets
    wires: tuple[Wire, ...]
    spans: tuple[tuple[int, int], ...]
    tracks: tuple[tuple[int, tuple[int, ...]], ...]


def place(box: Box) -> Grid:
    return _place(tuple(child.kind for child in box.children), tuple(box.wires))


@lru_cache(maxsize=1024)  # a model's layers repeat
def _place(kinds: tuple[str, ...], wires: tuple[Wire, ...]) -> Grid:
    rows, bottom = _rows(kinds, [wire for wire in wires if not wire.is_back])
    spans = [(row, row + 1) for row in rows]
    for source, targets, is_back in wires:
        last = max(rows[target] for target in targets)
        spans.append((last, rows[source] + 1) if is_back else (rows[source] + 1, last))
    return Grid(bottom + 1, wires, tuple(spans), _with_sides(_paths(kinds, wires, spans), kinds, wires, spans))


def _rows(kinds: tuple[str, ...], wires: list[Wire]) -> tuple[list[int], int]:
    """Returns each child's row, and that of the outlets."""
    before, after = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
    for source, targets, _ in wires:
        after[source] += targets
        for target in targets:
            before[target].append(source)
    rows: list[int] = []
    floating: set[int] = set()
    for child, kind in enumerate(kinds):
        rows.append(0 if kind == "inlet" else 1 + max((rows[source] for source in before[child]), default=0))
        if kind != "inlet" and (kind != "port" or before[child]) and floating.issuperset(before[child]):
            floating.add(child)
    bottom = 1 + max((row for row, kind in zip(rows, kinds, strict=True) if kind != "outlet"), default=0)
    rows = [bottom if kind == "outlet" else row for row, kind in zip(rows, kinds, strict=True)]
    for child in sorted(floating, reverse=True):  # work on weights alone goes just above its reader
        if after[child]:
            rows[child] = min(rows[target] for target in after[child]) - 1
    return rows, bottom


def _paths(kinds: tuple[str, ...], wires: tuple[Wire, ...], spans: list[tuple[int, int]]) -> list[list[int]]:
    """Divides the items into paths, each time taking the heaviest that is left."""
    above = defaultdict[int, list[int]](list)
    for lane, (source, targets, is_back) in enumerate(wires, len(kinds)):
        if not is_back:
            above[lane].append(source)
            for target in targets:
                above[target] += [item for item in (source, lane) if spans[item][1] == spans[target][0]][:1]
    items = sorted((item for item, (first, end) in enumerate(spans) if first < end), key=spans.__getitem__)
    weights: dict[int, int] = {}
    for item in items:
        # A path from an inlet to an outlet goes on outside, so that one should be straight.
        own = 0 if item >= len(kinds) else len(kinds) if kinds[item] in ENDS else 1
        weights[item] = own + max((weights[each] for each in above[item]), default=0)
    paths, taken = [], set()
    for last in sorted(items, key=lambda item: (-weights[item], -spans[item][1])):
        path, candidates = [], [last]
        while free := [item for item in candidates if item not in taken]:
            path.append(item := max(free, key=weights.__getitem__))
            taken.add(item)
            candidates = above[item]
        if path:
            paths.append(path[::-1])
    return paths


def _with_sides(
    paths: list[list[int]], kinds: tuple[str, ...], wires: tuple[Wire, ...], spans: list[tuple[int, int]]
) -> tuple[tuple[int, tuple[int, ...]], ...]:
    """A path stays on the side of those that it is wired to. Otherwise boxes go where there are fewer."""
    neighbours = defaultdict[int, list[int]](list)
    for lane, (source, targets, _) in enumerate(wires, len(kinds)):
        for item in (lane, *targets):
            neighbours[source].append(item)
            neighbours[item] += [source, lane] if item != lane else [source, *targets]

    def is_back(path: list[int]) -> bool:
        return path[0] >= len(kinds) and wires[path[0] - len(kinds)].is_back

    tracks, sides, balance = [(0, tuple(path)) for path in paths[:1]], {}, defaultdict[int, int](int)
    for path in sorted(paths[1:], key=lambda path: (is_back(path), spans[path[-1]][1] - spans[path[0]][0])):
        rows = [spans[item][0] for item in path if item < len(kinds) and kinds[item] not in ENDS]
        pull = sum(sides.get(each, 0) for item in path for each in neighbours[item])
        side = -1 if (pull or -sum(balance[row] for row in rows) or (-1 if is_back(path) else 1)) < 0 else 1
        sides |= dict.fromkeys(path, side)
        for row in rows:
            balance[row] += side
        tracks.append((side, tuple(path)))
    return tuple(tracks)
