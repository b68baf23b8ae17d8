"""`mindspore.scipy.optimize`. The iterations run in Python, on NumPy's float64, and call the user's function."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...ir.errors import ArgumentError, ShapeError, UnsupportedError
from ..origins import blaming
from ..tensor import Tensor
from ..transforms.gradients import value_and_grad

__all__ = ["OptimizeResults", "line_search", "minimize"]

_CONVERGED, _OUT_OF_ITERATIONS, _SEARCH_FAILED = 0, 1, 3


class OptimizeResults(NamedTuple):
    x: Tensor
    success: bool
    status: int
    fun: float
    jac: Tensor
    hess_inv: Tensor | None
    nfev: int
    njev: int
    nit: int


class LineSearchResults(NamedTuple):
    failed: bool
    nit: int
    nfev: int
    ngev: int
    k: int
    a_k: float
    f_k: float
    g_k: Tensor
    status: int


class _Point(NamedTuple):
    x: np.ndarray
    value: float
    gradient: np.ndarray


class _Objective:
    """Evaluates the user's function and its gradient, and counts the calls."""

    def __init__(self, function: Callable[..., Any], jac: Callable[..., Any] | None, args: Any, like: Tensor) -> None:
        self.both = (lambda *given: (function(*given), jac(*given))) if jac else value_and_grad(function)
        self.args, self.dtype, self.calls = args, like.dtype, 0

    def __call__(self, x: np.ndarray) -> _Point:
        self.calls += 1
        value, gradient = self.both(self.tensor(x), *self.args)
        return _Point(x, float(value), np.array(gradient, np.float64))

    def tensor(self, values: np.ndarray) -> Tensor:
        return Tensor(values, self.dtype)


def _wolfe_step(
    objective: _Objective, start: _Point, direction: np.ndarray, step: float, c1: float, c2: float, tries: int
) -> tuple[float, _Point, bool]:
    """Returns the best step tried, its point, and whether it meets the strong Wolfe conditions.

    The step doubles until a minimum lies between `best` and `bound`. Parabolas then narrow that interval.
    """
    slope = float(np.vdot(start.gradient, direction))
    best, best_point, best_slope = 0.0, start, slope
    bound, bound_value = np.inf, np.inf
    for _ in range(tries if slope < 0 else 0):
        point = objective(start.x + step * direction)
        own_slope = float(np.vdot(point.gradient, direction))
        if not point.value <= min(start.value + c1 * step * slope, best_point.value):
            bound, bound_value = step, point.value
        elif abs(own_slope) <= -c2 * slope:
            return step, point, True
        else:
            if own_slope * (bound - step) > 0:
                bound, bound_value = best, best_point.value
            best, best_point, best_slope = step, point, own_slope
        if bound == np.inf:
            step *= 2
        else:
            descent = -best_slope * (bound - best)
            curvature = bound_value - best_point.value + descent
            step = best + (bound - best) * (np.clip(descent / (2 * curvature), 0.1, 0.9) if curvature > 0 else 0.5)
    return best, best_point, False


def _first_step(fall: float, slope: float) -> float:
    """Guesses that the value will fall as much as it did last time."""
    return min(1.0, 2.02 * fall / -slope) if fall > 0 > slope else 1.0


def line_search(
    f: Callable[..., Any],
    xk: Tensor,
    pk: Tensor,
    jac: Callable[..., Any] | None = None,
    gfk: Tensor | None = None,
    old_fval: Any = None,
    old_old_fval: Any = None,
    c1: float = 1e-4,
    c2: float = 0.9,
    maxiter: int = 20,
) -> LineSearchResults:
    """Finds a step from `xk` along `pk` that meets the strong Wolfe conditions."""
    objective, x, direction = _Objective(f, jac, (), xk), np.array(xk, np.float64), np.array(pk, np.float64)
    start = objective(x) if gfk is None or old_fval is None else _Point(x, float(old_fval), np.array(gfk, np.float64))
    fall = 0 if old_old_fval is None else float(old_old_fval) - start.value
    step, before = _first_step(fall, float(np.vdot(start.gradient, direction))), objective.calls
    step, point, found = _wolfe_step(objective, start, direction, step, c1, c2, maxiter)
    tries, calls, status = objective.calls - before, objective.calls, _CONVERGED if found else _SEARCH_FAILED
    gradient = objective.tensor(point.gradient)
    return LineSearchResults(not found, tries, calls, calls, tries + 1, float(step), point.value, gradient, status)


