"""The names in `mindspore.ops` that have no record: Python's own operations, and second names."""

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from ..dtype import TYPES, TensorType, of_scalar, to_numpy
from ..ops.loops import fori_loop, scan_items, while_loop
from ..ops.shape.shapes import expand_as
from ..ops.shape.slices import mirror_pad
from ..tensor import Tensor
from ..transforms.vmap import HyperMap
from ..trees import map_leaves
from .dialect import Dialect, ops
from .methods import method

_ARITHMETIC = {name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod")}
_ARITHMETIC |= {"div": operator.truediv}
_OF_NUMBERS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "pow")}
_OF_NUMBERS |= {"uadd": operator.pos, "usub": operator.neg, "log": math.log, "max": max, "min": min}


def mixed_precision_cast(dst_dtype: Any, x: Any) -> Any:
    """Casts the tensors of floats among x."""
    return map_leaves(lambda leaf: leaf.to(dst_dtype) if is_tensor(leaf) and leaf.is_floating_point() else leaf, x)


def is_tensor(obj: Any) -> bool:
    return isinstance(obj, Tensor)


def frombuffer(buffer: Any, dtype: Any, count: int = -1, offset: int = 0) -> Tensor:
    """Shares the buffer's memory."""
    return Tensor.from_numpy(np.frombuffer(buffer, to_numpy(dtype), count, offset))


def _typeof(x: Any) -> Any:
    """Of a Tensor or a number; of anything else, its class."""
    if isinstance(x, Tensor):
        return TensorType(x.dtype)
    return TYPES[of_scalar(x)] if isinstance(x, int | float) else type(x)


def _with_item(items: tuple[Any, ...], index: Any, value: Any) -> tuple[Any, ...]:
    changed = list(items)
    changed[index] = value
    return tuple(changed)


LOOPS = {"WhileLoop": lambda: while_loop, "ForiLoop": lambda: fori_loop, "Scan": lambda: scan_items}

FUNCTIONS = Dialect(
    **{f"scalar_{name}": function for name, function in (_ARITHMETIC | _OF_NUMBERS).items()},
    **{f"augassign_{name}": function for name, function in _ARITHMETIC.items()},
    **{name: method[name] for name in ("expand", "fills", "move_to", "type_as", "view_as")},
    **{f"{kind}_getitem": operator.getitem for kind in ("dict", "list", "tuple")},
    **dict.fromkeys(("list_equal", "string_eq", "tuple_equal"), operator.eq),
    bool_not=operator.not_,
    expand_as=expand_as,
    deepcopy=ops.identity,
    float_power_ext=ops.float_power,
    hyper_add=partial(HyperMap(), operator.add),
    is_complex=lambda input: input.is_complex(),
    is_floating_point=lambda input: input.is_floating_point(),
    is_nonzero=lambda input: bool(input),
    is_tensor=is_tensor,
    list_len=len,
    make_list=lambda *items: list(items),
    make_range=range,
    make_tuple=lambda *items: items,
    mirror_pad=mirror_pad,
    mixed_precision_cast=mixed_precision_cast,
    scalar_cast=lambda input_x, input_y: to_numpy(input_y).type(input_x).item(),
    shape_=ops.shape,
    shape_mul=math.prod,
    tensor_slice=ops.slice,
    tensor_range=ops.range,
    tuple_div=lambda x, y: tuple(a // b for a, b in zip(x, y, strict=True)),
    tuple_reversed=lambda x: x[::-1],
    tuple_setitem=_with_item,
    tuple_len=len,
    typeof=_typeof,
)
