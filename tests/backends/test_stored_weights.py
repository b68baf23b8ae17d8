"""A file holds each weight once, and any release gets it back."""

import json
import pickle
import struct
import tracemalloc

import numpy as np
import pytest
from support import ROOT, assert_same, normal, python

import cellc
from cellc.backends.formats import container, program_file
from cellc.ir.errors import FileError
from cellc.ir.types import DTYPES
from mindspore import Parameter, Tensor, nn, ops

TOKENS = np.int32([3, 0, 1999, 3, 70])
FORMAT_3 = ROOT / "tests" / "fixtures" / "format3.cellc"


class Tied(nn.Cell):
    """Its output matrix is its embedding table. Two products share their input, and it has a large cache of zeros."""

    def __init__(self):
        super().__init__()
        self.table = Parameter(normal(2000, 120), "table")
        self.gate, self.up = Parameter(normal(120, 1001) / 9, "gate"), Parameter(normal(120, 1001) / 8, "up")
        self.down = Parameter(normal(120, 1001) / 99, "down")
        self.cache = Parameter(np.zeros((5000, 120), np.float32), "cache")

    def construct(self, tokens):
        x = ops.gather(self.table, tokens, 0)
        x = ((x @ self.gate) * (x @ self.up)) @ self.down.T
        self.cache[0] += x[0]
        return x @ self.table.T

    def expected(self, tokens):
        table, gate, up, down = (np.float64(each.value()) for each in (self.table, self.gate, self.up, self.down))
        return np.float32(((table[tokens] @ gate) * (table[tokens] @ up)) @ down.T @ table.T)


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    net, path = Tied(), tmp_path_factory.mktemp("tied") / "tied.cellc"
    bundle = cellc.Bundle(many=cellc.compile(net, "i32[N]"), one=cellc.compile(net, "i32[1]"))
    bundle.save(path)
    return net, bundle, path


def weight_bytes(net):
    return sum(each.nbytes for each in net.get_parameters() if each.name != "cache")


def check_tied(net, bundle):
    for name, tokens in [("many", TOKENS), ("one", TOKENS[2:3])]:
        assert_same(bundle[name](tokens), net.expected(tokens), 1e-3, 1e-3)


def by_the_manual(path):
    """The file's weights, read with NumPy alone."""
    content = path.read_bytes()
    start = 32 + struct.unpack_from("<Q", content, 24)[0]
    for item in json.loads(content[32:start])["weights"]:
        if "zeros" in item:
            yield np.zeros(item["zeros"]["shape"], DTYPES[item["zeros"]["dtype"]])
            continue
        block = item.get("packed", item)
        array = np.ndarray(block["shape"], DTYPES[block["dtype"]], content, start + block["offset"])
        for name, first, *sizes in item.get("steps", []):
            if name == "slice":
                array = array[tuple(slice(at, at + size) for at, size in zip(first, *sizes, strict=True))]
            else:
                array = getattr(array, name)(first)
        yield array


def test_a_file_holds_each_weight_once_as_its_manual_says(tied):
    net, _, path = tied
    assert path.stat().st_size < 1.1 * weight_bytes(net)
    stored = {(each.shape, each.tobytes()) for each in by_the_manual(path)}
    assert stored == {(each.shape, each.value().asnumpy().tobytes()) for each in Tied().get_parameters()}


def test_entries_share_their_packed_weights_which_a_loaded_file_never_unpacks(tied, tmp_path):
    net, compiled, path = tied
    loaded = cellc.load(path)
    loaded.save(tmp_path / "again.cellc")
    assert (tmp_path / "again.cellc").read_bytes() == path.read_bytes()
    for bundle in (compiled.clone(), loaded):
        check_tied(net, bundle)
        arrays = {each.ctypes.data: each for program in bundle.values() for each in program._binding.persistent}
        weights = [each for each in arrays.values() if each.shape != net.cache.shape]
        assert weight_bytes(net) <= sum(each.nbytes for each in weights) < 1.1 * weight_bytes(net)
    assert not any(each.flags.writeable for each in weights if each.size > 1000)
    assert sum(slot.is_computed for slot in loaded["one"].model.slots) == 4


def test_packed_weights_serve_another_release_and_a_graph_cell(tied, monkeypatch):
    net, _, path = tied
    cell = nn.GraphCell(cellc.load(path, entry="many"))
    assert_same(cell(Tensor(TOKENS)), net.expected(TOKENS), 1e-3, 1e-3)
    assert_same(next(each for each in cell.get_parameters() if each.name == "up"), net.up.value())
    monkeypatch.setattr(program_file, "release", lambda: "later")
    with pytest.warns(UserWarning, match="another release"):
        check_tied(net, cellc.load(path))


def test_saving_holds_no_more_than_the_packed_weights(tmp_path):
    net = nn.SequentialCell([nn.Dense(512, 512) for _ in range(12)])
    program = cellc.compile(net, "f32[1,512]")
    for most in (1.3, 0.2):  # after a call, it has them already
        tracemalloc.start()
        try:
            program.save(tmp_path / "net.cellc")
            assert tracemalloc.get_traced_memory()[1] < most * weight_bytes(net)
        finally:
            tracemalloc.stop()
        program(normal(1, 512))


