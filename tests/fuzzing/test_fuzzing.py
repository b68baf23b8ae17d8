"""A quick run of the program fuzzer, and proof that it finds faults. `make fuzz` is the long run."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from cellc.backends.cpu.codegen import loop_writer, scans, scatters
from cellc.backends.cuda.codegen import thread_writer
from cellc.ir import structural
from cellc.passes.lowering import panels, splitting
from cellc.passes.planning import memory
from cellc.passes.simplify import algebra
from fuzzing.checks import ways_for
from fuzzing.planting import failure_of, planted
from fuzzing.programs import LONG_FROM, VARIABLE_FROM
from fuzzing.shrinking import load, save, shrink
from fuzzing.tracing import case_for

SEEDS = "0:16"
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


def test_a_program_agrees_everywhere(program_seed):
    case = case_for(program_seed)[1]
    for way in ways_for(program_seed)[:3]:
        case.check(way)


@pytest.mark.cuda
def test_a_program_agrees_on_cuda(program_seed):
    case_for(program_seed)[1].check(ways_for(program_seed)[3])


@pytest.mark.parametrize("first", [LONG_FROM, VARIABLE_FROM], ids=["long", "variable"])
def test_other_kinds_of_program_agree_after_each_pass(program_seed, first):
    case_for(first + program_seed)[1].check(f"{ways_for(program_seed)[program_seed % 4]}-passes")


# The function, a slip in it, the stage that must get the blame, and the first seed that shows it.
FAULTS = [
    (algebra.slice_of_everything, "> 0", "!= 0", "cpu32 pass simplify", 95),
    (structural.attr_key, ", attr.tobytes()", "", "cpu32 pass cse", 3),
    (splitting._scan_in_runs, "axis, 1, start", "axis, 0, start", "cpu32 pass split", 7),
    (panels.in_panels, "(0, -x.shape[axis] % width)", "(-x.shape[axis] % width, 0)", "cpu32 pass pack", 18),
    (
        memory.plan_memory,
        "start * maximum(unit, 0) for",
        "start // 128 * 64 * maximum(unit, 0) for",
        "cpu32 program",
        6,
    ),
    (scans._start, "-0.0 if", "1.0 if", "cpu32 kernels", 66),
    (loop_writer.LoopWriter.reduce, "in totals.values()]", "in totals.values()][:1]", "cpu32 kernels", 43),
    (scatters.write_scatter, "end - begin", "end", "cpu32 kernels", 127),
    (thread_writer.ThreadWriter._combine, "span > WARP", "span > 2 * WARP", "cuda program", 108),
]


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault[0].__qualname__)
def test_a_planted_fault_is_found_and_blamed_on_its_stage(fault):
    *slip, stage, first = fault
    way = stage.split()[0] + "-passes" * (" pass " in stage)
    with planted(*slip):  # a change to the generator moves the seed
        stages = (failure_of(case_for(seed)[1], way) for seed in range(first, first + 300))
        assert next(filter(None, stages), "").replace("-passes", "") == stage


def test_a_failure_shrinks_to_a_small_file_that_fails_again(tmp_path):
    way = "cpu32-passes"
    with planted(*FAULTS[0][:3]):
        case = next(case for seed in range(200) if failure_of(case := case_for(LONG_FROM + seed)[1], way))
        small = shrink(case, lambda smaller: failure_of(smaller, way))
        save(small, tmp_path / "small.ir", "A note\nof two lines")
        assert small.text.count(" = ") == 1 < case.text.count(" = ") // 10
        assert "simplify" in failure_of(load(tmp_path / "small.ir"), way)
    assert not failure_of(load(tmp_path / "small.ir"), way)


def test_a_load_past_a_buffer_that_changes_no_result_hits_a_guard_page():
    script = """
        import numpy as np; from fuzzing import test_fuzzing
        from fuzzing.checks import Case
        from cellc.backends.codegen.elements import Body

        text = '''graph(%x: f32[3], %fill: f32[]):
            %0: f32[40] = pad(%x, %fill, padding=((0, 37),))
            return %0'''
        case = Case(text, [[np.ones(3, "f4"), np.zeros((), "f4")]])
        case.check("cpu32")
        print("sound", flush=True)
        with test_fuzzing.planted(Body.load, "*filter(None, [mask]), ", ""):
            case.check("cpu32")
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    ended = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert (ended.stdout, ended.returncode < 0) == ("sound\n", True), ended.stderr
