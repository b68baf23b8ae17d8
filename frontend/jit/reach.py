"""Guards all that some code could read, where the trace cannot see what it does read.

A pure built-in, or cellc's own code, can read what its arguments hold and run their special methods. A Python function
that is not converted, because it has no source or a built-in calls it, can read what the names in its code lead to, and
call whatever it finds there. That is more than it really reads, which costs a needless trace at worst.
"""

import dis
import functools
import math
import operator
import re
import sys
from collections.abc import Iterable, Set
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any, NamedTuple

import numpy as np

from ..parameter import ParameterTuple
from ..tensor import Tensor, Variable
from ..versioned import Versioned
from . import purity
from .guards import MISSING
from .purity import CONTAINERS, is_atom, is_foreign, is_own, is_transparent, name_of
from .reads import Reads, cell_source, contents, inherited, namespace, unwrapped


def _special(names: str) -> frozenset[str]:
    return frozenset(f"__{name}__" for name in names.split())


_ARITHMETIC = "add and divmod floordiv lshift matmul mod mul or pow rshift sub truediv xor"

# The special methods that each kind of code may run.
CONVERSIONS = _special("array array_interface bool complex float getitem index int iter len next")
TEXT = _special("format repr str")
PICKLING = _special("getnewargs getnewargs_ex getstate reduce")
COMPUTING = (
    CONVERSIONS
    | _special("abs ceil contains eq floor fspath ge gt hash invert le lt missing ne neg pos reversed round trunc")
    | _special(" ".join(f"{name} r{name} i{name}" for name in _ARITHMETIC.split()))
    | _special("array_function array_ufunc call")
    | {"keys"}
)
_IMPLICIT = COMPUTING | TEXT | _special("delattr delitem enter exit get getattr getattribute set setattr setitem")
_CONSTRUCTING = _special("init new")

_REFLECTION = purity.Marks([getattr, hasattr, setattr, delattr, vars, operator.attrgetter, operator.methodcaller])
_GETTERS = (operator.attrgetter, operator.itemgetter, operator.methodcaller)
_SLOTS = (MemberDescriptorType, GetSetDescriptorType)
# The instructions of `getattr(a.b, "name", default)`, which is no reflection.
_CONSTANT_LOOKUP = re.compile(r"attr LOAD_\w+( LOAD_ATTR)* LOAD_CONST( LOAD_(?!ATTR|METHOD)\w+)? (PRECALL|CALL)\b")


