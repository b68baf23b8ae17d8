"""Damaged and oversized files, for every reader: a quick run of the fuzzer, each kind of fault, and each limit."""

import io
import json
import re
import warnings
import zlib

import numpy as np
import pytest
from fuzzing import readers
from safetensors.numpy import save_file
from support import ROOT, assert_same, python
from support.files import loaded, model_of, record

import mindspore as ms
from cellc.backends.formats import container
from cellc.cli.arrays import read_arrays
from cellc.cli.models import read_ir
from cellc.frontend.files import messages
from cellc.frontend.files.mindir.values import TUPLE
from cellc.ir import parser
from cellc.ir.errors import FileError, IRError, ShapeError, UnsupportedError
from cellc.ir.interpreter import interpret
from cellc.ir.parser import parse
from cellc.ir.printer import to_text
from cellc.ir.types import MAX_RANK
from cellc.ir.verifier import verify
from mindspore import ops

SAVED = ROOT / "tests" / "fixtures" / "format1.cellc"


def test_mutants_are_read_or_clearly_refused(tmp_path):
    run = python("-m", "fuzzing.readers", "--count", 100, "--out", tmp_path, cwd=ROOT / "tests")
    assert run.returncode == 0, run.stdout + run.stderr
    assert re.findall(r"(\w+): 100 mutants .*: [1-9]\d* read, [1-9]\d* refused, 0 faults", run.stdout) == [
        *readers.FORMATS
    ]


@pytest.mark.parametrize(
    ("planted", "sign"),
    [
        (lambda *_: {}["key"], "KeyError"),
        (lambda *_: [None for _ in iter(int, 1) if False], "OutOfTime"),
        (lambda *_: bytes(1 << 62), "MemoryError"),
        (lambda *_: warnings.warn("odd", stacklevel=1), "UserWarning"),
        (lambda *_: parse(""), "does not name the file"),
    ],
)
def test_the_fuzzer_sees_a_planted_fault(planted, sign, monkeypatch, tmp_path):
    monkeypatch.setattr(readers, "read_arrays", planted)
    assert sign in readers.outcome(readers.read_array_file, tmp_path / "mutant.npz", seconds=0.2).splitlines()[-1]


def graph_of(*lines):
    return "\n".join(["graph(%x: f32[2,2], %n: i64[]):", *lines, "return"])


def fused(results, *lines):
    return graph_of(f"{results} = fused(%x)", "body(%x: f32[2,2]):", *lines)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (graph_of("%0: f32[2,2] = neg(%x, axis=1)"), "neg has no attribute 'axis'"),
        (graph_of("%0: f32[4] = reshape(%x)"), "reshape lacks 'shape'"),
        (graph_of("%0: f32[4] = reshape(%x, shape=(4.0,))"), r"needs shape=\(SIZE, \.\.\.\)"),
        (graph_of("%0: f32[2,2] = transpose(%x, axes=(True, False))"), r"needs axes=\(INTEGER, \.\.\.\)"),
        (graph_of("%0: f32[2] = concat(axis=0)"), "takes 1 or more operands, but got 0"),
        (graph_of("%0: f32[2,2] = matmul(%x, %x, panel=-1)"), "a panel of 0 or more"),
        (graph_of("%0: i64[N] = iota(size={N})"), "no measure before this, gives N"),
        (graph_of('measure(%n, name="_0")', 'measure(%n, name="_0")'), "_0 is defined twice"),
        (graph_of("%0: i8[] = const(value=128)"), "cannot have 128 as an element"),
        (graph_of("%0: f16[] = const(value=1e9)"), "has a number that f16.. cannot hold"),
        (graph_of("%0: f32[1000000000000] = const(value=[1])"), "needs 1000000000000 numbers"),
        (graph_of('%0: f32[2,2] = neg(%x) @ "" "" "a\\u0000:1"'), 'a place is written "file:line"'),
        (fused("%0: i64[2]", "%0: i64[2] = const(value=[1, 2])", "return %0"), "passed"),
        (fused("%0: i64[0], %1: f32[2,2]", "%0: i64[0] = iota(size=0)", "return %0, %x"), "is empty"),
        # Limits
        (f"graph(%x: f32[{'1,' * MAX_RANK}1]):\nreturn", f"{MAX_RANK + 1} axes, but the limit is {MAX_RANK}"),
        (graph_of(f"%0: i64[] = reshape(%n, shape=({'1,' * 99}))"), f"99 axes, but the limit is {MAX_RANK}"),
        (f"graph(%x: f32[{2**31},{2**30}]):\nreturn", r"2\^63 bytes or more"),
        (graph_of(f"%0: i64[] = size(value={2**63})"), "does not fit in 64 bits"),
        (graph_of(f"%0: f32[] = const(value={'9' * 5000})"), "more than 400 digits"),
        (graph_of(f"%0: i64[] = reshape(%n, shape={'(' * 10**5}"), "more than 8 tuples deep"),
        (graph_of(f"%0: i64[] = size(value={{{'(' * 10**5}}})"), "is not a size"),
    ],
    ids=lambda each: each[-30:],
)
def test_text_that_no_kernel_could_rely_on_is_refused(text, message):
    with pytest.raises(IRError, match=rf"line \d+, column \d+: .*{message}") as caught:
        parse(text)
    assert len(str(caught.value)) < 700


