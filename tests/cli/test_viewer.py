"""Pictures of a graph, and the page, in headless Chromium."""

import re
import shutil
from xml.etree import ElementTree

import pytest
from support import python

import cellc
from cellc.ir.drawing.boxes import OUTSIDE, as_boxes
from cellc.ir.drawing.dot import to_dot
from cellc.ir.drawing.placement import place
from cellc.ir.drawing.svg import to_svg
from mindspore import nn

HOSTILE = '</script><img src=x onerror="document.title=1">\\"\x07&'
MODEL = f"""from mindspore import nn


class Block(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.relu = nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU()

    def construct(self, x):
        return self.relu(x + self.norm(self.conv(self.relu(x))))  # </pre><b>


net = nn.SequentialCell([Block() for _ in range(50)])
net.insert_child_to_cell({HOSTILE!r}, nn.Softmax())
"""


def small_graph(stage):
    scope, graphs = {}, []
    exec(MODEL.replace("range(50)", "range(2)"), scope)
    cellc.compile(
        scope["net"], "f32[1,8,6,6]", observe=lambda name, graph: graphs.append(str(graph)) if name == stage else None
    )
    return cellc.ir.parser.parse(graphs[0])


@pytest.mark.parametrize("stage", ["traced", "pack", "plan_memory"])
def test_edges_run_down_and_through_no_box(stage):
    for box in as_boxes(small_graph(stage)).walk():
        cells, lanes = place(box)
        assert len(set(cells)) == len(box.children)
        bottom = max((row for row, _ in cells), default=0) + 1
        for (source, target), lane in zip(box.edges, lanes, strict=True):
            first, last = (
                -1 if source == OUTSIDE else cells[source][0],
                bottom if target == OUTSIDE else cells[target][0],
            )
            assert first < last and (lane is None) == (last == first + 1)
            assert {(row, lane) for row in range(first + 1, last)}.isdisjoint(cells)


def test_names_stay_text_in_svg_and_dot():
    graph = small_graph("traced")
    picture = ElementTree.fromstring(to_svg(graph))
    assert {each.tag.partition("}")[2] for each in picture.iter()} == {"svg", "g", "rect", "text", "path"}
    assert any(HOSTILE.replace("\x07", "\\x07").split(".")[0] in (each.text or "") for each in picture.iter())
    bare = re.sub(r'"(\\.|[^"\\\n])*"', "", to_dot(small_graph("plan_memory")) + to_dot(graph))
    assert re.fullmatch(r"[\w\s{}\[\];=,]*", bare.replace("->", ""))
    program = cellc.compile(nn.ReLU(), "f32[3]")
    assert program._repr_svg_() == program.graph._repr_svg_() == to_svg(program.graph)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_page(tmp_path):
    from playwright.sync_api import expect, sync_playwright

    (tmp_path / "model.py").write_text(MODEL)
    assert python("-m", "cellc", "view", "model.py:net", "-i", "f32[1,8,6,6]", cwd=tmp_path).stdout == "net.html\n"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, events = browser.new_page(offline=True), []
        page.on("pageerror", lambda error: events.append(error))
        page.on("request", lambda request: events.append(request.url))
        page.goto(address := (tmp_path / "net.html").as_uri())
        expect(page.locator(".box")).to_have_count(54)  # the blocks start folded

        page.fill("#search", "BATCHNORM 17.conv")
        page.press("#search", "Enter")
        expect(page.locator("#matches")).to_have_text("1 of 1")
        expect(page.locator(".selected > .head")).to_be_in_viewport()
        expect(page.locator("aside mark")).to_contain_text("10          return self.relu(x + self.norm(")
        expect(page.locator("aside .kernel")).to_contain_text("register_tile")
        expect(page.locator("aside .why").first).to_contain_text("because")
        page.locator(".selected > .head .fold").click()
        expect(page.locator(".selected .contraction")).to_have_count(1)
        expect(page.locator(".selected path")).to_have_attribute("d", re.compile(r"^M[^N]+$"))  # with no NaN

        page.get_by_role("button", name="traced").click()
        page.click("#unfold")
        expect(page.locator(".contraction")).to_have_count(50)
        page.locator(".contraction .label").nth(17).click()
        expect(page.locator("aside .kernel").last).to_contain_text("register_tile")
        page.click("#fold")
        page.fill("#search", "softmax")
        page.press("#search", "Enter")
        expect(page.locator("aside")).to_contain_text(HOSTILE.partition("\x07")[0])
        assert (page.title(), page.locator("img, b:not(summary b)").count(), events) == ("net", 0, [address])
        browser.close()
