"""What is known of the code that a trace cannot see into, because it is not written in Python or is cellc's own.

Code that is listed nowhere here may read or change anything, so a function that calls it is traced on each call.
"""

import _abc  # pyright: ignore[reportMissingImports]
import _thread
import abc
import bisect
import builtins
import cmath
import collections
import decimal
import enum
import functools
import heapq
import itertools
import logging
import math
import operator
import os
import random
import re
import struct
import sys
import types
import typing
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..dtype import Type
from ..origins import is_ours
from ..tracing.traced_number import Specializable


class Marks:
    """A set of functions and classes, by identity."""

    def __init__(self, *groups: Iterable[Any]) -> None:
        self._members: dict[int, Any] = {}
        self.add(*itertools.chain(*groups))

    def add(self, *members: Any) -> None:
        self._members.update((id(each), each) for each in members)

    def __contains__(self, value: Any) -> bool:
        return id(value) in self._members

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members.values())


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _named(module: Any, names: str) -> list[Any]:
    return [getattr(module, name) for name in names.split() if hasattr(module, name)]


def _public(module: types.ModuleType, but: str = "") -> list[Any]:
    left_out = but.split()
    return [each for name, each in vars(module).items() if callable(each) and name[0] != "_" and name not in left_out]


UNREADING = Marks(
    _named(builtins, "callable classmethod id isinstance issubclass object property slice staticmethod super type"),
    _named(operator, "attrgetter is_ is_not itemgetter methodcaller"),
    _named(types, "GenericAlias MappingProxyType MethodType SimpleNamespace"),
    [functools.partial, itertools.repeat, weakref.ref, _abc._abc_instancecheck, _abc._abc_subclasscheck],
)
"""These look at no more than the identities and the classes of their arguments."""

ITERATING = Marks(
    _named(builtins, "enumerate list tuple zip"),
    _named(itertools, "chain cycle islice pairwise product tee zip_longest"),
    [collections.deque],
)
"""These iterate over their arguments, and do not look into the items."""

WRITING = Marks(
    _named(np, "copyto fill_diagonal place put put_along_axis putmask"),
    _named(operator, "delitem iadd iand iconcat ifloordiv ilshift imatmul imod imul ior ipow irshift isub itruediv"),
    _named(operator, "ixor setitem"),
    _named(heapq, "heapify heappop heappush heappushpop heapreplace"),
    _named(bisect, "insort_left insort_right"),
)
"""These are pure, but for a change to their first argument."""

_NUMPY_STATE = """DataSource datetime64 fromfile fromregex genfromtxt get_printoptions getbufsize geterr geterrcall
    info load loadtxt memmap nditer printoptions save savetxt savez savez_compressed set_printoptions
    setbufsize seterr seterrcall show_config show_runtime test"""

PURE = Marks(
    _named(builtins, "abs all any ascii bin bool bytearray bytes chr complex dict divmod filter float format"),
    _named(builtins, "frozenset hash hex int iter len map max min next oct ord pow range repr reversed round set"),
    _named(builtins, "sorted str sum"),
    *map(_public, (math, cmath, itertools, operator, np.linalg, np.fft, np.lib.stride_tricks)),
    _public(np, but=_NUMPY_STATE),
    _named(np.errstate, "__enter__ __exit__"),
    _named(collections, "OrderedDict defaultdict"),
    _named(functools, "cmp_to_key reduce"),
    _named(bisect, "bisect_left bisect_right"),
    _named(re, "compile escape findall finditer fullmatch match search split sub subn"),
    _named(struct, "calcsize pack unpack"),
    [sys.intern, decimal.Decimal, os.fspath],
    [_thread.get_ident],  # by which `repr` finds cycles
)
"""The result of each depends on nothing but its arguments, and it changes nothing."""

OF_LAYOUT = Marks(_named(np, "empty_like full_like ndim ones_like result_type shape size zeros_like"))
"""These read the shape and the dtype of an array that is their first argument, and none of its elements."""

REPEATABLE = Marks([os.getenv, os.getcwd, os.getpid, abc.get_cache_token, logging.Logger.isEnabledFor])
"""These read state, and change none but a cache. Their guard is to call them again."""

