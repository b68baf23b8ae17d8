"""`mindspore._checkparam`, with which libraries check their own arguments. Each check returns the value."""

import math
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ...ir.errors import ArgumentError, ArgumentTypeError
from ..origins import user_origin

_RELATIONS: dict[str, tuple[str, Callable[[Any, Any], bool]]] = {
    "EQ": ("equal to {}", operator.eq),
    "NE": ("other than {}", operator.ne),
    "LT": ("less than {}", operator.lt),
    "LE": ("at most {}", operator.le),
    "GT": ("greater than {}", operator.gt),
    "GE": ("at least {}", operator.ge),
    "INC_NEITHER": ("in ({0[0]}, {0[1]})", lambda x, ends: ends[0] < x < ends[1]),
    "INC_LEFT": ("in [{0[0]}, {0[1]})", lambda x, ends: ends[0] <= x < ends[1]),
    "INC_RIGHT": ("in ({0[0]}, {0[1]}]", lambda x, ends: ends[0] < x <= ends[1]),
    "INC_BOTH": ("in [{0[0]}, {0[1]}]", lambda x, ends: ends[0] <= x <= ends[1]),
    "IN": ("one of {}", lambda x, choices: x in choices),
    "NOT_IN": ("none of {}", lambda x, choices: x not in choices),
}
Rel = SimpleNamespace(**{name: number for number, name in enumerate(_RELATIONS, 1)})


def check(
    arg_name: Any,
    arg_value: Any,
    value_name: Any,
    value: Any,
    rel: int = 1,
    prim_name: Any = None,
    excp_cls: Any = None,
) -> Any:
    wanted, holds = list(_RELATIONS.values())[rel - 1]
    if holds(arg_value, value):
        return arg_value
    message = f"needs {arg_name or 'a value'} to be {wanted.format(value)}, but got {arg_value!r}."
    if excp_cls:
        raise excp_cls(f"{prim_name or 'This'} {message}")
    raise ArgumentError(message).at(user_origin(prim_name or "This"))


def check_value_type(arg_name: Any, arg_value: Any, valid_types: Any, prim_name: Any = None) -> Any:
    """A bool does not count as an int."""
    kinds = tuple(valid_types) if isinstance(valid_types, list | tuple | set) else (valid_types,)
    if not isinstance(arg_value, kinds) or (isinstance(arg_value, bool) and bool not in kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        message = f"needs {arg_name or 'a value'} of the type {wanted}, but got {type(arg_value).__name__}."
        raise ArgumentTypeError(message).at(user_origin(prim_name or "This"))
    return arg_value


def check_is_number(arg_value: Any, arg_type: Any, arg_name: Any = None, prim_name: Any = None) -> Any:
    check_value_type(arg_name, arg_value, arg_type, prim_name)
    return check(arg_name, arg_value, "", (-math.inf, math.inf), Rel.INC_NEITHER, prim_name)


def _of_kind(kind: type) -> dict[str, Any]:
    def related(arg_value: Any, value: Any, rel: int, arg_name: Any = None, prim_name: Any = None) -> Any:
        return check(arg_name, check_is_number(arg_value, kind, arg_name, prim_name), "", value, rel, prim_name)

    def signed(rel: int) -> Any:
        return lambda arg_value, arg_name=None, prim_name=None: related(arg_value, 0, rel, arg_name, prim_name)

    signs = {"positive": Rel.GT, "negative": Rel.LT, "non_negative": Rel.GE, "non_positive": Rel.LE}
    name = kind.__name__
    return {f"check_{sign}_{name}": signed(rel) for sign, rel in signs.items()} | {
        f"check_{name}": related,
        f"check_is_{name}": lambda value, *names, **named: check_is_number(value, kind, *names, **named),
        f"check_equal_{name}": lambda x, value, *names, **named: related(x, value, Rel.EQ, *names, **named),
        f"check_{name}_range": lambda x, low, high, *rest, **named: related(x, (low, high), *rest, **named),
    }


def check_bool(arg_value: Any, arg_name: Any = None, prim_name: Any = None) -> Any:
    return check_value_type(arg_name, arg_value, bool, prim_name)


def check_string(arg_value: Any, valid_values: Any, arg_name: Any = None, prim_name: Any = None) -> Any:
    return check(arg_name, arg_value, "", valid_values, Rel.IN, prim_name)


def _repeater(count: int) -> Callable[[Any], tuple[int, ...]]:
    def repeated(value: Any) -> tuple[int, ...]:
        sizes = tuple(value) if isinstance(value, tuple | list) else (value,) * count
        check("the number of sizes", len(sizes), "", count)
        return tuple(map(NAMES["check_positive_int"], sizes))

    return repeated


NAMES: dict[str, Any] = vars(Rel) | _of_kind(int) | _of_kind(float) | {"twice": _repeater(2), "triple": _repeater(3)}
NAMES |= {each.__name__: each for each in (check, check_value_type, check_is_number, check_bool, check_string)}
NAMES |= {
    "check_isinstance": check_value_type,
    "check_number": lambda name, x, value, rel, prim_name=None: check(name, x, "", value, rel, prim_name),
    "check_type_name": lambda name, dtype, valid, prim_name=None: check(name, dtype, "", valid, Rel.IN, prim_name),
}
NAMES |= {"Rel": Rel, "Validator": SimpleNamespace(**NAMES)}  # as MindSpore 1.x has them

globals().update(NAMES)
__all__ = list(NAMES)  # pyright: ignore[reportUnsupportedDunderAll]
