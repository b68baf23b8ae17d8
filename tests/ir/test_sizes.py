"""The arithmetic of run-time sizes, against that of numbers."""

import itertools
import operator
import random

import pytest

from cellc.ir.sizes import at_most, common_factor, divide, maximum, minimum, parse_sizes, resolve, symbol

N, L, K = map(symbol, ("N", "L", "_0"))
POINTS = [
    dict(zip(("N", "L", "_0"), each, strict=True)) for each in itertools.product((1, 2, 7), (1, 3, 64), (0, 1, 5))
]


def expression(rng, depth):
    """A size, and its value at each point."""
    if not depth:
        leaf = rng.choice(
            [N, L, K, minimum(N - 2, 0), minimum(L, 3), (K - L) // 2, *rng.choices(range(-3, 10), k=2), 512]
        )
        return leaf, [resolve(leaf, point) for point in POINTS]
    function = rng.choice([operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, minimum, maximum])
    (a, xs), (b, ys) = expression(rng, depth - 1), expression(rng, rng.randrange(depth))
    if 0 in ys and function in (operator.floordiv, operator.mod):
        return a, xs
    return function(a, b), list(map(function, xs, ys))


@pytest.mark.parametrize("seed", range(2))
def test_simplifying_and_proving_are_sound(seed):
    rng, proofs = random.Random(seed), 0
    for _ in range(150):
        (a, xs), (b, ys) = expression(rng, 3), expression(rng, 2)
        assert [resolve(a, point) for point in POINTS] == xs, a
        assert [resolve(parse_sizes(str(a))[0], point) for point in POINTS] == xs
        if at_most(b, a):
            proofs += 1
            assert all(map(operator.le, ys, xs)), (b, a)
        if b != 0:
            whole, rest = divide(a, b)
            assert whole * b + rest == a
    assert proofs > 10


def test_what_loops_need_is_proved():
    half = (L - 1) // 2 + 1
    assert (N * L - 1) // L == N - 1
    assert (N * half * 64 - 1) // half == 64 * N - 1
    assert (half - 1) // 2 + 1 == (L + 3) // 4
    assert (L + -L % 16) % 16 == 0
    assert at_most(2 * (half - 1) + 1, L)
    assert at_most(1, -(-L // 16))
    assert common_factor(6 * N * L, 4 * L) == 2 * L
    assert not at_most(1, K)
    assert resolve(minimum(N - 2, 0) * L // 512, {"N": 1, "L": 8}) == -1


@pytest.mark.parametrize("text", ["N.real", "f(N)", "N**2", "1.5", "N//0", "(" * 500, "N][0", "True"])
def test_other_text_is_no_size(text):
    with pytest.raises(ValueError):
        parse_sizes(text)


def test_a_common_factor_is_never_negative():
    rest = 3 - minimum(N, 3)  # its first term is negative
    for coefficient in (rest, -rest, -6 * rest * L):
        assert common_factor(coefficient, 2 * rest) in (rest, 2 * rest)
