"""What runs in the place of the built-ins that do more than compute a result from their arguments, or read less."""

import collections
import copyreg
import functools
import itertools
import math
import operator
import string
import sys
import weakref
from abc import ABCMeta
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from ..jit import purity
from ..jit.guards import MISSING
from ..jit.purity import CONTAINERS, MUTATORS, is_foreign
from ..jit.reach import COMPUTING, PICKLING
from ..jit.reads import inherited, item_source, namespace, unwrapped
from ..tensor import Tensor
from ..tracing.trace import active_trace
from ..tracing.traced_number import plain
from ..tracing.varying import Varying
from . import protocols
from .calls import (
    METHOD_MODELS,
    MODELS,
    Function,
    callee,
    construct,
    implementation,
    pure,
    repeated,
    with_plain_numbers,
)
from .protocols import foreign_method, get_attribute, get_item, iterable, storable, tested
from .recording import (
    changes,
    follow,
    new,
    read,
    reads,
    refuse_speculation,
    result,
    unseen,
    uses_up,
    watched,
    watched_items,
)


def _model(*functions: Any) -> Callable[[Function], Function]:
    """The decorated function gets the built-in, and then its arguments."""

    def register(model: Function) -> Function:
        MODELS.update((id(each), functools.partial(model, each)) for each in functions)
        return model

    return register


MODELS.update(
    (id(function), model)
    for function, model in [
        (setattr, protocols.set_attribute),
        (delattr, protocols.delete_attribute),
        (operator.getitem, get_item),
        (operator.contains, protocols.contains),
        *((each, each) for each in (super, globals, locals)),  # these look at their caller's frame
    ]
)


@_model(print)
def _print(function: Function, /, *args: Any, **kwargs: Any) -> None:
    if trace := active_trace():
        trace.needs_python("it prints")
    with_plain_numbers(function)(*args, **kwargs)


@_model(getattr)
def _getattr(function: Function, owner: Any, name: str, *default: Any) -> Any:
    try:
        return get_attribute(owner, name) if isinstance(name, str) else function(owner, name)
    except AttributeError:
        if not default:
            raise
    return default[0]


@_model(hasattr)
def _hasattr(function: Function, owner: Any, name: str) -> bool:
    return _getattr(getattr, owner, name, MISSING) is not MISSING


def _vars(*owner: Any) -> Any:
    if not owner:
        return new(dict(sys._getframe(1).f_locals))
    return get_attribute(owner[0], "__dict__") if hasattr(owner[0], "__dict__") else vars(*owner)


MODELS[id(vars)] = _vars


