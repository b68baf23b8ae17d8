"""The index simplifier, against plain integer arithmetic."""

import itertools
import random

import pytest

from cellc.ir.index import Index, Var, covers, flatten, index_of, invert, span, split_vars, unflatten

VARS = [Var("a", 6), Var("b", 4), Var("c", 3)]


def random_expression(choose, depth):
    if not depth:
        var = choose.choice(VARS)
        return index_of(var), var.name
    (index, text), number = random_expression(choose, depth - 1), choose.choice([1, 2, 3, 4, 6, 8, 12])
    other, other_text = random_expression(choose, choose.randrange(depth))
    return choose.choice(
        [
            (index * number + other, f"({text}) * {number} + ({other_text})"),
            (other - index - number, f"({other_text}) - ({text}) - {number}"),
            (index // number, f"({text}) // {number}"),
            (index % number, f"({text}) % {number}"),
            (flatten(unflatten(index, [9, number, 2]), [9, number, 2]), text),
        ]
    )


def test_simplified_expressions_keep_their_values_and_bounds():
    choose = random.Random(0)
    for _ in range(400):
        index, text = random_expression(choose, 4)
        simplified, plain = compile(repr(index), "", "eval"), compile(text, "", "eval")
        for a, b, c in itertools.product(range(6), range(4), range(3)):
            values = {"a": a, "b": b, "c": c}
            assert index.low <= eval(simplified, values) == eval(plain, values) <= index.high, text


@pytest.mark.parametrize("shape", [(24,), (2, 12), (4, 6), (2, 3, 4), (1, 8, 1, 3), (2, 2, 2, 3)])
def test_a_reshape_moves_nothing(shape):
    offset = flatten(span("i", (6, 4)), (6, 4))
    assert flatten(unflatten(offset, shape), shape) == offset


def test_splitting_a_loop_removes_the_modulo_of_a_tile():
    (i,) = span("i", [12])
    assert repr((i % 4).substitute(split_vars([i % 4]))) == "i0b"


def test_invert_undoes_a_transposed_reshape():
    i, j, k = span("i", (3, 5, 4))
    at, position = (j, i * 4 + k), span("m", (5, 12))
    values = invert(at, (5, 12), position)
    assert tuple(index.substitute(values) for index in at) == position


def test_covering_means_each_element_exactly_once():
    i, j = span("i", (4, 6))
    assert covers((j, i), (6, 4))
    assert not covers((i, j % 3), (4, 3))
    assert not covers((i, j), (5, 6))
    assert not covers((i - 1, j), (4, 6))
    assert not covers((i + j, Index()), (9, 1))
