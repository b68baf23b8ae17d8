"""From a seed to a Case. On the way, the traced graph is held against the program's eager run."""

import itertools
import random

from cellc.frontend.api.compile import trace_whole
from cellc.ir.conditions import assumptions, check_all
from cellc.ir.errors import CellcError, ChannelError, ShapeError, SizeError, TraceError, UnsupportedError
from cellc.ir.printer import to_text
from cellc.ir.sizes import symbol
from cellc.ir.types import TensorType, type_of
from mindspore import Tensor

from .bounds import Undecided, bounds
from .checks import Case, Failure
from .programs import VARIABLE_FROM, generate


def case_for(seed):
    """The program, and its Case. Programs that are not one graph, or that no call decides, are passed over."""
    varies = seed >= VARIABLE_FROM or random.Random(seed).random() < 0.1
    for attempt in itertools.count():
        program = generate(seed, attempt)
        try:
            if (case := _traced(program, varies)).trials:
                return program, case
        except (TraceError, UnsupportedError, ChannelError):  # the last for channels that vary
            pass
        except Failure as failure:
            raise Failure(failure.stage, f"{failure.args[1]}\n{program.source}") from None


def _traced(program, varies):
    function, parameters = program.load()
    types, size = list(map(type_of, program.trials[0])), 0
    if varies and (size := max(types[0].shape[:2], default=0)):  # this size then varies
        types = [TensorType(dtype, tuple(symbol("N") if n == size else n for n in shape)) for dtype, shape in types]
    try:
        traced = trace_whole(function, types)[0]
    except ShapeError as error:
        if size == 1:
            raise UnsupportedError("A variable size is taken not to be 1.") from error
        raise
    graph, slots, updates = traced.graph, traced.slots, traced.updates
    try:
        check_all(needs := assumptions(graph), {"N": size, "N?": size})
    except SizeError as error:
        raise UnsupportedError("The program refuses this size, having been traced as for another.") from error
    # A Case passes all that is not a weight as an argument.
    pairs = [*zip(graph.inputs[len(types) :], (slot.array for slot in slots), strict=True)]
    pairs.sort(key=lambda pair: pair[0].node.attrs["weight"])
    graph.set_inputs([*graph.inputs[: len(types)], *(value for value, _ in pairs)])
    calls = [*program.trials, *(_empty_calls(program, size, needs) if size else ())]
    trials = [[*arguments, *(array for _, array in pairs)] for arguments in calls]
    case = Case(to_text(graph, origins=False, constants=True), [each for each in trials if _is_decided(graph, each)])
    updated = [[each.slot for each in parameters].index(slot) for slot in updates]

    def eagerly(arrays, _):
        function, parameters = program.load()
        results = function(*(Tensor(each.copy()) for each in arrays[: len(types)]))
        return [each.asnumpy() for each in (*results, *(parameters[place] for place in updated))]

    case.compare("eager", eagerly)
    return case


def _empty_calls(program, size, needs):
    """A call in which the variable size is 0, if both the graph and eager mode take that."""
    arrays = [each[*(slice(0 if n == size else n) for n in each.shape), ...].copy() for each in program.trials[0]]
    try:
        check_all(needs, {"N": 0, "N?": 0})
        program.load()[0](*(Tensor(each.copy()) for each in arrays))
    except CellcError:
        return []
    return [arrays]


def _is_decided(graph, arrays):
    try:
        bounds(graph, arrays)
    except Undecided:
        return False
    return True
