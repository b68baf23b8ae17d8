import numpy as np
import pytest

import mindspore as ms
from mindspore.scipy.optimize import line_search, minimize


def rosenbrock(p, steepness=100):
    return (1 - p[0]) ** 2 + steepness * (p[1] - p[0] ** 2) ** 2


@pytest.mark.parametrize("method", ["BFGS", "lbfgs"])
def test_minimize(method):
    start = ms.Tensor([-1.2, 1.0], ms.float64)
    result = minimize(rosenbrock, start, (100,), method)
    assert result.success
    assert result.nfev < 80
    np.testing.assert_allclose(result.x.asnumpy(), [1, 1], atol=1e-4)
    early = minimize(rosenbrock, start, method=method, options={"maxiter": 2})
    assert (early.success, early.status, early.nit) == (False, 1, 2)
    assert early.fun == pytest.approx(rosenbrock(early.x.asnumpy()))


def test_a_wrong_gradient_ends_the_search_at_the_best_point():
    seen = []
    result = minimize(lambda x: seen.append(x) or x @ x, ms.Tensor([1.0]), method="LBFGS", jac=lambda x: -x)
    assert (result.status, result.x.item(), seen[-1].item()) == (3, 1, 1)
    with pytest.raises(NotImplementedError, match="bounds"):
        minimize(rosenbrock, ms.Tensor([0.0, 0.0]), method="BFGS", bounds=[(0, 1)] * 2)


def test_line_search_finds_the_bottom_of_a_parabola():
    result = line_search(lambda x: ((x - 5) ** 2).sum(), ms.Tensor([0.0]), ms.Tensor([1.0]), c2=0.01)
    assert not result.failed
    assert result.a_k == pytest.approx(5)
