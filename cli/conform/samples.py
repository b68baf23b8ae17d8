"""Checks an operator on its samples: compiled and on CUDA against eager calls, and its gradients.

Compiling is slow, so unless `all_dtypes` is asked for, each back end gets one dtype, and NumPy runs the passes' output
for the others.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...backends.build import passes_for
from ...backends.cpu.target import host
from ...backends.cuda.runtime.device import gpu
from ...backends.runtime.buffers import Array
from ...frontend.context import get_context, set_context
from ...frontend.eager.parts import graph_of
from ...frontend.jit.compiled import Compiled, jit
from ...frontend.jit.graph_breaks import run_once
from ...frontend.ops.operator import Operator, Random
from ...frontend.tensor import Tensor, array_of
from ...frontend.tracing.recorder import Part
from ...frontend.tracing.trace import Trace
from ...frontend.transforms.gradients import grad
from ...frontend.trees import leaves, map_leaves
from ...ir.interpreter import interpret
from ...ir.parser import thaw
from ...ir.printer import freeze
from ...ir.types import ALL, F16, F32, F64, FLOATS, DType, computed_as
from ...passes.pipeline import run_passes
from ..check.differences import first_bad_pass
from ..check.rounding import Reference

Check = Callable[[Operator, bool], str | None]
"""It raises if the operator fails, and returns the reason if it could check nothing."""

TOLERANCES = {"bfloat16": 2e-2, "float16": 2e-3, "float32": 2e-5, "float64": 1e-12}


def draw(spec: Any, dtype: DType, rng: np.random.Generator) -> Any:
    if not isinstance(spec, Random):
        return spec
    dtype = spec.dtype or dtype
    if dtype in FLOATS:
        return Tensor(rng.uniform(spec.low, spec.high, spec.shape).astype(dtype))
    low, high = (0, 2) if dtype.kind == "b" else (np.ceil(spec.low), spec.high)
    return Tensor(rng.integers(int(low), int(high), spec.shape).astype(dtype))


def calls(operator: Operator, dtypes: Sequence[DType]) -> Iterator[tuple[Any, dict[str, Any]]]:
    rng = np.random.default_rng(0)
    for dtype in dtypes:
        for sample in operator.samples:
            yield map_leaves(partial(draw, dtype=dtype, rng=rng), sample.args), sample.attrs


def on_copies(operator: Operator) -> Callable[..., Any]:
    """The operator as a function that changes nothing and gives no view. What it writes to is among its results."""

    def copied(tree: Any) -> Any:
        return map_leaves(lambda leaf: leaf.snapshot() if isinstance(leaf, Tensor) else leaf, tree)

    def function(*args: Any, **attrs: Any) -> Any:
        result = operator(*(args := copied(args)), **attrs)
        return copied(args[0] if result is None and operator.in_place else result)

    return function


def of_tensors(operator: Operator, args: Any, attrs: dict[str, Any]) -> tuple[Callable[..., Any], list[Tensor]]:
    """The call as a function of its tensors alone, and those."""

    def function(*tensors: Tensor) -> Any:
        given = iter(tensors)
        return on_copies(operator)(
            *map_leaves(lambda arg: next(given) if isinstance(arg, Tensor) else arg, args), **attrs
        )

    return function, _tensors(args)


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]


def chosen_dtypes(operator: Operator, all_dtypes: bool) -> list[DType]:
    """float32, float16 and one other, which differs from operator to operator; or all."""
    usual = [dtype for dtype in (F32, F16) if dtype in operator.dtypes]
    others = [dtype for dtype in operator.dtypes if dtype in ALL and dtype not in usual]
    return usual + (others if all_dtypes or not others else [others[_lot(operator) % len(others)]])


def _lot(operator: Operator) -> int:
    return zlib.crc32(operator.name.encode())


def assert_close(actual: Any, expected: Any) -> None:
    for got, want in zip(leaves(actual), leaves(expected), strict=True):
        if isinstance(want, Tensor):
            got, want = np.asarray(got), want.asnumpy()
            tolerance = TOLERANCES.get(want.dtype.name, 0)
            np.testing.assert_equal((got.shape, got.dtype), (want.shape, want.dtype))
            if tolerance:
                wide = computed_as(want.dtype)
                np.testing.assert_allclose(got.astype(wide), want.astype(wide), tolerance, tolerance)
                continue
        np.testing.assert_equal(got, want)


def check_compiled(operator: Operator, all_dtypes: bool, native: int = 1) -> None:
    """`native` of its dtypes become machine code, unless all do."""
    dtypes, function = chosen_dtypes(operator, all_dtypes), on_copies(operator)
    native = len(dtypes) if all_dtypes else native
    for args, attrs in calls(operator, dtypes[:native]):
        assert_close(jit(function)(*args, **attrs), function(*args, **attrs))
    for args, attrs in calls(operator, dtypes[native:]):
        _check_passes(partial(function, *args, **attrs))


def _check_passes(call: Callable[[], Any]) -> None:
    parts = []

    def run_part(part: Part) -> list[Array]:
        graph, values = graph_of(part)
        inputs = [
            np.asarray(array_of(each) if isinstance(each, Tensor) else each) for each in map(part.source_of, values)
        ]
        parts.append((freeze(graph), inputs))
        run_passes(graph, passes_for(host()))
        return [np.array(each, order="C") for each in interpret(graph, inputs)]

    try:
        assert_close(run_once(call, Trace(run_part, reusable=False)), call())
    except AssertionError as error:
        for graph, inputs in parts:
            if difference := first_bad_pass(Reference(thaw(graph), inputs), host()):
                error.add_note(str(difference))
        raise


def check_cuda(operator: Operator, all_dtypes: bool) -> None:
    """An eager call takes its constants as arguments, and a compiled function has them in its source.

    Operators take turns at those two ways, and at the dtypes. bool hides most faults, so it is the last resort.
    """
    dtypes, ways = chosen_dtypes(operator, all_dtypes), [on_copies(operator), jit(on_copies(operator))]
    if not all_dtypes:
        turn, telling = _lot(operator) >> 8, [each for each in dtypes if each.kind != "b"] or dtypes
        dtypes, ways = [telling[turn // 2 % len(telling)]], [ways[turn % 2]]
    device = gpu(get_context("device_id"))
    for args, attrs in calls(operator, dtypes):
        set_context(device_target="CPU")
        expected = on_copies(operator)(*args, **attrs)
        set_context(device_target="GPU")
        for function in ways:
            before = device.counts["kernels"]
            assert_close(actual := function(*args, **attrs), expected)
            if operator.view and not isinstance(function, Compiled):
                continue  # it has nothing to run
            is_there = all(each.device == str(device) for each in _tensors(actual))
            assert is_there or operator.in_place, "A result is not on the GPU."  # what is updated stays where it is
            assert device.counts["kernels"] > before or not any(each.size for each in _tensors(actual)), "Nothing ran."


def check_gradients(operator: Operator, all_dtypes: bool = False) -> str | None:
    """Differences need float64, so that is the only dtype."""
    if operator.name == "StopGradient":
        return "its gradient is not its derivative"
    if F64 not in operator.dtypes:
        return "finite differences need float64, which it does not take"
    samples = calls(operator, [F64])
    checked = [check_against_differences(*of_tensors(operator, args, attrs), order=2) for args, attrs in samples]
    return None if any(checked) else "its samples have no float64 input and result to differentiate"


def check_against_differences(function: Callable[..., Any], inputs: Sequence[Tensor], order: int = 1) -> bool:
    """Goes along random directions, from which no wrong element can hide. Returns whether there was a gradient."""

    def floats(*args: Tensor) -> list[Tensor]:
        return [each for each in _tensors(function(*args)) if each.ir_type.dtype == F64]

    def total(*args: Tensor) -> Any:
        return sum((y * w).sum() for y, w in zip(floats(*args), weights, strict=True))

    rng = np.random.default_rng(1)
    places = tuple(n for n, each in enumerate(inputs) if each.ir_type.dtype == F64)
    weights = [Tensor(rng.standard_normal(each.shape)) for each in floats(*inputs)]
    if not places or not weights:
        return False
    for place, gradient in zip(places, leaves(grad(total, places)(*inputs)), strict=True):
        step = Tensor(rng.standard_normal(gradient.shape) * 1e-6)
        ahead, behind = (total(*inputs[:place], inputs[place] + way * step, *inputs[place + 1 :]) for way in (1, -1))
        assert gradient.ir_type == inputs[place].ir_type, "A gradient's type is not that of its input."
        np.testing.assert_allclose(float((gradient * step).sum()) * 1e6, float(ahead - behind) * 5e5, 2e-5, 2e-5)
    if order > 1:
        check_against_differences(grad(total, places), inputs, order - 1)
    return True


CHECKS: dict[str, Check] = {"compiled": check_compiled, "cuda": check_cuda, "gradients": check_gradients}
