"""The ways in which cellc runs a script, each held against NumPy's run."""

import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple
from unittest import mock

import numpy as np

import mindspore as ms
from cellc.backends.cache import programs
from cellc.frontend.eager import calls
from cellc.frontend.eager.caches import forget_history
from cellc.frontend.eager.families import Variant
from cellc.frontend.eager.plans import policy
from cellc.frontend.jit import graph_breaks, program_cache
from cellc.passes.planning import in_place
from mindspore import Tensor

from ..checks import Failure
from . import oracle
from .interpreted import Interpreted, Planned, with_slots
from .runs import REFUSED, CellcGradients, CellcRun, NumpyGradients, NumpyRun, Wrapper

NOTABLE = {"a branch": " if ", "a while loop": "while ", "a for loop": "for ", "a graph break": "float("}


class Way(NamedTuple):
    """One seed in `every` is run in this way. `program` stands in for machine code."""

    every: int
    entry: str  # "eager", "graph" for a Cell in GRAPH_MODE, "variable" for one with open sizes, or "jit"
    program: type | None = None
    device: str = "CPU"
    gradients: bool = False
    repeats: int = 1
    logs: bool = False  # whether even these small tensors are worth an undo log
    eager_compile: str = "hot"


WAYS = {
    "eager": Way(1, "eager"),
    "traced": Way(1, "jit", Interpreted),
    "planned": Way(2, "graph", Planned),
    "variable-traced": Way(3, "variable", Interpreted),
    "gradient": Way(3, "eager", gradients=True),
    "gradient-traced": Way(5, "jit", Interpreted, gradients=True),
    "variable-planned": Way(7, "variable", Planned),
    "replayed": Way(11, "eager", repeats=calls.CALLS_BEFORE + 2),
    "gradient-replayed": Way(9, "eager", gradients=True, repeats=3),
    "eager-cpu": Way(71, "eager", eager_compile="always"),
    "cpu": Way(13, "graph"),
    "cpu-logged": Way(17, "graph", logs=True),
    "variable-cpu": Way(37, "variable"),
    "gradient-cpu": Way(59, "jit", gradients=True),
    "cuda": Way(41, "jit", device="GPU"),
    "cuda-logged": Way(67, "jit", device="GPU", logs=True),
    "cuda-eager": Way(61, "eager", device="GPU"),
}


def ways_for(seed):
    return [name for name, way in WAYS.items() if seed % way.every == 0]


class Script:
    """The source of a program with its tensors and its calls. See `runs`."""

    def __init__(self, text):
        self.text, self._counts = text, Counter()

    def counts(self):
        """How much its checks so far have said."""
        outcomes = NumpyRun(True).execute(self.text).outcomes()
        counts = Counter({"programs": 1, "calls": len(outcomes), "calls that must raise": outcomes.count(REFUSED)})
        counts.update(f"programs with {what}" for what, sign in NOTABLE.items() if sign in self.text)
        return counts + self._counts

    def check(self, name, seen=None):
        """Raises a Failure. A way for which NumPy cannot say what the script must do is passed over."""
        way = WAYS[name]
        if (model := _model(self.text, way)) is None:
            return
        is_traced = way.entry != "eager"
        may_vary = way.entry == "variable" or model.seen["run-time sizes"]
        if is_traced and may_vary and model.seen["writable broadcasts"]:
            return
        for repeat in range(way.repeats):
            run, error = (CellcGradients if way.gradients else CellcRun)(model, partial(_prepare, way, model)), None
            try:
                with _set_up(way, is_first=not repeat):
                    run.execute(self.text)
            except Exception as raised:
                error = Failure(f"{name} {type(raised).__name__}", traceback.format_exc(-4))
            for expected, found in zip(model.observations, run.observations, strict=False):
                if difference := _difference(expected.value, found.value):
                    raise Failure(f"{name} {expected.kind}", f"{expected.when} {difference}")
            if error:
                raise error
            assert len(run.observations) == len(model.observations)
        self._counts[f"programs run as {name}"] += 1


def _model(text, way):
    try:
        if not way.gradients:
            return NumpyRun(is_atomic=way.entry != "eager").execute(text)
        NumpyRun(True).execute(text)
        with mock.patch.object(oracle, "LARGEST", 1 << 34):  # in float64
            return NumpyGradients(True).execute(text)
    except Exception:  # shrinking makes every kind. The counts say how many scripts each way has run
        return None


def _difference(expected, found):
    if isinstance(expected, str):
        return "" if expected == found else f"it {found}, but with NumPy it {expected}"
    if (expected.dtype, expected.shape) != (found.dtype, found.shape):
        return f"is {found.dtype}{list(found.shape)}, not {expected.dtype}{list(expected.shape)}"
    if not len(wrong := np.argwhere(expected != found)):
        return ""
    at = tuple(wrong[0].tolist())
    return f"has {len(wrong)} of {found.size} elements wrong: at {at} it is {found[at]}, not {expected[at]}"


@contextmanager
def _set_up(way, is_first):
    with ExitStack() as stack:
        if way.program:
            stack.enter_context(mock.patch.object(program_cache, "build", way.program))
            stack.enter_context(mock.patch.object(Variant, "owning", with_slots))
        if way.logs:
            stack.enter_context(mock.patch.object(in_place, "WORTH_LOGGING", 0))
        # No program may come from another way, or outlast a planted fault.
        if is_first:
            forget_history()
        if way.program:
            stack.callback(forget_history)
        stack.callback(policy.reset, policy.set("never" if way.program else way.eager_compile))
        stack.enter_context(mock.patch.object(calls._programs, "_kept", {}))
        stack.enter_context(mock.patch.object(graph_breaks._programs, "_kept", {}))
        stack.enter_context(mock.patch.object(programs, "key_for", return_value=None))
        stack.callback(ms.set_context, mode=ms.PYNATIVE_MODE, device_target="CPU")
        is_graph = way.entry in ("graph", "variable")
        ms.set_context(mode=ms.GRAPH_MODE if is_graph else ms.PYNATIVE_MODE, device_target=way.device)
        yield


def _prepare(way, model, function):
    if way.entry == "jit":
        return ms.jit(function)
    cell = Wrapper(function)
    if way.entry != "variable":
        return cell

    def call(*args):
        if not cell.get_inputs():
            cell.set_inputs(*map(_declared, args, zip(*model.shapes, strict=True)))
        return cell(*args)

    return call


def _declared(argument, shapes):
    """Each size that differs between the calls is left open, and so is the first."""
    sizes = [set(each) for each in zip(*shapes, strict=True)]
    shape = [each.pop() if axis and len(each) == 1 else None for axis, each in enumerate(sizes)]
    return Tensor(shape=shape, dtype=argument.dtype)
