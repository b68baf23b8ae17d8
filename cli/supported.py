"""`cellc supported`: the page of all the names that cellc provides, from the operators' records and the modules."""

import textwrap
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from ..frontend.api.modules import module, names
from ..frontend.cell import Cell
from ..frontend.ops.operator import OPERATORS, Operator
from ..frontend.ops.spellings import operator_of
from ..frontend.tensor import Tensor
from ..ir.types import COMPLEX, FLOATS, INTEGERS, DType

_INTRODUCTION = """\
# What is supported

`cellc supported > docs/supported.md` writes this page. [Semantics](semantics.md) has the differences from MindSpore.

A row is one operator under all its spellings. It runs eagerly, compiled and on CUDA. The dtypes are those that its
first operand may have; an option or another operand may narrow them. Floats are float16, bfloat16, float32 and float64.
[Other names](#other-names) follow the tables."""
_MODULES = """ops nn mint mint.nn mint.nn.functional mint.linalg mint.special numpy common.initializer train amp
    experimental.optim experimental.optim.lr_scheduler nn.probability.distribution communication mindrecord
    dataset dataset.config dataset.transforms dataset.vision dataset.text dataset.audio
    scipy.linalg scipy.optimize nn.probability.bijector"""
_GROUPS = {"floats": FLOATS, "integers": INTEGERS, "complex": COMPLEX}


def main(options: Namespace) -> None:
    print(page(), end="")


def page() -> str:
    owners = {each.__name__: names(each) for each in filter(None, map(module, ["", *_MODULES.split()]))}
    owners |= {kind.__name__: _members(kind) for kind in (Tensor, Cell)}
    spellings, others = defaultdict[Operator, list[str]](list), []
    for title, owner in owners.items():
        untabled = []
        for name, member in sorted(owner.items(), key=lambda item: (item[0].lower(), item[0])):
            if title in ("mindspore.ops", "Tensor") and (record := operator_of(member)) in OPERATORS and record:
                spellings[record].append(f".{name}" if title == "Tensor" else name)
            elif name[0] != "_":
                untabled.append(name)
        if untabled:
            others += [f"### `{title}`", textwrap.fill(_quoted(untabled), 120)]

    families = defaultdict[str, list[str]](list)
    for record, spelled in spellings.items():
        families[record.body.__module__.removeprefix("cellc.")].append(_row(spelled, record.dtypes))
    tables = [_table(family, rows) for family, rows in sorted(families.items())]
    return "\n\n".join([_INTRODUCTION, *tables, "## Other names", *others]) + "\n"


def _members(kind: type) -> dict[str, Any]:
    """Leaves out the members that only say that they are missing."""
    return {name: member for name, member in vars(kind).items() if hasattr(kind, name)}


def _table(family: str, rows: list[str]) -> str:
    title = family.removeprefix("frontend.").removeprefix("ops.").replace(".", ": ").replace("_", " ").capitalize()
    file = f"{family.replace('.', '/')}.py"
    head = [f"## {title}", "", f"In [`{file}`](../{file}).", "", "| Class | Function | Method | Dtypes |"]
    return "\n".join([*head, "|---|---|---|---|", *rows])


def _row(names: list[str], dtypes: Sequence[DType]) -> str:
    methods = [f"Tensor{name}" for name in names if name[0] == "."]
    columns = [name for name in names if name[0].isupper()], [name for name in names if name[0].islower()], methods
    return f"| {' | '.join(map(_quoted, columns))} | {_in_words(dtypes)} |"


def _in_words(dtypes: Sequence[DType]) -> str:
    whole = {word: group for word, group in _GROUPS.items() if set(group) <= set(dtypes)}
    return ", ".join([*whole, *sorted(each.name for each in set(dtypes).difference(*whole.values()))])


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
