"""Random loops, whose gradients NumPy finds by the complex step: Im f(x + ih) / h is exact for a small enough h."""

from types import SimpleNamespace

import numpy as np
import pytest

import mindspore as ms
from cellc.backends.build import build, passes_for
from cellc.backends.cpu.target import host
from cellc.frontend.api.compile import trace_whole
from cellc.ir.interpreter import interpret
from cellc.passes.pipeline import run_passes
from cellc.passes.transforms import reverse_loops, sums
from fuzzing.planting import is_found, planted
from mindspore import ops

SEEDS = "1:9"
STEP = 1e-30

# Each keeps the shape [n, n] and a magnitude of about 1.
FORMS = [
    lambda m, a, b: m.tanh(a + b),
    lambda m, a, b: m.tanh(a * b),
    lambda m, a, b: m.tanh(a @ b),
    lambda m, a, b: m.sin(a.T @ b),
    lambda m, a, b: (a - b[0]) / 2,
    lambda m, a, b: m.cos(a + b.sum(1).reshape(-1, 1)),
    lambda m, a, b: m.concatenate([a[1:], b[:1]]),
    lambda m, a, b: a,
]


def numpy_scan(step, state, rows):
    results = []
    for row in rows:
        state, result = step(state, row)
        results.append(result)
    return state, results


def numpy_while(test, step, state):
    while test(state):
        state = step(state)
    return state


NUMPY = SimpleNamespace(**vars(np), scan=numpy_scan, loop=numpy_while)
CELLC = SimpleNamespace(tanh=ops.tanh, sin=ops.sin, cos=ops.cos, concatenate=ops.cat, stack=ops.stack)
CELLC.scan, CELLC.loop = ops.Scan(), ops.WhileLoop()


def random_loop(rng):
    """A function of a namespace, a count, two states, two weights and a stack of rows."""
    statements = [(FORMS[rng.integers(len(FORMS))], *rng.integers(5 + n, size=2)) for n in range(rng.integers(2, 7))]
    kept = rng.integers(5 + len(statements), size=3).tolist()
    kept[0], is_while, counted = -1, rng.random() < 0.3, rng.random(3) < 0.7

    def function(m, count, first, second, u, w, rows):
        def step(state, row):
            values = [*state, u, w, row]
            for form, a, b in statements:
                values.append(form(m, values[a], values[b]))
            return (values[kept[0]], values[kept[1]]), values[kept[2]]

        def next_state(now):
            return now[0] + 1, step(now[1], rows[now[0]])[0]

        if is_while:
            state, results = m.loop(lambda now: now[0] < count, next_state, (count * 0, (first, second)))[1], [u]
        else:
            state, results = m.scan(step, (first, second), rows)
        parts = [*state, m.sin(m.stack(results))]
        return sum((part * part).sum() for number, part in enumerate(parts) if counted[number] or not number)

    return function


def check(seed, is_native=False):
    rng = np.random.default_rng(seed)
    function, size, length = random_loop(rng), int(rng.choice([2, 3, 9])), int(rng.integers(10, 14))
    arrays = [rng.standard_normal(shape) / size for shape in [*[(size, size)] * 4, (length, size, size)]]
    count, wanted = np.array(rng.integers(length + 1)), sorted({*rng.integers(5, size=4).tolist()})
    gradient = ms.grad(lambda *args: function(CELLC, *args), tuple(1 + number for number in wanted))
    traced = trace_whole(gradient, [count, *arrays])[0]
    has_loop = "loop(" in str(traced.graph)
    if is_native:
        found = build(*traced).run([count, *arrays])
    else:
        run_passes(traced.graph, passes_for(host()))
        found = interpret(traced.graph, [count, *arrays])
    for number, actual in zip(wanted, found, strict=True):
        direction = rng.standard_normal(actual.shape)
        moved = [each + 1j * STEP * direction if n == number else each for n, each in enumerate(arrays)]
        expected = np.imag(function(NUMPY, count, *moved)) / STEP
        # A loop with a huge gradient is chaotic, and magnifies its own rounding errors by as much.
        np.testing.assert_allclose((actual * direction).sum(), expected, 1e-7 + 1e-15 * abs(expected), 1e-10)
        assert has_loop or not expected


def test_the_gradient_of_a_random_loop(program_seed):
    check(program_seed, is_native=program_seed % 8 == 0)


@pytest.mark.parametrize(
    ("fault", "first_seed"),
    [
        ((reverse_loops._Reversal._stacks, "1 if loop.reverse else 0", "0 if loop.reverse else 1"), 23),
        ((sums.over_all_steps, "a.move_axes(2, 1)", "a"), 4),
    ],
    ids=["stacks", "sums"],
)
def test_a_planted_fault_is_found(fault, first_seed):
    with planted(*fault):
        assert is_found(check, range(first_seed, 100))
