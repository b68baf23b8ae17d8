"""Random sizes and masks for the CPU's attention, at each vector width, between pages that must not be touched."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from support import assert_same
from support.attention import reference, scaled, weigh

from cellc.backends.build import build
from cellc.backends.cpu.attention.kernel import FEW_KEYS, _AttentionWriter
from cellc.backends.cpu.target import host
from cellc.frontend.api.compile import trace_whole
from fuzzing.fences import fenced
from fuzzing.planting import is_found, planted
from mindspore import float32

SEEDS = "0:3"
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


def test_random_attention(program_seed):
    """The mask is a band with holes, which may leave a row without any key."""
    rng = np.random.default_rng(program_seed)
    batch, groups, heads, rows, keys, depth, width = (
        int(most ** rng.random()) for most in (3, 4, 8, 200, 900, 150, 150)
    )
    keys += FEW_KEYS
    dtype, is_turned, fill = rng.choice([np.float32, np.float16]), rng.integers(2), rng.choice([-np.inf, -1e9])
    q = rng.standard_normal((batch, groups * heads, rows, depth), np.float32)
    k, v = (rng.standard_normal((batch, groups, keys, size)).astype(dtype) for size in (depth, width))
    offsets, low = np.arange(keys) - np.arange(rows)[:, None], rng.integers(-rows, keys)
    hidden = (offsets < low) | (offsets > rng.integers(low, keys + 1)) | (offsets // 50 % 4 == rng.integers(6))
    expected = reference(q, k, v, lambda scores, *_: np.where(hidden, fill, scores))

    def function(q, k, v, hidden):
        k, v = (x.swapaxes(1, 2) if is_turned else x for x in (k.astype(float32), v.astype(float32)))
        return weigh(scaled(q, k).masked_fill(hidden, float(fill)), v)

    arrays = [q, *(x.swapaxes(1, 2).copy() if is_turned else x for x in (k, v)), hidden]
    target = replace(host(), vector_bytes=int(rng.choice([16, 32, 64])), registers=int(rng.choice([16, 32])))
    program = build(*trace_whole(function, arrays)[0], single=True, target=target)
    assert any(kernel.name.endswith("_attention") for kernel in program.kernels)
    for at_end in (False, True):
        assert_same(program(*(fenced(array, at_end) for array in arrays)).astype(float), expected, 2e-5, 2e-5)


def test_a_span_of_keys_that_is_skipped_wrongly_is_found():
    with planted(_AttentionWriter._look, "span + {SPAN}, ", "span + {SPAN // 2}, "):
        assert is_found(test_random_attention, range(4, 50))
