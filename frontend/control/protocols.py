"""Python's data model: attributes, items, iteration, truth and operators.

Each function does what Python's syntax does, tells the trace what it reads, and runs special methods through `callee`.
"""

import operator
from collections.abc import Callable, Iterator
from itertools import count, islice
from types import GetSetDescriptorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from ..jit.guards import MISSING, Source, is_same
from ..jit.purity import ATOMS, CONTAINERS, is_atom, is_foreign, is_own
from ..jit.reach import COMPUTING, CONVERSIONS, TEXT
from ..jit.reads import inherited, namespace, unwrapped
from ..parameter import Parameter
from ..tensor import Tensor, Variable
from ..tracing.traced_number import Number, plain
from ..tracing.varying import NUMBERS, Varying
from ..versioned import Versioned
from .calls import bound, callee, special_method
from .recording import changes, follow, new, read, reads, real, result, unseen, uses_up, watched

_LAYOUT = ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides")


def foreign_method(owner: Any, name: str) -> Any:
    """Returns a special method, ready to call, if the user or a library has written it in Python."""
    return callee(special_method(owner, name)) if is_foreign(inherited(type(owner), name)) else None


# Attributes.


def get_attribute(owner: Any, name: str) -> Any:
    kind = type(owner)
    if kind in ATOMS or kind is Number or issubclass(kind, Varying):
        return getattr(owner, name)
    if kind is super:
        return _get_from_super(owner, name)
    if kind is MethodType and inherited(kind, name) is MISSING:
        return get_attribute(owner.__func__, name)
    try:
        custom = foreign_method(owner, "__getattribute__")
        return custom(name) if custom else get_plainly(owner, name)
    except AttributeError:
        if issubclass(kind, ModuleType) and "__getattr__" in namespace(owner):
            return callee(reads().keep_own(owner, "__getattr__"))(name)
        if (fallback := special_method(owner, "__getattr__")) is None:
            raise
    return callee(fallback)(name)


def get_plainly(owner: Any, name: str) -> Any:
    """Does what `object.__getattribute__` does, or that of `type`."""
    builder, kind = reads(), type(owner)
    found, is_class = inherited(kind, name), issubclass(kind, type)
    is_descriptor = found is not MISSING and inherited(type(found), "__get__") is not MISSING
    if is_descriptor and (_is_data_descriptor(found) or _own_attribute(owner, name) is MISSING):
        if type(found) in (GetSetDescriptorType, MemberDescriptorType):
            return _get_field(owner, name, found)
        if issubclass(kind, Tensor):
            builder.keep_inherited(kind, name)
        else:
            builder.keep_class(owner, name)
            if not _is_data_descriptor(found):  # the object's own attribute would hide it
                builder.keep_inherited(owner, name) if is_class else builder.keep_own(owner, name)
        return bound(found, owner, kind)
    if is_class and kind is type and type(inherited(owner, name)) in NUMBERS:
        value = read(Source(getattr, owner, name))
    elif is_class:
        value = builder.keep_inherited(owner, name)
        value = builder.keep_class(owner, name) if value is MISSING else bound(value, None, owner)
    elif _can_be_read_again(owner, name, found):
        value = read(Source(getattr, owner, name))
    elif (value := builder.keep_own(owner, name)) is MISSING:
        value = builder.keep_class(owner, name)
    if value is MISSING:
        return (type if is_class else ModuleType if kind is ModuleType else object).__getattribute__(owner, name)
    return value


def _own_attribute(owner: Any, name: str) -> Any:
    return inherited(owner, name) if issubclass(type(owner), type) else namespace(owner).get(name, MISSING)


def _is_data_descriptor(found: Any) -> bool:
    return inherited(type(found), "__set__") is not MISSING or inherited(type(found), "__delete__") is not MISSING


def _can_be_read_again(owner: Any, name: str, found: Any) -> bool:
    """Whether `getattr` can be the guard, which is the quickest, because it runs no Python code."""
    kind, attributes = type(owner), namespace(owner)
    if reads().is_made(owner) or is_foreign(inherited(kind, "__getattribute__")):
        return False
    has_fallback = inherited(kind, "__getattr__") is not MISSING or "__getattr__" in attributes
    return found is not MISSING or name in attributes or not has_fallback


def _get_field(owner: Any, name: str, field: Any) -> Any:
    """Reads a slot, or an attribute of a built-in class."""
    builder, kind = reads(), type(owner)
    if name == "__dict__":
        attributes = field.__get__(owner, kind)
        return new(attributes) if builder.is_made(owner) and not issubclass(kind, type) else attributes
    if issubclass(kind, np.ndarray) and name not in _LAYOUT:
        if name in ("T", "mT", "real", "imag"):
            keep_layout(owner)
        elif name != "flat":
            unseen(f"it reads an array's {name}")
        else:
            return new(watched(owner).flat)
    elif not issubclass(kind, Tensor) and not is_atom(owner):
        reader = _field_reader if is_foreign(inherited(kind, "__getattribute__")) else getattr
        if (value := read(Source(reader, owner, name))) is not MISSING:
            return value
    return field.__get__(owner, kind)


