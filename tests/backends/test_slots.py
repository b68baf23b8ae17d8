"""Slots: versions, loans and shares."""

import numpy as np
import pytest

from cellc.backends.build import build
from cellc.backends.runtime.slots import Slot
from cellc.ir.errors import ArgumentError, ArgumentTypeError
from cellc.ir.parser import parse

PREPARED = """graph(%x: f32[3], weight %w: f32[3]):
    %0: f32[3] = neg(%w)
    %1: f32[3] = add(%x, %0)
    return %1"""
WRITES_X = """graph(%x: f32[3], %y: f32[3]):
    %0: f32[3] = add(%x, %y)
    %1: f32[3] = neg(%x)
    return %1, %0"""
ZEROS = np.zeros(3, np.float32)


def ones():
    return np.ones(3, np.float32)


def test_a_write_through_a_loan_reaches_prepared_weights_while_it_lives_and_after():
    program = build(parse(PREPARED), [slot := Slot(ones())], single=True)
    assert program(ZEROS).tolist() == [-1, -1, -1]
    tail = slot.lend()[1:]
    version = slot.version
    assert program(ZEROS).tolist() == [-1, -1, -1]
    assert slot.version is version
    tail[0] = 2
    assert program(ZEROS).tolist() == [-1, -2, -1]
    tail[1] = 3
    del tail
    assert program(ZEROS).tolist() == program(ZEROS).tolist() == [-1, -2, -3]
    assert program.run_if_exact([ZEROS]) is not None


@pytest.mark.parametrize("hold", [Slot.lend, Slot.share])
def test_a_write_leaves_the_old_values_to_whoever_holds_them_and_otherwise_copies_nothing(hold):
    held = hold(slot := Slot(ones()))[:2]
    slot.writable()[...] = 5
    assert held.tolist() == [1, 1]
    array = slot.array
    hold(slot)
    assert slot.writable() is array


def test_a_share_and_a_loan_are_never_one_array():
    slot = Slot(ones())
    before, loan, after = slot.share(), slot.lend(), slot.share()
    loan[...] = 7
    assert (before[0], after[0], slot.array[0]) == (1, 1, 7)
    assert not before.flags.writeable


def test_a_read_only_array_is_copied_before_it_is_written_to():
    (array := ones()).flags.writeable = False
    (slot := Slot(array)).writable()[0] = 2
    assert (array[0], slot.array[0]) == (1, 2)


def test_a_call_writes_into_an_argument_of_any_strides_or_says_why_not():
    program, whole = build(parse(WRITES_X), written=[0], single=True), np.arange(6, dtype=np.float32)
    assert program(whole[::2], whole[1::2]).tolist() == [0, -2, -4]
    assert whole.tolist() == [1, 1, 5, 3, 9, 5]
    assert len(program.outputs) == 1
    with pytest.raises(ArgumentError, match="shares memory"):
        program(whole[:3], whole[2:5])
    with pytest.raises(ArgumentError, match="read-only"):
        program(np.broadcast_to(np.float32(1), 3), ones())
    with pytest.raises(ArgumentTypeError, match="needs an array"):
        program(list(ones()), ones())
    assert whole.tolist() == [1, 1, 5, 3, 9, 5]
