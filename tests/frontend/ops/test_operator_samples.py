"""Every operator's samples give the same compiled, and on the GPU, as eagerly. `cellc conform` runs the same checks."""

import numpy as np
import pytest
from support.samples import calls, each_operator, is_checked_fully

from cellc.cli.conform import samples
from cellc.frontend.eager import calls as eager_calls
from cellc.frontend.ops.operator import OPERATORS
from cellc.frontend.trees import leaves, map_leaves
from cellc.ir.errors import CellcError
from mindspore import Parameter, Tensor


@each_operator
def test_compiled_matches_eager(operator, request):
    samples.check_compiled(operator, request.config.getoption("--all-dtypes"), is_checked_fully(operator, request))


@each_operator
@pytest.mark.cuda
@pytest.mark.one_in(4)
def test_cuda_matches_the_cpu(operator, request):
    samples.check_cuda(operator, request.config.getoption("--all-dtypes"))


@each_operator
@pytest.mark.one_in(2)
def test_a_replayed_call_has_the_bits_of_a_checked_one(operator, request, monkeypatch):
    """The second call has other values, which a replay that had kept any of the first one's would get wrong."""
    monkeypatch.setattr(eager_calls, "CALLS_BEFORE", 0)

    def outcome(call, args, attrs, change):
        args = map_leaves(lambda leaf: Tensor(change(leaf.asnumpy())) if type(leaf) is Tensor else leaf, args)
        try:
            results = leaves(call(*args, **attrs))
            return [(each.ir_type, each.asnumpy().tobytes()) if isinstance(each, Tensor) else each for each in results]
        except CellcError as error:
            return error.message

    for args, attrs in calls(operator, request):
        if not any(isinstance(leaf, Parameter) for leaf in leaves(args)):
            for change in (np.copy, lambda x: np.roll(x, 1) if x.ndim else x):
                got, want = (outcome(call, args, attrs, change) for call in (operator, operator._run_checked))
                assert got == want


def test_only_operators_with_tests_of_their_own_lack_samples():
    families = (".sampling", ".distributions", ".complex_numbers", ".fourier")  # whose results are random, or complex
    lacking = {each.name for each in OPERATORS if not each.samples and not each.body.__module__.endswith(families)}
    need_values = {
        "bincount",
        "Eig",
        "eig",
        "eigvals",
        *(f"Segment{each}" for each in ("Sum", "Mean", "Prod", "Max", "Min")),
    }
    assert lacking == {"Print", "clip_by_global_norm", "clip_by_norm"} | need_values


def test_no_function_that_gives_floats_wraps_a_number_round():
    small, checked = Tensor(np.uint8([3, 200])), set()
    for operator in (each for each in OPERATORS if each.convention._promoted):
        for number in 300, -2:
            try:
                result, expected = operator(small, number), operator(small.float(), number)
            except CellcError:
                break
            if result.dtype == expected.dtype:
                assert np.array_equal(result.asnumpy(), expected.asnumpy(), equal_nan=True), operator.name
                checked.add(operator.name)
    assert {"Div", "Atan2", "Xlogy", "Less"} <= checked
