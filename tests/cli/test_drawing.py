"""Boxes, their layout, and pictures in SVG and DOT."""

import re
from itertools import combinations
from xml.etree import ElementTree

import pytest
from fuzzing.programs import generate

import cellc
from cellc.backends.build import optimize
from cellc.backends.cpu.target import host
from cellc.frontend.api.compile import trace_whole
from cellc.ir.drawing.boxes import ENDS
from cellc.ir.drawing.dot import to_dot
from cellc.ir.drawing.grouping import LONGEST_GROUP, as_boxes
from cellc.ir.drawing.placement import place
from cellc.ir.drawing.svg import to_svg
from cellc.ir.errors import CellcError
from cellc.ir.primitives import CONST
from cellc.ir.types import parse_type, type_of
from mindspore import Parameter, Tensor, nn, ops

HOSTILE = '</script><img src=x onerror="document,title=1">\\"\x07&'
SVG = "{http://www.w3.org/2000/svg}"


def traced(function, *types):
    return trace_whole(function, list(map(parse_type, types or ["f32[2,4]"])))[0].graph


def titles(box):
    return [child.title for child in box.children if child.kind not in ENDS]


def only(root, title):
    (box,) = (each for each in root.walk() if each.title == title)
    return box


def nodes_of(graph):
    return [each for node in graph.ordered() for each in (node, *(n for body in node.bodies() for n in nodes_of(body)))]


def check_picture(graph):
    root = as_boxes(graph)
    assert {box.node for box in root.walk()} - {None} == {node for node in nodes_of(graph) if node.prim is not CONST}
    for box in (each for each in root.walk() if each.children):
        _, wires, spans, tracks = place(box)
        assert sorted(item for _, items in tracks for item in items) == [n for n, (a, b) in enumerate(spans) if a < b]
        for source, targets, is_back in wires:
            assert all(
                spans[target] <= spans[source] if is_back else spans[target] > spans[source] for target in targets
            )
        for number, child in enumerate(box.children):  # all that a box reads arrives along a wire
            sources = [box.children[wire.source] for wire in wires if number in wire.targets]
            assert set(child.reads) <= {value for source in sources for value in source.gives}
    check_no_overlap(ElementTree.fromstring(to_svg(graph)))
    dot = to_dot(graph)
    assert set(re.findall(r"\bn\d+", dot)) == set(re.findall(r"(n\d+) \[label", dot))


def check_no_overlap(group):
    rectangles = []
    for child in group.findall(f"{SVG}g"):
        if (frame := child.find(f"{SVG}rect")) is not None:
            x, y = map(float, re.findall(r"-?\d+", child.get("transform")))
            left = x + float(frame.get("x"))
            rectangles.append((left, left + float(frame.get("width")), y, y + float(frame.get("height"))))
        check_no_overlap(child)
    for one, other in combinations(rectangles, 2):
        assert one[1] < other[0] or other[1] < one[0] or one[3] < other[2] or other[3] < one[2]


@pytest.mark.parametrize("first", range(0, 30, 10))
def test_random_programs_are_drawn(first):
    drawn = 0
    for seed in range(first, first + 10):
        program = generate(seed, 0)
        try:
            graph = trace_whole(program.load()[0], list(map(type_of, program.trials[0])))[0].graph
        except CellcError:  # it is not one graph
            continue
        check_picture(graph)
        optimize(graph, host())
        check_picture(graph)
        drawn += 1
    assert drawn >= 5


class Policy(nn.Cell):
    def __init__(self):
        super().__init__()
        self.mean, self.log_std = nn.Dense(4, 4), Parameter(ops.zeros(4))

    def construct(self, x):
        return self.mean(x), ops.exp(self.log_std), self.log_std, ops.ones(2) * 3


def test_results_of_weights_or_constants_alone():
    check_picture(graph := traced(Policy()))
    optimize(graph, host())
    check_picture(graph)
    (kernel,) = (box for box in as_boxes(graph).children if box.title == "Dense")
    assert [value.node.attrs["name"] for value in kernel.weights] == ["mean.weight", "mean.bias"]


