"""Nested, named and keyword arguments and results of a Program, and Python's numbers and lists as its inputs."""

import pickle
from collections import OrderedDict, UserDict, namedtuple

import ml_dtypes
import numpy as np
import pytest

import cellc
import mindspore as ms
from cellc.backends.runtime.arguments import from_python
from cellc.backends.runtime.signature import Signature, split
from cellc.cli.main import main
from cellc.ir.types import parse_type
from mindspore import nn, ops

Entry = namedtuple("Entry", "key value")


def step(x, past, unused=None, *, extra):
    grown = tuple(Entry(ops.cat([k, x]), ops.cat([v, x * extra["scale"]])) for k, v in past)
    return {"file": x + extra[0], "past": grown, "nothing": unused, "empty": []}


X, K = np.float32([[1, 2]]), np.arange(6, dtype=np.float32).reshape(3, 2)
PAST, EXTRA = ((K, K + 1), (K + 2, K + 3)), {"scale": np.float32(0.5), 0: np.float32([1, 2])}
EXPECTED = {
    "file": X + EXTRA[0],
    "past": tuple(Entry(np.vstack([k, X]), np.vstack([v, X / 2])) for k, v in PAST),
    "nothing": None,
    "empty": [],
}


@pytest.fixture(scope="module")
def program():
    return cellc.compile(step, X, extra=EXTRA, unused=None, past=(("f32[P,2]",) * 2,) * 2)


def assert_same(found, expected):
    (tree, arrays), (expected_tree, expected_arrays) = split(found), split(expected)
    assert repr(tree) == repr(expected_tree)
    for array, wanted in zip(arrays, expected_arrays, strict=True):
        np.testing.assert_array_equal(np.asarray(array), wanted, strict=True)


def test_structures_survive_saving_and_pickling(program, tmp_path):
    assert list(program.inputs) == ["x", "past.0.0", "past.0.1", "past.1.0", "past.1.1", "extra.scale", "extra.0"]
    assert type(program(X, PAST, extra=EXTRA)["past"][0]) is Entry
    program.save(tmp_path / "step.cellc")
    for each in program, cellc.load(tmp_path / "step.cellc"), pickle.loads(pickle.dumps(program)):
        assert_same(result := each(X, PAST, None, EXTRA), EXPECTED)
        assert_same(pickle.loads(pickle.dumps(result)), EXPECTED)
        again = each(extra=UserDict({0: [1, 2], "scale": 0.5}), past=list(result["past"]), x=[[1, 2]])
        np.testing.assert_array_equal(again["past"][1].value, np.vstack([K + 3, X / 2, X / 2]))


@pytest.mark.parametrize("mode", [ms.GRAPH_MODE, ms.PYNATIVE_MODE])
def test_graph_cell_takes_and_gives_the_structures(program, mode):
    ms.set_context(mode=mode)
    net, past = nn.GraphCell(program), [tuple(map(ms.Tensor, pair)) for pair in PAST]
    assert_same(net(ms.Tensor(X), past, extra={"scale": 0.5, 0: [1, 2]}), EXPECTED)
    for scale in range(5):  # it comes to vary
        found = net(ms.Tensor(X), past=past, extra={"scale": scale, 0: ms.Tensor(EXTRA[0])})
        np.testing.assert_array_equal(found["past"][0].value.asnumpy()[-1:], X * scale)
    with pytest.raises(TypeError, match="a tuple of 2 as past, but got a list of 1"):
        net(ms.Tensor(X), past[:1], extra={"scale": 0.5, 0: [1, 2]})


def test_predict_names_arrays_by_their_paths(program, tmp_path):
    program.save(model := tmp_path / "step.cellc")
    np.savez(tmp_path / "in.npz", **dict(zip(program.inputs, split((X, PAST, EXTRA))[1], strict=True)))
    assert not main(["compile", str(model), "-o", str(again := tmp_path / "again.cellc")])
    assert not main(["predict", str(again), str(tmp_path / "in.npz"), "-o", str(tmp_path / "out.npz")])
    with np.load(tmp_path / "out.npz") as found:
        assert list(found) == ["file", "past.0.key", "past.0.value", "past.1.key", "past.1.value"]
        assert_same(list(found.values()), split(EXPECTED)[1])


