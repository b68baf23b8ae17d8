"""The graph, its verifier and its text."""

import re

import numpy as np
import pytest
from support import ROOT, assert_same

from cellc.ir import primitives as prims
from cellc.ir.attributes import signature
from cellc.ir.errors import IRError, Origin
from cellc.ir.graph import Graph
from cellc.ir.interpreter import interpret
from cellc.ir.parser import parse
from cellc.ir.primitive import PRIMITIVES
from cellc.ir.printer import VERSION, to_file_text, to_text
from cellc.ir.sizes import symbol
from cellc.ir.types import F32, TensorType, parse_type
from cellc.ir.verifier import verify
from cellc.passes.pipeline import run_passes

SQUARE = """graph(%x: f32[2,3]):
    %0: f32[2,3] = mul(%x, %x)  @ "Mul" "head.0" "model.py:7"
    %1: f32[2] = reduce(%0, op="add", axes=(1,))
    return %1, %x"""


def test_text_round_trips_and_runs():
    graph = parse(SQUARE)
    assert str(graph) == SQUARE
    assert graph.ordered()[0].origin == Origin("Mul", "head.0", "model.py", 7)
    assert_same(interpret(graph, [np.ones((2, 3), np.float32) * 2])[0], np.float32([12, 12]))


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_file_of_each_version_opens(version):
    verify(graph := parse((ROOT / "tests" / "fixtures" / f"version{version}.ir").read_text()))
    picked, counted = interpret(graph, [np.eye(3, dtype=F32), np.int32([-1, 0]), np.float32([[1, 2], [3, 4], [5, 6]])])
    assert_same(picked, np.float32([np.inf, 27, -21]))
    assert_same(counted, np.arange(12, dtype=np.float16))


def test_the_manual_has_each_primitive_with_its_attributes():
    section = (ROOT / "docs" / "ir.md").read_text().split("## Primitives")[1].split("\n#")[0]
    written = re.findall(r"`(\w+)(\(.*?\))?`", "".join(re.findall(r"(?m)^\|.*?\|", section)))
    assert {name: re.findall(r"(\w+)=", arguments) for name, arguments in written} == {
        name: list(signature(prim).forms) for name, prim in PRIMITIVES.items() if name not in ("input", "return")
    }


def test_text_as_editors_save_it():
    saved = "\ufeff\r\n# a comment\r\n" + to_file_text(parse(SQUARE)).replace("\n", "  \r\n\r\n").replace("    ", "\t")
    assert str(parse(saved)) == SQUARE


@pytest.mark.parametrize(
    "value",
    [
        np.float32([0.1, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1e-45, 3.4028235e38]),
        np.float16([[0.1], [65504]]),
        np.float64(0.1),
        np.uint64([2**64 - 1]),
        np.int64(-(2**63)),
        np.array([True, False]),
        np.zeros((0, 3), np.int8),
        np.linspace(0, 1, 1000, dtype=np.float32),
    ],
)
def test_constants_keep_their_bits(value):
    graph = Graph()
    graph.set_outputs([graph.add(prims.CONST, value=np.asarray(value))])
    (read,) = interpret(parse(to_text(graph, constants=True)), [])
    assert (read.dtype, read.shape, read.tobytes()) == (value.dtype, value.shape, value.tobytes())


def test_a_long_constant_is_abbreviated_and_that_is_not_parsed():
    graph = Graph()
    graph.set_outputs([graph.add(prims.CONST, value=np.zeros(1000, np.float32))])
    assert len(str(graph)) < 120
    with pytest.raises(IRError, match="left out"):
        parse(str(graph))


def test_any_name_stays_text():
    graph = Graph()
    names = ['a"b\n): #', "é", "0", "w", "w", "", *"pqrs"]
    inputs = [graph.add_input(TensorType(F32, ()), name) for name in names]
    graph.set_outputs([graph.add(prims.NEG, inputs[0], like=Origin('"', "\n", "a: b.py", 3)), *inputs])
    again = parse(str(graph))
    assert str(again) == str(graph)
    assert [value.node.attrs["name"] for value in again.inputs][:3] == names[:3]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mul(%x, %x)", "mul(%x, %y)", "line 2, column 28: %y is not defined"),
        ("mul(", "mull(", "line 2, column 20: there is no primitive 'mull'"),
        ("mul(%x, %x)", "mul(%x)", "line 2, column 20: mul takes 2 operands, but got 1"),
        ("%1: f32[2]", "%1: f32[3]", r"line 3, column 18: reduce gives f32\[2\], not f32\[3\]"),
        ("%1: f32[2]", "%0: f32[2]", "line 3, column 5: %0 is defined twice"),
        ("axes=(1,)", "axes=(2,)", "line 3, column 18: reduce needs distinct axes"),
        ("axes=(1,)", "axes=" + "(" * 5000, "nests more than"),
        ("%x: f32", "%x: f31", "line 1, column 11: .* is not a tensor type"),
        ("\n    return %1, %x", "", "has no return"),
        ("graph(", "version 2\ngraph(", "reads IR of version 1, not 2"),
    ],
)
def test_mistakes_in_text_are_located(old, new, message):
    with pytest.raises(IRError, match=message):
        parse(SQUARE.replace(old, new))


def test_symbols_pass_through_types():
    text = SQUARE.replace("[2", "[N")
    assert str(parse(text)) == text
    assert parse_type(" F32[N, 3] ") == TensorType(F32, (symbol("N"), 3))
    assert parse_type("f32[N,(L+1)//2]").nbytes == 4 * symbol("N") * ((symbol("L") + 1) // 2)


def test_replacing_an_operand_that_is_used_twice():
    graph = parse(SQUARE)
    square = graph.ordered(prims.MUL)[0]
    negated = graph.add(prims.NEG, graph.inputs[0])
    graph.set_operands(square, [negated, negated])
    graph.replace(negated.node, graph.inputs[0])
    verify(graph)
    assert str(graph) == SQUARE


def test_replacing_one_of_many_operands_visits_no_other():
    class Unsearchable(list):
        __iter__ = __contains__ = index = None

    graph = parse(SQUARE)
    (x,) = graph.inputs
    a, b, c = (graph.add(prims.NEG, x) for _ in range(3))
    graph.set_outputs([a, x, b, a, c])
    graph.sink.operands = Unsearchable(graph.outputs)
    graph.replace(a.node, b)
    graph.replace(b.node, c)  # also where it has just taken the place of `a`
    assert graph.outputs == [c, x, c, c, c]
    assert set(graph.predecessors(graph.sink)) == {c.node, x.node}


def wrong_type(graph):
    graph.replace(graph.ordered(prims.MUL)[0], graph.add(prims.CONST, value=np.zeros((5, 3), np.float32)))


def cycle(graph):
    square = graph.ordered(prims.MUL)[0]
    graph.set_operands(square, [square.result, square.result])


def stale_edge(graph):
    graph.ordered(prims.REDUCE)[0].operands = [graph.inputs[0]]


@pytest.mark.parametrize(("broken", "message"), [(wrong_type, "gives f32"), (cycle, "cycle"), (stale_edge, "edges")])
def test_the_verifier_names_the_pass_that_broke_the_graph(broken, message):
    with pytest.raises(IRError, match=f"(?s){message}.*'mine'"):
        run_passes(parse(SQUARE), {"mine": broken})
