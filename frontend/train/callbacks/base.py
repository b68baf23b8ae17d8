"""A callback, what it is told, and the list that tells it."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

import numpy as np

from ....ir.errors import ArgumentError, ArgumentTypeError
from ...origins import blaming
from ...trees import leaves

EVENTS = ("begin", "epoch_begin", "step_begin", "step_end", "epoch_end", "end")


class InternalCallbackParam(dict[str, Any]):
    """`cur_epoch_num`, `cur_step_num`, `net_outputs` and the rest, also as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"A callback's arguments have no {name!r}. They have {', '.join(self)}.")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


class RunContext:
    def __init__(self, original_args: Any) -> None:
        self._original_args, self._stop_requested = original_args, False

    def original_args(self) -> Any:
        return self._original_args

    def request_stop(self) -> None:
        self._stop_requested = True

    def get_stop_requested(self) -> bool:
        return self._stop_requested


class Callback:
    """A subclass defines any of `on_train_EVENT` and `on_eval_EVENT`, or the older `EVENT`, each taking a RunContext.

    The older methods serve both `train` and `eval`, but hear nothing of the validations inside `fit`.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *err: Any) -> None:
        pass

    def begin(self, run_context: RunContext) -> None:
        pass

    def epoch_begin(self, run_context: RunContext) -> None:
        pass

    def step_begin(self, run_context: RunContext) -> None:
        pass

    def step_end(self, run_context: RunContext) -> None:
        pass

    def epoch_end(self, run_context: RunContext) -> None:
        pass

    def end(self, run_context: RunContext) -> None:
        pass


class _CallbackManager(Callback):
    """Passes each event on to a list of callbacks."""

    def __init__(self, callbacks: Any) -> None:
        self._callbacks = as_callbacks(callbacks)
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for callback in self._callbacks:
                stack.enter_context(callback)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *err: Any) -> Any:
        return self._stack.__exit__(*err)


def as_callbacks(given: Any) -> list[Callback]:
    listed = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if others := [each for each in listed if not isinstance(each, Callback)]:
        with blaming("Model"):
            raise ArgumentTypeError(f"needs objects of Callback's subclasses as callbacks, but got {others[0]!r}.")
    return listed


def _calling_older(phase: str, event: str) -> Callable[[Callback, RunContext], None]:
    def method(self: Callback, run_context: RunContext) -> None:
        is_validation = phase == "eval" and "train_dataset" in run_context.original_args()
        if not is_validation:
            getattr(self, event)(run_context)

    return method


def _passing_on(name: str) -> Callable[[_CallbackManager, RunContext], None]:
    def method(self: _CallbackManager, run_context: RunContext) -> None:
        for callback in self._callbacks:
            getattr(callback, name)(run_context)

    return method


for _event in EVENTS:
    setattr(_CallbackManager, _event, _passing_on(_event))
    for _phase in ("train", "eval"):
        setattr(Callback, _name := f"on_{_phase}_{_event}", _calling_older(_phase, _event))
        setattr(_CallbackManager, _name, _passing_on(_name))


class LambdaCallback(Callback):
    """Each function takes a RunContext."""

    def __init__(
        self,
        on_train_epoch_begin: Any = None,
        on_train_epoch_end: Any = None,
        on_train_step_begin: Any = None,
        on_train_step_end: Any = None,
        on_train_begin: Any = None,
        on_train_end: Any = None,
        on_eval_epoch_begin: Any = None,
        on_eval_epoch_end: Any = None,
        on_eval_step_begin: Any = None,
        on_eval_step_end: Any = None,
        on_eval_begin: Any = None,
        on_eval_end: Any = None,
    ) -> None:
        given = {name: each for name, each in locals().items() if name.startswith("on_") and each is not None}
        vars(self).update(given)


def step_in_epoch(arguments: InternalCallbackParam) -> int:
    """Until the length of an epoch is known, `batch_num` is -1."""
    return (arguments.cur_step_num - 1) % arguments.batch_num + 1 if arguments.batch_num > 0 else arguments.cur_step_num


def _handle_loss(loss: Any) -> float:
    """Returns the mean of a network's first result."""
    return float(np.mean(np.asarray(leaves(loss)[0])))


def optimizer_of(arguments: InternalCallbackParam) -> Any:
    """Returns the Model's optimizer, or else that of the step which the Model was given."""
    if arguments.get("optimizer") is not None:
        return arguments.optimizer
    for _, cell in arguments.train_network.cells_and_names():
        if (optimizer := vars(cell).get("optimizer")) is not None:
            return optimizer
    raise ArgumentError("needs a Model with an optimizer.")