def test_weights_that_cannot_be_turned_back_are_computed_without_the_compiler(tmp_path):
    def layer(channels, filters, side):
        return nn.Conv2d(channels, filters, side), nn.BatchNorm2d(filters, gamma_init="normal", moving_var_init=1e-3)

    net, x = nn.SequentialCell(*layer(128, 192, 1), *layer(192, 192, 3)), normal(1, 128, 12, 12)
    program = cellc.compile(net, x)
    assert "winograd" in str(program.graph) and "mul(" in str(program.graph)
    program.save(path := tmp_path / "net.cellc")
    assert path.stat().st_size < 1.15 * weight_bytes(net)
    np.save(tmp_path / "x.npy", x)
    script = """import sys, cellc, numpy
numpy.save("y.npy", cellc.load("net.cellc")(numpy.load("x.npy")))
print([name for name in ("numba", "networkx", "cellc.frontend", "cellc.passes") if name in sys.modules])"""
    result = python("-c", script, cwd=tmp_path, OPENBLAS_NUM_THREADS="1")
    assert (result.stdout, result.stderr) == ("[]\n", "")
    assert_same(np.load(tmp_path / "y.npy"), program(x))
    assert_same(program(x), net(Tensor(x)), 1e-4, 1e-4)


def test_a_packed_weight_follows_the_entry_that_writes_to_it(compile):
    memory, x, source = Parameter(normal(70, 80), "memory"), normal(2, 70), normal(70, 80) + 1
    encode, decode = compile(lambda x: ops.assign(memory, x).sum(), source), compile(lambda x: x @ (memory * 2), x)
    bundle = pickle.loads(pickle.dumps(cellc.Bundle(encode=encode, decode=decode)))
    before = bundle["decode"](x)
    clone = bundle.clone()
    bundle["encode"](source)
    assert_same(bundle["decode"](x), x @ (2 * source), 1e-4, 1e-4)
    assert_same(clone["decode"](x), before)
    bundle.reset()
    assert_same(bundle["decode"](x), x @ (2 * memory.asnumpy()), 1e-4, 1e-4)


def test_equal_arrays_are_stored_once_and_stay_apart():
    first, second, signs = (Parameter(np.full(9000, each, np.float32)) for each in (1, 1, -0.0))
    content = pickle.dumps(cellc.compile(lambda: (ops.assign_add(first, second), 1 / signs)))
    assert content.count(np.ones(9000, np.float32).tobytes()) == 1
    program = pickle.loads(content)
    assert [[set(each.tolist()) for each in program()] for _ in "12"] == [[{2}, {-np.inf}], [{3}, {-np.inf}]]


def test_a_parameter_of_another_shape_is_not_saved(tmp_path):
    program = cellc.compile(net := nn.Dense(8, 8), "f32[1,8]")
    net.weight.set_data(ops.ones((4, 8)))
    with pytest.raises(ValueError, match=r"compiled for weight: f32\[8,8\], but got f32\[4,8\]"):
        program.save(tmp_path / "net.cellc")


def test_a_file_of_format_3_opens():
    """`add` adds a row of a table, times two joined matrices, to a total. `score` multiplies that by the table."""
    with pytest.warns(UserWarning, match="another release"):
        bundle = cellc.load(FORMAT_3)
    table, left, right = np.arange(35).reshape(7, 5), np.arange(15).reshape(5, 3), -np.arange(10).reshape(5, 2)
    total = table[[2]] @ np.hstack([left, right])
    assert [bundle["add"](np.int32([2])).tolist() for _ in "12"] == [total.tolist(), (2 * total).tolist()]
    assert bundle["score"]()["scores"].tolist() == (2 * total @ table.T).tolist()


def steps(header):
    return header["weights"][1]["steps"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header: steps(header).append(["reshape", [4, 4]]), r"\[4, 4\]\], which does not apply to .* \(5, 3\)"),
        (lambda header: steps(header).append(["reshape", [-3, -5]]), "does not apply"),
        (lambda header: steps(header).append(["transpose", [0, 0]]), "does not apply"),
        (lambda header: steps(header).append(["slice", [1, 0], [5, 3]]), "does not apply"),
        (lambda header: steps(header).append(["slice", [0], [5]]), "does not apply"),
        (lambda header: steps(header).append(["flip"]), "does not apply"),
        (lambda header: steps(header).pop(), "weights do not fit"),
        (lambda header: header["weights"][1].pop("steps"), "no dtype or shape"),
        (lambda header: header["weights"][3]["zeros"].update(shape=[-1]), "a size is negative"),
        (lambda header: header["weights"][3]["zeros"].update(shape=[1 << 40]), "weights do not fit"),
        (lambda header: header["entries"].clear(), "it has no entry"),
        (lambda header: header["entries"][1].update(name="add"), "two of one name"),
        (lambda header: header["entries"][1].update(target="cuda"), "different targets"),
    ],
)
def test_weights_and_entries_are_checked(change, message, tmp_path):
    with FORMAT_3.open("rb") as file:
        header, start = container.unpack(file, "")
    (blocks := container.Blocks()).add(FORMAT_3.read_bytes()[start:])
    change(header)
    (path := tmp_path / "new.cellc").write_bytes(b"".join(container.pack(header, blocks, 3)))
    with pytest.raises(FileError, match=rf"new\.cellc is damaged: .*{message}"):
        cellc.load(path)