def _field_reader(owner: Any, name: str, missing: Any) -> Any:
    try:
        return object.__getattribute__(owner, name)
    except AttributeError:
        return missing


def keep_layout(array: np.ndarray) -> None:
    for name in ("shape", "dtype"):
        reads().keep(getattr, array, name)


def _get_from_super(proxy: Any, name: str) -> Any:
    owner, kind = proxy.__self__, proxy.__self_class__
    if name == "__class__" or kind is None:
        return getattr(proxy, name)
    found = reads().keep_inherited(kind, name, proxy.__thisclass__)
    return getattr(proxy, name) if found is MISSING else bound(found, None if owner is kind else owner, kind)


def set_attribute(owner: Any, name: str, value: Any) -> None:
    callee(special_method(owner, "__setattr__"))(name, value)


def delete_attribute(owner: Any, name: str) -> None:
    callee(special_method(owner, "__delattr__"))(name)


def store_plainly(store: Callable[..., None], owner: Any, name: str, *value: Any) -> None:
    """Runs the `__setattr__` of a built-in class or of cellc's, or without a value its `__delattr__`."""
    builder, found = reads(), inherited(type(owner), name)
    accessor = (found.fset if value else found.fdel) if isinstance(found, property) else None
    if is_foreign(accessor):
        builder.keep_class(owner, name)
        callee(accessor)(owner, *value)
    elif found is not MISSING and (accessor := foreign_method(found, "__set__" if value else "__delete__")):
        builder.keep_class(owner, name)
        accessor(owner, *value)
    elif _assigns_to_parameter(owner, name, *value):
        builder.watch(owner)
        store(name, *value)
    else:
        old = namespace(owner).get(name, MISSING)
        changes(owner, f"the attribute {name!r}", surely=found is MISSING and not is_same((old,), value))
        if issubclass(type(owner), type):
            builder.keep(dict.get, unwrapped(vars(owner)), name)
        elif type(found) in (GetSetDescriptorType, MemberDescriptorType):
            builder.keep(_field_reader, owner, name)
        elif isinstance(found, property) or not _can_be_read_again(owner, name, MISSING) or found is not MISSING:
            builder.watch_receiver(owner) if isinstance(found, property) else builder.keep_own(owner, name)
        else:
            builder.keep(getattr, owner, name)
        store(name, *(storable(owner, each) for each in value))


def _assigns_to_parameter(owner: Any, name: str, value: Any = None) -> bool:
    """A Cell keeps its Parameter and gives it the value, which changes a tensor and not Python's state."""
    old = owner if isinstance(owner, Parameter) and name == "data" else namespace(owner).get(name)
    is_value = isinstance(value, Tensor | int | float) and (value is old or not isinstance(value, Parameter))
    return issubclass(type(owner), Versioned) and isinstance(old, Parameter) and is_value


def storable(owner: Any, value: Any) -> Any:
    """An object that outlives the trace gets a real number, and the caller's own list or dict."""
    return value if reads().is_made(owner) else real(reads().originals.get(id(value), value))


# Items.


def get_item(container: Any, key: Any) -> Any:
    container = unwrapped(container)
    if type(container) in (tuple, str, range):
        return container[watched(key)]
    if (method := special_method(container, "__getitem__")) is not None:
        return callee(method)(key)
    return container[key]  # a generic class, or an error


def get_element(array: np.ndarray, index: Any) -> Any:
    """Guards no more of an array than is read. A view reads nothing yet, and gets a guard when it is used."""
    part = array[index := _frozen(watched(index))]
    if isinstance(part, np.ndarray) and part.base is not None and np.may_share_memory(part, array):
        keep_layout(array)
    else:
        reads().keep_array(array, (index,) if index is ... else index)
    return part


def _frozen(index: Any) -> Any:
    """Returns an index that a guard can keep."""
    if type(index) in (tuple, list):
        return type(index)(map(_frozen, index))
    if type(index) is slice:
        bounds = index.start, index.stop, index.step
        return slice(*(None if each is None else operator.index(each) for each in bounds))
    if isinstance(index, np.ndarray | Tensor):
        return np.array(index)
    index = plain(index)
    if isinstance(index, int | np.bool_) or not hasattr(index, "__index__"):
        return index
    return operator.index(index)


def set_item(container: Any, key: Any, value: Any) -> None:
    if (method := special_method(container, "__setitem__")) is None:
        container[key] = value
    else:
        callee(method)(key, value)


def delete_item(container: Any, key: Any) -> None:
    if (method := special_method(container, "__delitem__")) is None:
        del container[key]
    else:
        callee(method)(key)


def contains(container: Any, item: Any) -> Any:
    container = unwrapped(container)
    if (method := special_method(container, "__contains__")) is not None:
        return bool(callee(method)(item))
    if inherited(type(container), "__contains__") is None:  # by which a class refuses `in`
        return item in container
    return any(each is item or tested(operate("eq", each, item)) for each in iterable(container))


