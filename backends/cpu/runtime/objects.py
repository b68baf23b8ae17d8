"""Loads object code into this process."""

import ctypes
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ...llvm.binding import link
from ...runtime.locks import using_compiler
from ..target import host

METH_FASTCALL = 0x80  # part of Python's stable ABI

# Native code reads addresses from the objects, because asking NumPy for one costs more than a small kernel.
TUPLE_ITEMS = tuple.__basicsize__
ARRAY_DATA = object.__basicsize__  # the first field of PyArrayObject, which NumPy's ABI fixes


class Object(NamedTuple):
    """An object file, its one function, and the objects of the routines that this calls."""

    symbol: str
    code: bytes
    routines: tuple["Object", ...] = ()


class Library:
    """Objects in memory, ready to run for as long as this lives. `addresses` has their functions', by symbol."""

    def __init__(self, compiled: Iterable[Object]) -> None:
        codes = {each.symbol: each.code for caller in compiled for each in (caller, *caller.routines)}
        with using_compiler():
            engine = link(codes.values(), host())
            self.addresses = {symbol: engine.get_function_address(symbol) for symbol in codes}
        # The collector cannot see into an array, so it unloads no code that a `__del__` in the same cycle may call.
        self._engine = np.array([engine], object)


@cache
def load(compiled: Object) -> int:
    """The address of a function that stays for the life of the process."""
    keep_forever(library := Library([compiled]))
    return library.addresses[compiled.symbol]


class _MethodDef(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    ]


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def as_builtin(compiled: Object, owner: object) -> Callable[..., Any]:
    """For `function(owner, arguments, count)`. A call through ctypes would cost more than a small program."""
    return _new_builtin(ctypes.addressof(_definition(load(compiled))), owner, None)


@cache
def _definition(function: int) -> _MethodDef:
    keep_forever(definition := _MethodDef(b"run", function, METH_FASTCALL, None))
    return definition


def keep_forever(owner: object) -> None:
    """Workers may still be spinning in native code while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