def test_bodies_nest_up_to_the_limit():
    def nested(depth):
        inward, outward = (
            "%0: bool[] = cond(%t, %t)\nthen(%t: bool[]):\n",
            "otherwise(%t: bool[]):\nreturn %t\nreturn %0\n",
        )
        return f"graph(%t: bool[]):\n{inward * depth}%0: bool[] = logical_not(%t)\nreturn %0\n{outward * depth}"

    verify(graph := parse(nested(parser.MAX_NESTING)))
    assert interpret(parse(to_text(graph)), [np.array(True)]) == [False]
    with pytest.raises(IRError, match="more than 100 bodies deep"):
        parse(nested(parser.MAX_NESTING + 1))


def test_the_length_of_text_has_a_limit(monkeypatch):
    monkeypatch.setattr(parser, "MAX_TEXT", 1000)
    parse(graph_of().ljust(1000))
    with pytest.raises(IRError, match="1,001 characters, but the limit is 1,000"):
        parse(graph_of().ljust(1001))


def test_a_file_of_text_is_measured_before_it_is_read(tmp_path):
    with (tmp_path / "vast.ir").open("wb") as file:
        file.truncate(parser.MAX_TEXT + 1)
    with pytest.raises(FileError, match="the limit for IR text is 268,435,456"):
        read_ir(str(tmp_path / "vast.ir"))


@pytest.mark.parametrize("panel", [3, 2**31])
def test_a_product_that_is_packed_for_another_target_is_refused(panel, tmp_path):
    (tmp_path / "a.ir").write_text(f"graph(%x: f32[3,3]):\n%0: f32[3,3] = matmul(%x, %x, panel={panel})\nreturn %0")
    with pytest.raises(IRError, match="packed for another target"):
        readers.read_ir(tmp_path / "a.ir")


def test_rank_has_a_limit_in_programs(mode):
    function = ms.jit(lambda x, rank: ops.neg(x.reshape((1,) * (rank - 1) + (2,))))
    assert function(ms.Tensor([1, 2]), MAX_RANK).asnumpy().ravel().tolist() == [-1, -2]
    with pytest.raises(ShapeError, match=f"{MAX_RANK + 1} axes, but the limit is {MAX_RANK}"):
        function(ms.Tensor([1, 2]), MAX_RANK + 1)


def test_no_value_has_more_bytes_than_a_kernel_can_count(tmp_path):
    with pytest.raises(ShapeError, match=r"2\^63 bytes or more"):
        ms.jit(lambda x: ops.tile(x, (2**62,))[-2:])(ms.Tensor([1, 2]))
    with pytest.raises(ShapeError, match=r"(?s)2\^63 bytes or more.*model\.mindir"):
        loaded(model_of(("often", (2**62, 1)), ("y", "Tile", "x", "often")), tmp_path).network.trace()


def rewritten(source, path, change, version=container.VERSION):
    """With a right checksum. `change` edits the header, and gets the blocks as they were and as they will be."""
    header, start = container.unpack(io.BytesIO(content := source.read_bytes()), "")
    (blocks := container.Blocks()).add(content[start:])
    change(header, container.StoredBlocks(np.frombuffer(content[start:], np.uint8)), blocks)
    path.write_bytes(b"".join(container.pack(header, blocks, version)))
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, *_: header.pop("reads"), "its header has no list 'reads'"),
        (lambda header, *_: header["reads"].append(99), "a weight that is none of its"),
        (lambda header, *_: header["reads"].clear(), "weights do not fit|holds no value"),
        (lambda header, *_: header["graph"].update(offset=-64), "can start at -64"),
        (lambda header, *_: header["graph"].update(shape=[1 << 40]), "can start at"),
        (lambda header, *_: header["graph"].update(shape=[1] * 99), f"the limit is {MAX_RANK}"),
        (lambda header, *_: header["graph"].update(shape=[30]), "its graph is wrong in line 2"),
    ],
)
@pytest.mark.parametrize("version", [1, 2])
def test_a_program_with_a_right_checksum_is_still_checked(change, message, version, tmp_path):
    with pytest.raises(FileError, match=rf"new\.cellc is damaged: .*({message})"):
        ms.load(rewritten(SAVED.with_stem(f"format{version}"), tmp_path / "new.cellc", change, version))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("written", None, "its header has no list 'written'"),
        ("written", [2], "to one that is none of its 2"),
        ("written", [True], "to one that is none of its 2"),
        ("written", [1, 1], "writes twice to an argument"),
        ("written", [0], "do not fit the outputs"),
        ("streams", {}, "its header has no list 'streams'"),
        ("streams", [2], "a random stream has no seed"),
        ("streams", [{"weight": 2, "seed": "1"}], "a random stream has no seed"),
        ("streams", [{"weight": 9, "seed": 1}], "a weight that is none of its 4"),
        ("streams", [{"weight": 1, "seed": 1}], r"is not a u64\[\] that the program updates"),
        ("streams", [{"weight": 2, "seed": 1}, {"weight": 2, "seed": 2}], "one weight or one seed"),
        ("streams", [{"weight": 2, "seed": 1}, {"weight": 3, "seed": 1}], "one weight or one seed"),
    ],
)
def test_written_arguments_and_random_streams_are_checked(key, value, message, tmp_path):
    with pytest.raises(FileError, match=rf"new\.cellc is damaged: .*{message}"):
        source = SAVED.with_stem("format2")
        ms.load(rewritten(source, tmp_path / "new.cellc", lambda header, *_: header.update({key: value}), 2))


