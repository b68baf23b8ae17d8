"""Decides what a traced function really calls, so that the trace learns what the call reads and changes.

A Python function is converted. cellc's own code and the built-ins known to be pure get guards on their arguments.
Anything else makes the trace serve one call only, and ends a speculative trace.
"""

import functools
import operator
from collections.abc import Callable, Iterator
from types import (
    BuiltinMethodType,
    ClassMethodDescriptorType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from ...ir.errors import ArgumentTypeError
from ..jit import purity
from ..jit.guards import MISSING, is_same
from ..jit.purity import is_foreign, is_own, name_of
from ..jit.reach import COMPUTING, TEXT
from ..jit.reads import inherited
from ..tensor import Tensor
from ..tracing import symbolic_sizes, traced_number
from ..tracing.trace import active_trace
from ..tracing.traced_number import Number, of_one_type, plain
from ..tracing.varying import Varying, is_number
from ..trees import leaves, map_leaves
from .conversion import converted_function
from .recording import changes, follow, new, reads, real, refuse_speculation, result, unseen, watched, watched_items

Function = Callable[..., Any]

HOOKS = ModuleType("hooks")
"""What converted functions call. `hooks` fills it, since the hooks call `callee` in their turn."""

MODELS: dict[int, Function] = {}
"""What runs in the place of a built-in, by that one's id."""

METHOD_MODELS: list[Callable[[Any, Any, str], Function | None]] = []
"""Each takes a built-in method, its object and its name, and returns what runs in its place, if it knows."""

_READING_METHODS = purity.words(
    """cells cells_and_names construct get_parameters items keys name_cells trainable_params values
    broadcast_params decay_weight flatten_gradients get_lr get_weight_decay gradients_centralization scale_grad
    _grad_sparse_indices_deduplicate _is_dynamic_lr_or_weight_decay get_axis get_loss get_overflow_status
    process_loss_scale start_overflow_check adjust scale unscale
    __bool__ __call__ __contains__ __getattr__ __getitem__ __iter__ __len__"""
)
_CACHED = type(functools.cache(id))


def callee(function: Any) -> Any:
    """Returns what to call in a function's place. cellc's own code, too, calls the user's functions through this."""
    trace = active_trace()
    if not trace or not trace.stages:
        return function
    kind = type(function)
    if id(function) in MODELS:
        return MODELS[id(function)]
    if function in purity.STATEFUL:
        return _unseen(function)
    if function in purity.REPEATABLE or kind is _CACHED:
        return functools.partial(repeated, function)
    if function in purity.SEEDED:
        return functools.partial(_seeded, function)
    if purity.is_pure(function):
        return pure(function)
    if kind is FunctionType:
        return _own(function) if is_own(function) else _converted(function)
    if kind is MethodType:
        return _bound(function)
    if kind in (BuiltinMethodType, MethodWrapperType):
        return _built_in_method(function)
    if kind in (MethodDescriptorType, WrapperDescriptorType, ClassMethodDescriptorType):
        return lambda owner, /, *args, **kwargs: callee(function.__get__(owner))(*args, **kwargs)
    if kind is functools.partial:
        keywords = function.keywords
        if keywords:
            reads().keep_items(keywords)
        return lambda *args, **kwargs: callee(function.func)(*function.args, *args, **keywords | kwargs)
    if issubclass(kind, type) and not is_foreign(inherited(kind, "__call__")):
        if not is_own(function):
            return functools.partial(construct, function)
        return _own(function if function is Tensor else _with_constant_numbers(function))  # which keeps its settings
    method = special_method(function, "__call__")
    return function if method is None else callee(method)


def bound(attribute: Any, owner: Any, kind: type) -> Any:
    """Applies the descriptor protocol to what was found in a class. Without an `owner`, it was read from the class."""
    if type(attribute) is FunctionType:
        return attribute if owner is None else MethodType(attribute, owner)
    if (getter := inherited(type(attribute), "__get__")) is MISSING:
        return attribute
    if type(attribute) is functools.cached_property and not is_foreign(attribute.func):
        reads().watch_receiver(owner)
    elif is_foreign(getter):
        return callee(reads().keep_class(attribute, "__get__"))(attribute, owner, kind)
    elif isinstance(attribute, property) and owner is not None:
        if is_foreign(attribute.fget):
            return callee(attribute.fget)(owner)
        reads().watch_receiver(owner)
    return getter(attribute, owner, kind)


def special_method(owner: Any, name: str) -> Any:
    """Finds a method as Python's syntax does, in the object's class alone. Returns None if there is none."""
    found = reads().keep_class(owner, name)
    return None if found is MISSING else bound(found, owner, type(owner))


def construct(kind: type, /, *args: Any, **kwargs: Any) -> Any:
    """Does what `type.__call__` does."""
    instance = result(callee(bound(reads().keep_inherited(kind, "__new__"), None, kind))(kind, *args, **kwargs))
    if kind in type(instance).__mro__:
        returned = callee(special_method(instance, "__init__"))(*args, **kwargs)
        if returned is not None:
            raise TypeError(f"__init__() should return None, not {type(returned).__name__!r}")
    return instance


# Python functions.


def _converted(function: FunctionType) -> Function:
    builder = reads()
    if (converted := converted_function(function, HOOKS)) is None:
        return functools.partial(_run_unconverted, function)
    if not builder.is_made(function):
        builder.keep_function(function)
        builder.add_outer_cells(function)
    return functools.partial(_run_for_unconverted, converted) if builder.unconverted else converted


def _run_unconverted(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    trace = active_trace()
    assert trace
    earlier, builder = trace.obstacle, trace.guard_builder
    outer, reach = builder.unconverted, follow([*args, *kwargs.values(), function], (), calls=True)
    trace.obstacle = f"Python cannot find the source of {function.__qualname__} as it is running"
    builder.unconverted = reach
    if reach and "__class__" not in reach.names and not any(type(each) is Number for each in (*args, *kwargs.values())):
        call = function  # only `type` could tell a varying number's stand-in from the number
    else:
        call = with_plain_numbers(function)
    try:
        return call(*args, **kwargs)
    finally:
        trace.obstacle, builder.unconverted = earlier, outer


def _run_for_unconverted(converted: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Runs a function whose caller has no hooks, and may read anything in the result."""
    builder = reads()
    caller, builder.unconverted = builder.unconverted, None
    try:
        value = converted(*args, **kwargs)
    finally:
        builder.unconverted = caller
    if caller:
        builder.follow(caller, value)
    return value


def _bound(method: MethodType) -> Function:
    function, owner = method.__func__, method.__self__
    if type(function) is FunctionType and is_own(function) and function not in purity.STATEFUL:
        return _own_method(method)
    if issubclass(type(owner), purity.GENERATORS) and type(function) is not FunctionType:  # Cython's methods
        return _built_in_method(method)
    return MethodType(callee(function), owner)


# cellc's own code.


def _own(function: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        given = [watched(each) for each in (*args, *kwargs.values())]
        if any(type(each) is Number and each.is_int_if is not None for each in given):
            tensors = [each for each in given if isinstance(each, Tensor) and type(each) is not Number]
            if not tensors or any(each.ir_type.dtype.kind in "biu" for each in tensors):
                args = tuple(map(of_one_type, args))
        try:
            return function(*args, **kwargs)
        except ArgumentTypeError:  # its check may have asked for a number's exact type
            if not any(isinstance(leaf, Varying) for leaf in leaves(given)):
                raise
        return _with_constant_numbers(function)(*args, **kwargs)

    return call


def _with_constant_numbers(function: Function) -> Function:
    def specialized(leaf: Any) -> Any:
        return leaf.specialize() if isinstance(leaf, Varying) else leaf

    def call(*args: Any, **kwargs: Any) -> Any:
        if (trace := active_trace()) and trace.has_numbers:
            args, kwargs = map_leaves(specialized, (args, kwargs))
        return function(*args, **kwargs)

    return call


def _own_method(method: MethodType) -> Function:
    owner, name = method.__self__, method.__name__
    if name in ("__setattr__", "__delattr__"):
        return _built_in_method(method)
    if type(owner) is not Tensor:
        reads().watch_receiver(owner)
        if name not in _READING_METHODS and not issubclass(type(owner), Tensor) and not purity.is_atom(owner):
            changes(owner, f"a {type(owner).__name__}, or may, by calling {name}")
    is_cell = name == "__call__" and hasattr(type(owner), "construct")
    return method if is_cell else _own(method)  # a Cell hands its arguments on to `construct`, through `callee`


# Built-ins.


def _built_in_method(method: Any) -> Function:
    owner = method.__self__
    is_function = owner is None or (issubclass(type(owner), ModuleType) and type(method) is BuiltinMethodType)
    if not is_function:
        for model in METHOD_MODELS:
            if replacement := model(method, owner, method.__name__):
                return replacement
    return _unseen(method)


def pure(function: Function, *receiver: Any) -> Function:
    """Wraps a function that reads nothing but its arguments, and the object that it is a method of."""
    names = COMPUTING | TEXT if name_of(function).rpartition(".")[2] in _FORMATTING else COMPUTING
    # Those built-ins and methods of containers that do call a function which they are given have models.
    is_container = any(isinstance(each, (tuple, frozenset, *purity.CONTAINERS)) for each in receiver)
    calls = not is_container and getattr(function, "__module__", None) != "builtins"

    def call(*args: Any, **kwargs: Any) -> Any:
        if function in purity.UNREADING:
            return function(*args, **kwargs)
        for target in _outputs(function, args, kwargs):
            changes(target, f"a {type(target).__name__}")
        follow([*receiver, *args, *kwargs.values()], names, calls)
        args = tuple(watched_items(each, names) if _is_made_iterator(each) else each for each in args)
        return implementation(function)(*args, **kwargs)

    return call


_FORMATTING = ("str", "repr", "ascii", "format", "format_map", "mod", "__mod__", "__repr__", "__str__", "__format__")


def _outputs(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    written = args[function.nin :] if isinstance(function, np.ufunc) else args[:1] if function in purity.WRITING else ()
    targets = *written, *(out if type(out := kwargs.get("out")) is tuple else [out])
    return [each for each in targets if not purity.is_atom(each) and not isinstance(each, Tensor)]


def _is_made_iterator(value: Any) -> bool:
    return isinstance(value, Iterator) and reads().is_made(value) and not is_foreign(inherited(type(value), "__next__"))


def implementation(function: Function) -> Function:
    """Returns the form of a pure built-in that takes the stand-ins for sizes and numbers, as far as one does."""
    trace = active_trace()
    if not trace or not (trace.has_numbers or trace.symbols.in_use):
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        if not kwargs and (model := traced_number.in_graph(function, args)):
            return model(*args)
        varying = next((each for each in args if isinstance(each, Varying)), None)
        if varying is not None and not kwargs and function is not divmod and all(map(is_number, args)):
            return varying.tape.apply(function, *args)
        chosen = next((model for each, model in symbolic_sizes.BUILTINS.items() if each is function), function)
        if function in _OPERATORS or function is divmod:
            return function(*args, **kwargs)
        return chosen(*map(plain, args), **{name: plain(value) for name, value in kwargs.items()})

    return call


_OPERATORS = purity.Marks([abs, operator.add, operator.sub, operator.mul, operator.truediv, operator.neg])


def with_plain_numbers(function: Function) -> Function:
    """Code that knows nothing of tensors gets the number that it expects."""
    if not (trace := active_trace()) or not trace.has_numbers:
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*map(real, args), **{name: real(value) for name, value in kwargs.items()})

    return call


def _unseen(function: Function) -> Function:
    unseen(f"it calls {name_of(function)}, which cellc cannot see into")
    return function if function is eval or function is exec else with_plain_numbers(function)


def repeated(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function whose guard is to call it again. A cached function is one, once it has the result."""
    given, name = [*args, *kwargs.values()], name_of(function)
    if type(function) is _CACHED:
        refuse_speculation(f"it calls {name}, which may fill a cache")
        if function.cache_info().maxsize == 0 or any(type(leaf) is Tensor for leaf in leaves(given)):
            return _unseen(function)(*args, **kwargs)
    args, kwargs = with_plain_numbers(lambda *args, **kwargs: (args, kwargs))(*args, **kwargs)
    value, builder = function(*args, **kwargs), reads()
    if builder.enabled:
        builder.guards.require(lambda: is_same(function(*args, **kwargs), value), f"the result of {name}")
    return value


def _seeded(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if next(iter([*args, *(each for name, each in kwargs.items() if name in _SEEDS)]), None) is None:
        unseen(f"it makes a random generator without a seed, by {name_of(function)}")
    follow([*args, *kwargs.values()], COMPUTING)
    return new(with_plain_numbers(function)(*args, **kwargs))


_SEEDS = ("seed", "x", "entropy", "bit_generator")
