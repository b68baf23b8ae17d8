"""The passes, in the order in which they run."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial

from ..ir.errors import ArgumentTypeError, IRError
from ..ir.graph import Graph, extract
from ..ir.primitives import CONTROL, regions
from ..ir.verifier import verify
from .lowering.hoist_weights import prepare_weights
from .lowering.packed_lookups import look_up_in_packed
from .lowering.splitting import Parts, split_long_nodes
from .lowering.strided_updates import merge_windows
from .planning.fusion import fuse
from .planning.in_place import update_in_place
from .planning.layout import choose_layouts
from .planning.memory import plan_memory
from .planning.schedule import schedule
from .simplify.algebra import simplify
from .simplify.batch_norm import fold_batch_norm
from .simplify.complex_numbers import split_complex
from .simplify.constant_folding import fold_constants
from .simplify.cse import merge_duplicates
from .simplify.dead_code import remove_dead_code
from .simplify.inlining import inline_structure
from .simplify.loops import hoist_from_loops, merge_loops
from .simplify.sibling_products import merge_products
from .simplify.tiles import fold_tiles
from .simplify.unread_rows import skip_unread_rows

Pass = Callable[[Graph], None]
Observer = Callable[[str, Graph], None]
"""Sees the graph as it was traced, and after each pass."""


def pipeline(parts: Parts, own: dict[str, Pass], attention: Pass) -> dict[str, Pass]:
    """All passes, with a target's own in their place."""
    return {
        "merge_loops": merge_loops,
        "dead_code": remove_dead_code,
        "inline": inline_structure,
        "complex": split_complex,
        "fold_constants": fold_constants,
        "fold_tiles": fold_tiles,
        "simplify": simplify,
        "hoist": partial(hoist_from_loops, marks_weights=True),
        "cse": merge_duplicates,
        "fold_batch_norm": fold_batch_norm,
        "merge_products": merge_products,
        "unread_rows": skip_unread_rows,
        "windows": merge_windows,
        # What follows depends on the target.
        "attention": attention,
        "split": partial(split_long_nodes, parts=parts),
        **own,
        "hoist_packing": hoist_from_loops,
        "packed_lookups": look_up_in_packed,
        "prepare_weights": prepare_weights,
        "fuse": partial(fuse, parts=parts),
        "layout": choose_layouts,
        "in_place": update_in_place,
        "schedule": schedule,
        "plan_memory": plan_memory,
    }


def describe(run: Pass) -> str:
    """Says what a pass does. That is the first line of its docstring, or else of its module's."""
    function = run.func if isinstance(run, partial) else run
    return (function.__doc__ or inspect.getmodule(function).__doc__ or "").partition("\n")[0]


def named(passes: Sequence[Pass]) -> dict[str, Pass]:
    """By their own names, with a number for one that comes again."""
    found: dict[str, Pass] = {}
    if not isinstance(passes, list | tuple) or not all(map(callable, passes)):
        raise ArgumentTypeError(f"needs a list of functions as its passes, but got {passes!r}.")
    for each in passes:
        name = getattr(each, "__name__", "pass")
        found[f"{name}_{len(found) + 1}" if name in found else name] = each
    return found


def _own_bodies(graph: Graph) -> None:
    """A node that was copied shares its bodies with the original, which passes must not edit twice."""
    for node in graph.ordered(*CONTROL):
        copies = {
            name: extract(each.ordered(), each.outputs, each.inputs)[0]
            for name, each in zip(node.body_names(), node.bodies(), strict=True)
        }
        graph.set_attrs(node, **copies)
        for body in copies.values():
            _own_bodies(body)


def run_passes(
    graph: Graph, passes: dict[str, Pass], observe: Observer | None = None, *, trusted: bool = False
) -> None:
    """Edit the graph in place. A pass sees each body of a branch or loop too, innermost first.

    It may leave dead nodes behind; it may not leave an invalid graph. That is verified after each pass, or if they
    are `trusted` only after the last, since it takes as long as the passes themselves.
    """
    _own_bodies(graph)
    last = next(reversed(passes), None)
    for name, run in passes.items():
        found = list(regions(graph))
        for region in found if run is update_in_place else reversed(found):  # it tells a body what that may overwrite
            run(region)
            region.sweep()
        try:
            if not trusted or name == last:
                verify(graph)
        except IRError as error:
            culprit = "A pass" if trusted else f"The pass {name!r}"
            error.hint = f"{culprit} left the graph in this state." + (" `cellc dump` names it." if trusted else "")
            raise
        if observe:
            observe(name, graph)
