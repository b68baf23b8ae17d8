"""The module objects that stand for MindSpore's, and the import hook that finds them."""

import builtins
import copyreg
import pickle
import re
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ...ir.errors import UnsupportedError
from ..cell import Cell
from ..jit.purity import STATEFUL
from ..ops.record import Operator
from ..origins import user_origin
from . import missing
from .paths import ALIASES, PATHS, SPLIT, Lazy, Source, exported

ROOT = "mindspore"
_FILE_NAME = re.compile(r"_?[a-z][a-z0-9_]*(?<!_)")


class _Module(ModuleType):
    """Its names arrive as they are asked for: those of lazy sources, its submodules, and stand-ins."""

    __slots__ = ("_path", "_pending")

    def __init__(self, path: str, sources: list[Source]) -> None:
        super().__init__(_join(ROOT, path))
        self._path, self._pending = path, [each for each in sources if isinstance(each, Lazy)]
        for source in sources:
            if isinstance(source, dict):
                vars(self).update(source)
        vars(self).update(__path__=[], __spec__=_spec(self.__name__), __file__=__file__)

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [each for each in names(self) if each[0] != "_" and not hasattr(builtins, each)]
        if not name.startswith("__"):
            path = _join(self._path, name)
            if not _is_listed(path) and self._defines(name):
                return vars(self)[name]
            if (found := module(path) or missing.stand_in(path)) is not None:
                return vars(self).setdefault(name, found)
        raise AttributeError(missing.explanation(f"{self.__name__}.{name}"), name=name, obj=self)

    def __setattr__(self, name: str, value: Any) -> None:
        """An import binds each file in its package, where `mutable` or `data_sink` must stay the function."""
        is_file = isinstance(value, _Module) and not _is_listed(_join(self._path, name))
        if not (is_file and self._defines(name)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return [*names(self), *(path.rpartition(".")[2] for path in PATHS if _parent(path) == self._path and path)]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """What was taken for a file of a package may have been meant as a function."""
        raise UnsupportedError(missing.explanation(self.__name__)).at(user_origin())

    def _defines(self, name: str) -> bool:
        for source in list(self._pending):
            if name in vars(self):
                break
            for each, value in _load(source).items():
                vars(self).setdefault(each, value)
            self._pending = [each for each in self._pending if each is not source]
        return name in vars(self)


def names(owner: ModuleType) -> dict[str, Any]:
    """Returns all that a module provides, without its submodules and the stand-ins."""
    assert isinstance(owner, _Module)
    owner._defines("")
    members = {name: each for name, each in vars(owner).items() if not name.startswith("__")}
    return {name: each for name, each in members.items() if not isinstance(each, _Module | missing.StandIn)}


def _load(source: Lazy) -> dict[str, Any]:
    owner = import_module(f"...{source.module}", __name__)
    members = getattr(owner, source.table) if source.table else exported(owner)
    if source.is_stateful:  # a Cell always tells a trace what it reads
        STATEFUL.add(*(each for each in members.values() if not (isinstance(each, type) and issubclass(each, Cell))))
    return members


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path and name else path or name


def _parent(path: str) -> str:
    return path.rpartition(".")[0]


def _is_listed(path: str) -> bool:
    return path in PATHS or path in ALIASES


def _sources(path: str) -> list[Source] | None:
    if path in PATHS:
        return PATHS[path]
    if missing.is_whole_module(path):
        return []
    package = ALIASES.get(_parent(path), _parent(path))
    if package in SPLIT and _FILE_NAME.fullmatch(path.rpartition(".")[2]) and missing.stand_in(path) is None:
        return PATHS[package]
    return None


_modules: dict[str, _Module] = {}


def module(path: str) -> ModuleType | None:
    """Returns the module at a path below `mindspore`, if there is one. `sys.modules` may hold a real MindSpore."""
    path = ALIASES.get(path, path)
    if path not in _modules and (sources := _sources(path)) is not None:
        _modules.setdefault(path, _Module(path, sources))
    return _modules.get(path)


def _member(path: str, name: str) -> Any:
    return getattr(module(path), name)


def _by_name(function: Operator) -> tuple[Any, ...]:
    """An operator is pickled as a function is: by the name under which users find it."""
    for path in PATHS:
        for name, member in vars(module(path)).items():
            if member is function:
                return _member, (path, name)
    raise pickle.PicklingError(f"{function!r} has no public name.")


copyreg.pickle(Operator, _by_name)


def _spec(name: str) -> ModuleSpec:
    return ModuleSpec(name, _Importer, is_package=True)  # pyright: ignore[reportArgumentType]


class _Importer:
    @staticmethod
    def find_spec(fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        root, _, below = fullname.partition(".")
        if root != ROOT or sys.modules.get(ROOT) is not module(""):
            return None
        if module(below) is None:
            # `from mindspore.ops import name` asks here too, and would replace an error that had this module's name.
            raise missing.MissingModuleError(fullname)
        return _spec(fullname)

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(blank: ModuleType) -> None:
        """Replacing the blank module leaves an alias, such as `mindspore.dtype`, with its own name and spec."""
        sys.modules[blank.__name__] = module(blank.__name__.partition(".")[2]) or blank


def install() -> None:
    """Makes `import mindspore` give cellc, whatever else is installed."""
    for name in [name for name, each in sys.modules.items() if name.startswith(f"{ROOT}.")]:
        if not isinstance(sys.modules[name], _Module):
            del sys.modules[name]
    sys.modules[ROOT] = module("")  # pyright: ignore[reportArgumentType]
    if _Importer not in sys.meta_path:
        sys.meta_path.append(_Importer)
