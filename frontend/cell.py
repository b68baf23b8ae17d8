"""Cell: a layer or a model. Its Parameters and children are the attributes that hold them, in assignment order."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from operator import attrgetter
from types import MappingProxyType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from ..ir.errors import ArgumentError, ArgumentTypeError, MismatchError
from ..ir.primitive import recorder
from .cell_hooks import Cast, Hook, When
from .context import GRAPH_MODE, settings
from .control.calls import callee
from .distributed.parallel import FirstCall
from .distributed.replicas import broadcast_at_first_call
from .dtype import Type, bfloat16, bool_, float16, float32
from .hints import CellHints
from .jit.compiled import Compiled
from .origins import CellCall, blaming, outermost_call, user_origin
from .parameter import UNNAMED, Parameter, ParameterTuple, checkpoint_loads
from .tensor import Tensor, base_of
from .tracing.trace import Trace, active_trace
from .transforms.custom_gradients import with_bprop_of
from .transforms.repeats import call_eagerly, note_traced_call
from .trees import leaves, map_leaves
from .versioned import Versioned
from .views import View

NUMBERED = f"{UNNAMED}$"  # starts the name of a Parameter that came in a tuple without one


class Unmatched(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Cell(Versioned, CellHints):
    """A Parameter has a path, through attributes, and a name, under which `save_checkpoint` stores it.

    As in MindSpore, assigning a Cell names its Parameters by their paths from the new parent. So the two differ
    for whatever is added to a Cell that already has a parent.
    """

    training: bool
    auto_prefix: bool
    requires_grad = False
    _compiled: Compiled | None
    _tuple_keys: Mapping[str, tuple[str, ...]] = MappingProxyType({})  # for each ParameterTuple, its members' paths
    _buffers: Mapping[str, bool] = MappingProxyType({})  # whether each is persistent

    def __init__(self, auto_prefix: bool = True, flags: Any = None) -> None:
        vars(self).update(training=False, phase="train", auto_prefix=auto_prefix, _compiled=None)

    def construct(self, *args: Any, **kwargs: Any) -> Any:
        raise AttributeError(f"{type(self).__name__} does not define construct.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        compiled = self._compiled
        if FirstCall.broadcasts:
            broadcast_at_first_call(self)
        if trace := recorder.get():
            return self._traced_call(trace, args, kwargs)  # pyright: ignore[reportArgumentType]
        if settings["mode"] != GRAPH_MODE:
            if outermost_call.get() and not self.requires_grad:
                return _without_parameters(self.construct(*args, **kwargs))
            token = outermost_call.set(outermost_call.get() or CellCall(args, kwargs))
            try:
                if self.requires_grad:
                    return _without_parameters(call_eagerly(self, args, kwargs))
                return _without_parameters(self.construct(*args, **kwargs))
            finally:
                outermost_call.reset(token)
        return (compiled or self._as_compiled()).run(args, kwargs)

    def set_inputs(self, *inputs: Any) -> None:
        """Declare the arguments. Where a Tensor has None in its shape, one compiled graph serves every size."""
        vars(self).update(_declared=inputs, _compiled=None)

    def get_inputs(self) -> tuple[Any, ...] | None:
        return vars(self).get("_declared")

    def _traced_call(self, trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outer, overwritten, start = trace.scope, trace.overwritten, len(trace.overwritten)
        if trace.stages:  # an eager trace, like an eager call, names nothing and needs no guards
            self._enter_graph(trace)
        token = None if outermost_call.get() else outermost_call.set(CellCall(args, kwargs))
        try:
            result = _without_parameters((callee(self.construct) if trace.stages else self.construct)(*args, **kwargs))
            if not trace.differentiating:
                note_traced_call(trace, self, args, overwritten[start:])
            elif getattr(self, "bprop", None):
                return with_bprop_of(trace, self, args, kwargs, result)
            return result
        finally:
            trace.scope = outer
            if token:
                outermost_call.reset(token)

    def _enter_graph(self, trace: Trace) -> None:
        if not trace.scopes:
            self.check_names_and_refresh_name()
        trace.guard_builder.watch(self)
        if id(self) not in trace.scopes:
            for path, cell in self.cells_and_names(name_prefix=trace.scope):
                trace.scopes.setdefault(id(cell), path)
        trace.scope = trace.scopes[id(self)]

    def __setattr__(self, name: str, value: Any) -> None:
        if "_compiled" not in vars(self) and isinstance(value, Cell | Parameter | ParameterTuple):
            raise AttributeError(f"{type(self).__name__} must call super().__init__() before it sets {name!r}.")
        if isinstance(old := vars(self).get(name), Parameter) and not isinstance(value, Parameter | None):
            if not isinstance(value, Tensor) and not (isinstance(value, int | float) and active_trace()):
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
                value.update_parameters_name(f"{name}.")
        elif isinstance(value, Parameter):
            if value.name == UNNAMED:
                value.name = name
        elif isinstance(value, ParameterTuple):
            self._name_members(name, value)

    def _name_members(self, attribute: str, members: ParameterTuple) -> None:
        taken = {key for keys in self._tuple_keys.values() for key in keys}
        free = (name for number in itertools.count(1) if (name := f"{NUMBERED}{number}") not in taken)
        for member in members:
            if member.name == UNNAMED:
                member.name = next(free)
        self._tuple_keys = {**self._tuple_keys, attribute: tuple(member.name for member in members)}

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

    def _get_name(self) -> str:
        return self.cls_name

    @property
    def _cells(self) -> MutableMapping[str, Any]:
        return _Attributes(self, Cell)

    @property
    def _params(self) -> MutableMapping[str, Any]:
        return _Attributes(self, Parameter)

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
            for name, parameter in cell._own_parameters():
                if id(parameter) not in seen:
                    seen.add(id(parameter))
                    yield _join(path, name), parameter

    def _own_parameters(self) -> Iterator[tuple[str, Parameter]]:
        for attribute, value in list(vars(self).items()):
            if isinstance(value, Parameter):
                yield attribute, value
            elif isinstance(value, ParameterTuple):
                yield from zip(self._tuple_keys[attribute], value, strict=True)

    def get_parameters(self, expand: bool = True) -> Iterator[Parameter]:
        named = list(self.parameters_and_names(expand=expand))
        if expand:
            _separate_names(named)
        return (parameter for _, parameter in named)

    def check_names_and_refresh_name(self) -> None:
        _separate_names(list(self.parameters_and_names()))

    def check_names(self) -> None:
        """Raises if two Parameters have one name."""
        names = [parameter.name for parameter in self.get_parameters()]
        if len(set(names)) != len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise ArgumentError(f"Two Parameters of {self.cls_name} have the name {twice!r}.").at(user_origin())

    def trainable_params(self, recurse: bool = True) -> list[Parameter]:
        return [parameter for parameter in self.get_parameters(recurse) if parameter.requires_grad]

    def untrainable_params(self, recurse: bool = True) -> list[Parameter]:
        return [parameter for parameter in self.get_parameters(recurse) if not parameter.requires_grad]

    def parameters_dict(self, recurse: bool = True) -> OrderedDict[str, Parameter]:
        return OrderedDict((parameter.name, parameter) for parameter in self.get_parameters(recurse))

    def update_parameters_name(self, prefix: str = "", recurse: bool = True) -> None:
        for path, parameter in self.parameters_and_names(expand=recurse):
            parameter.name = prefix + path

    def update_cell_prefix(self) -> None:
        """Gives each Cell its path, as `param_prefix`."""
        for path, cell in self.cells_and_names():
            cell.param_prefix = path

    def insert_child_to_cell(self, child_name: str, child_cell: Cell) -> None:
        """Unlike an assignment, it leaves the names of the child's Parameters as they are."""
        super().__setattr__(child_name, child_cell)

    def insert_param_to_cell(self, param_name: str, param: Parameter, check_name_contain_dot: bool = True) -> None:
        setattr(self, param_name, param)

    def add_flags(self, **flags: Any) -> Self:
        """Each becomes an attribute. `fp16`, `bf16` and `fp32` are `to_float` for this Cell alone."""
        for name, value in flags.items():
            setattr(self, name, value)
            if value and name in _FLOAT_FLAGS:
                Cast.around(self, _FLOAT_FLAGS[name])
        self._flags = self.get_flags() | flags
        return self

    def add_flags_recursive(self, **flags: Any) -> Self:
        for _, cell in self.cells_and_names():
            cell.add_flags(**flags)
        return self

    def get_flags(self) -> dict[str, Any]:
        return vars(self).get("_flags", {})

    def compile_and_run(self, *args: Any, **kwargs: Any) -> Any:
        """Calls this Cell as a compiled graph, whatever the mode."""
        if recorder.get():
            return self(*args, **kwargs)
        return self._as_compiled().run(args, kwargs)

    def _as_compiled(self) -> Compiled:
        if self._compiled is None:
            fresh = Compiled(MethodType(Cell.__call__, self), declared=self.get_inputs() or ())
            vars(self)["_compiled"] = self._compiled or fresh  # another thread may have been first
        return vars(self)["_compiled"]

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

    def get_buffer(self, target: str) -> Tensor:
        return attrgetter(target)(self)

    def _held_buffers(self) -> list[str]:
        return [name for name in self._buffers if vars(self).get(name) is not None]

    def state_dict(self, *, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> Any:
        """Returns the Parameters and persistent buffers by path. One that is shared comes under each of its paths."""
        state = OrderedDict[str, Tensor]() if destination is None else destination
        for path, cell in self._every_path("", ()):
            buffers = [(name, vars(cell)[name]) for name in cell._held_buffers() if cell._buffers[name]]
            state.update((prefix + _join(path, name), each) for name, each in (*cell._own_parameters(), *buffers))
        return state

    def _every_path(self, path: str, parents: tuple[Cell, ...]) -> Iterator[tuple[str, Cell]]:
        yield path, self
        for name, child in self._cells.items():
            if not any(child is each for each in (*parents, self)):
                yield from child._every_path(_join(path, name), (*parents, self))

    def _by_position(self) -> dict[str, Parameter]:
        """Its tuples' members that came without a name, as `attribute.position`: cellc 0.1 stored them so."""
        return {
            f"{attribute}.{position}": member
            for attribute, keys in self._tuple_keys.items()
            if isinstance(members := vars(self).get(attribute), ParameterTuple)
            for position, member in enumerate(members)
            if keys[position].startswith(NUMBERED)
        }

    def load_state_dict(self, state_dict: Mapping[str, Tensor], strict: bool = True) -> Unmatched:
        """Loads everything or, if something does not fit, nothing. What is shared needs only one of its paths."""
        own, cells = self.state_dict(), self.cells_and_names()
        places = {_join(path, key): each for path, cell in cells for key, each in cell._by_position().items()} | own
        pairs = {key: (places[key], Tensor(new, places[key].dtype)) for key, new in state_dict.items() if key in places}
        loaded = {id(old) for old, _ in pairs.values()}
        missing = [key for key, each in own.items() if id(each) not in loaded]
        unmatched = Unmatched(missing, [key for key in state_dict if key not in places])
        with blaming("load_state_dict"):
            if strict and any(unmatched):
                raise MismatchError(f"lacks the names {unmatched[0]}, and has no place for {unmatched[1]}.")
            for name, (old, new) in pairs.items():
                if old.shape != new.shape:
                    raise MismatchError(f"cannot load {new.ir_type} into {name}, which is {old.ir_type}.")
        for old, new in pairs.values():
            old.assign(new)
        checkpoint_loads.count += 1
        return unmatched

    def register_forward_pre_hook(self, hook_fn: Any, *, prepend: bool = False, with_kwargs: bool = False) -> Hook:
        return Hook(self, hook_fn, When.BEFORE, with_kwargs).add(prepend)

    def register_forward_hook(self, hook_fn: Any, *, prepend: bool = False, with_kwargs: bool = False) -> Hook:
        return Hook(self, hook_fn, When.AFTER, with_kwargs).add(prepend)

    def register_backward_pre_hook(self, hook_fn: Any) -> Hook:
        """`hook_fn(cell, gradients of the results)` may return others."""
        return Hook(self, hook_fn, When.BEFORE_BACKWARD).add(prepend=False)

    def register_backward_hook(self, hook_fn: Any) -> Hook:
        """`hook_fn(cell, gradients of the arguments, gradients of the results)` may return others for the arguments."""
        return Hook(self, hook_fn, When.AFTER_BACKWARD).add(prepend=False)

    def to_float(self, dst_type: Type) -> Self:
        if dst_type not in (float16, bfloat16, float32):
            raise ArgumentError(f"needs float16, bfloat16 or float32, but got {dst_type}.").at(user_origin("to_float"))
        for _, cell in self.cells_and_names():
            Cast.around(cell, dst_type)
        return self

    def to(self, *args: Any, dtype: Any = None, device: Any = None, non_blocking: bool = False) -> Self:
        """Converts the Parameters and buffers that hold floats. They lie where `device_target` says."""
        target = Tensor(0, bool_).to(*args, dtype=dtype, device=device).dtype
        if target is bool_ and bool_ not in (*args, dtype):  # only a device was named
            return self
        if target.numpy.kind in "biu":
            raise ArgumentTypeError(f"needs a dtype of floats, but got {target}.").at(user_origin("Cell.to"))
        for _, cell in self.cells_and_names():
            for name, each in [*cell._own_parameters(), *cell.named_buffers(recurse=False)]:
                if each.is_floating_point() and isinstance(each, Parameter):
                    each.set_dtype(target)
                elif each.is_floating_point():
                    setattr(cell, name, each.to(target))
        return self

    def apply(self, fn: Callable[[Cell], Any]) -> Self:
        for child in self.cells():
            child.apply(fn)
        callee(fn)(self)
        return self

    def set_grad(self, requires_grad: bool = True) -> Self:
        """Any Cell can be differentiated. After this, a gradient that repeats an eager call counts as that call."""
        self.requires_grad = requires_grad
        return self

    def set_train(self, mode: bool = True) -> Self:
        for _, cell in self.cells_and_names():
            cell.training = mode
        vars(self)["phase"] = "train" if mode else "predict"  # only a graph that has read it needs to be traced again
        return self


_FLOAT_FLAGS = {"fp16": float16, "bf16": bfloat16, "fp32": float32}


class _Attributes(MutableMapping[str, Any]):
    """A Cell's attributes of one class, which scripts read and replace as `_cells` and `_params`."""

    def __init__(self, cell: Cell, kind: type) -> None:
        self.cell, self.kind = cell, kind

    def __getitem__(self, name: str) -> Any:
        if not isinstance(value := vars(self.cell).get(name), self.kind):
            raise KeyError(name)
        return value

    def __setitem__(self, name: str, value: Any) -> None:
        Versioned.__setattr__(self.cell, name, value)

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        delattr(self.cell, name)

    def __iter__(self) -> Iterator[str]:
        return iter([name for name, value in list(vars(self.cell).items()) if isinstance(value, self.kind)])

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _separate_names(named: list[tuple[str, Parameter]]) -> None:
    """If two names are equal, all become paths. MindSpore does that at a Cell's first call, and fails before it."""
    if len({each.name for _, each in named}) < len(named) == len({path for path, _ in named}):
        for path, parameter in named:
            parameter.name = path


def _without_parameters(result: Any) -> Any:
    """A Parameter, or a view of one, is returned as its present value, which later calls do not change."""
    if (type(result) is Tensor and type(result._data) is not View) or not any(map(_is_in_a_parameter, leaves(result))):
        return result
    return map_leaves(lambda leaf: leaf.snapshot() if _is_in_a_parameter(leaf) else leaf, result)


def _is_in_a_parameter(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and isinstance(base_of(leaf), Parameter)
