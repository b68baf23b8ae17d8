"""Cell: a layer or a model. Its Parameters and children are the attributes that hold them, in assignment order."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter
from types import MappingProxyType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from ..ir.errors import ArgumentError, ArgumentTypeError, MismatchError
from ..ir.primitive import recorder
from .context import GRAPH_MODE, settings
from .control.calls import callee
from .dtype import Type, bfloat16, float16, float32
from .forward_hooks import Cast, Hook
from .jit.compiled import Compiled
from .origins import blaming, passed_in, user_origin
from .parameter import UNNAMED, Parameter, ParameterTuple
from .tensor import Tensor, base_of
from .tracing.trace import active_trace
from .transforms.linearizing import with_bprop
from .trees import leaves, map_leaves
from .versioned import Versioned


class Unmatched(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Cell(Versioned):
    training: bool
    auto_prefix: bool
    _compiled: Compiled | None
    _prefix: str  # of its Parameters' names
    _buffers: Mapping[str, bool] = MappingProxyType({})  # whether each is persistent

    def __init__(self, auto_prefix: bool = True, flags: Any = None) -> None:
        vars(self).update(training=False, auto_prefix=auto_prefix, _compiled=None, _prefix="")

    def construct(self, *args: Any, **kwargs: Any) -> Any:
        raise AttributeError(f"{type(self).__name__} does not define construct.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        compiled = self._compiled
        if recorder.get():
            return self._traced_call(args, kwargs)
        if settings["mode"] != GRAPH_MODE:
            if passed_in.get() is not None:
                return _without_parameters(self.construct(*args, **kwargs))
            token = passed_in.set((args, kwargs))
            try:
                return _without_parameters(self.construct(*args, **kwargs))
            finally:
                passed_in.reset(token)
        if compiled is None:
            fresh = Compiled(MethodType(Cell.__call__, self), declared=self.get_inputs() or ())
            compiled = vars(self)["_compiled"] = self._compiled or fresh  # another thread may have been first
        return compiled.run(args, kwargs)

    def set_inputs(self, *inputs: Any) -> None:
        """Declare the arguments. Where a Tensor has None in its shape, one compiled graph serves every size."""
        vars(self).update(_declared=inputs, _compiled=None)

    def get_inputs(self) -> tuple[Any, ...] | None:
        return vars(self).get("_declared")

    def _traced_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        trace = active_trace()
        assert trace
        trace.guard_builder.watch(self)
        if id(self) not in trace.scopes:
            for path, cell in self.cells_and_names(name_prefix=trace.scope):
                trace.scopes.setdefault(id(cell), path)
        outer, trace.scope = trace.scope, trace.scopes[id(self)]
        token = passed_in.set(passed_in.get() or (args, kwargs))
        try:
            result = _without_parameters(callee(self.construct)(*args, **kwargs))
            if trace.differentiating and (bprop := getattr(self, "bprop", None)):
                return with_bprop(trace, bprop, args, result)
            return result
        finally:
            trace.scope = outer
            passed_in.reset(token)

    def __setattr__(self, name: str, value: Any) -> None:
        if "_compiled" not in vars(self) and isinstance(value, Cell | Parameter | ParameterTuple):
            raise AttributeError(f"{type(self).__name__} must call super().__init__() before it sets {name!r}.")
        if isinstance(old := vars(self).get(name), Parameter) and not isinstance(value, Parameter | None):
            if not isinstance(value, Tensor):
                message = (
                    f"The Parameter {name!r} can be set to a Tensor or a Parameter, not to {type(value).__name__}."
                )
                raise ArgumentTypeError(message).at(user_origin())
            old.set_data(value)
            return
        if isinstance(old, Parameter) and value is not old and (trace := active_trace()):
            trace.needs_python("it replaces a Parameter")
        super().__setattr__(name, value)
        if isinstance(value, Cell):
            if self.auto_prefix:
                value.update_parameters_name(f"{self._prefix}{name}.")
        elif isinstance(value, Parameter | ParameterTuple):
            for path, parameter in _own_parameters(name, value):
                if self._prefix or parameter.name == UNNAMED:
                    parameter.name = self._prefix + path

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in ("_compiled", "training"):
                raise AttributeError(f"{type(self).__name__}.__init__ must call super().__init__().")
            return object.__getattribute__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled_methods"} | {"_compiled": None}

    def __repr__(self) -> str:
        lines = [f"({name}): {child!r}".replace("\n", "\n  ") for name, child in self.name_cells().items()]
        return f"{type(self).__name__}({self.extend_repr()}{''.join(f'{chr(10)}  {line}' for line in lines)})"

    def extend_repr(self) -> str:
        return ""

    @property
    def cls_name(self) -> str:
        return type(self).__name__

    def name_cells(self) -> OrderedDict[str, Cell]:
        """The direct children, each once."""
        first: dict[int, tuple[str, Cell]] = {}
        for name, value in list(vars(self).items()):  # another thread may be adding one
            if isinstance(value, Cell):
                first.setdefault(id(value), (name, value))
        return OrderedDict(first.values())

    def cells(self) -> list[Cell]:
        return list(self.name_cells().values())

    def cells_and_names(self, cells: Any = None, name_prefix: str = "") -> Iterator[tuple[str, Cell]]:
        """This Cell and all below it, each once, parents first. Those in the set `cells` are left out."""
        seen = set[Cell](cells or ())
        stack: list[tuple[str, Cell]] = [(name_prefix, self)]
        while stack:
            path, cell = stack.pop()
            if cell not in seen:
                seen.add(cell)
                yield path, cell
                stack += [(_join(path, name), child) for name, child in reversed(cell.name_cells().items())]

    def parameters_and_names(self, name_prefix: str = "", expand: bool = True) -> Iterator[tuple[str, Parameter]]:
        seen: set[int] = set()
        for path, cell in self.cells_and_names(name_prefix=name_prefix) if expand else [(name_prefix, self)]:
            for attribute, value in list(vars(cell).items()):
                for name, parameter in _own_parameters(attribute, value):
                    if id(parameter) not in seen:
                        seen.add(id(parameter))
                        yield _join(path, name), parameter

    def get_parameters(self, expand: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.parameters_and_names(expand=expand))

    def trainable_params(self, recurse: bool = True) -> list[Parameter]:
        return [parameter for parameter in self.get_parameters(recurse) if parameter.requires_grad]

    def untrainable_params(self, recurse: bool = True) -> list[Parameter]:
        return [parameter for parameter in self.get_parameters(recurse) if not parameter.requires_grad]

    def parameters_dict(self, recurse: bool = True) -> OrderedDict[str, Parameter]:
        return OrderedDict((parameter.name, parameter) for parameter in self.get_parameters(recurse))

    def update_parameters_name(self, prefix: str = "", recurse: bool = True) -> None:
        for path, parameter in self.parameters_and_names(expand=recurse):
            parameter.name = prefix + path
        for path, cell in self.cells_and_names() if recurse else [("", self)]:
            vars(cell)["_prefix"] = prefix + _join(path, "")

    def insert_child_to_cell(self, child_name: str, child_cell: Cell) -> None:
        setattr(self, child_name, child_cell)

    def insert_param_to_cell(self, param_name: str, param: Parameter) -> None:
        setattr(self, param_name, param)

    def init_parameters_data(self) -> None:
        """Parameters get their values when they are made, so there is nothing left to do."""

    def get_sub_cell(self, target: str) -> Cell:
        return attrgetter(target)(self) if target else self

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """A plain Tensor attribute. If it is persistent, `state_dict` has it too."""
        setattr(self, name, tensor)
        self._buffers = {**self._buffers, name: persistent}

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        for path, cell in self.cells_and_names(name_prefix=prefix) if recurse else [(prefix, self)]:
            yield from ((_join(path, name), vars(cell)[name]) for name in cell._held_buffers())

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (tensor for _, tensor in self.named_buffers(recurse=recurse))

    def _held_buffers(self) -> list[str]:
        return [name for name in self._buffers if vars(self).get(name) is not None]

    def state_dict(self, *, prefix: str = "") -> OrderedDict[str, Tensor]:
        state = OrderedDict[str, Tensor]()
        for path, cell in self.cells_and_names():
            kept = [(_join(path, name), vars(cell)[name]) for name in cell._held_buffers() if cell._buffers[name]]
            state.update((prefix + name, each) for name, each in (*cell.parameters_and_names(path, False), *kept))
        return state

    def load_state_dict(self, state_dict: Mapping[str, Tensor], strict: bool = True) -> Unmatched:
        """Loads everything or, if something does not fit, nothing."""
        own = self.state_dict()
        unmatched = Unmatched([key for key in own if key not in state_dict], [k for k in state_dict if k not in own])
        pairs = {name: (each, Tensor(state_dict[name], each.dtype)) for name, each in own.items() if name in state_dict}
        with blaming("load_state_dict"):
            if strict and any(unmatched):
                raise MismatchError(f"lacks the names {unmatched[0]}, and has no place for {unmatched[1]}.")
            for name, (old, new) in pairs.items():
                if old.shape != new.shape:
                    raise MismatchError(f"cannot load {new.ir_type} into {name}, which is {old.ir_type}.")
        for old, new in pairs.values():
            old.assign(new)
        return unmatched

    def register_forward_pre_hook(self, hook_fn: Any, *, prepend: bool = False, with_kwargs: bool = False) -> Hook:
        return Hook(self, hook_fn, True, with_kwargs).add(prepend)

    def register_forward_hook(self, hook_fn: Any, *, prepend: bool = False, with_kwargs: bool = False) -> Hook:
        return Hook(self, hook_fn, False, with_kwargs).add(prepend)

    def to_float(self, dst_type: Type) -> Self:
        if dst_type not in (float16, bfloat16, float32):
            raise ArgumentError(f"needs float16, bfloat16 or float32, but got {dst_type}.").at(user_origin("to_float"))
        for _, cell in self.cells_and_names():
            Cast.around(cell, dst_type)
        return self

    def recompute(self, **options: Any) -> None:
        """A hint for MindSpore's compiler, which changes no result. It has no effect."""

    def set_jit_config(self, jit_config: Any) -> None:
        """It chooses among MindSpore's own compilers, and has no effect."""

    def apply(self, fn: Callable[[Cell], Any]) -> Self:
        for child in self.cells():
            child.apply(fn)
        callee(fn)(self)
        return self

    def set_grad(self, requires_grad: bool = True) -> Self:
        """Any Cell can be differentiated, so there is nothing to do."""
        return self

    def set_train(self, mode: bool = True) -> Self:
        for _, cell in self.cells_and_names():
            cell.training = mode
        return self


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _own_parameters(attribute: str, value: Any) -> list[tuple[str, Parameter]]:
    if isinstance(value, ParameterTuple):
        return [(f"{attribute}.{n}" if p.given_name == UNNAMED else p.given_name, p) for n, p in enumerate(value)]
    return [(attribute, value)] if isinstance(value, Parameter) else []


def _without_parameters(result: Any) -> Any:
    """A Parameter, or a view of one, is returned as its present value, which later calls do not change."""
    if not (_is_in_a_parameter(result) if type(result) is Tensor else any(map(_is_in_a_parameter, leaves(result)))):
        return result
    return map_leaves(lambda leaf: leaf.snapshot() if _is_in_a_parameter(leaf) else leaf, result)


def _is_in_a_parameter(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and isinstance(base_of(leaf), Parameter)
