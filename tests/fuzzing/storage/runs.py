"""Runs a script, with NumPy or with cellc, and notes all that can be seen after each of its calls.

A script is Python source. It makes its tensors with `tensor`, `parameter` and `positions`, defines `program`, and
passes that to `call` several times, with the arguments.
"""

import linecache
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

import mindspore as ms
from cellc.ir.errors import BoundsError, ShapeError
from mindspore import Parameter, Tensor, nn

from ..fences import fenced
from . import oracle

REFUSED = "is refused"
STEP = 2.0**-80  # imaginary, and so small that its square never shows


class Observation(NamedTuple):
    """`kind` says what is looked at, and `when` after what. `value` is an array, or how a call has ended."""

    kind: str
    when: str
    value: Any


def numbers(shape, dtype, seed):
    return np.random.default_rng(seed).integers(-4, 6, shape).astype(dtype)


class Run:
    """Subclasses say what a tensor is, and how a function is called."""

    def __init__(self):
        self.observations, self.state, self.results, self.calls = [], [], [], 0

    def execute(self, source):
        path = f"<script {hash(source):x}>"
        linecache.cache[path] = len(source), None, source.splitlines(True), path  # cellc converts it from its source
        exec(compile(source, path, "exec"), self.scope())
        return self

    def scope(self):
        self.names = {"__name__": "script", "ops": self.ops, "Tensor": self.copy}
        self.names |= {name: getattr(self, name) for name in ("tensor", "parameter", "positions", "kept", "call")}
        return self.names

    def tensor(self, shape, dtype, seed):
        return self.kept(self.from_array(numbers(shape, dtype, seed), seed))

    def parameter(self, shape, dtype, seed):
        return self.kept(self.as_parameter(self.from_array(numbers(shape, dtype, seed), seed)))

    def positions(self, values, dtype, is_parameter=False):
        tensor = self.from_array(np.array(values, dtype), 0)
        return self.kept(self.as_parameter(tensor) if is_parameter else tensor)

    def kept(self, tensor):
        """It is looked at after each call."""
        self.state.append(tensor)
        return tensor

    def call(self, program, *args):
        """Afterwards it writes to each result, which shows what that shares its memory with."""
        self.calls += 1
        when, results = f"after call {self.calls}", self.invoke(program, args)
        self.note("outcome", when, REFUSED if results is None else "returns")
        for number, result in enumerate(results or ()):
            self.note("result", f"{number} {when}", np.array(result))
        self.note_all("state", "earlier result", when)
        self.results += results or ()
        for number, result in enumerate(results or ()):
            if self.is_writable(result):
                result.add_(1)
                self.note_all(
                    "aliased state", "aliased result", f"after a write to result {number} of call {self.calls}"
                )

    def note_all(self, of_state, of_results, when):
        names = {id(value): name for name, value in reversed(self.names.items())}
        for tensor in self.state:
            self.note(of_state, f"{names.get(id(tensor), 'among the arguments')} {when}", np.array(tensor))
        for number, result in enumerate(self.results):
            self.note(of_results, f"{number} {when}", np.array(result))

    def outcomes(self):
        return [each.value for each in self.observations if each.kind == "outcome"]

    def note(self, *observation):
        self.observations.append(Observation(*observation))


class NumpyRun(Run):
    """If it `is_atomic`, as a compiled function is, a call that is refused changes nothing."""

    ops, copy = oracle.ops, staticmethod(oracle.copy)

    def __init__(self, is_atomic):
        super().__init__()
        self.is_atomic, self.writable, self.shapes, self.seen = is_atomic, [], [], Counter()

    def from_array(self, array, seed):
        return oracle.Array(array)

    def as_parameter(self, tensor):
        return oracle.Parameter(tensor.array)

    def invoke(self, program, args):
        before = list(map(np.array, self.state))
        oracle.seen.clear()
        self.shapes.append([each.shape for each in args])
        try:
            return tuple(map(oracle.returned, program(*args)))
        except IndexError as error:
            if "too many" in str(error) or "did not match" in str(error) or "mismatch" in str(error):
                raise oracle.Unsuitable(error) from None
            if self.is_atomic:
                self.restore(before)
            return None
        finally:
            self.seen += oracle.seen

    def restore(self, arrays):
        for tensor, array in zip(self.state, arrays, strict=True):
            tensor.array[...] = array

    def is_writable(self, result):
        self.writable.append(result.array.flags.writeable)
        return self.writable[-1]


