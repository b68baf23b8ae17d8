"""The page of `cellc view`, in headless Chromium, with real keys and clicks."""

import io
import re
import shutil
from contextlib import redirect_stdout

import pytest
from playwright.sync_api import expect, sync_playwright

from cellc.cli.main import main

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")

HOSTILE = '</script><img src=x onerror="document,title=1">\\"&'
BLANK_LINES = "\n" * 12  # so that there are lines 3, 30 and 31
MODEL = f"""from mindspore import nn, ops
def squash(x):
    return ops.tanh(x)

class Block(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(8, 8)
    def construct(self, x):
        return ops.relu(self.dense(x))  # </pre><b>

class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.block1, self.block2, self.block3 = Block(), Block(), Block()
        self.last = nn.SequentialCell()
        self.last.insert_child_to_cell({HOSTILE!r}, nn.Softmax())
    def construct(self, x):{BLANK_LINES}x = self.block1(ops.tile(ops.tile(x, (1, 2)), (1, 2)))
        while x.sum() < -1:
            x = self.block2(x)
        return self.last(squash(self.block3(x)))
""".replace("\nx = self", "\n        x = self")


def cellc(*args):
    with redirect_stdout(io.StringIO()) as output:
        assert not main(list(map(str, args)))
    return output.getvalue()


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """One page for all tests, its address, and the names of the kernels in `dump --schedule`."""
    folder = tmp_path_factory.mktemp("viewer")
    (folder / "model.py").write_text(MODEL)
    model, path = (f"{folder / 'model.py'}:Net", "-i", "f32[N,2]"), folder / "page.html"
    assert cellc("view", *model, "--profile", "--size", "N=4", "-o", path) == f"{path}\n"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, events = browser.new_page(offline=True, viewport={"width": 1024, "height": 700}), []
        page.on("pageerror", lambda error: events.append(error))
        page.on("request", lambda request: request.url.startswith(("data:", path.as_uri())) or events.append(request))
        page.goto(path.as_uri())
        yield page, path.as_uri(), cellc("dump", *model, "--schedule")
        assert not events
        browser.close()


@pytest.fixture
def page(opened):
    page, address, _ = opened
    page.goto(f"{address}#stage=plan_memory")
    expect(page.locator("#stage b")).to_have_text("plan_memory:")
    page.locator("#overview").click()
    return page


def box(page, key):
    return page.locator(f'[data-key="{key}"] > .head')


def search(page, words):
    """Returns the key of each box that Enter steps through."""
    page.keyboard.press("/")
    page.keyboard.type(words)
    keys = []
    for _ in range(int(re.search(r"(\d+)( found)?$", page.inner_text("#matches"))[1])):
        page.keyboard.press("Enter")
        keys.append(selection(page))
    page.keyboard.press("Escape")
    return keys


def selection(page):
    return page.get_attribute(".selected", "data-key")


def go_to_stage(page, name):
    page.locator("nav").get_by_text(name, exact=True).click()


def listed_kernels(page):
    return page.locator("#details summary code").all_inner_texts()


def test_search(page):
    go_to_stage(page, "traced")
    assert search(page, "model.py:3") == ["Tanh"]
    assert search(page, "block2.dense.weight") == ["block2.dense/Dense"]
    assert search(page, "RELU block3") == ["block3/ReLU [maximum]"]
    assert search(page, "ops.tanh( x )") == ["Tanh"]
    go_to_stage(page, "plan_memory")
    assert [key.split("_")[0] for key in search(page, "k3")] == ["k3"]
    page.keyboard.press("/")
    page.keyboard.press("Tab")
    expect(page.locator("#theme")).to_be_focused()


def test_panels_list_the_kernels_of_the_schedule(page, opened):
    rows = re.findall(r"^( *)(k\d+_\w+)", opened[2], re.MULTILINE)
    in_loop, products = [name for indent, name in rows if indent], [name for _, name in rows if "matmul" in name]
    for stage in ("traced", "pack", "plan_memory"):
        go_to_stage(page, stage)
        search(page, "while")
        assert listed_kernels(page) == in_loop
        for cell, product in zip(("block1", "block2", "block3"), products, strict=True):
            search(page, f"{cell} relu")
            assert listed_kernels(page) == [product]
    page.keyboard.press("u")
    page.keyboard.press("f")
    for _, name in rows:
        box(page, name).click()
        assert listed_kernels(page) == [name]
        expect(page.locator("#details .source")).to_contain_text("def kernel(")


