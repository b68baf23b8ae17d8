"""Programs that update state in place: what could go wrong with that, on each back end."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, numbers
from support.cuda import cuda_target

import cellc
from cellc.backends.build import build
from cellc.backends.cuda.runtime.device import gpu
from cellc.backends.runtime.slots import SharedSlot, Slot
from cellc.ir.errors import ArgumentError, BoundsError, SizeError
from cellc.ir.parser import parse
from cellc.ir.types import DTYPES

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")

# Three kernels store, and the check comes last in the text.
STEP = """graph(%i: i64[], %a: f32[4], %b: f32[2,3], %c: f32[5]):
    %one: f32[] = const(value=1.0)
    %0: f32[4] = add(%a, %one)
    %1: f32[2,3] = add(%b, %one)
    %2: f32[5] = add(%c, %one)
    %size: i64[] = const(value=4)
    %3: i64[] = check_index(%i, %size, from_end=False)
    %4: f32[] = gather(%0, %3, axis=0)
    return %4, %0, %1, %2"""
GOOD, BAD = np.array(0), np.array(4)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def updating(request):
    """Builds a Program that updates each of its last inputs, and gives it with their slots."""

    def make(text, *arrays, kind=Slot):
        slots = [kind(array.copy()) for array in arrays]
        return build(parse(text), slots, slots, target=cuda_target() if request.param == "cuda" else None), slots

    return make


def zeros():
    return [np.zeros(shape, np.float32) for shape in (4, (2, 3), 5)]


def counts(slots):
    return {number for slot in slots for number in np.asarray(slot.share()).ravel().tolist()}


@pytest.mark.parametrize("kind", [Slot, SharedSlot])
def test_a_bad_index_changes_nothing_also_once_calls_are_replayed(updating, kind):
    program, slots = updating(STEP, *zeros(), kind=kind)
    held = [program(GOOD)[0] for _ in range(6)]
    for _ in range(4):
        with pytest.raises(BoundsError):
            program(BAD)
    assert counts(slots) == {6}
    assert held == [1, 2, 3, 4, 5, 6]


@pytest.mark.cuda
def test_a_step_that_checks_is_replayed_as_two_graphs():
    slots, index = [*map(Slot, zeros())], gpu(0).put(GOOD)
    program = build(parse(STEP), slots, slots, target=cuda_target())
    for _ in range(6):
        before = gpu(0).counts["replays"]
        program.run([index])
    assert gpu(0).counts["replays"] - before == 2
    assert counts(slots) == {6}


def test_a_step_neither_moves_its_state_nor_binds_it_again(updating):
    program, slots = updating(STEP, *zeros())
    program(GOOD), program(GOOD)
    arrays, change = [slot.array for slot in slots], Slot.latest_change
    program(GOOD)
    assert Slot.latest_change is change
    assert all(slot.array is array for slot, array in zip(slots, arrays, strict=True))


def test_what_others_hold_keeps_its_values(updating):
    program, slots = updating(STEP, *zeros())
    program(GOOD)
    loan, share = slots[0].lend(), slots[1].share()
    program(GOOD)
    assert (loan.max(), np.max(np.asarray(share)), counts(slots)) == (1, 1, {2})


def test_prepared_weights_follow_another_programs_update(updating):
    program, slots = updating(STEP, *zeros())
    text = "graph(%x: f32[], weight %a: f32[4]):\n%0: f32[4] = neg(%a)\n%1: f32[4] = add(%0, %x)\nreturn %1"
    reader = build(parse(text), slots[:1], single=True)
    for step in range(3):
        assert reader(np.zeros((), np.float32)).tolist() == [-step] * 4
        program(GOOD)


def test_an_argument_that_is_a_slots_own_array_is_read_as_it_was():
    text = """graph(%x: f32[64], %w: f32[64]):
        %0: f32[64] = slice(%x, starts=(63,), sizes=(64,), steps=(-1,))
        return %0"""
    for kind in (Slot, SharedSlot):
        slot = kind(np.arange(64, dtype=np.float32))
        build(parse(text), [slot], [slot]).run([slot.array])
        assert slot.array.tolist() == list(range(63, -1, -1))


def test_a_read_only_captured_array_is_refused():
    slots = [*map(SharedSlot, zeros())]
    slots[2].array.flags.writeable = False
    with pytest.raises(ArgumentError, match="read-only"):
        build(parse(STEP), slots, slots)(GOOD)
    assert counts(slots) == {0}


def test_a_slot_that_is_only_written_and_one_that_is_a_broadcast():
    read, written = Slot(np.broadcast_to(np.float32(2), 3)), Slot(np.zeros(3, np.float32))
    build(parse("graph(%w: f32[3]):\n%0: f32[3] = neg(%w)\nreturn %0"), [read], [written])()
    assert written.array.tolist() == [-2] * 3


def test_a_size_that_is_refused_changes_nothing(updating):
    text = """graph(%n: i64[], %a: f32[4]):
        %one: f32[] = const(value=1.0)
        %0: f32[4] = add(%a, %one)
        measure(%n, name="_0")
        %1: f32[_0] = slice(%0, starts=(0,), sizes=({_0},), steps=(1,))
        return %1, %0"""
    program, slots = updating(text, zeros()[0])
    assert program(np.array(2))[0].tolist() == [1, 1]
    with pytest.raises(SizeError):
        program(np.array(5))
    assert counts(slots) == {1}


def test_weights_that_are_mapped_from_a_file_leave_the_file_alone(updating, tmp_path):
    updating(STEP, *zeros())[0].save(path := tmp_path / "step.cellc")
    content, loaded = path.read_bytes(), cellc.load(path)
    assert [loaded(GOOD)[0] for _ in range(2)] == [1, 2]
    assert path.read_bytes() == content


def test_a_ragged_transposed_update_adds_each_element_once(updating):
    text = """graph(%g: f32[37,41], %w: f32[41,37]):
        %0: f32[41,37] = transpose(%g, axes=(1, 0))
        %1: f32[41,37] = add(%w, %0)
        return %1"""
    program, (slot,) = updating(text, w := numbers(41, 37))
    program(g := numbers(37, 41))
    assert "in_place" in str(program.graph)
    assert_same(slot.array, w + g.T)


def test_a_product_updates_its_weights_as_it_ends(updating):
    text = """graph(%a: f32[37,19], %b: f32[19,45], %w: f32[37,45]):
        %0: f32[37,45] = matmul(%a, %b)
        %1: f32[37,45] = sub(%w, %0)
        return %1"""
    program, (slot,) = updating(text, w := numbers(37, 45))
    program(a := numbers(37, 19), b := numbers(19, 45))
    assert "in_place" in str(program.graph)
    assert_same(slot.array, w - a @ b)


def test_one_kernel_reads_every_old_value_before_it_replaces_any(updating):
    text = """graph(%g: f32[50], %w: f32[50], %m: f32[50]):
        %0: f32[50] = neg(%g)
        %1: f32[50] = mul(%0, %g)
        %2: f32[50] = add(%1, %w)
        %3: f32[50] = mul(%2, %m)
        return %3, %1"""
    program, slots = updating(text, w := numbers(50, seed=1), m := numbers(50, seed=2))
    program(g := numbers(50))
    assert len(program.kernels) == 1
    assert "copied" not in str(program.graph)
    assert_same([np.asarray(slot.array) for slot in slots], [(w - g * g) * m, -g * g])
    if program.target == "cuda":  # its buffers are `noalias`, so none may be passed twice
        assert all(len(set(places)) == len(places) for _, places in program.executable.steps)


@pytest.mark.parametrize("rows", [100, 400, 6000])
def test_the_last_of_many_updates_wins(updating, rows):
    text = f"""graph(%rows: i64[70], %u: f32[70,2], %x: f32[{rows},2]):
        %0: f32[{rows},2] = scatter(%x, %rows, %u, depth=1, op="set")
        return %0"""
    program, (slot,) = updating(text, x := numbers(rows, 2))
    program(places := numbers(70, dtype=np.int64), u := np.arange(140, dtype=np.float32).reshape(70, 2))
    x[places.clip(0)] = u
    assert_same(slot.array, x)


ENDLESS = """graph(%a: f32[4]):
    %go: bool[] = const(value=True)
    %0: f32[4] = while(%go, %a)
    body(%a: f32[4]):
        %go: bool[] = const(value=True)
        %one: f32[] = const(value=1.0)
        %0: f32[4] = add(%a, %one)
        return %go, %0
    return %0"""


@posix
def test_ctrl_c_in_a_loop_changes_nothing(updating):
    program, slots = updating(ENDLESS, zeros()[0])
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        program()
    assert counts(slots) == {0}


@posix
@pytest.mark.cuda
def test_ctrl_c_between_two_stores_on_a_gpu_waits_for_the_last():
    slots = [*map(Slot, zeros())]
    program = build(parse(STEP), slots, slots, target=cuda_target())

    def interrupt(step):
        if step == program.executable.stores[1]:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        program.run([GOOD], interrupt)
    assert counts(slots) == {1}


def test_threads_see_no_half_step_and_lose_none():
    size = 1 << 18
    halves = f"%a: f32[{size}], %b: f32[{size + 1}]"
    adding = f"%one: f32[] = const(value=1.0)\n%0: f32[{size}] = add(%a, %one)\n%1: f32[{size + 1}] = add(%b, %one)"
    extremes = '%0: f32[] = reduce(%a, op="maximum", axes=(0,))\n%1: f32[] = reduce(%b, op="minimum", axes=(0,))'
    slots = [Slot(np.zeros(size + n, np.float32)) for n in (0, 1)]
    writers = [build(parse(f"graph({halves}):\n{adding}\nreturn %0, %1"), slots, slots) for _ in range(2)]
    reader = build(parse(f"graph({halves}):\n{extremes}\nreturn %0, %1"), slots)

    def look():
        share = slots[0].share()
        return reader(), (share.min(), share.max())

    with ThreadPoolExecutor(4) as pool:
        tasks = [pool.submit(action) for _ in range(100) for action in (*writers, look)]
    assert all(a == b for task in tasks for a, b in task.result())
    assert [(slot.array.min(), slot.array.max()) for slot in slots] == [(200, 200)] * 2


@pytest.mark.parametrize("dtype", ["bool", "i8", "bf16", "c64"])
def test_a_window_of_a_measured_size_may_be_empty(updating, dtype):
    text = f"""graph(%n: i64[], %i: i64[], %x: {dtype}[40,3]):
        measure(%n, name="_0")
        %0: {dtype}[_0,3] = dynamic_slice(%x, %i, axes=(0,), sizes=({{_0}},))
        %1: {dtype}[40,3] = update_slice(%x, %0, %i, axes=(0,), steps=(-2,))
        return %1"""
    program, (slot,) = updating(text, x := numbers(40, 3).astype(DTYPES[dtype]))
    for count, start in [(0, 0), (1, 39), (11, 25), (0, 39)]:
        program(np.array(count), np.array(start))
        x[start::-2][:count] = x[start : start + count].copy()
        assert_same(slot.array, x)
