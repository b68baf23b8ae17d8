"""The blocks of memory that all Programs share."""

import gc

import numpy as np
from support import assert_same, numbers

import cellc
from cellc.backends.runtime import recycling


def test_memory_is_recycled_only_when_no_view_of_a_result_is_left_and_then_serves_any_program():
    x = numbers(300, 300)
    fixed, varying = (cellc.compile(lambda x: x + 1, each) for each in (x, "f32[N,300]"))
    corner = fixed(x).T[1:][:2, :2]
    address = fixed(x * 2).ctypes.data
    gc.collect()
    assert [fixed(x * 3).ctypes.data, varying(x).ctypes.data, varying(x[1:]).ctypes.data] == [address] * 3
    assert_same(corner, x.T[1:3, :2] + 1)


def test_spares_are_bounded_unless_a_living_program_needs_more(monkeypatch):
    def allocate(size):
        fresh.append(size)
        return np.empty(size, np.uint8)

    def fresh_for(*sizes):
        fresh.clear()
        _ = [blocks.lend(size, np.dtype("u1"), size, (size,)) for size in sizes]
        return fresh

    def program():
        pass

    monkeypatch.setattr(recycling, "SPARE_BYTES", 100)
    blocks, fresh = recycling.Recycler(allocate), []
    assert len(fresh_for(*[40] * 5)) == 5 and len(fresh_for(*[40] * 5)) == 3
    assert fresh_for(70) == [70] and fresh_for(70) == [] and fresh_for(40) == [40]  # the longest unused went
    blocks.expect(program, 500)
    assert fresh_for(500) == [500] and fresh_for(500) == []
    del program
    assert fresh_for(500) == [500]
