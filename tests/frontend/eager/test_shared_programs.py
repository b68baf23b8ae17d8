"""Every operator's value and gradient, from a Program that eager mode has made for other sizes than the call's."""

import numpy as np
import pytest
from support.samples import each_operator

from cellc.cli.conform import samples
from cellc.frontend.eager import costs, families
from cellc.frontend.eager.plans import uncounted
from cellc.frontend.ops.operator import Random
from cellc.frontend.trees import leaves, map_leaves
from cellc.ir.errors import CellcError
from cellc.ir.types import F32
from mindspore import Tensor, value_and_grad


def grown(spec, sizes, step, rng):
    if not isinstance(spec, Random):
        return spec
    shape = [size + step * (1 + size % 2) if size in sizes else size for size in spec.shape]
    return samples.draw(Random(*shape, dtype=spec.dtype, low=spec.low, high=spec.high), F32, rng)


def outcome(operator, sample, sizes, step):
    args = map_leaves(lambda spec: grown(spec, sizes, step, np.random.default_rng(step)), sample.args)
    function, tensors = samples.of_tensors(operator, args, sample.attrs)

    def total(*tensors):
        results = [each for each in leaves(function(*tensors)) if isinstance(each, Tensor)]
        return sum((each.sin().sum() for each in results if each.ir_type.dtype == F32), Tensor(0.0)), *results

    places = tuple(number for number, each in enumerate(tensors) if each.ir_type.dtype == F32)
    return leaves(value_and_grad(total, places, has_aux=True)(*tensors)) if places else total(*tensors)


@each_operator
@pytest.mark.one_in(60, basic_too=True)
def test_a_program_for_many_sizes_matches_the_interpreter(operator, monkeypatch):
    for module, name, value in [(costs, "FEW_NODES", 0), (families, "OUTLOOK", 1e9), (families, "WORTH_STARTING", 0)]:
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(families, "OFTEN", 5)
    sample = operator.samples[0]
    shapes = [spec.shape for spec in leaves(sample.args) if isinstance(spec, Random) and spec.shape]
    # Every size varies if the operator lets it, or else the first.
    for sizes in ({size for shape in shapes for size in shape} - {1}, {shape[0] for shape in shapes[:1]}):
        try:
            with uncounted():
                expected = [outcome(operator, sample, sizes, step) for step in range(7)]
        except (CellcError, ValueError):  # the second, where a sample has bounds for each element
            continue
        for step, wanted in enumerate(expected):
            for got, want in zip(outcome(operator, sample, sizes, step), wanted, strict=True):
                assert got.ir_type == want.ir_type
                scale = np.abs(np.nan_to_num(want.asnumpy().astype(complex), posinf=0, neginf=0)).max(initial=1)
                np.testing.assert_allclose(got.asnumpy(), want.asnumpy(), 2e-3, 2e-3 * scale)
        return
    pytest.skip("Its sample has one size only.")