def length(container: Any) -> int:
    method = special_method(container := unwrapped(container), "__len__")
    return len(container) if method is None else len(range(callee(method)()))


def tested(value: Any) -> Any:
    """Returns the value, or one that is as true, for Python or the graph to decide on."""
    kind = type(value := unwrapped(value))
    if kind in ATOMS or kind is tuple or issubclass(kind, Tensor | Variable | Varying):
        return value
    if method := special_method(value, "__bool__") or special_method(value, "__len__"):
        return callee(method)()
    return True


# Iteration.


def iterable(source: Any) -> Any:
    """Returns what to iterate over in the place of `source`."""
    kind = type(shown := unwrapped(source))
    if kind in ATOMS or kind is tuple or kind is Tensor:
        return source
    if method := foreign_method(shown, "__iter__"):
        return iterator(result(method()))
    if inherited(kind, "__iter__") is MISSING and (method := foreign_method(shown, "__getitem__")):
        return new(_by_position(method))
    if inherited(kind, "__next__") is not MISSING:
        return iterator(source)
    if issubclass(kind, CONTAINERS):
        reads().keep_items(shown)
    elif issubclass(kind, np.ndarray) and shown.ndim > 1:
        keep_layout(shown)
    elif issubclass(kind, Versioned) or is_own(kind):
        reads().watch_receiver(shown)
    elif not issubclass(kind, tuple | frozenset):
        watched(shown)
    return source


def iterator(source: Any) -> Any:
    if is_foreign(inherited(type(source), "__next__")):
        return new(iter(lambda: advance(source), MISSING))
    if inherited(type(source), "__next__") is not MISSING:
        uses_up(source, "an iterator")
    return source


def delegate(source: Any) -> Any:
    """Returns what to `yield from`. Python may also `send` to an iterator of the user's, so that must stay itself."""
    if is_foreign(inherited(type(source), "__next__")):
        return watched(source, CONVERSIONS | {"send", "throw", "close"})
    return iterable(source)


def advance(source: Any) -> Any:
    method = foreign_method(source, "__next__")
    return method() if method else next(iterator(source))


def _by_position(get: Callable[[int], Any]) -> Iterator[Any]:
    for position in count():
        try:
            item = get(position)
        except (IndexError, StopIteration):
            return
        yield item


Pattern = tuple[int | None, tuple[tuple[int, Any], ...]]
"""The targets of an assignment: how many, unless one has a star, and the position and pattern of each nested one."""


def unpacked(value: Any, pattern: Pattern) -> Any:
    number, nested = pattern
    source = iterable(value)
    if not nested or type(source) in ATOMS:
        return source
    items = list(islice(source, None if number is None else number + 1))
    for position, inner in nested:
        if -len(items) <= position < len(items):
            items[position] = unpacked(items[position], inner)
    return items


def keywords(mapping: Any) -> Any:
    """Returns what to unpack with `**` in the place of `mapping`."""
    shown = unwrapped(mapping)
    if issubclass(type(shown), dict) and not is_foreign(inherited(type(shown), "__iter__")):
        reads().keep_items(shown)
    elif inherited(type(shown), "keys") is not MISSING:
        return {key: get_item(shown, key) for key in iterable(result(callee(get_attribute(shown, "keys"))()))}
    return mapping


# Operators.

_REFLECTED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_SIMPLE = ATOMS - {str, bytes} | {Tensor, Parameter, Number}


def operate(name: str, *operands: Any) -> Any:
    """Applies the operator that has this name in the module `operator`, such as "mul", "imul" or "neg"."""
    function, first = getattr(operator, f"__{name}__"), operands[0]
    if all(type(each) in _SIMPLE or isinstance(each, Varying) for each in operands):
        return function(*operands)
    is_in_place = name[0] == "i" and name != "invert"
    base = name[1:] if is_in_place else name
    own, reflected = f"__{name}__", f"__{_REFLECTED.get(base, f'r{base}')}__"
    if inherited(type(first), own) is MISSING:
        own, is_in_place = f"__{base}__", False
    if type(first) not in type(operands[-1]).__mro__[1:] and (method := foreign_method(first, own)):
        value = method(*operands[1:])
    elif type(first) in (int, float) and (method := foreign_method(operands[-1], reflected)):
        value = method(first)
    else:
        value = NotImplemented
    if value is not NotImplemented:
        return value
    if is_in_place and not issubclass(type(first), Tensor):
        changes(first, f"a {type(first).__name__}")
    if base in ("add", "mul") and all(type(each) in (tuple, list, int) for each in operands):  # which look at no item
        for each in operands:
            iterable(each)
    elif base == "mod" and isinstance(first, str | bytes):
        follow(operands, COMPUTING | TEXT)
    else:
        follow(operands, COMPUTING)
    return function(*operands)