class _Bfgs:
    """An estimate of the inverse Hessian, as a matrix."""

    def __init__(self, size: int) -> None:
        self.matrix = np.eye(size)

    def times(self, vector: np.ndarray) -> np.ndarray:
        return self.matrix @ vector

    def update(self, move: np.ndarray, change: np.ndarray) -> None:
        scaled, image = move / (move @ change), self.matrix @ change
        self.matrix += np.outer(scaled, move - image + (change @ image) * scaled) - np.outer(image, scaled)


class _LimitedBfgs:
    """The same, as the last moves and the changes of the gradient over them."""

    def __init__(self, history_size: int) -> None:
        self.history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=history_size)

    def times(self, vector: np.ndarray) -> np.ndarray:
        weights = []
        for move, change in reversed(self.history):
            weights.append(move @ vector / (move @ change))
            vector = vector - weights[-1] * change
        if self.history:
            move, change = self.history[-1]
            vector = vector * (move @ change / (change @ change))
        for move, change in self.history:
            vector = vector + (weights.pop() - change @ vector / (move @ change)) * move
        return vector

    def update(self, move: np.ndarray, change: np.ndarray) -> None:
        self.history.append((move, change))


def minimize(
    func: Callable[..., Any],
    x0: Tensor,
    args: tuple[Any, ...] = (),
    method: str | None = None,
    jac: Callable[..., Any] | None = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    callback: Any = None,
    options: Mapping[str, Any] | None = None,
) -> OptimizeResults:
    """Minimizes a function of a vector by "BFGS" or "LBFGS", until the gradient's norm is below `gtol`."""
    settings = {"maxiter": None, "norm": np.inf, "gtol": tol or 1e-5, "line_search_maxiter": 20, "history_size": 20}
    with blaming("minimize"):
        if str(method).upper() not in ("BFGS", "LBFGS"):
            raise ArgumentError(f'needs "BFGS" or "LBFGS" for `method`, but got {method!r}.')
        if constraints or any(each is not None for each in (hess, hessp, bounds, callback)):
            raise UnsupportedError("takes no `hess`, `hessp`, `bounds`, `constraints` or `callback`.")
        if unknown := sorted(set(options or ()) - set(settings)):
            raise ArgumentError(f"has the options {list(settings)}, but got {unknown}.")
        if not isinstance(x0, Tensor) or x0.ndim != 1 or not x0.is_floating_point():
            raise ShapeError(f"needs a Tensor with one axis of floats for `x0`, but got {x0!r}.")
    settings |= options or {}
    inverse = _Bfgs(x0.size) if str(method).upper() == "BFGS" else _LimitedBfgs(settings["history_size"])
    limit = 200 * x0.size if settings["maxiter"] is None else settings["maxiter"]
    objective = _Objective(func, jac, args, x0)
    point, status, count = objective(np.array(x0, np.float64)), _CONVERGED, 0
    fall = float(np.linalg.norm(point.gradient)) / 2  # so that the first move has a length of about 1
    while not np.linalg.norm(point.gradient, settings["norm"]) <= settings["gtol"]:
        if count >= limit:
            status = _OUT_OF_ITERATIONS
            break
        direction = -inverse.times(point.gradient)
        step = _first_step(fall, float(point.gradient @ direction))
        _, new, found = _wolfe_step(objective, point, direction, step, 1e-4, 0.9, settings["line_search_maxiter"])
        if not found:
            # A function that writes its argument into a network's weights must see the result last.
            point, status = objective(new.x), _SEARCH_FAILED
            break
        inverse.update(new.x - point.x, new.gradient - point.gradient)
        point, fall, count = new, point.value - new.value, count + 1
    x, gradient, calls = objective.tensor(point.x), objective.tensor(point.gradient), objective.calls
    matrix = objective.tensor(inverse.matrix) if isinstance(inverse, _Bfgs) else None
    return OptimizeResults(x, status == _CONVERGED, status, point.value, gradient, matrix, calls, calls, count)
