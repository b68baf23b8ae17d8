"""Random statements that write in place: NumPy runs them, and a Program runs the graph that they functionalize to."""

import math
import random

import numpy as np
import pytest
from support import assert_same, numbers
from support.cuda import cuda_target

from cellc.backends.build import build
from cellc.backends.runtime import undo
from cellc.backends.runtime.slots import SharedSlot, Slot
from cellc.ir import primitives as prims
from cellc.ir.builder import Term, terms
from cellc.ir.errors import BoundsError, Origin
from cellc.ir.graph import Graph
from cellc.ir.types import I32, I64, TensorType
from cellc.passes.planning import in_place

SEEDS = "0:10"
SHAPE, COUNT = (4, 6), 4  # of the variables: a written argument, two slots and a value that the graph computes
RESHAPES = {24: [(24,), (6, 4), (2, 12), (2, 2, 6)], 12: [(12,), (2, 6), (4, 3)], 6: [(6,), (2, 3)], 4: [(2, 2), (4,)]}


def random_views(rng):
    """A chain of views that NumPy can write through, and the shape at its end."""
    chain, probe = [], np.empty(SHAPE)
    for _ in range(rng.randrange(1, 5)):
        axis = rng.randrange(probe.ndim)
        size, step = probe.shape[axis], rng.choice([1, 1, 1, 2, -1])
        start = rng.randrange(size)
        count = rng.randint(1, len(range(size)[start::step]))
        view = rng.choice(
            [
                ("slice", axis, start, count, step),
                ("moving", axis, count),
                ("transpose", tuple(rng.sample(range(probe.ndim), probe.ndim))),
                ("reshape", rng.choice(RESHAPES.get(probe.size, [(1, probe.size)]))),
            ]
        )
        if np.shares_memory(viewed := numpy_view(probe, [view], 0), probe):
            chain, probe = [*chain, view], viewed
    return chain, probe.shape


def numpy_view(x, chain, position):
    for kind, *args in chain:
        if kind == "moving":
            axis, count = args
            args = axis, min(position, x.shape[axis] - count), count, 1
        if kind in ("slice", "moving"):
            axis, start, count, step = args
            x = x[*[slice(None)] * axis, start::step][*[slice(None)] * axis, :count]
        else:
            x = getattr(x, kind)(*args)
    return x


def read(x, chain, position):
    for kind, *args in chain:
        if kind == "slice":
            axis, *window = args
            whole = [[0] * len(x.shape), list(x.shape), [1] * len(x.shape)]
            x = x.slice(*([*each[:axis], item, *each[axis + 1 :]] for each, item in zip(whole, window, strict=True)))
        elif kind == "moving":
            x = x.apply(prims.DYNAMIC_SLICE, position, axes=(args[0],), sizes=(args[1],))
        else:
            x = getattr(x, kind)(*args)
    return x


def write(x, chain, position, value):
    if not chain:
        return value
    new, (kind, *args) = write(read(x, chain[:1], position), chain[1:], position, value), chain[0]
    if kind in ("slice", "moving"):
        start, step = (x.constant(args[1], I64), args[3]) if kind == "slice" else (position, 1)
        return x.apply(prims.UPDATE_SLICE, new, start, axes=(args[0],), steps=(step,))
    return new.reshape(x.shape) if kind == "reshape" else new.transpose(np.argsort(args[0]).tolist())


def random_block(rng, length, depth=0):
    kinds = ["fill", "add", "add", "move", "move", "scatter", "whole", "whole", "copy", "swap", "check"]
    block = []
    for _ in range(length):
        kind = rng.choice(
            kinds + (["look", "look"] if not depth else []) + (["if", "if", "while"] if depth < 2 else [])
        )
        if kind in ("if", "while"):
            detail = [random_block(rng, rng.randrange(3), depth + 1) for _ in range(2)]
        else:
            detail = random_views(rng) if kind in ("fill", "add", "move", "look") else rng.randrange(4)
        block.append((kind, rng.randrange(COUNT), rng.randrange(COUNT), detail))
    return block


def with_numpy(block, xs, position, seen):
    for kind, a, b, detail in block:
        x, y = xs[a], xs[b]
        if kind in ("fill", "add", "move", "look"):
            view, count = numpy_view(x, detail[0], position), math.prod(detail[1])
            if kind == "look":
                seen.append(view.copy())
            else:
                other = y.ravel()[:count].reshape(view.shape).copy()
                view[...] = {"fill": 5, "add": view + 1, "move": other}[kind]
        elif kind == "scatter":
            table, source = (x.T, y.T) if detail % 2 else (x, y)
            np.add.at(table, [position, 1], source[:2].copy())
        elif kind == "whole":
            x[...] = [x * 3 - y, x + y.sum(1, keepdims=True, dtype=I32), y[::-1] + x, x - y[:, :4] @ y][detail]
        elif kind == "copy":
            x[...] = y
        elif kind == "swap":
            x[...], y[...] = y.copy(), x.copy()
        elif kind == "check" and position + (x[0, 0] > 0) * (detail % 2) >= 3:
            raise BoundsError("is out of range.")
        elif kind == "if":
            with_numpy(detail[0 if x[0, 1] < y[1, 0] else 1], xs, position, seen)
        elif kind == "while":
            for _ in range(position):
                with_numpy(detail[0], xs, position, seen)