def test_a_changed_schedule_is_not_run(tmp_path):
    def drop_the_steps(header, old, new):
        description = json.loads(zlib.decompress(old.bytes((entry := header["entries"][0])["executable"])))
        description["dict"]["steps"].clear()
        entry["executable"] = new.add(zlib.compress(json.dumps(description).encode()))

    with pytest.warns(UserWarning, match="another release"):
        ms.load(SAVED).save(tmp_path / "own.cellc")
    with pytest.warns(UserWarning, match="it was changed after it was built"):
        program = ms.load(rewritten(tmp_path / "own.cellc", tmp_path / "new.cellc", drop_the_steps))
    assert_same(program(np.float32([[1, 2]]))[0], np.float32([[5, 310]]))


def test_a_programs_header_has_limits(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(json, "dumps", lambda *_, **__: "[" * 10**6)
        (tmp_path / "deep.cellc").write_bytes(b"".join(container.pack(None, container.Blocks())))
    with pytest.raises(FileError, match="nests too deep"):
        ms.load(tmp_path / "deep.cellc")
    monkeypatch.setattr(container, "MAX_HEADER", 100)
    with pytest.raises(FileError, match=r"has a header of .* bytes, but the limit is 100"):
        ms.load(SAVED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (record("w", [2], "Bool", b"\0\2"), "neither 0 nor 1"),
        (b"\n" + b"\xff" * 8 + b"\x3f", "the record at byte 0 cannot be read"),
        (record("w", [1], "Int8", b"1") + record("w", [2], "Int8", b"1"), "its records differ"),
        (
            messages.Checkpoint(
                value=[{"tag": "w", "tensor": {"dims": [1] * 99, "tensor_type": "Int8", "tensor_content": b"1"}}]
            ).SerializeToString(),
            f"99 axes, but the limit is {MAX_RANK}",
        ),
    ],
    ids=["boolean", "length", "records", "rank"],
)
def test_what_a_checkpoint_claims_is_checked(content, message, tmp_path):
    (tmp_path / "net.ckpt").write_bytes(content)
    with pytest.raises(FileError, match=rf"net\.ckpt is damaged.*{message}"):
        ms.load_checkpoint(tmp_path / "net.ckpt")


def test_what_a_safetensors_file_claims_is_checked(tmp_path):
    def with_header(text):
        return len(text).to_bytes(8, "little") + text.encode() + b"1"

    path, high = tmp_path / "net.safetensors", {"w": {"dtype": "I8", "shape": [1] * 99, "data_offsets": [0, 1]}}
    for content in (with_header(json.dumps(high)), with_header('{"w":' + "[" * 10**5), b"\xff" * 7 + b"\0{}"):
        path.write_bytes(content)
        with pytest.raises(FileError, match=r"net\.safetensors is damaged"):
            ms.load_checkpoint(path)
    save_file({"w": np.uint8([2]).view(bool)}, path)
    with pytest.raises(FileError, match="neither 0 nor 1"):
        ms.load_checkpoint(path)


def test_a_mindir_file_has_limits(tmp_path, monkeypatch):
    model = model_of(("y", "Neg", "x"))
    model.graph.input[0].tensor[0].dims[:] = [1] * 99
    with pytest.raises(FileError, match=f"99 axes, but the limit is {MAX_RANK}"):
        loaded(model, tmp_path)
    attribute = (model := model_of(("y", ()))).graph.node[0].attribute[0]
    for _ in range(200):
        attribute = attribute.values.add(type=TUPLE)
    with pytest.raises(FileError, match="nests more than 100 messages deep"):
        loaded(model, tmp_path)
    endless = model_of(("y", "REF::again", "x"), functions=[("again", [("z", "REF::again", "x")])])
    with pytest.raises(UnsupportedError, match="nests its calls deeper than Python allows"):
        loaded(endless, tmp_path).network.trace()
    monkeypatch.setattr(messages, "MAX_MESSAGE", 10)
    with pytest.raises(FileError, match="the limit for a MINDIR file is 10"):
        ms.load(tmp_path / "model.mindir")


def test_an_array_is_not_allocated_on_its_headers_word(tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (1 << 50,)})
    with pytest.raises(FileError, match=r"x\.npy is damaged: .* bytes, but there are 0"):
        read_arrays(str(tmp_path / "x.npy"))
