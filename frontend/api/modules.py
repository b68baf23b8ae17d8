"""MindSpore's module paths, and what each holds. `import cellc` has the names of the first."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ...backends.program import Program
from ...loading import load
from .. import context, dtype, initializer, nn, v1  # noqa: F401 (v1 defines its operators)
from ..cell import Cell
from ..dialects import functions
from ..files.checkpoints import load_checkpoint, load_param_into_net, save_checkpoint
from ..files.exporting import export
from ..jit.compiled import jit
from ..jit.purity import REPEATABLE, STATEFUL
from ..mint import functional as mint_functional
from ..mint import functions as mint
from ..nn import distributions, schedules, wrappers
from ..numpy import math as numpy_math
from ..ops.random import streams
from ..ops.spellings import CLASSES, FUNCTIONS, Primitive
from ..parameter import Parameter, ParameterTuple
from ..tensor import Tensor
from ..tracing.varying import mutable
from ..train import callbacks, datasets, metrics, precision
from ..train.model import Model
from ..transforms import gradients, jacobians, linearizing, vmap
from . import missing
from .compile import compile

API_VERSION = "2.10.0"  # the release of MindSpore whose behaviour cellc follows


def _named(*members: Any) -> dict[str, Any]:
    return {each.__name__: each for each in members}


def constexpr(fn: Any = None, **_: Any) -> Any:
    """Python runs while a function is traced, and calls are inlined, so this leaves a function or class as it is."""
    return constexpr if fn is None else fn


def _exported(module: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.__all__}


_LAYERS = _exported(nn) | metrics.CLASSES | schedules.LISTS | {"get_activation": nn.get_activation}
_TRANSFORMS = _named(gradients.grad, gradients.value_and_grad, gradients.vjp, gradients.jvp, vmap.vmap)
_TRANSFORMS |= _named(jacobians.jacfwd, jacobians.jacrev, jacobians.linearize, jacobians.get_grad)
_COMPOSITE = (
    _named(
        linearizing.InsertGradientOf,
        linearizing.HookBackward,
        gradients.GradOperation,
        vmap.HyperMap,
        vmap.Map,
        vmap.MultitypeFuncGraph,
    )
    | _TRANSFORMS
)
_PRIMITIVE = {"Primitive": Primitive, "constexpr": constexpr}
_FUNCTIONS = FUNCTIONS | functions.FUNCTIONS | vmap.FUNCTIONS | _TRANSFORMS
_SEEDS = _named(streams.set_seed, streams.get_seed)
_OURS = {"compile": compile, "Program": Program, "from_dlpack": Tensor.from_dlpack}
_FILES = _named(save_checkpoint, load_checkpoint, load_param_into_net, export, load)
_SCALES = _named(precision.FixedLossScaleManager, precision.DynamicLossScaleManager, precision.build_train_network)
_AMP = _SCALES | _named(precision.auto_mixed_precision, wrappers.all_finite)
_AMP |= _named(precision.StaticLossScaler, precision.DynamicLossScaler)
_TRAIN = _FILES | _SCALES | callbacks.CLASSES | metrics.CLASSES | _named(Model)
_JIT = {"jit": jit, "ms_function": jit, "mutable": mutable}
_JIT |= dict.fromkeys(("constexpr", "jit_class", "lazy_inline", "ms_class", "no_inline"), constexpr)
_PARAMETERS = {"Parameter": Parameter, "ParameterTuple": ParameterTuple}
_DTYPES = _exported(dtype) | {"bool": dtype.bool_}
_COMMON = _DTYPES | _JIT | _PARAMETERS | _SEEDS | {"Tensor": Tensor}
_INITIALIZERS = {kind.__name__: kind for kind in (initializer.Initializer, initializer.Constant, *initializer.NAMED)}

# A traced function that uses one of these is traced on each call, or has a guard that calls it again.
STATEFUL.add(*_TRAIN.values(), datasets.Dataset, datasets.GeneratorDataset, datasets.NumpySlicesDataset, Program)
STATEFUL.add(compile, streams.set_seed, context.set_context, context.set_device, context.set_deterministic)
REPEATABLE.add(context.get_context, context.get_current_device, streams.get_seed)

_CONTENTS: dict[str, dict[str, Any]] = {
    "": _COMMON
    | _exported(context)
    | _TRAIN
    | _TRANSFORMS
    | _OURS
    | {"tensor": Tensor, "from_numpy": Tensor.from_numpy, "is_tensor": functions.is_tensor},
    ".context": _exported(context),
    ".common": _COMMON,
    ".common.api": _JIT,
    ".common.dtype": _DTYPES,
    ".common.initializer": _INITIALIZERS | {"initializer": initializer.initializer},
    ".common.parameter": _PARAMETERS,
    ".common.tensor": {"Tensor": Tensor},
    ".nn": _LAYERS,
    ".nn.cell": {"Cell": Cell},
    ".nn.layer": _LAYERS,
    **{f".nn.{name}": _LAYERS for name in ("dynamic_lr", "learning_rate_schedule", "loss", "metrics", "optim", "wrap")},
    **{f".nn.{name}": _LAYERS for name in ("loss.loss", "wrap.cell_wrapper", "wrap.loss_scale")},
    ".nn.probability": {},
    ".nn.probability.distribution": distributions.CLASSES,
    ".mint": mint.MINT,
    ".mint.linalg": mint.LINALG,
    ".mint.nn": nn.MINT,
    ".mint.nn.functional": mint_functional.FUNCTIONAL,
    ".mint.special": mint.SPECIAL,
    ".numpy": numpy_math.NUMPY,
    ".ops": CLASSES | functions.LOOPS | _FUNCTIONS | _COMPOSITE | _PRIMITIVE,
    ".ops.composite": _FUNCTIONS | _COMPOSITE,
    ".ops.function": _FUNCTIONS,
    **{f".ops.function.{name}_func": _FUNCTIONS for name in ("array", "clip", "math", "nn", "random")},
    ".ops.functional": _FUNCTIONS,
    ".ops.operations": CLASSES,
    **{f".ops.operations.{name}_ops": CLASSES for name in ("array", "math", "nn", "_grad", "_inner", "_quant")},
    ".ops.primitive": _PRIMITIVE,
    ".amp": _AMP,
    ".dataset": _named(datasets.Dataset, datasets.GeneratorDataset, datasets.NumpySlicesDataset),
    ".dataset.config": _SEEDS,
    ".train": _TRAIN,
    ".train.callback": callbacks.CLASSES,
    ".train.amp": _AMP,
    ".train.loss_scale_manager": _SCALES,
    ".train.metrics": metrics.CLASSES,
    ".train.model": _named(Model),
    ".train.serialization": _FILES,
}


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(missing.explanation(self.__name__, name), name=name, obj=self)


def _build() -> dict[str, ModuleType]:
    modules: dict[str, ModuleType] = {}
    for path, names in _CONTENTS.items():
        full = f"mindspore{path}"
        module = modules[full] = _Module(full)
        vars(module).update(
            names,
            __path__=[],
            __all__=[name for name in names if name not in ("bool", "compile")],
            __spec__=ModuleSpec(full, None, is_package=True),
            __file__=__file__,  # which an ImportError then names
        )
        if path:
            parent, _, name = full.rpartition(".")
            setattr(modules[parent], name, module)
    modules["mindspore.dtype"] = modules["mindspore.common.dtype"]
    vars(modules["mindspore"]).update(dtype=modules["mindspore.dtype"], __version__=API_VERSION)
    return modules


MODULES = _build()


def install() -> None:
    """Make `import mindspore` give cellc, whatever else is installed."""
    sys.modules.update(MODULES)
    if missing.Finder not in sys.meta_path:
        sys.meta_path.append(missing.Finder)