@pytest.mark.parametrize(
    ("args", "keywords", "message"),
    [
        ((X, PAST), {}, r"takes the arguments \(x, past, unused, extra\), but got no 'extra'"),
        ((X, PAST, None, EXTRA, X), {}, "but got 5"),
        ((X, PAST), {"extra": EXTRA, "x": X}, "got 'x' twice"),
        ((X, PAST), {"extras": EXTRA}, "has none named 'extras'"),
        ((X, PAST, X, EXTRA), {}, "needs None as unused, but got an array"),
        ((X, (PAST[0], K[:2]), None, EXTRA), {}, "needs a tuple of 2 as past.1, but got an array"),
        ((X, (PAST[0], (K, K, K)), None, EXTRA), {}, "as past.1, but got a tuple of 3"),
        ((X, (PAST[0], (K, None)), None, EXTRA), {}, r"past.1.1: f32\[P,2\], but got None"),
        ((X, PAST, None, {"scale": 1}), {}, r"keys \['scale', 0\] as extra, but got a dict with the keys \['scale'\]"),
        ((X.astype(float), PAST, None, EXTRA), {}, r"(?s)dtype float64.*Pass np.asarray\(x, np.float32\)"),
        ((X, PAST, None, EXTRA | {"scale": np.float64(1)}), {}, "extra.scale: .* the dtype float64"),
    ],
)
def test_a_call_of_another_form_is_refused(program, args, keywords, message):
    with pytest.raises(TypeError, match=message):
        program(*args, **keywords)


def test_nested_sizes_must_agree(program):
    with pytest.raises(ValueError, match=r"(?s)past.1.0: f32\[P,2\], but got f32\[2,2\].*P is 3"):
        program(X, (PAST[0], (K[:2], K)), extra=EXTRA)


def test_a_nested_argument_is_written_in_place():
    def fill(cache, x):
        cache["k"][0] = x[0]

    program, cache = cellc.compile(fill, OrderedDict(k=K), X), {"k": K.copy()}
    assert program(cache, X) is None
    np.testing.assert_array_equal(cache["k"], np.vstack([X, K[1:]]))
    with pytest.raises(TypeError, match=r"writes into cache\.k, so it needs an array there, but got a list"):
        program({"k": K.tolist()}, X)


def test_compile_refuses_what_no_call_could_give():
    with pytest.raises(TypeError, match=r"no such option.*'targte'"):
        cellc.compile(lambda x: x, X, targte="cpu")
    with pytest.raises(TypeError, match="multiple values"):
        cellc.compile(lambda x: x, X, x=X)
    with pytest.raises(NotImplementedError, match="strings or ints as the keys"):
        cellc.compile(lambda x: {1.5: x}, X)
    with pytest.raises(TypeError, match=r"(?s)but got float.*f32\[\]"):
        cellc.compile(lambda x: x[0], (X, 0.5))


@pytest.mark.parametrize(
    ("type", "value", "expected"),
    [
        ("i32[]", 3, np.int32(3)),
        ("i32[1,3]", [[1, 2, True]], np.int32([[1, 2, 1]])),
        ("i32[2]", range(2), np.int32([0, 1])),
        ("i32[N]", [], np.int32([])),
        ("i8[2]", [-128, np.int64(127)], np.int8([-128, 127])),
        ("u64[2]", [1, 2**64 - 1], np.uint64([1, 2**64 - 1])),
        ("f32[4]", [0.1, 10**30, -np.inf, np.nan], np.float32([0.1, 1e30, -np.inf, np.nan])),
        ("bf16[]", 0.5, ml_dtypes.bfloat16(0.5)),
        ("c64[2]", (1, 2j), np.complex64([1, 2j])),
        ("bool[1]", [True], np.bool_([True])),
    ],
)
def test_python_values_take_the_dtype(type, value, expected):
    np.testing.assert_array_equal(from_python("x", parse_type(type), value), expected, strict=True)


@pytest.mark.parametrize(
    ("type", "value", "error", "message"),
    [
        ("i32[]", 3.0, TypeError, r"(?s)got floats.*astype\(np.int32\)"),
        ("bool[]", 1, TypeError, "got ints"),
        ("f32[1]", [1j], TypeError, "got complex numbers"),
        ("f32[1]", ["1"], TypeError, r"got \['1'\]"),
        ("f32[2]", [1, None], TypeError, r"got \[1, None\]"),
        ("i32[2]", [1, 2**31], ValueError, "2147483648, which is outside the range of int32"),
        ("u8[]", -1, ValueError, "-1, which is outside"),
        ("i64[2]", [-1, 2**63], ValueError, "9223372036854775808, which is outside"),
        ("i64[]", 10**30, ValueError, "outside the range"),
        ("f16[2]", [1, 70000], ValueError, "70000, which is outside"),
        ("f16[]", 1e-9, ValueError, "1e-09, which is outside"),
        ("f64[]", 10**400, ValueError, "outside the range"),
        ("i32[2,2]", [[1, 2], [3]], ValueError, "lists of different lengths"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_python_values_that_would_change_are_refused(type, value, error, message):
    with pytest.raises(error, match=message):
        from_python("x", parse_type(type), value)


@pytest.mark.parametrize(
    "results",
    [3, "tensor", {"tuple": 1}, {"dict": [["a"]]}, {"dict": [[1.5, None]]}, {"dict": [["a", None]] * 2}, {"set": []}],
)
def test_a_damaged_signature_is_refused(results):
    with pytest.raises(ValueError, match=r"key|no array"):
        Signature.from_json({"arguments": [], "results": results})
