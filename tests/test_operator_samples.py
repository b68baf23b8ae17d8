"""Every operator's samples give the same compiled, and on the GPU, as eagerly. `cellc conform` runs the same checks."""

import pytest

from cellc.cli.conform import samples
from cellc.cli.conform.samples import assert_close, of_tensors
from cellc.frontend.compile import trace_whole
from cellc.frontend.ops.operator import OPERATORS
from cellc.ir.primitives import MEASURE

__all__ = ["assert_close", "calls", "depends_on_data", "each_operator", "is_checked_fully", "of_tensors"]

BASIC_FAMILIES = ("arithmetic", "indexing", "products", "reductions", "selecting", "shapes", "subscripts", "windows")
each_operator = pytest.mark.parametrize("operator", [each for each in OPERATORS if each.samples], ids=lambda o: o.name)


def calls(operator, request, dtypes=None):
    return samples.calls(operator, dtypes or samples.chosen_dtypes(operator, request.config.getoption("--all-dtypes")))


def is_checked_fully(operator, request):
    """The others are compositions of these. For time, they get the costliest checks only with `--all-dtypes`."""
    is_basic = operator.body.__module__.rpartition(".")[2] in BASIC_FAMILIES
    return is_basic or request.config.getoption("--all-dtypes")


def depends_on_data(function, inputs):
    """Whether the size of some value does. Neither vmap nor an exported file can have that."""
    return bool(trace_whole(lambda *args: (function(*args), ())[1], inputs)[0].graph.ordered(MEASURE))


@each_operator
def test_compiled_matches_eager(operator, request):
    """Every operator becomes machine code for CUDA, from the same loops."""
    samples.check_compiled(operator, request.config.getoption("--all-dtypes"), is_checked_fully(operator, request))


@each_operator
@pytest.mark.cuda
def test_cuda_matches_the_cpu(operator, request):
    samples.check_cuda(operator, request.config.getoption("--all-dtypes"))


def test_only_operators_with_tests_of_their_own_lack_samples():
    families = (".sampling", ".complex_numbers", ".fourier")  # whose results are random, or complex
    lacking = {each.name for each in OPERATORS if not each.samples and not each.body.__module__.endswith(families)}
    assert lacking == {"Print", "bincount", "clip_by_global_norm", "clip_by_norm"}