class Reach:
    """Follows values to all that can be read through them.

    names   the attributes to follow. Those in the code that is found are added
    calls   whether a function among the values may be called. One that code leads to always may
    effect  why the code may change state that is older than `speculation`
    own     the objects of cellc's that were found, which the caller is to guard
    """

    def __init__(self, reads: Reads, names: Iterable[str], calls: bool, speculation: Any = None) -> None:
        self.reads, self.names, self.calls, self.speculation = reads, set(names), calls, speculation
        self.effect = ""
        self.own: list[Any] = []
        self._seen: dict[int, Any] = {}  # holds the objects, so that their ids stay theirs
        self._pending: list[Any] = []
        self._owners: list[Any] = []  # the objects whose attributes are followed
        self._uncalled: list[Any] = []
        self._has_code = self._is_lost = False
        self._probes = False  # whether the code can tell that an attribute is absent, and go on
        self._reflects = False  # whether it can read attributes that it does not name

    def add(self, *values: Any) -> None:
        self._pending += reversed(values)
        while self._pending and not self._is_lost:
            value = unwrapped(self._pending.pop())
            if not is_atom(value) and value is not MISSING and id(value) not in self._seen:
                self._seen[id(value)] = value
                self._visit(value)

    def add_probed(self, names: Iterable[str]) -> None:
        """Follows more attributes, which may be absent."""
        self._probes = True
        self._extend(names, again=True)
        self.add()

    def _give_up(self, reason: str) -> None:
        self.effect, self._is_lost = self.effect or reason, True
        self.reads.give_up(reason)

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, Versioned):
            self.own.append(value)
            self._add_owner(value)
        elif issubclass(kind, Tensor | Variable):
            if self._has_code and not is_own(kind):
                self._add_owner(value)
            elif self._has_code:
                self._pending += [self.reads.keep_own(value, name) for name in self.names & namespace(value).keys()]
        elif issubclass(kind, np.ndarray):
            self.reads.keep_array(value)
        elif issubclass(kind, (tuple, frozenset, *CONTAINERS)):
            self._visit_container(value)
        elif kind is slice:
            self._pending += [value.start, value.stop, value.step]
        elif issubclass(kind, purity.GENERATORS):
            self._use_up(value, "it draws from a random generator")
        elif _is_built_in(kind, "__next__"):
            self._use_up(value, "it reads an iterator")
        elif kind in (property, functools.cached_property, staticmethod, classmethod):
            self._pending += [getattr(value, name, None) for name in ("fget", "fset", "func", "__func__")]
        elif kind in (*_SLOTS, MethodDescriptorType, WrapperDescriptorType) or kind.__name__ == "_tuplegetter":
            pass  # it reads only the object that it is given
        elif issubclass(kind, type) or _is_built_in(kind, "__call__"):
            self._visit_callable(value)
        elif is_own(kind) and not issubclass(kind, ModuleType):
            self.own += [value] if self._has_code else []
        elif is_transparent(kind):
            self._add_owner(value)
        else:
            self._give_up(f"it reads a {kind.__name__}, which cellc cannot see into")

    def _visit_container(self, container: Any) -> None:
        kind = type(container)
        if issubclass(kind, CONTAINERS):
            self.reads.keep_items(container)
            self._pending += contents(container)
        else:
            self._pending += (tuple if issubclass(kind, tuple) else frozenset).__iter__(container)
        if kind not in (tuple, frozenset, *CONTAINERS) and not is_own(kind):
            self._add_owner(container)
            self._extend(["default_factory"])

    def _use_up(self, value: Any, reason: str) -> None:
        if not self.reads.is_made(value):
            self._give_up(reason)
        elif self.speculation is not None and not self.reads.is_made_in(value, self.speculation):
            self.effect = self.effect or reason

    # Attributes.

    def _add_owner(self, owner: Any) -> None:
        self._owners.append(owner)
        if not issubclass(type(owner), Versioned):
            self.reads.keep_type(owner)
        self._follow(owner, self.names)

    def _extend(self, names: Iterable[str], again: bool = False) -> None:
        new = set(names) - self.names
        self.names |= new
        for owner in list(self._owners) if new or again else ():
            self._follow(owner, self.names if again else new)

    def _follow(self, owner: Any, names: Set[str]) -> None:
        kind = type(owner)
        if issubclass(kind, type):
            self._follow_class(owner, names | _CONSTRUCTING)
            return
        attributes, names = namespace(owner), (names - _CONSTRUCTING) | self._unnamed(owner)
        # A Versioned object's own guard notices a new attribute.
        notices_absence = not issubclass(kind, Versioned)
        probes = self._probes or is_foreign(inherited(kind, "__getattr__"))
        for name in names:
            found = inherited(kind, name)
            if type(found) in _SLOTS and not _is_special(name):
                self._pending.append(self.reads.keep(getattr, owner, name))
            elif name in attributes or (notices_absence and not _is_special(name) and (probes or found is not MISSING)):
                self._pending.append(self.reads.keep_own(owner, name))
        self._follow_class(kind, names)
        if "__class__" in names and purity.is_users_class(kind):
            self._pending.append(kind)
        if self._has_code and issubclass(kind, Versioned):  # a Cell's methods give its children by no name
            self._pending += [each for each in attributes.values() if isinstance(each, Versioned | ParameterTuple)]

    def _unnamed(self, owner: Any) -> set[str]:
        """Returns the attributes that reflection could read."""
        kind = type(owner)
        if kind is SimpleNamespace and "__eq__" in self.names:  # its own methods compare and show all that it holds
            if not self.reads.is_made(owner):
                self.reads.keep_items(vars(owner))
            self._pending += [each for each in vars(owner).values() if type(each) in (kind, tuple, list, dict)]
        if not self._reflects or owner is np or owner is math or (issubclass(kind, ModuleType) and is_own(kind)):
            return set()
        if issubclass(kind, ModuleType):
            self._give_up(f"it may look up any name in the module {owner.__name__}")
            return set()
        if not issubclass(kind, Versioned) and not self.reads.is_made(owner):
            self.reads.keep_items(namespace(owner))
        scopes = [namespace(owner), *(vars(base) for base in kind.__mro__ if purity.is_users_class(base))]
        return {name for scope in scopes for name in scope if not _is_special(name)} - {"_version", "construct"}

    def _follow_class(self, kind: type, names: Set[str]) -> None:
        """Every definition of a name counts, since `super()` reaches those that are overridden."""
        bases = [unwrapped(vars(base)) for base in kind.__mro__ if purity.is_users_class(base)]
        for name in names if bases else ():
            if any(name in base for base in bases) or (self._probes and not _is_special(name)):
                self._pending += [self.reads.keep(dict.get, base, name) for base in bases]
                self._allow_calls()

    # Code.

    def _allow_calls(self) -> None:
        self.calls = True
        while self._uncalled:
            self._visit_callable(self._uncalled.pop())

    def _visit_callable(self, function: Any) -> None:
        kind = type(function)
        if issubclass(kind, type) and kind is not type:
            self._follow_class(kind, self.names - {"__call__"} if not self.calls else self.names)
        if not self.calls:
            self._uncalled.append(function)
        elif function in _REFLECTION:
            self._reflects = self._probes = True
            self._extend([], again=True)
        elif purity.is_pure(function):
            self._extend(["__class__"] if function is type else [])
            if function in purity.WRITING:
                self.effect = self.effect or f"it may call {name_of(function)}"
        elif function in purity.STATEFUL or function in purity.SEEDED or function in purity.REPEATABLE:
            self._give_up(f"it may call {name_of(function)}")
        elif kind is FunctionType:
            if not is_own(function):
                self._scan(function)
        elif kind is MethodType:
            self._pending += [function.__func__, function.__self__]
        elif kind is functools.partial:
            self._pending += [function.func, function.args, function.keywords]
        elif kind in _GETTERS:
            self._pending.append(function.__reduce__()[1])
            self._extend(re.findall(r"\w+", repr(function)))
        elif issubclass(kind, type):
            self._visit_class(function)
        elif kind in (BuiltinMethodType, MethodWrapperType) and not isinstance(function.__self__, ModuleType | None):
            self._pending.append(function.__self__)
        else:
            self._give_up(f"it may call {name_of(function)}, which cellc cannot see into")

    def _visit_class(self, kind: type) -> None:
        if not is_transparent(kind):
            self._give_up(f"it may make a {kind.__name__}, which cellc cannot see into")
        elif issubclass(kind, Versioned) and any(kind in type(each).__mro__ for each in self._owners):
            pass  # a Cell names its own class for `super(Net, self)`, or for an attribute, and not to make another
        elif not is_own(kind):
            self._add_owner(kind)

    def _scan(self, function: FunctionType) -> None:
        reads, named = self.reads, named_in(function.__code__)
        reads.keep_function(function)
        self._pending += [function.__defaults__, function.__kwdefaults__]
        self._pending += [reads.keep(*reads.global_source(function, name)) for name in sorted(named.globals)]
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__":
                self._pending.append(reads.keep(*cell_source(cell, name)))
        self._pending += [reads.keep(dict.get, sys.modules, name) for name in sorted(named.modules)]
        if named.stores and function.__name__ != "__init__":
            self.effect = self.effect or f"{function.__qualname__} may change Python's state"
        if named.attributes & purity.ARRAY_OUTPUT:
            self._give_up(f"{function.__qualname__} may write a file")
        before = self._has_code, self._probes, self._reflects
        self._has_code = True
        self._probes |= named.probes
        self._reflects |= "__dict__" in named.attributes
        self._extend(named.attributes | _IMPLICIT, again=before != (self._has_code, self._probes, self._reflects))
        self._add_owner(function)


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _is_built_in(kind: type, method: str) -> bool:
    return type(inherited(kind, method)) is WrapperDescriptorType