class Wrapper(nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, *args):
        return self.function(*args)


class CellcRun(Run):
    """`prepare` makes of the program what is called. `model` is the finished NumpyRun."""

    ops, copy = ms.ops, Tensor

    def __init__(self, model, prepare):
        super().__init__()
        self.writable, self.prepare, self.prepared = iter(model.writable), prepare, None
        self.outcomes = model.outcomes()

    def from_array(self, array, seed):
        """Two in three border on a guard page. Those stay on the host, whatever the device."""
        return Tensor.from_numpy(fenced(array, at_end=seed % 3 == 1)) if seed % 3 else Tensor(array)

    def as_parameter(self, tensor):
        return Parameter(tensor, f"p{len(self.state)}")

    def invoke(self, program, args):
        self.prepared = self.prepared or self.prepare(program)
        try:
            return self.prepared(*args)
        except (BoundsError, ShapeError):  # a trace meets the shapes of later statements before it checks an index
            if self.outcomes[self.calls - 1] != REFUSED:
                raise
            return None

    def is_writable(self, result):
        return next(self.writable, False)


# Gradients. A call gives a loss, and for each argument the derivative of that in a random direction.


def loss_of(program, places):
    def loss(*args):
        total = 0
        for each in (*program(*args), *(args[place] for place in places)):
            total = total + (each * each).sum()
        return total

    return loss


def _direction(shape):
    return np.random.default_rng(0).integers(1, 1000, shape)


class _Differentiated:
    """The arguments are copied, as aliases have no gradients of their own.

    There are no Parameters: as in MindSpore, one that is written to passes no gradient to what it was given.
    """

    def tensor(self, shape, dtype, seed):
        return super().tensor(shape, self.dtype, seed)

    def parameter(self, shape, dtype, seed):
        return self.tensor(shape, dtype, seed)

    def places(self, args):
        return tuple(place for place, each in enumerate(args) if np.array(each).dtype == self.dtype)

    def call(self, program, *args):
        super().call(program, *(self.kept(self.copy(each)) for each in args))


class NumpyGradients(_Differentiated, NumpyRun):
    """By the complex step: for a polynomial f, the imaginary part of f(x + ih) is h f'(x), with no rounding."""

    dtype = np.complex128

    def invoke(self, program, args):
        before, places = list(map(np.array, self.state)), self.places(args)
        if not places:
            raise oracle.Unsuitable("there is nothing to differentiate")
        loss, slopes = loss_of(program, places), []
        for place in (*places, None):
            self.restore(before)
            if place is not None:
                args[place].array += 1j * STEP * _direction(args[place].shape)
            if (results := super().invoke(lambda *args: [loss(*args)], args)) is None:
                self.restore(before)
                return None
            slopes.append(np.round(results[0].array.imag / STEP))
        return [oracle.Array(np.array(each)) for each in (results[0].array.real, *slopes[:-1])]

    def note(self, kind, when, value):
        super().note(kind, when, value if isinstance(value, str) else value.real)


class CellcGradients(_Differentiated, CellcRun):
    dtype = np.float64

    def invoke(self, program, args):
        places = self.places(args)
        self.prepared = self.prepared or self.prepare(ms.value_and_grad(loss_of(program, places), places))
        if (results := super().invoke(program, args)) is None:
            return None
        loss, gradients = results
        gradients = gradients if isinstance(gradients, tuple) else [gradients]
        return [loss, *(Tensor(np.sum(np.array(each) * _direction(each.shape))) for each in gradients)]
