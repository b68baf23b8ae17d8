"""Compiles a function once for each signature, and keeps the result for as long as its guards hold."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any

from ...backends.runtime.random import drawing
from ...ir.errors import ArgumentError, BoundsError, NumberError, ShapeError, SizeError
from ...ir.mpi import transfer_count
from ..context import Placement
from ..control.calls import callee
from ..eager.parts import Parts
from ..eager.plans import Plans
from ..logs import log
from ..origins import user_origin
from ..tensor import Tensor, layout_of
from ..tracing.trace import Restart, Trace, active_trace
from ..tracing.varying import NumberArguments, NumberHistory, Tape
from ..trees import leaves
from .arguments import StandIns, shared_containers, trace_call
from .graph_breaks import finish_by_parts, run_once
from .guards import Guards
from .program_cache import Programs, function_name, remember
from .results import Results
from .signature import PLAIN_VALUES, Types, in_words, signature_of, variable_types
from .writes import Writes, as_bases, from_bases

MAX_VARIANTS = 4  # of a program for variable sizes, each for other outcomes of its decisions on them
MAX_OUTCOMES = 8  # entries of one signature
_CONSTANT_NUMBERS = -1  # the variant in which no number varies
_REFUSED = object()
_JIT_OPTIONS = """backend capture_mode compile_once disable_format_transform dynamic exec_order fullgraph ge_options
    hash_args infer_boost input_signature jit_config jit_level jit_syntax_level mode options"""


@dataclass(frozen=True, eq=False)
class _Entry:
    """What one trace of a function has left, to serve calls with its signature."""

    guards: Guards
    tape: Tape | None  # if it has numbers that vary
    program: Any  # a Program, or what stands in for one
    results: Results
    writes: Writes
    refusals: tuple[type[Exception], ...]  # what it raises, before it changes anything, for a call that it cannot serve
    captured: frozenset[int]  # the ids of lists and dicts
    sharing: list[int]  # as `shared_containers` gave it


class Compiled:
    """A function that runs as a compiled graph, whatever the mode.

    One that `is_eager`, as an optimizer's update in PYNATIVE_MODE is, has its graphs interpreted until they are hot.
    `declared` has a Tensor for each argument, whose shape may leave sizes open.
    """

    is_immutable = True  # to a trace, which calls its function and reads nothing else

    def __init__(self, function: Callable[..., Any], is_eager: bool = False, declared: Sequence[Any] = ()) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.is_eager, self.declared = function, is_eager, declared
        self._needs_numbers = False  # for its arguments' sizes
        self._entries: dict[Hashable, tuple[_Entry, ...]] = {}  # the latest first
        self._history: NumberHistory | None = NumberHistory()
        self._last_traced: Hashable = None  # the signature, for the log
        self._likely: _Entry | None = None  # the last call's, if that had only distinct Tensors, which it only read
        programs = Programs(function)
        self._programs, self._parts = Plans(programs) if is_eager else programs, Parts(programs, at_once=not is_eager)
        self._of_bases: Compiled | None = None  # for calls in which what it writes to shares memory

    def __get__(self, instance: Any, owner: type | None = None) -> Compiled:
        """Each instance keeps its own compiled methods, so that they go when it does."""
        if instance is None:
            return self
        methods = vars(instance).setdefault("_compiled_methods", _Uncopied())
        if self in methods and methods[self].function.__self__ is not instance:  # it is a shallow copy
            methods = vars(instance)["_compiled_methods"] = _Uncopied()
        return methods.get(self) or methods.setdefault(
            self, Compiled(MethodType(self.function, instance), self.is_eager, self.declared)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts with nothing compiled."""
        return Compiled, (self.function, self.is_eager, self.declared)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not (trace := active_trace()):
            return self.run(args, kwargs)
        outer, trace.in_jit = trace.in_jit, True
        try:
            return callee(self.function)(*args, **kwargs)
        finally:
            trace.in_jit = outer

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Tries the quickest way first: the last call's program, without so much as a signature.

        A program may refuse a call that it was not made for, before it has changed anything. Then a more special one is
        tried: for the call's own sizes, for its own numbers, and at last a trace for this call alone.
        """
        if (entry := self._likely) and not kwargs and not Placement.gpu and entry.guards.hold():
            arrays = [
                *{id(each): each._data for each in args if type(each) is Tensor and len(each.__dict__) == 1}.values()
            ]
            transfers = transfer_count()
            try:
                if len(arrays) == len(args) and (outputs := entry.program.run_if_exact(arrays)) is not None:
                    return entry.results.build(outputs, args)
            except entry.refusals as error:
                _raise_if_communicated(error, transfers)
        try:
            if (result := self._run_any(args, kwargs)) is not _REFUSED:
                return result
        except Restart:
            pass
        return run_once(lambda: self(*args, **kwargs))

    def _run_any(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.declared and (types := variable_types(self.declared, args)):
            for variant in range(MAX_VARIANTS):
                if not self._needs_numbers and (result := self._run(args, kwargs, types, variant)) is not _REFUSED:
                    return result
        result = self._run(args, kwargs, {}, 0)
        if result is _REFUSED and self._history and self._history.has_varied:
            suspects, self._history.suspects = self._history.suspects, set()
            result = self._run(args, kwargs, {}, _CONSTANT_NUMBERS)
            self._history.pinned |= suspects  # since the call has succeeded with constants in their places
        return result

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any], types: Types, variant: int) -> Any:
        history = None if variant == _CONSTANT_NUMBERS else self._history
        numbers = NumberArguments(history) if history and history.has_varied else None
        signature, found = signature_of(args, kwargs, (id(Placement.gpu), variant), True, types, numbers)
        for entry in self._entries.get(signature, ()):
            inputs = entry.tape.evaluate(numbers.values) if entry.tape and numbers else ()
            is_alike = not entry.sharing or entry.sharing == shared_containers(args, kwargs, entry.captured)
            if inputs is not None and is_alike and entry.guards.hold():
                return self._call(entry, args, kwargs, [*found.values(), *inputs])
        return self._run_new(args, kwargs, types, variant, history)

    def _run_new(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], types: Types, variant: int, history: NumberHistory | None
    ) -> Any:
        """Traces the function, for a call that no entry serves."""
        numbers = NumberArguments(history)
        signature, found = signature_of(args, kwargs, (id(Placement.gpu), variant), True, types, numbers)
        if numbers.observe():
            return self._run(args, kwargs, types, variant)
        self._make_room(signature)
        own_sizes, _ = signature_of(args, kwargs, (id(Placement.gpu), 0), True, {}, NumberArguments(history))
        trace = Trace(self._parts.run, tape=history and Tape(history))
        trace.in_jit = not self.is_eager
        try:
            with drawing():
                arguments = StandIns(trace, self.function, args, kwargs, types, numbers.varying)
                result = self._trace(trace, arguments)
                if not trace.reusable:
                    return finish_by_parts(trace, result)
            entry = self._entry(trace, result, args, kwargs)
        except (Exception, Restart) as error:
            if not _may_succeed_otherwise(trace, error):
                raise
            return _REFUSED
        finally:
            if trace.tape:
                trace.tape.close()
        if trace.fixed_because:
            signature = own_sizes
        self._remember(signature, entry)
        return self._call(entry, args, kwargs, [*found.values(), *(entry.tape.inputs_of_trace() if entry.tape else ())])

    def _call(self, entry: _Entry, args: tuple[Any, ...], kwargs: dict[str, Any], tensors: list[Tensor]) -> Any:
        program, writes = entry.program, entry.writes
        if writes and (shared := writes.shared(tensors)):
            return self._with_aliases().run(as_bases((args, kwargs), shared), {})
        transfers = transfer_count()
        try:
            if writes.arguments:
                outputs = writes.run(program.run, program.memory, tensors)
            else:
                outputs = program.run([tensor._read(program.memory) for tensor in tensors])
        except entry.refusals as error:
            _raise_if_communicated(error, transfers)
            return _REFUSED
        is_plain = (
            len(tensors) == len(args) and writes.are_to_parameters and not (kwargs or self.declared or entry.tape)
        )
        self._likely = (
            entry if is_plain and all(type(each) is Tensor and layout_of(each).is_contiguous for each in args) else None
        )
        return entry.results.build(outputs, tensors)

    def _with_aliases(self) -> Compiled:
        if self._of_bases is None:
            self._of_bases = Compiled(functools.partial(from_bases, self.function), self.is_eager)
            self._of_bases._history = None  # the numbers among its arguments describe views
        return self._of_bases

    def _make_room(self, signature: Hashable) -> None:
        """Comes before a new trace. It drops the entries that are stale, and says why there is one."""
        entries = self._entries.get(signature, ())
        stale = [entry for entry in entries if not entry.guards.hold()]
        if not self.is_eager and (reason := _why_again(entries, stale, signature, self._last_traced)):
            log.info("Tracing %s again, because %s (%s)", function_name(self.function), reason, user_origin().place)
        if stale:
            self._entries[signature] = tuple(entry for entry in entries if entry not in stale)
            self._likely = None

    def _remember(self, signature: Hashable, entry: _Entry) -> None:
        """Entries of one signature differ in what Python has decided by the numbers that vary."""
        others = [each for each in self._entries.pop(signature, ()) if each.tape and entry.tape]
        if entry.tape and len(others) >= MAX_OUTCOMES and (latest := others[0].tape) and not latest.calls:
            entry.tape.history.pinned |= entry.tape.guarded  # each value seems to have an outcome of its own
        remember(self._entries, signature, (entry, *others[: MAX_OUTCOMES - 1]))
        self._last_traced = signature

    def _trace(self, trace: Trace, arguments: StandIns) -> Any:
        result = trace_call(trace, self.function, arguments.args, arguments.kwargs)
        trace.guard_builder.finish()
        if arguments.are_out_of_step():
            trace.restart("it changes a list or a dict that it is given and also reaches in another way")
        if arguments.are_changed():
            trace.needs_python("it changes a list, a dict or an attribute of a Tensor that it is given")
            arguments.write_back()
        elif trace.guard_builder.bypasses_copy:
            trace.needs_python("it is given a list or a dict that it also reaches in another way")
        elif trace.guard_builder.obstacle:
            trace.needs_python(trace.guard_builder.obstacle)
        elif trace.tape and not trace.tape.has_the_same_sources():
            trace.needs_python("it changes a number that it reads")
        elif not all(isinstance(leaf, (Tensor, *PLAIN_VALUES)) for leaf in leaves(result)):
            trace.needs_python("it returns an object that is not a tensor, a number, a string or a container")
        elif trace.reusable and trace.keeps_tensors(leaves(result)):
            trace.needs_python("it stores a tensor")
        if trace.tape:
            trace.tape.history.learn(trace.tape, trace.reusable)
        if trace.fixed_because:
            log.info("Compiling %s for each shape, because %s", function_name(self.function), trace.fixed_because)
            self._needs_numbers = True
        return result

    def _entry(self, trace: Trace, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Entry:
        results, writes = Results(trace, result), Writes(trace)
        program = self._programs.compiled(trace.finish(results.take_outputs()))
        tape = trace.tape if trace.tape and trace.tape.values else None
        is_assuming = trace.assumes_whole_windows or trace.symbols.measured or (tape and tape.inputs)
        refusals = (NumberError, ShapeError, BoundsError) if is_assuming else (NumberError, SizeError)
        captured = trace.guards.containers()
        sharing = shared_containers(args, kwargs, captured)
        return _Entry(trace.guards, tape, program, results, writes, refusals, captured, sharing)


def _raise_if_communicated(error: Exception, transfers: int) -> None:
    """The other ranks would not make the call's collectives a second time."""
    if transfer_count() != transfers:
        error.add_note("The call has communicated with other ranks, so it cannot be tried in another way.")
        raise error