def with_graph(block, xs, position, seen):
    for kind, a, b, detail in block:
        x, y = xs[a], xs[b]
        if kind in ("fill", "add", "move", "look"):
            view, count = read(x, detail[0], position), math.prod(detail[1])
            if kind == "look":
                seen.append(view)
            else:
                other = y.reshape([24]).along(0, 0, count).reshape(view.shape)
                xs[a] = write(x, detail[0], position, {"fill": view.full(5), "add": view + 1, "move": other}[kind])
        elif kind == "scatter":
            axes = (1, 0) if detail % 2 else (0, 1)
            rows = position * position.constant([1, 0]) + position.constant([0, 1])
            table = x.transpose(axes).apply(prims.SCATTER, rows, y.transpose(axes).along(0, 0, 2), depth=1, op="add")
            xs[a] = table.transpose(axes)
        elif kind == "whole":
            flipped, sums = y.slice([3, 0], SHAPE, [-1, 1]), y.reduce([1]).reshape([4, 1])
            xs[a] = [x * 3 - y, x + sums, flipped + x, x - y.along(1, 0, 4) @ y][detail]
        elif kind == "copy":
            xs[a] = y
        elif kind == "swap":
            xs[a], xs[b] = y, x
        elif kind == "check":
            index = position + (element(x, 0, 0) > 0).cast(I64) if detail % 2 else position
            index.apply(prims.CHECK_INDEX, 3, from_end=False)
        elif kind == "if":
            sides = {name: body_of(each, loops=False) for name, each in zip(("then", "otherwise"), detail, strict=True)}
            xs[:] = append(prims.COND, [element(x, 0, 1) < element(y, 1, 0), *xs, position], sides)
        elif kind == "while":
            operands = [position > 0, *xs, position, position]
            xs[:] = append(prims.WHILE, operands, {"body": body_of(detail[0], loops=True)})[:COUNT]


def element(x, *at):
    return x.slice(at, [1, 1]).reshape([])


def append(prim, operands, attrs):
    graph = operands[0].graph
    return terms(graph, Origin(), graph.append(prim, [each.value for each in operands], attrs, Origin()).results)


def new_graph(*types):
    graph = Graph()
    return graph, [Term(graph, Origin(), graph.add_input(type, f"in{n}")) for n, type in enumerate(types)]


VARIABLE, NUMBER = TensorType(I32, SHAPE), TensorType(I64, ())


def body_of(block, loops):
    body, inputs = new_graph(*[VARIABLE] * COUNT, *[NUMBER] * (1 + loops))
    with_graph(block, outputs := inputs[:COUNT], inputs[-1], [])
    if loops:
        left = inputs[COUNT] - 1
        outputs = [left > 0, *outputs, left]
    body.set_outputs([each.value for each in outputs])
    return body


@pytest.mark.parametrize("back_end", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_program_writes_what_numpy_does_or_nothing(program_seed, back_end, monkeypatch):
    if program_seed % 3:  # state this small is otherwise copied
        monkeypatch.setattr(in_place, "WORTH_LOGGING", 0)
    if program_seed % 3 == 2:  # or else it would never have room for a record on a GPU
        monkeypatch.setattr(undo, "MOST_LOGGED", 100)
    rng = random.Random(f"{back_end} {program_seed}")
    block = random_block(rng, rng.randrange(2, 8))
    graph, (argument, position, *state) = new_graph(VARIABLE, NUMBER, VARIABLE, VARIABLE)
    with_graph(block, xs := [argument, *state, argument + state[0]], position, seen := [])
    graph.set_outputs([each.value for each in (*seen, xs[3], *xs[:3])])

    given, *arrays = (numbers(*SHAPE, dtype=I32, seed=seed) for seed in range(3))
    slots = [Slot(arrays[0]), SharedSlot(arrays[1])]
    program = build(graph, slots, slots, written=[0], target=cuda_target() if back_end == "cuda" else None)
    for place in (1, 2, 3, 0, 2):
        before = [np.array(each) for each in (given, *(slot.array for slot in slots))]
        xs = [*map(np.copy, before), before[0] + before[1]]
        try:
            with_numpy(block, xs, place, seen := [])
        except BoundsError:
            xs = before
            with pytest.raises(BoundsError):
                program(given, np.array(place))
        else:
            for found, expected in zip(program(given, np.array(place)), [*seen, xs[3]], strict=True):
                assert_same(found, expected)
        for found, expected in zip((given, *(slot.array for slot in slots)), xs, strict=False):
            assert_same(found, expected)