@_model(type)
def _type(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 1:
        reads().give_up("it makes a class")
        return function(*args, **kwargs)
    reads().keep_type(args[0])
    return implementation(function)(*args)


@_model(isinstance)
def _isinstance(function: Function, value: Any, kinds: Any) -> bool:
    reads().keep_type(value)
    for kind in kinds if type(kinds) is tuple else [kinds]:
        check = inherited(type(kind), "__instancecheck__")
        if is_foreign(check) and check is not ABCMeta.__instancecheck__ and isinstance(kind, type):
            if callee(check)(kind, value):
                return True
        elif implementation(function)(value, kind):
            return True
    return False


@_model(len)
def _len(function: Function, container: Any) -> int:
    return implementation(function)(container) if isinstance(container, Tensor) else protocols.length(container)


@_model(bool, operator.truth)
def _bool(function: Function, value: Any = False) -> Any:
    return implementation(function)(tested(value))


_CONVERSIONS = {float: "float", int: "int", complex: "complex", operator.index: "index", str: "str", repr: "repr"}
_CONVERSIONS |= {abs: "abs", hash: "hash", round: "round", math.floor: "floor", math.ceil: "ceil"}


@_model(*_CONVERSIONS)
def _convert(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and not kwargs and (method := foreign_method(args[0], f"__{_CONVERSIONS[function]}__")):
        value = method()
        return implementation(function)(value) if isinstance(function, type) or function is hash else value
    return pure(function)(*args, **kwargs)


@_model(*purity.OF_LAYOUT)
def _of_layout(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if not args or type(args[0]) is not np.ndarray:
        return pure(function)(*args, **kwargs)
    protocols.keep_layout(args[0])
    return pure(functools.partial(function, args[0]))(*args[1:], **kwargs)


# Iteration.


@_model(*purity.ITERATING)
def _iterating(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    given = {name: iterable(value) if name == "iterable" else value for name, value in kwargs.items()}
    return function(*map(iterable, args), **given)


@_model(iter)
def _iter(function: Function, source: Any, *sentinel: Any) -> Any:
    if sentinel:
        return new(function(callee(source), *(watched(each, COMPUTING) for each in sentinel)))
    if method := foreign_method(source, "__iter__"):
        return result(method())
    return function(iterable(source))


@_model(next)
def _next(function: Function, source: Any, *default: Any) -> Any:
    try:
        return protocols.advance(source)
    except StopIteration:
        if not default:
            raise
    return default[0]


@_model(reversed)
def _reversed(function: Function, sequence: Any) -> Any:
    if method := foreign_method(sequence, "__reversed__"):
        return method()
    if inherited(type(sequence), "__reversed__") is MISSING and foreign_method(sequence, "__getitem__"):
        return (get_item(sequence, position) for position in reversed(range(protocols.length(sequence))))
    iterable(sequence) if not is_foreign(inherited(type(sequence), "__iter__")) else watched(sequence)
    return function(sequence)


@_model(dict, OrderedDict)
def _dict(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    return function(*map(_entries, args), **kwargs)


def _entries(source: Any) -> Any:
    """Returns what a dict is to be filled from, in the place of a mapping or of pairs."""
    if inherited(type(unwrapped(source)), "keys") is not MISSING:
        return protocols.keywords(source)
    return ((watched(key, COMPUTING), value) for key, value in map(iterable, iterable(source)))


def _callback(function: Any, is_read: bool = True) -> Any:
    """Wraps a function that a built-in calls. `is_read` is whether the built-in looks into its results."""
    if function is None:
        return None

    def call(*args: Any) -> Any:
        value = result(callee(function)(*args))
        return watched(value, COMPUTING) if is_read else value

    return call


@_model(map, functools.reduce, itertools.starmap)
def _mapping(function: Function, callback: Any, first: Any, /, *others: Any, **kwargs: Any) -> Any:
    items = map(iterable, iterable(first)) if function is itertools.starmap else iterable(first)
    others = tuple(map(iterable, others)) if function is map else others
    return function(_callback(callback, is_read=False), items, *others, **kwargs)


@_model(filter, itertools.filterfalse, itertools.takewhile, itertools.dropwhile)
def _filtering(function: Function, test: Any, items: Any, /) -> Any:
    return function(lambda item: tested(item if test is None else callee(test)(item)), iterable(items))


@_model(any, all)
def _quantifying(function: Function, items: Any, /) -> Any:
    return function(map(tested, iterable(items)))


@_model(sorted, min, max, itertools.groupby)
def _ordering(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("key") is None:
        return pure(function)(*args, **kwargs)
    kwargs["key"] = _callback(kwargs["key"])
    return with_plain_numbers(function)(*(map(iterable, args) if len(args) == 1 else args), **kwargs)


@_model(sum)
def _sum(function: Function, items: Any, /, start: Any = 0) -> Any:
    return function(watched_items(iter(iterable(items)), COMPUTING), watched(start, COMPUTING))


@_model(defaultdict)
def _defaultdict(function: Function, factory: Any = None, /, *args: Any, **kwargs: Any) -> Any:
    return function(factory, *map(_entries, args), **kwargs)


@_model(collections._count_elements)  # pyright: ignore[reportAttributeAccessIssue]
def _count_elements(function: Function, counts: Any, items: Any, /) -> None:
    """Fills a Counter."""
    for item in iterable(items):
        protocols.set_item(counts, item, callee(get_attribute(counts, "get"))(item, 0) + 1)


@_model(functools.cmp_to_key)
def _cmp_to_key(function: Function, compare: Any) -> Any:
    key = function(_callback(compare))
    return lambda value: _Compared(key(value))


class _Compared:
    """Holds a key that compares by a converted function, and so needs no guards."""

    def __init__(self, key: Any) -> None:
        self.key = key

    def __lt__(self, other: Any) -> Any:
        return self.key < other.key

    def __gt__(self, other: Any) -> Any:
        return self.key > other.key


# Methods. Each of these returns None for a method that is not its to model.


_method_model = METHOD_MODELS.append


@_method_model
def _of_any_object(method: Any, owner: Any, name: str) -> Function | None:
    if name == "__getattribute__":
        return functools.partial(protocols.get_plainly, owner)
    if name in ("__setattr__", "__delattr__"):
        return functools.partial(protocols.store_plainly, method, owner)
    if name in ("__reduce_ex__", "__reduce__", "__getstate__") and purity.is_transparent(type(owner)):
        return functools.partial(_reduce, method, owner)
    if name == "__init__" and not issubclass(type(owner), CONTAINERS) and reads().is_made(owner):
        return method
    return None


def _reduce(method: Function, owner: Any, *protocol: int) -> Any:
    """Reads an object's state, for `copy`."""
    if not isinstance(owner, Tensor):
        if not reads().is_made(owner):
            reads().keep_items(namespace(owner))
        for slot in copyreg._slotnames(type(owner)):  # pyright: ignore[reportAttributeAccessIssue]
            _hasattr(hasattr, owner, slot)
        if issubclass(type(owner), CONTAINERS):
            reads().keep_items(owner)
        if any(is_foreign(inherited(type(owner), name)) for name in PICKLING):
            follow([owner], PICKLING)
    parts = method(*protocol)
    for part in parts[3:] if type(parts) is tuple else ():  # iterators over the items
        new(part)
    return parts


@_method_model
def _of_a_class(method: Any, owner: Any, name: str) -> Function | None:
    if not issubclass(type(owner), type):
        return None
    if name == "__call__":
        return functools.partial(construct, owner)
    if not purity.is_transparent(owner) and not purity.is_pure(owner):
        return None
    if name == "__new__" and owner in (tuple, frozenset):
        return lambda kind, *items: method(kind, *map(iterable, items))
    if name == "__new__" and owner not in purity.ATOMS:
        return method
    if name == "__new__":
        return lambda kind, *args, **kwargs: pure(functools.partial(method, kind))(*args, **kwargs)
    return None if name == "__subclasses__" else pure(method)


@_method_model
def _of_a_getter(method: Any, owner: Any, name: str) -> Function | None:
    kind = type(owner)
    if name != "__call__":
        return None
    if kind is weakref.ref:
        return lambda: reads().keep(_referent, owner, "what a weak reference refers to")
    if kind is operator.methodcaller:
        make, args = owner.__reduce__()
        (attribute, *args), kwargs = (*getattr(make, "args", ()), *args), getattr(make, "keywords", {})
        return lambda target: callee(get_attribute(target, attribute))(*args, **kwargs)
    if kind not in (operator.attrgetter, operator.itemgetter):
        return None

    def get_one(target: Any, key: Any) -> Any:
        if kind is operator.itemgetter:
            return get_item(target, key)
        return functools.reduce(get_attribute, key.split("."), target)

    keys = owner.__reduce__()[1]
    return lambda target: get_one(target, keys[0]) if len(keys) == 1 else tuple(get_one(target, key) for key in keys)


def _referent(reference: Any, subject: str, missing: Any) -> Any:
    return reference()


@_method_model
def _of_a_stream(method: Any, owner: Any, name: str) -> Function | None:
    """Models the methods of a random generator or of an iterator."""
    if issubclass(type(owner), purity.GENERATORS) and name != "seed":
        uses_up(owner, "a random generator")
        if name == "shuffle":
            refuse_speculation("it shuffles a sequence")
        return pure(method)
    if inherited(type(owner), "__next__") is not MISSING and reads().is_made(owner):
        uses_up(owner, "an iterator")
        return method
    return None


@_method_model
def _of_an_array(method: Any, owner: Any, name: str) -> Function | None:
    if not issubclass(type(owner), np.ndarray) or name in purity.ARRAY_OUTPUT:
        return None
    if name == "__getitem__":
        return functools.partial(protocols.get_element, owner)
    if name == "__len__":
        get_attribute(owner, "shape")
        return method
    if name in ("ravel", "reshape", "squeeze", "swapaxes", "transpose", "view"):
        return functools.partial(_rearranged, method, owner)
    if name == "item" and not reads().is_made(owner):
        return functools.partial(repeated, method)
    if name in MUTATORS:
        changes(owner, "an array")
    return pure(method, owner)


def _rearranged(method: Function, array: np.ndarray, /, *args: Any, **kwargs: Any) -> np.ndarray:
    """A view reads nothing yet, and a copy reads everything."""
    part = pure(method)(*args, **kwargs)
    protocols.keep_layout(array)
    if not np.may_share_memory(part, array):
        reads().keep_array(array)
    return part


@_method_model
def _of_a_container(method: Any, owner: Any, name: str) -> Function | None:
    container = unwrapped(owner)
    if container is not owner:
        return callee(get_attribute(container, name))
    if not issubclass(type(owner), CONTAINERS):
        return None
    if name in MUTATORS:
        changes(owner, f"a {type(owner).__name__}", surely=name in ("append", "appendleft", "insert"))
    is_dict = issubclass(type(owner), dict)
    if name == "__len__":
        reads().keep_length(owner)
        return method
    if name == "__contains__" and issubclass(type(owner), dict | set):
        return lambda key: reads().keep_member(owner, watched(plain(key), COMPUTING))
    if name == "__getitem__" or (is_dict and name in ("get", "pop", "setdefault", "__setitem__", "__delitem__")):
        return functools.partial(_on_one_item, method, owner)
    if name in ("append", "appendleft", "insert", "__setitem__"):
        reads().keep_items(owner)
        return functools.partial(_put, method, owner)
    if name in ("clear", "copy", "items", "keys", "pop", "popitem", "popleft", "reverse", "values", "__iter__"):
        reads().keep_items(owner)
        return with_plain_numbers(method)
    if name in ("extend", "__init__", "update") and not issubclass(type(owner), set | defaultdict):
        reads().keep_items(owner)
        return lambda *args, **kwargs: method(*map(_entries if is_dict else iterable, args), **kwargs)
    if name == "sort":
        reads().keep_items(owner)
        return lambda **options: list.__setitem__(owner, slice(None), _ordering(sorted, list.copy(owner), **options))
    return pure(method, owner)


def _put(method: Function, owner: Any, *args: Any) -> None:
    *place, value = args
    is_many = any(type(each) is slice for each in place)
    method(*map(watched, place), iterable(value) if is_many else storable(owner, value))


def _on_one_item(method: Any, owner: Any, key: Any, /, *rest: Any, **kwargs: Any) -> Any:
    key = watched(plain(key), COMPUTING)
    if (source := item_source(owner, key)) is None:
        reads().keep_items(owner)
    elif method.__name__ in MUTATORS:
        reads().keep(*source)
    elif isinstance(value := read(source), Varying) or id(value) in reads().originals:
        return value
    if method.__name__ == "__getitem__" and issubclass(type(owner), dict) and not dict.__contains__(owner, key):
        if missing := foreign_method(owner, "__missing__"):
            return missing(key)
        if isinstance(owner, defaultdict) and (factory := get_attribute(owner, "default_factory")):
            protocols.set_item(owner, key, value := result(callee(factory)()))
            return value
    if method.__name__ in MUTATORS:
        rest = tuple(storable(owner, each) for each in rest)
    return method(key, *rest, **kwargs)


@_method_model
def _of_a_value(method: Any, owner: Any, name: str) -> Function | None:
    """Models the methods of strings, numbers, tuples and the like, and those that a class inherits from `object`."""
    is_template = name in ("format", "format_map") and isinstance(owner, str)
    if is_template and any("." in (field or "") for _, field, _, _ in string.Formatter().parse(owner)):
        unseen("it formats an attribute by its name")
    if name in ("__getitem__", "__len__", "__iter__") and issubclass(type(owner), tuple):
        return lambda *key: method(*map(watched, key))
    if name == "at" and type(owner) is np.ufunc:
        refuse_speculation("it changes an array")
    if purity.is_atom(owner) or purity.is_transparent(type(owner)):
        return pure(method, owner)
    return None