class _Named(NamedTuple):
    globals: frozenset[str]
    modules: frozenset[str]
    attributes: frozenset[str]
    stores: bool
    probes: bool


@functools.lru_cache(maxsize=4096)
def named_in(code: CodeType) -> _Named:
    """Finds what a function, and those inside it, name and do."""
    instructions = list(dis.get_instructions(code))

    def arguments(*kinds: str) -> frozenset[str]:
        named = (each for each in instructions if type(each.argval) is str)
        return frozenset(each.argval for each in named if any(kind in each.opname for kind in kinds))

    def has(*kinds: str) -> bool:
        return any(each.opname.startswith(kinds) for each in instructions)

    constants = [each for value in code.co_consts for each in (value if type(value) is tuple else [value])]
    strings = [each for each in constants if type(each) is str]
    attributes = arguments("_ATTR", "LOAD_METHOD", "IMPORT_FROM")
    names, lookups = arguments("_GLOBAL", "LOAD_NAME") - {"__name__"}, {"getattr", "hasattr"}
    listing = " ".join(each.argval if each.argval in ("getattr", "hasattr") else each.opname for each in instructions)
    has_constant_lookups = len(_CONSTANT_LOOKUP.findall(listing)) == listing.count("attr")
    if has("MATCH_CLASS"):
        attributes |= {"__dict__"}
    if "format" in attributes or names & lookups:
        attributes |= {word for each in strings for word in re.findall(r"\w+", each)}
    is_in_place = any(each.opname == "BINARY_OP" and each.argrepr.endswith("=") for each in instructions)
    stores = has(*(f"{verb}_{what}" for verb in ("STORE", "DELETE") for what in ("ATTR", "SUBSCR", "SLICE", "GLOBAL")))
    own = _Named(
        names - lookups if has_constant_lookups else names,
        frozenset(each for name in arguments("IMPORT_NAME") for each in (name, name.partition(".")[0])),
        attributes,
        stores or is_in_place or bool(attributes & purity.MUTATORS or arguments("STORE_DEREF") & {*code.co_freevars}),
        has("PUSH_EXC_INFO") or bool(names & lookups),
    )
    inner = [named_in(each) for each in code.co_consts if isinstance(each, CodeType)]
    return _Named(*(functools.reduce(operator.or_, parts) for parts in zip(own, *inner, strict=True)))