class Flow(nn.Cell):
    def __init__(self, is_opposite=False):
        super().__init__()
        self.is_opposite, self.block = is_opposite, nn.SequentialCell(nn.Dense(4, 4), nn.ReLU())

    def construct(self, x):
        first, second = (ops.cos, ops.sin) if self.is_opposite else (ops.sin, ops.cos)
        x = first(x) if x.sum() > 0 else second(x)
        while x.sum() < 100:
            x = self.block(x)
        return x


def test_each_arm_of_a_branch_is_a_group():
    for is_opposite, expected in enumerate([("Sin", "Cos"), ("Cos", "Sin")]):
        root = as_boxes(graph := traced(Flow(is_opposite)))
        assert titles(only(root, "cond")) == ["test", "then", "otherwise"]
        assert (titles(only(root, "then"))[0], titles(only(root, "otherwise"))[0]) == expected
        assert re.search(rf'"then".*?"{expected[0]}.*?"otherwise".*?"{expected[1]}', to_dot(graph), re.DOTALL)


def test_a_while_has_a_test_back_edges_and_its_cells():
    loop = only(as_boxes(graph := traced(Flow())), "while")
    backwards = [(loop.children[wire.source], loop.children[wire.targets[0]]) for wire in loop.wires if wire.is_back]
    assert [(end.title, start.title, start.kind) for end, start in backwards] == [
        ("next test", "test", "test"),
        ("next state", "state", "port"),
    ]
    assert titles(only(loop, "block")) == ["Dense", "ReLU [maximum]"]
    assert to_svg(graph).count("stroke-dasharray") == to_dot(graph).count("style=dashed") == 2


def test_counted_loops_and_attention_show_their_bodies():
    check_picture(graph := traced(nn.LSTM(4, 4), "f32[12,1,4]"))
    loop = only(as_boxes(graph), "loop of 12 steps")
    assert {"state 0", "row", "next state 1", "stack"} <= set(titles(loop))

    def attend(q):
        return ops.matmul(ops.softmax(ops.tanh(ops.matmul(q, q.swapaxes(1, 2)))), q).sum()

    for function, last in ((attend, "softmax @ values"), (ops.grad(attend), "gradients")):
        optimize(graph := traced(function, "f32[2,1024,16]"), host())
        check_picture(graph)
        (body,) = (titles(box) for box in as_boxes(graph).walk() if last in titles(box))
        assert body[:2] == ["queries @ keys", "Tanh"]


def test_long_sequences_and_many_ports_stay_small():
    def chain(x, *others):
        results = []
        for other in others:
            results.append(x := ops.sin(x) * other)
        return tuple(results)

    check_picture(graph := traced(chain, *["f32[2]"] * 100))
    assert all(len(titles(box)) <= LONGEST_GROUP for box in as_boxes(graph).walk())


def test_names_stay_text_in_svg_and_dot():
    net = nn.SequentialCell(nn.ReLU())
    net.insert_child_to_cell(HOSTILE, nn.Softmax())
    picture = ElementTree.fromstring(to_svg(graph := traced(net)))
    assert {each.tag.removeprefix(SVG) for each in picture.iter()} == {"svg", "g", "rect", "text", "path"}
    assert any(HOSTILE.replace("\x07", "\\x07") in (each.text or "") for each in picture.iter())
    bare = re.sub(r'"(\\.|[^"\\\n])*"', "", to_dot(graph))
    assert re.fullmatch(r"[\w\s{}\[\];=,]*", bare.replace("->", ""))


def test_jupyter_shows_a_program_and_its_graph():
    program = cellc.compile(lambda x: (x + 1, ops.exp(Tensor(1.0))), "f32[3]")
    assert program._repr_svg_() == program.graph._repr_svg_() == to_svg(program.graph)