def test_an_operator_says_what_it_is_fused_with_and_why_not_more(page):
    go_to_stage(page, "traced")
    search(page, "block1 relu")
    expect(page.locator("#details mark")).to_have_text(
        re.compile(r"10 +return ops.relu\(self.dense\(x\)\)  # </pre><b>")
    )
    expect(page.locator("#details .reason").first).to_have_text("Fused with Dense in block1.dense.")
    expect(page.locator("#details .reason").nth(1)).to_have_text(re.compile(r"ReLU .* is not fused into .*because .+"))


def test_the_address_has_the_stage_and_the_selection(page):
    go_to_stage(page, "traced")
    search(page, "block3 relu")
    first = page.url
    go_to_stage(page, "fuse")
    assert re.fullmatch(r"k\d+_matmul_add_maximum\w+", kernel := selection(page))
    assert page.url.endswith(f"#stage=fuse&box={kernel}")
    page.reload()
    assert selection(page) == kernel
    page.go_back()
    expect(page.locator("#details h2")).to_have_text("ReLU [maximum]")
    expect(page.locator(".selected")).to_be_in_viewport()
    assert (page.url, selection(page)) == (first, "block3/ReLU [maximum]")


def test_a_stage_says_what_its_pass_did(page):
    go_to_stage(page, "fold_tiles")
    expect(page.locator("#stage")).to_contain_text("removes 1 tile")
    page.keyboard.press("n")
    expect(page.locator(".selected > .dot")).to_have_count(1)
    expect(page.locator("#details .statement").first).to_contain_text("multiples=(1, 4)")


def test_the_view_fits_moves_and_zooms(page):
    canvas, fitted = page.locator("#canvas").bounding_box(), page.locator("#world").bounding_box()
    assert canvas["y"] < fitted["y"] < fitted["y"] + fitted["height"] < canvas["y"] + canvas["height"]
    page.mouse.move(x := canvas["x"] + 9, y := canvas["y"] + 9)
    page.mouse.down()
    page.mouse.move(x + 30, y + 50, steps=2)
    page.mouse.up()
    assert page.locator("#world").bounding_box()["y"] == pytest.approx(fitted["y"] + 50, abs=1)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    expect(page.locator("#world")).not_to_be_in_viewport(ratio=1)
    assert page.locator("#world").bounding_box()["height"] > 1.2 * fitted["height"]
    page.locator("#fit").click()
    assert page.locator("#world").bounding_box() == fitted


def test_keys_move_and_fold(page):
    go_to_stage(page, "traced")
    search(page, "block3")
    if page.get_attribute(".selected", "aria-expanded") == "true":
        page.keyboard.press("Enter")
    visited = []
    for key in ("ArrowDown", "ArrowUp", "Enter", "ArrowDown", "ArrowDown", "Escape"):
        page.keyboard.press(key)
        visited.append(selection(page))
    assert visited == ["Tanh", "block3", "block3", "block3.dense/Dense", "block3/ReLU [maximum]", "block3"]
    box(page, "block3").dblclick()
    expect(box(page, "block3.dense/Dense")).to_have_count(0)


def test_kernels_are_ranked_by_time(page, opened):
    expect(page.locator("#totals")).to_contain_text("with N=4")
    page.locator("#show-kernels").click()
    rows = page.locator("#ranking .rank")
    assert sorted(rows.locator("code").all_inner_texts()) == sorted(re.findall(r"\bk\d+_\w+", opened[2]))
    times = rows.locator("b").all_inner_texts()
    shares = [float(share) for share in re.findall(r"([\d.]+)%", " ".join(times))]
    assert shares == sorted(shares, reverse=True) and sum(shares) == pytest.approx(100, abs=1)
    assert times[-1] == "not run"  # the loop takes no step
    rows.first.click()
    expect(page.locator(".selected")).to_have_attribute("data-key", rows.first.locator("code").inner_text())
    expect(page.locator(".selected > .head")).to_have_attribute("style", "--share: 80%;")
    page.locator("#show-details").click()


def test_theme_legend_width_and_hostile_names(page):
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.locator("#theme").click()
    expect(page.locator("body")).not_to_have_css("background-color", light)
    page.locator("#help").click()
    expect(page.locator("#legend")).to_be_visible()
    page.keyboard.press("Escape")
    page.locator("#divider").hover()
    page.mouse.down()
    page.mouse.move(300, 300)
    page.mouse.up()
    assert page.locator("aside").bounding_box()["width"] > 700
    page.keyboard.press("w")
    search(page, "softmax")
    expect(page.locator("#details")).to_contain_text(HOSTILE)
    assert (page.title(), page.locator("img, pre b").count()) == ("Net", 0)
