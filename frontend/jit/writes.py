"""What a compiled function writes to in place, and what it does when that shares memory with its other inputs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...backends.runtime.buffers import Array, Memory
from ..control.calls import callee
from ..parameter import Parameter
from ..tensor import Tensor, along_steps, array_of, base_of, check_writable, layout_of, steps_of, untracked
from ..tracing.aliasing import shared_bases
from ..tracing.trace import Trace
from ..trees import is_mapping, is_sequence, map_items, map_leaves
from .signature import ByIdentity


class Writes:
    """`arguments` has the numbers of those that are written to."""

    def __init__(self, trace: Trace) -> None:
        self.arguments = trace.written_arguments()
        read, written = trace.captured()
        self._parameters = {key: each for key, each in (read | written).items() if isinstance(each, Parameter)}
        self._read = {key: each for key, each in read.items() if key not in self._parameters}
        self._written = {key: each for key, each in written.items() if key not in self._parameters}
        self._updated = written.keys() - self._written.keys()

    def __bool__(self) -> bool:
        return bool(self.arguments or self._written or self._updated)

    @property
    def are_to_parameters(self) -> bool:
        """Then only an argument that is a view can overlap what is written."""
        return not (self.arguments or self._written)

    def shared(self, arguments: Sequence[Tensor]) -> dict[int, Any]:
        """By their ids, the bases that the graph must not take for distinct inputs, each as it must be passed."""
        reached = {key: self._parameters[key] for each in arguments if (key := id(base_of(each))) in self._parameters}
        if self.are_to_parameters and not reached:
            return {}
        inputs: dict[Any, Tensor] = {(number,): each for number, each in enumerate(arguments)} | self._read | reached
        written: dict[Any, Tensor] = {(number,): arguments[number] for number in self.arguments} | self._written
        written |= {key: each for key, each in reached.items() if key in self._updated}
        found = shared_bases(written, inputs)
        return {key: ByIdentity(base) if key in inputs or key in written else base for key, base in found.items()}

    def run(self, run: Callable[[Any], list[Array]], memory: Memory, arguments: Sequence[Tensor]) -> list[Array]:
        """A view that is not contiguous is passed as a copy, which is then written back."""
        for number in self.arguments:
            check_writable(arguments[number])
        arrays = [None if n in self.arguments else each._read(memory) for n, each in enumerate(arguments)]
        copies = []
        for number in self.arguments:
            if layout_of(target := arguments[number]).is_contiguous:
                if isinstance(base := base_of(target), Parameter):
                    base._read(memory)  # which moves it there
                base._writable()
                arrays[number] = array_of(target)
            else:
                arrays[number] = array = array_of(target).copy()
                copies.append((target, array))
        outputs = run(arrays)
        for target, array in copies:
            target.assign(untracked(array))
        return outputs


class _Aliased(NamedTuple):
    """An argument, as the way to it from its base. A base that the function also captures is passed by identity."""

    base: Any
    steps: Any


def as_bases(tree: Any, shared: dict[int, Any]) -> Any:
    """The arguments for `from_bases`, whose signature says how they alias each other."""

    def replaced(leaf: Any) -> Any:
        is_shared = isinstance(leaf, Tensor) and id(base_of(leaf)) in shared
        return _Aliased(shared[id(base_of(leaf))], steps_of(leaf)) if is_shared else leaf

    return map_leaves(replaced, tree)


def from_bases(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    def restored(tree: Any) -> Any:
        if type(tree) is _Aliased:
            return along_steps(tree.base.target if type(tree.base) is ByIdentity else tree.base, tree.steps)
        return map_items(restored, tree) if is_mapping(tree) or is_sequence(tree) else tree

    return callee(function)(*restored(args), **restored(kwargs))
