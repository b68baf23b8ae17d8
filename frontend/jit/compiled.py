"""Compiles a function once for each signature, and keeps the result for as long as its guards hold."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any

from ...backends.program import Program
from ...backends.runtime.random import drawing
from ...ir.errors import BoundsError, SizeError
from ..context import Placement
from ..control.calls import callee
from ..logs import log
from ..origins import user_origin
from ..tensor import Tensor, active_trace, layout_of
from ..tracing.trace import Restart, Trace
from ..trees import leaves
from .arguments import StandIns, trace_call
from .graph_breaks import finish_by_parts, run_once
from .guards import Guards
from .program_cache import Programs, function_name, remember
from .results import Results
from .signature import PLAIN_VALUES, Types, in_words, signature_of, variable_types
from .writes import Writes, as_bases, from_bases

MAX_VARIANTS = 4  # of a program for variable sizes, each for other outcomes of its decisions on them
_REFUSED = object()


@dataclass(frozen=True)
class _Entry:
    """What one trace of a function has left, to serve calls with its signature."""

    guards: Guards
    program: Program
    results: Results
    writes: Writes
    refusals: tuple[type[Exception], ...]  # what it raises, before it changes anything, for a call that it cannot serve


class Compiled:
    """A function that runs as a compiled graph, whatever the mode.

    One that is `general`, such as an operator, meets many Parameters and numbers, and specializes on them less.
    `declared` has a Tensor for each argument, whose shape may leave sizes open.
    """

    def __init__(self, function: Callable[..., Any], general: bool = False, declared: Sequence[Any] = ()) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.general, self.declared = function, general, declared
        self._needs_numbers = False  # for its arguments' sizes
        self._entries: dict[Hashable, _Entry] = {}
        self._last_traced: Hashable = None  # the signature, for the log
        self._likely: _Entry | None = None  # the last call's, if that had only distinct Tensors and wrote to none
        self._programs = Programs(function, general)
        self._of_bases: Compiled | None = None  # for calls in which what it writes to shares memory

    def __get__(self, instance: Any, owner: type | None = None) -> Compiled:
        """Each instance keeps its own compiled methods, so that they go when it does."""
        if instance is None:
            return self
        methods = vars(instance).setdefault("_compiled_methods", _Uncopied())
        if self in methods and methods[self].function.__self__ is not instance:  # it is a shallow copy
            methods = vars(instance)["_compiled_methods"] = _Uncopied()
        return methods.get(self) or methods.setdefault(
            self, Compiled(MethodType(self.function, instance), declared=self.declared)
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if active_trace():
            return callee(self.function)(*args, **kwargs)
        return self.run(args, kwargs)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Tries the quickest way first: the last call's program, without so much as a signature.

        A program for variable sizes may refuse some, before it has changed anything. Then the next way is tried.
        """
        if (entry := self._likely) and not kwargs and not Placement.gpu and entry.guards.hold():
            arrays = [*{id(each): each._data for each in args if type(each) is Tensor}.values()]
            if len(arrays) == len(args) and (outputs := entry.program.run_if_exact(arrays)) is not None:
                return entry.results.build(outputs, args)
        try:
            return self._run_any(args, kwargs)
        except Restart:
            pass
        return run_once(lambda: self.function(*args, **kwargs))

    def _run_any(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.declared and (types := variable_types(self.declared, args)):
            for variant in range(MAX_VARIANTS):
                if not self._needs_numbers and (result := self._run(args, kwargs, types, variant)) is not _REFUSED:
                    return result
        if (result := self._run(args, kwargs, {}, 0)) is _REFUSED:
            raise Restart
        return result

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any], types: Types, variant: int) -> Any:
        signature, found = signature_of(args, kwargs, (id(Placement.gpu), variant), not self.general, types)
        entry = self._entries.get(signature)
        if entry is None or not entry.guards.hold():
            if not self.general and (reason := _why_again(entry, signature, self._last_traced)):
                log.info("Tracing %s again, because %s (%s)", function_name(self.function), reason, user_origin().place)
            self._entries.pop(signature, None)
            with drawing():
                trace, result = self._trace(args, kwargs, types)
                if trace.fixed_because:
                    log.info(
                        "Compiling %s for each shape, because %s", function_name(self.function), trace.fixed_because
                    )
                    self._needs_numbers = True
                    signature, _ = signature_of(args, kwargs, (id(Placement.gpu), 0), not self.general, {})
                if not trace.reusable:
                    return finish_by_parts(trace, result)
            entry = remember(self._entries, signature, self._entry(trace, result))
            self._last_traced = signature
        tensors, program, writes = [*found.values()], entry.program, entry.writes
        if writes and (shared := writes.shared(tensors)):
            self._of_bases = self._of_bases or Compiled(functools.partial(from_bases, self.function), self.general)
            return self._of_bases.run(as_bases((args, kwargs), shared), {})
        try:
            if writes.arguments:
                outputs = writes.run(program, tensors)
            else:
                outputs = program.run([tensor._read(program.memory) for tensor in tensors])
        except entry.refusals:
            return _REFUSED
        is_plain = len(tensors) == len(args) and not (
            kwargs or self.declared or writes or BoundsError in entry.refusals
        )
        self._likely = (
            entry if is_plain and all(type(each) is Tensor and layout_of(each).is_contiguous for each in args) else None
        )
        return entry.results.build(outputs, tensors)

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any], types: Types) -> tuple[Trace, Any]:
        trace = Trace(self._programs.run_part)
        arguments = StandIns(trace, self.function, args, kwargs, not self.general, types)
        result = trace_call(trace, self.function, arguments.args, arguments.kwargs)
        trace.guard_builder.finish()
        if arguments.are_changed():
            trace.needs_python("it changes a list or dict that it is given")
            arguments.write_back()
        elif trace.guard_builder.obstacle:
            trace.needs_python(trace.guard_builder.obstacle)
        elif not all(isinstance(leaf, (Tensor, *PLAIN_VALUES)) for leaf in leaves(result)):
            trace.needs_python("it returns an object that is not a tensor, a number, a string or a container")
        elif trace.reusable and trace.keeps_tensors(leaves(result)):
            trace.needs_python("it stores a tensor")
        return trace, result

    def _entry(self, trace: Trace, result: Any) -> _Entry:
        results, writes = Results(trace, result), Writes(trace)
        traced = trace.finish(results.take_outputs())
        refusals = (SizeError, BoundsError) if trace.assumes_whole_windows else (SizeError,)
        return _Entry(trace.guards, self._programs.compiled(traced), results, writes, refusals)


class _Uncopied(dict[Any, Any]):
    """A cache that a copy or a pickle of its owner starts without."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Uncopied, ()


def _why_again(entry: _Entry | None, signature: Any, latest: Any) -> str:
    if entry:
        return f"{' and '.join(dict.fromkeys(itertools.islice(entry.guards.changes(), 3)))} changed"
    if latest in (None, signature):
        return ""
    if signature[0] != latest[0]:
        return "the device changed" if signature[0][0] != latest[0][0] else "it had decided otherwise on a size"
    return f"its arguments went from ({in_words(latest[1:])}) to ({in_words(signature[1:])})"


def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a function or a method, as `@jit` or `@jit()`.

    `input_signature` is like `Cell.set_inputs`. The other options choose among MindSpore's own compilers.
    """
    known = {"backend", "capture_mode", "compile_once", "dynamic", "fullgraph", "hash_args", "input_signature"}
    if unknown := options.keys() - known - {"jit_config", "jit_level", "mode"}:
        raise TypeError(f"jit has no option {min(unknown)!r}.")
    declared = options.get("input_signature", ())
    make = functools.partial(Compiled, declared=[declared] if isinstance(declared, Tensor) else declared or ())
    return make if function is None else make(function)
