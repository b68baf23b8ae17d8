"""What the passes decide about updates: IR text in, and the plan or the text out."""

import pytest
from support import check_pass

from cellc.backends.build import passes_for, write_kernels
from cellc.backends.cpu.target import host
from cellc.cli import explain
from cellc.ir.parser import parse
from cellc.ir.primitives import ASSIGN, CONTROL, FUSED, regions
from cellc.passes.lowering.strided_updates import merge_windows
from cellc.passes.pipeline import run_passes
from cellc.passes.planning.in_place import declare_state, update_in_place
from cellc.passes.planning.memory import arena_size
from cellc.passes.simplify.dead_code import remove_dead_code

X = "f32[64,32]"
ROW = 32 * 4
INPUTS = f"%x: {X}, %y: {X}, %u: f32[1,32], %i: i64[]"


def graph(*lines, inputs=INPUTS):
    return "\n".join([f"graph({inputs}):", *lines])


def put(result, base, update="%u"):
    return f"{result}: {X} = update_slice({base}, {update}, %i, axes=(0,), steps=(1,))"


def get(result, base):
    return f"{result}: f32[1,32] = dynamic_slice({base}, %i, axes=(0,), sizes=(1,))"


def planned(text, assigned=(0,)):
    declare_state(result := parse(text), assigned)
    run_passes(result, passes_for(host()))
    return result


def reasons(plan):
    nodes = [node for region in regions(plan) for node in region.ordered(FUSED, ASSIGN, *CONTROL)]
    found = [node.attrs.get("copied", ()) for node in nodes]
    return {why for each in found for why in ([each] if isinstance(each, str) else each) if why}


def traffic(plan):
    """The bytes that its kernels move, each counted once."""
    return sum(kernel.traffic for kernel, _, _ in write_kernels(plan, host()))


def test_the_text_shows_what_is_in_place_and_why_the_rest_is_not():
    def text(first="", second="", reason=""):
        return graph(
            f"%0: f32[4] = fused(%a{first})",
            "body(%in0: f32[4]):",
            "%0: f32[4] = neg(%in0)",
            "return %0",
            f"%1: f32[4] = fused(%b{second})",
            "body(%in0: f32[4]):",
            "%0: f32[4] = slice(%in0, starts=(3,), sizes=(4,), steps=(-1,))",
            "return %0",
            "%2: f32[4] = assign(%a, %0, atomic=True)",
            f"%3: f32[4] = assign(%b, %1, atomic=True{reason})",
            "return %2, %3",
            inputs="%a: f32[4], %b: f32[4]",
        )

    why = "its kernel reads elements of the old value that it may have replaced"
    check_pass(update_in_place, text(), text(first=", in_place=(0,)", reason=f', copied="{why}"'))
    assert f"The new value of b\n  is not written in place, which copies f32[4]\n  because {why}." in map(
        str, explain.copies(planned(text(), (0, 1)))
    )


def test_a_write_through_views_keeps_only_the_innermost_window():
    before = graph(
        "%two: i64[] = const(value=2)",
        "%0: f32[32,64] = transpose(%x, axes=(1, 0))",
        "%1: f32[1,64] = dynamic_slice(%0, %i, axes=(0,), sizes=(1,))",
        "%2: f32[8,8] = reshape(%1, shape=(8, 8))",
        "%3: f32[8,8] = update_slice(%2, %v, %two, axes=(0,), steps=(3,))",
        "%4: f32[1,64] = reshape(%3, shape=(1, 64))",
        "%5: f32[32,64] = update_slice(%0, %4, %i, axes=(0,), steps=(1,))",
        "return %5",
        inputs=(inputs := f"%x: {X}, %v: f32[2,8], %i: i64[]"),
    )
    after = graph(
        f"%0: {X} = update_strided(%x, %v, %i, offset=512, strides=(768, 32), limits=(31,), scales=(1,))",
        "%1: f32[32,64] = transpose(%0, axes=(1, 0))",
        "return %1",
        inputs=inputs,
    )
    check_pass(merge_windows, before, after)