def _may_succeed_otherwise(trace: Trace, error: BaseException) -> bool:
    """Whether an error may come from a trace's being more general than its call, which can then still run again."""
    if not trace.reusable or trace.has_had_effects():
        return False
    if trace.tape and trace.tape.values:
        trace.tape.history.suspects = trace.tape.varying
        return True
    return isinstance(error, ArgumentError | BoundsError) and (trace.assumes_whole_windows or trace.symbols.in_use)


class _Uncopied(dict[Any, Any]):
    """A cache that a copy or a pickle of its owner starts without."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Uncopied, ()


def _why_again(entries: Sequence[_Entry], stale: Sequence[_Entry], signature: Any, latest: Any) -> str:
    if stale:
        return f"{' and '.join(dict.fromkeys(itertools.islice(stale[0].guards.changes(), 3)))} changed"
    if entries:
        return "it had decided otherwise on a number"
    if latest in (None, signature):
        return ""
    if signature[0] != latest[0]:
        return "the device changed" if signature[0][0] != latest[0][0] else "its graph did not serve this call"
    return f"its arguments went from ({in_words(latest[1:])}) to ({in_words(signature[1:])})"


def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a function or a method, as `@jit` or `@jit()`.

    `input_signature` is like `Cell.set_inputs`. The other options choose among MindSpore's own compilers.
    """
    if unknown := options.keys() - set(_JIT_OPTIONS.split()):
        raise TypeError(f"jit has no option {min(unknown)!r}.")
    declared = options.get("input_signature", ())
    make = functools.partial(Compiled, declared=[declared] if isinstance(declared, Tensor) else declared or ())
    return make if function is None else make(function)
