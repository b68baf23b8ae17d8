"""`.ckpt` and safetensors files. The expected bytes are put together here, from the formats' description."""

import zlib

import numpy as np
import pytest
from safetensors import safe_open
from support import assert_same, numbers
from support.files import record

import mindspore as ms
from cellc.frontend.dtype import TYPES
from cellc.frontend.files import ckpt_format
from mindspore import Parameter, Tensor, nn

FORMATS = ["ckpt", "safetensors"]


def net(width=3):
    return nn.SequentialCell(nn.Dense(2, width), nn.BatchNorm1d(width))


def test_the_bytes_of_a_ckpt_file(tmp_path, monkeypatch):
    monkeypatch.setattr(ckpt_format, "RECORD_BYTES", 8)
    values, path = np.int32([[1, 2, 3]]), tmp_path / "a.ckpt"
    ms.save_checkpoint(
        {"é": Tensor(values), "none": Tensor(values[:0])}, path, append_dict={"n": 7, "s": "é"}, crc_check=True
    )
    parts = [record("é", [1, 3], "Int32", part) for part in (values.tobytes()[:8], values.tobytes()[8:])]
    body = b"".join([*parts, record("n", [], "Int64", np.int64(7).tobytes()), record("s", [0], "str", b"\xe9\0\0\0")])
    assert path.read_bytes() == body + b"crc_num" + zlib.crc32(body).to_bytes(10)
    loaded = ms.load_checkpoint(path, crc_check=True)
    assert (list(loaded), loaded["n"].item(), loaded["s"], loaded["é"].name) == (["é", "n", "s"], 7, "é", "é")
    assert_same(loaded["é"], values)
    path.write_bytes(record("scalar", [0], "Float32", np.float32(2).tobytes()))
    with pytest.warns(UserWarning, match="has no checksum"):
        assert_same(ms.load_checkpoint(path, crc_check=True)["scalar"], np.float32(2))


def test_the_checksum_of_a_safetensors_file(tmp_path):
    entries = {"b": Tensor([1.0]), "a": Tensor(1000), "huge": Tensor(2**62)}
    ms.save_checkpoint(entries, tmp_path / "all", crc_check=True, format="safetensors")
    assert len(ms.load_checkpoint(tmp_path / "all.safetensors", crc_check=True)) == 3
    ms.save_checkpoint(entries, tmp_path / "a.safetensors", crc_check=True, choice_func=lambda name: name != "huge")
    with safe_open(tmp_path / "a.safetensors", "numpy") as file:
        expected = zlib.crc32(b"a" + bytes(1000) + b"b" + np.float32(1).tobytes())
        assert file.metadata() == {"format": "ms", "crc_num": str(expected)}


@pytest.mark.parametrize("format", FORMATS)
def test_every_dtype_comes_back(tmp_path, format):
    saved = [Parameter(numbers(2, 3, dtype=dtype), f"層 {dtype}") for dtype in TYPES]
    if format == "safetensors":
        with pytest.raises(TypeError, match="complex128"):
            ms.save_checkpoint([saved.pop()], tmp_path / "wide.safetensors")
    ms.save_checkpoint(saved, path := tmp_path / f"my modèl.{format.upper()}")
    loaded = ms.load_checkpoint(path)
    for each in saved:
        assert (loaded[each.name].dtype, loaded[each.name].asnumpy().tobytes()) == (
            each.dtype,
            each.asnumpy().tobytes(),
        )
    assert_same(loaded["層 bfloat16"].astype(ms.float32), numbers(2, 3))


@pytest.mark.parametrize("format", FORMATS)
def test_a_damaged_file_is_named(tmp_path, format):
    ms.save_checkpoint({"w": Tensor(numbers(9))}, path := tmp_path / f"bad.{format}", crc_check=True)
    content = path.read_bytes()
    flipped = content[:-20] + bytes([content[-20] ^ 1]) + content[-19:]
    for damaged in [b"", content[:5], content[:-25], flipped, b"version https://git-lfs\n"]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=f"bad.{format} is "):
            ms.load_checkpoint(path)


def test_content_that_does_not_fit_its_dims_is_refused(tmp_path):
    (tmp_path / "short.ckpt").write_bytes(record("w", [3], "Float32", bytes(8)))
    with pytest.raises(ValueError, match=r"short.ckpt is damaged at 'w': f32\[3\] takes 12 bytes, but there are 8"):
        ms.load_checkpoint(tmp_path / "short.ckpt")


def test_loaded_weights_reach_a_compiled_net(tmp_path, graph_mode):
    source, target, x = net(), net(), Tensor(numbers(4, 2))
    assert not np.array_equal(source(x), target(x))
    ms.save_checkpoint(source, tmp_path / "net", append_dict={"epoch": 3})
    ms.load_checkpoint(tmp_path / "net.ckpt", target)
    assert_same(target(x), source(x))
    chosen = ms.load_checkpoint(
        tmp_path / "net.ckpt",
        filter_prefix="1.m",
        specify_prefix=["1.", "e"],
        choice_func=lambda name: "beta" not in name,
    )
    assert list(chosen) == ["1.gamma", "epoch"]
    assert ms.load_param_into_net(target, chosen) == (
        ["0.weight", "0.bias", "1.moving_mean", "1.moving_variance", "1.beta"],
        ["epoch"],
    )


def test_a_prefix_and_another_width_need_leave():
    source, target = net(), net()
    stored = {
        f"{prefix}.{each.name}": each.astype(ms.float64) * scale
        for prefix, scale in [("net", 1), ("moment", 9)]
        for each in source.get_parameters()
    }
    assert len(ms.load_param_into_net(target, stored, strict_load=True)[0]) == 6
    assert ms.load_param_into_net(target, stored) == ([], [name for name in stored if name.startswith("moment")])
    assert_same(target[0].weight, source[0].weight)
    with pytest.raises(RuntimeError, match=r"cannot put f64\[3\] into 0.bias"):
        ms.load_param_into_net(target, {"0.bias": stored["net.0.bias"]}, strict_load=True)


def test_a_misfit_changes_nothing():
    target, stored = net(), net().parameters_dict() | {"1.beta": Parameter(numbers(4))}
    before = target[0].weight.asnumpy()
    with pytest.raises(
        RuntimeError, match=r"(?s)cannot put f32\[4\] into 1.beta, which is f32\[3\].*test_checkpoints.py"
    ):
        ms.load_param_into_net(target, stored)
    assert_same(target[0].weight, before)


@pytest.mark.parametrize("format", FORMATS)
def test_views_and_unused_state_are_saved_by_their_values(format, tmp_path):
    values, path = numbers(2, 3), tmp_path / f"a.{format}"
    ms.save_checkpoint({"view": Tensor(values).T, "state": Parameter(values).clone("ones")}, path)
    loaded = ms.load_checkpoint(path)
    assert_same(loaded["view"], values.T)
    assert_same(loaded["state"], np.ones_like(values))


@pytest.mark.parametrize("first", [0, 1], ids=["MindSpore's names", "the names of cellc 0.1"])
def test_a_slice_of_a_cell_list(first):
    net = nn.Cell()
    net.rest = nn.CellList([nn.Dense(1, 1, has_bias=False) for _ in range(4)])[1:]
    assert [each.name for each in net.get_parameters()] == [f"rest.{number}.weight" for number in range(3)]
    stored = {f"rest.{first + number}.weight": Parameter([[float(number)]]) for number in range(3)}
    assert ms.load_param_into_net(net, stored) == ([], [])
    assert [float(layer.weight) for layer in net.rest] == [0, 1, 2]