def cond(result, operand, *then):
    inputs = f"%x: {X}, %u: f32[1,32], %i: i64[]"
    return [
        "%zero: i64[] = const(value=0)",
        "%test: bool[] = less(%zero, %i)",
        f"{result}: {X} = cond(%test, {operand}, %u, %i)",
        *(f"then({inputs}):", *then),
        *(f"otherwise({inputs}):", "return %x"),
    ]


def loop(result, operand):
    return [
        "%go: bool[] = const(value=True)",
        f"{result}: {X}, %end: i64[] = while(%go, {operand}, %i, %u)",
        f"body(%x: {X}, %i: i64[], %u: f32[1,32]):",
        put("%0", "%x"),
        "%one: i64[] = const(value=1)",
        "%next: i64[] = sub(%i, %one)",
        "%more: bool[] = less(%one, %i)",
        "return %more, %0, %next",
    ]


CHECK = ["%size: i64[] = const(value=64)", "%checked: i64[] = check_index(%i, %size, from_end=False)"]
ROWS = "%rows: i64[1] = reshape(%i, shape=(1,))"
CHEAP = {
    "a chain": [put("%0", "%x"), "%v: f32[1,32] = neg(%u)", put("%1", "%0", "%v"), "return %1"],
    "adding": [get("%0", "%x"), "%1: f32[1,32] = add(%0, %u)", put("%2", "%x", "%1"), "return %2"],
    "a move within it": [
        "%0: f32[1,32] = slice(%x, starts=(3, 0), sizes=(1, 32), steps=(1, 1))",
        put("%1", "%x", "%0"),
        "return %1",
    ],
    "a later reader of the old value": [put("%0", "%x"), get("%1", "%x"), get("%2", "%0"), "return %1, %2, %0"],
    "a swap of two rows": [
        "%zero: i64[] = const(value=0)",
        "%first: f32[1,32] = slice(%x, starts=(0, 0), sizes=(1, 32), steps=(1, 1))",
        get("%other", "%x"),
        f"%0: {X} = update_slice(%x, %other, %zero, axes=(0,), steps=(1,))",
        put("%1", "%0", "%first"),
        "return %1",
    ],
    "an old row with a new one": [
        *(get("%0", "%x"), put("%1", "%x"), get("%2", "%1")),
        *("%3: f32[1,32] = sub(%2, %0)", "return %3, %1"),
    ],
    "a later check": [put("%0", "%x"), *CHECK, "return %0"],
    "a branch that checks": [*cond("%0", "%x", *CHECK, put("%0", "%x"), "return %0"), "return %0"],
    "a reshaped scatter": [
        ROWS,
        "%0: f32[8,8,32] = reshape(%x, shape=(8, 8, 32))",
        '%1: f32[8,8,32] = scatter(%0, %rows, %u, depth=2, op="add")',
        f"%2: {X} = reshape(%1, shape=(64, 32))",
        "return %2",
    ],
    "a transposed scatter": [
        ROWS,
        "%0: f32[32,64] = transpose(%x, axes=(1, 0))",
        "%v: f32[1,64] = tile(%u, multiples=(1, 2))",
        '%1: f32[32,64] = scatter(%0, %rows, %v, depth=1, op="set")',
        f"%2: {X} = transpose(%1, axes=(1, 0))",
        "return %2",
    ],
    "a measured prefix": [
        put("%0", "%x"),
        'measure(%i, name="_0")',
        "%1: f32[_0,32] = slice(%0, starts=(0, 0), sizes=({_0}, 32), steps=(1, 1))",
        "%2: f32[1,32] = slice(%1, starts=(0, 0), sizes=(1, 32), steps=(1, 1))",
        "return %2, %0",
    ],
}


@pytest.mark.parametrize("name", CHEAP)
def test_an_update_costs_what_it_writes(name):
    plan = planned(graph(*CHEAP[name]))
    assert not reasons(plan)
    assert traffic(plan) < 10 * ROW
    assert arena_size(plan) <= 2 * ROW


