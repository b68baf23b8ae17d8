"""Finds each Parameter's entry in a checkpoint."""

from collections.abc import Iterator

from ..cell import Cell
from ..parameter import UNNAMED, Parameter


def match_names(names: list[str], keys: list[str], strict: bool) -> dict[str, str]:
    """The key for each name: itself or, unless `strict`, the name after whichever prefix serves the most."""
    free = set(keys)
    matched = {name: name for name in names if name in free}
    free -= matched.keys()
    missing, by_prefix = set(names) - matched.keys(), dict[str, list[str]]()
    longest = max(map(len, missing), default=0)
    for key in [] if strict else filter(free.__contains__, keys):
        cuts = range(max(len(key) - longest, 1), len(key) + 1)
        for cut in (cut for cut in cuts if key[cut - 1] == "." and key[cut:] in missing):
            by_prefix.setdefault(key[:cut], []).append(key[cut:])
    # An optimizer's state, such as "moment1.fc.weight", comes after the weights, and so loses a tie.
    prefix = max(by_prefix, key=lambda prefix: len(by_prefix[prefix]), default="")
    return matched | {name: prefix + name for name in by_prefix.get(prefix, ())}


def match_parameters(net: Cell, keys: list[str], strict: bool) -> dict[Parameter, str]:
    """Returns the key for each Parameter that has one.

    A file has the Parameters' names or, if cellc 0.1 or `state_dict` gave it, their paths. One Parameter's name can be
    another's path, so the whole file is read in the way that serves more of them.
    """
    names = {each: each.name for each in net.get_parameters()}
    paths, stored = _paths(net, set(keys)), set(keys)
    unclaimed = stored - set(paths.values())
    paths |= {each: name for each, name in names.items() if paths[each] not in stored and name in unclaimed}

    def matched(naming: dict[Parameter, str]) -> dict[Parameter, str]:
        found = match_names(list(naming.values()), keys, strict)
        return {each: found[name] for each, name in naming.items() if name in found}

    return max(matched(names), matched(paths), key=len)


def is_optimizer(cell: Cell) -> bool:
    return isinstance(vars(cell).get("global_step"), Parameter) and hasattr(cell, "learning_rate")


def _paths(net: Cell, stored: set[str]) -> dict[Parameter, str]:
    """They begin at the outermost Cell that has `auto_prefix`. An optimizer's state ends in its weight's path."""
    paths: dict[Parameter, str] = {}
    for prefix, cell in sorted(_prefixed(net, "", set()), key=lambda pair: is_optimizer(pair[1])):
        own, positional = list(cell._own_parameters()), {each: key for key, each in cell._by_position().items()}
        weights = {key: paths[each] for key, each in own if each in paths}
        for key, each in own:
            if each in positional:
                key = positional[each]
            elif not prefix and each.given_name != UNNAMED and vars(cell).get(key) is each:
                key = each.given_name
            state, _, weight = key.partition(".")
            endings = _endings(weights[weight]) if weight in weights else []
            candidates = (f"{prefix}{state}.{ending}" for ending in endings)
            paths.setdefault(each, next(filter(stored.__contains__, candidates), prefix + key))
    return paths


def _prefixed(cell: Cell, prefix: str, seen: set[Cell]) -> Iterator[tuple[str, Cell]]:
    """Children come first, since a wrapper's tuple of weights is not where they got their paths."""
    seen.add(cell)
    places = vars(cell).get("_sliced_from", {})  # cellc 0.1 stored a slice of a CellList under its places in the whole
    for name, child in cell.name_cells().items():
        if child not in seen:
            is_named = prefix or (cell.auto_prefix and not is_optimizer(child))
            yield from _prefixed(child, f"{prefix}{places.get(name, name)}." if is_named else "", seen)
    yield prefix, cell


def _endings(path: str) -> list[str]:
    parts = path.split(".")
    return [".".join(parts[start:]) for start in range(len(parts))]