SEEDED = Marks(
    _named(np.random, "Generator MT19937 PCG64 PCG64DXSM Philox RandomState SFC64 SeedSequence default_rng"),
    [random.Random],
)
"""These make a random generator. With a seed, it gives the same numbers in each call."""

STATEFUL = Marks()
"""Those of cellc's own functions and classes that use state which they do not tell a trace of, such as files."""

GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, np.random.SeedSequence, random.Random)

MUTATORS = words(
    """add append appendleft clear difference_update discard extend extendleft insert intersection_update move_to_end
    pop popitem popleft remove reverse rotate setdefault sort symmetric_difference_update update
    byteswap fill itemset partition put resize setfield setflags
    __delitem__ __iadd__ __iand__ __imul__ __init__ __ior__ __isub__ __ixor__ __missing__ __setitem__"""
)
"""The methods that change a built-in container or an array."""

ARRAY_OUTPUT = frozenset(["dump", "tofile"])

ATOMS = frozenset([bool, int, float, complex, str, bytes, range, type(None), type(...), type(NotImplemented), Type])
_ATOM_BASES = (np.generic, np.dtype, re.Pattern, re.Match, decimal.Decimal, enum.Enum, types.UnionType)
_ATOM_BASES += (types.GenericAlias, types.CodeType, np.finfo, np.iinfo, type(np.s_), type(sys.float_info))
_ATOM_BASES += (type(np.r_), type(np.c_), type(np.mgrid), type(np.ogrid), np.errstate, Specializable)


_EMPTY = {}, collections.OrderedDict()
VIEWS = tuple(type(view) for mapping in _EMPTY for view in (mapping.keys(), mapping.values(), mapping.items()))
CONTAINERS = (collections.OrderedDict, dict, list, set, collections.deque, bytearray, *VIEWS)
"""The built-in classes whose objects hold items that can change. A subclass comes before its base."""

_TRANSPARENT = Marks(
    [object, type, tuple, frozenset, property, collections.defaultdict, types.ModuleType, types.SimpleNamespace],
    [typing.Generic, *CONTAINERS, *ATOMS],
)
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8  # in `type.__flags__`


def is_written_in_python(kind: type) -> bool:
    return kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


def is_users_class(kind: type) -> bool:
    """Whether a class is written in Python, by the user or in a library."""
    return is_written_in_python(kind) and not is_own(kind)


def is_transparent(kind: type) -> bool:
    """Whether all the state of this class's objects is in their attributes and items."""
    return all(base in _TRANSPARENT or issubclass(base, BaseException) or _has_no_c_code(base) for base in kind.__mro__)


def _has_no_c_code(kind: type) -> bool:
    """An extension module may make its classes in the way that Python makes the user's."""
    methods = types.MethodDescriptorType, types.WrapperDescriptorType
    return is_written_in_python(kind) and not any(
        type(each) in methods and each.__objclass__ is kind for each in vars(kind).values()
    )


def is_atom(value: Any) -> bool:
    """Whether a value never changes, and holds nothing that does."""
    kind = type(value)
    if kind is np.ufunc:
        return is_pure(value)
    return kind in ATOMS or issubclass(kind, _ATOM_BASES) or ("is_immutable" in kind.__dict__ and is_own(kind))


def is_own(code: Any) -> bool:
    """Whether a Python function or a class is part of cellc, and so tells a trace of its reads itself."""
    if type(code) is types.FunctionType:  # `functools.wraps` overwrites `__module__`
        return is_ours(code.__globals__)
    return is_ours({"__name__": str(code.__dict__.get("__module__"))})


def is_foreign(function: Any) -> bool:
    """Whether this is a Python function of the user's or of a library's."""
    return type(function) is types.FunctionType and not is_own(function)


def is_pure(function: Any) -> bool:
    if any(function in marks for marks in (PURE, UNREADING, ITERATING, WRITING)):
        return True
    if type(function) is np.ufunc:  # one that takes nothing but objects calls a Python function
        return not function.types or any("O" not in each for each in function.types)
    return type(function) is type and issubclass(function, BaseException) and not is_written_in_python(function)


def name_of(function: Any) -> str:
    return getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__)