def test_complex_numbers_are_updated_in_place():
    assert traffic(planned(graph(*CHEAP["a chain"]).replace("f32", "c64"))) < 16 * ROW


def test_a_value_of_the_graph_is_stored_once_through_updates_branches_and_loops():
    lines = [f"%0: {X} = add(%x, %y)", put("%1", "%0"), *cond("%2", "%1", put("%0", "%x"), "return %0")]
    plan = planned(graph(*lines, *loop("%3", "%2"), "return %3"), ())
    assert not reasons(plan)
    assert traffic(plan) < (3 * 64 + 8) * ROW
    assert arena_size(plan) <= ROW


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ([put("%0", "%y"), "return %0"], "an input that is not assigned to"),
        ([put("%0", "%x"), f"%1: {X} = sub(%0, %x)", "return %1, %0"], "the old value is read after it"),
        ([*loop("%0", "%x"), "return %0"], "too small to be worth an undo log"),
        (
            [
                put("%0", "%x"),
                "%1: i64[64,32] = cast(%0, dtype=i64)",
                "%2: i64[64,32] = check_index(%1, %i, from_end=False)",
                "return %0",
            ],
            "may yet stop the call",
        ),
    ],
)
def test_what_would_harm_a_reader_or_a_failed_call_is_copied(lines, reason):
    (found,) = reasons(planned(graph(*lines)))
    assert reason in found


def large(*lines):
    return graph(*lines).replace("64,32", "6400,32")


def logs(plan):
    return [node.attrs["logged"] for each in regions(plan) for node in each.ordered(FUSED) if node.attrs.get("logged")]


DEPENDENT_CHECK = [
    get("%r", "%0"),
    "%k: i64[1,32] = cast(%r, dtype=i64)",
    "%c: i64[1,32] = check_index(%k, %i, from_end=False)",
]


@pytest.mark.parametrize("lines", [loop("%0", "%x"), [put("%0", "%x"), *DEPENDENT_CHECK]])
def test_an_update_that_cannot_wait_for_the_checks_is_logged(lines):
    plan = planned(large(*lines, "return %0"))
    assert (reasons(plan), logs(plan)) == (set(), ["windows"])
    assert traffic(plan) < 12 * ROW
    assert not logs(planned(str(plan), ()))


def test_an_update_that_can_wait_is_not_logged():
    assert not logs(planned(large(*CHEAP["a later check"])))
    assert not logs(planned(large(*CHEAP["a branch that checks"])))


def test_a_loop_that_replaces_all_of_its_state_works_on_a_copy():
    lines = [f"%0: {X} = neg(%x)" if line == put("%0", "%x") else line for line in loop("%0", "%x")]
    (found,) = reasons(planned(large(*lines, "return %0")))
    assert "it replaces all of the old value" in found


def test_a_plan_in_the_text_is_not_trusted():
    text = str(planned(graph(*CHEAP["a chain"])))
    assert "in_place=(0,)" in text
    assert "an input that is not assigned to" in " ".join(reasons(planned(text, ())))


def test_a_loop_keeps_only_the_state_that_something_needs():
    inputs = "%go: bool[], %a: f32[2], %b: f32[2]"
    step = ["%stop: bool[] = const(value=False)", "%sum: f32[2] = add(%in0, %in2)"]
    before = graph(
        "%c: f32[2] = neg(%a)",
        "%0: f32[2], %1: f32[2], %2: f32[2] = while(%go, %a, %c, %b)",
        *("body(%in0: f32[2], %in1: f32[2], %in2: f32[2]):", *step, "%dead: f32[2] = add(%in1, %sum)"),
        "return %stop, %sum, %dead, %in0",
        "return %0",
        inputs=inputs,
    )
    after = graph(
        "%0: f32[2], %2: f32[2] = while(%go, %a, %b)",
        *("body(%in0: f32[2], %in2: f32[2]):", *step, "return %stop, %sum, %in0"),
        "return %0",
        inputs=inputs,
    )
    check_pass(remove_dead_code, before, after)
