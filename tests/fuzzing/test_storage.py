"""A quick run of the programs with views and writes, and proof that they find faults. `make fuzz` is the long run."""

import sys

import pytest

from cellc.frontend import views
from cellc.frontend.jit import writes
from cellc.frontend.tracing import aliasing, trace
from cellc.passes.planning import in_place, overwriting
from fuzzing.planting import failure_of, planted
from fuzzing.storage.checks import WAYS, ways_for
from fuzzing.storage.programs import case_for
from fuzzing.storage.shrinking import load, save, shrink

SEEDS = "1:41"
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


def test_a_script_agrees_with_numpy(program_seed):
    script = case_for(program_seed)
    for way in ways_for(program_seed):
        if WAYS[way].device == "CPU":
            script.check(way)
    assert script.counts()["programs run as eager"] == 1


@pytest.mark.parametrize("way", [pytest.param(way, marks=pytest.mark.cuda) if "cuda" in way else way for way in WAYS])
def test_each_way_runs_a_script(way):
    script = case_for(2)
    script.check(way)
    assert script.counts()[f"programs run as {way}"] == 1


@pytest.mark.parametrize("seed", [118, 706, 983], ids=["an unread index", "a view on one path", "a narrow of one"])
def test_a_script_that_once_failed(seed):
    for way in "traced", "variable-traced":
        case_for(seed).check(way)


# The function, a slip in it, the way that must show it, and the first seed that does.
FAULTS = {
    "no write-back": (writes.Writes.run, "target.assign(untracked(array))", "pass", "traced", 5),
    "a write-back to the wrong place": (views.Window.write, "self.start,", "_number(0),", "traced", 1),
    "a dropped link": (trace.Trace.link, "(*links_of(tensor), link)", "links_of(tensor) or (link,)", "traced", 1),
    "aliases taken as distinct": (aliasing._may_overlap, "return bool(", "return False and bool(", "traced", 1),
    "a harmed reader": (in_place._Plan._due_before, "[*self.readers[old]]", "[]", "planned", 1),
    "a store before a check": (in_place.may_fail, "or node.has_effect", "", "planned", 60),
    "a kernel that overwrites its source": (overwriting._updates_read_elsewhere, "if not", "if False and", "cpu", 28),
}


def first_to_fail(slip, way, first):
    """A change to the generator moves the seed."""
    with planted(*slip):
        return next(script for seed in range(first, first + 300) if failure_of(script := case_for(seed), way))


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_found(name):
    *slip, way, first = FAULTS[name]
    first_to_fail(slip, way, first).check(way)  # so it was the slip that made it fail


def test_a_failure_shrinks_to_a_few_lines_that_fail_again(tmp_path):
    *slip, way, first = FAULTS["no write-back"]
    script = first_to_fail(slip, way, first)
    with planted(*slip):
        stage = failure_of(script, way)
        small = shrink(script, lambda smaller: failure_of(smaller, way) == stage)
        save(small, tmp_path / "small.py", "A note\nof two lines")
        assert failure_of(load(tmp_path / "small.py"), way) == stage
    assert not failure_of(load(tmp_path / "small.py"), way)
    assert len(small.text) < len(script.text) // 3
