"""MindSpore's module paths, and what each holds. `import cellc` has the names of the first."""

from types import ModuleType
from typing import Any, NamedTuple

from ...backends.bundle import Bundle
from ...backends.program import Program
from ...loading import load
from .. import context, dtype, hints, initializer, nn, v1  # noqa: F401 (v1 defines its operators)
from ..dialects import functions
from ..distributed import communication, parallel
from ..distributed.replicas import parameter_broadcast
from ..files.checkpoints import load_checkpoint, load_param_into_net, save_checkpoint
from ..files.exporting import export, export_onnx
from ..jit.compiled import jit
from ..jit.purity import REPEATABLE, STATEFUL
from ..mint import functional as mint_functional
from ..mint import functions as mint
from ..nn import activations, schedules
from ..ops.collectives import ReduceOp
from ..ops.custom import Custom
from ..ops.random import generator, streams
from ..ops.spellings import CLASSES, FUNCTIONS, Primitive, prim_attr_register
from ..parameter import Parameter, ParameterTuple
from ..tensor import Tensor
from ..tracing.varying import mutable
from ..transforms import custom_gradients, gradients, jacobians, vmap
from . import runtime
from .compile import compile

API_VERSION = "2.10.0"  # the release of MindSpore whose behaviour cellc follows


class Lazy(NamedTuple):
    """The names that a module of `cellc.frontend` lists. It is imported when one of them may be wanted."""

    module: str
    is_stateful: bool = False  # whether they use state that they do not tell a trace of
    table: str = ""  # the dict that holds them, if the module does not list them in `__all__`


Source = dict[str, Any] | Lazy


def _named(*members: Any) -> dict[str, Any]:
    return {each.__name__: each for each in members}


def exported(module: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.__all__}


_HINTS = exported(hints)
_LAYERS = exported(nn) | schedules.LISTS | _named(nn.get_activation, hints.no_init_parameters)
_TRANSFORMS = _named(gradients.grad, gradients.value_and_grad, gradients.vjp, gradients.jvp, vmap.vmap)
_TRANSFORMS |= _named(jacobians.jacfwd, jacobians.jacrev, jacobians.linearize, jacobians.get_grad)
_COMPOSITE = _TRANSFORMS | _named(custom_gradients.InsertGradientOf, custom_gradients.HookBackward)
_COMPOSITE |= _named(gradients.GradOperation, Custom)
_COMPOSITE |= _named(vmap.HyperMap, vmap.Map, vmap.MultitypeFuncGraph) | {"add_flags": hints.unchanged}
_PRIMITIVE = {"Primitive": Primitive, "constexpr": hints.unchanged, "_primexpr": hints.unchanged}
_PRIMITIVE |= _named(ReduceOp, prim_attr_register) | {"_get_cache_prim": hints.unchanged}
_FUNCTIONS = FUNCTIONS | functions.FUNCTIONS | vmap.FUNCTIONS | _TRANSFORMS
_FILES = _named(save_checkpoint, load_checkpoint, load_param_into_net, export, load)
_DTYPES = exported(dtype) | dtype.MORE
_COMMON = _DTYPES | _HINTS | _named(Tensor, Parameter, ParameterTuple, mutable, streams.set_seed, streams.get_seed)
_COMMON |= {"jit": jit, "ms_function": jit, "from_numpy": Tensor.from_numpy, "is_tensor": functions.is_tensor}
_COMMON |= exported(generator) | _named(custom_gradients._no_grad) | {"_pynative_executor": runtime.EXECUTOR}
_COMMON |= _named(functions.frombuffer)
_CONTEXT = exported(context) | exported(parallel)
_COMMON |= _named(parameter_broadcast)
_OURS = {
    "compile": compile,
    "Program": Program,
    "Bundle": Bundle,
    "from_dlpack": Tensor.from_dlpack,
    "__version__": API_VERSION,
}

# A traced function that uses one of these is traced on each call, or has a guard that calls it again.
STATEFUL.add(*_FILES.values(), Program, Bundle, compile, export_onnx, streams.set_seed)
STATEFUL.add(context.set_context, context.set_device, context.set_deterministic)
STATEFUL.add(communication.init, communication.init_process_group, communication.release)
STATEFUL.add(parallel.set_auto_parallel_context, parallel.reset_auto_parallel_context, parameter_broadcast)
REPEATABLE.add(context.get_context, context.get_current_device, streams.get_seed, communication.is_initialized)
REPEATABLE.add(parallel.get_auto_parallel_context, parallel.is_data_parallel, *parallel.INNER.values())

_TRAIN, _METRICS, _AMP = Lazy("train", True), Lazy("train.metrics", True), Lazy("train.precision")
_DATASET, _SUMMARIES = Lazy("dataset", True), Lazy("train.summary.operators")
_IN_PLACE_CALLS = Lazy("distributed.in_place")

PATHS: dict[str, list[Source]] = {
    "": [
        _COMMON | _CONTEXT | runtime.RUNTIME | _FILES | _TRANSFORMS | _OURS | {"tensor": Tensor},
        runtime.CHECKS,
        _TRAIN,
    ],
    "_c_expression": [{"Tensor": Tensor, "TensorPy": Tensor}],
    "_c_expression.typing": [dtype.KINDS],
    "_checkparam": [Lazy("api.validators")],
    "amp": [_AMP],
    "boost": [Lazy("train.boost")],
    "common": [_COMMON],
    "common.dtype": [_DTYPES],
    "common.initializer": [exported(initializer)],
    "communication": [exported(communication), Lazy("distributed.calls")],
    "communication.comm_func": [Lazy("distributed.calls", table="COMM_FUNC")],
    "context": [_CONTEXT],
    "dataset": [_DATASET],
    "dataset.audio": [Lazy("dataset.audio", True)],
    "dataset.config": [Lazy("dataset.config", True)],
    "dataset.engine": [_DATASET],
    "dataset.text": [Lazy("dataset.text", True)],
    "dataset.transforms": [Lazy("dataset.transforms", True)],
    "dataset.transforms.c_transforms": [Lazy("dataset.transforms.v1", True)],
    "dataset.transforms.py_transforms": [Lazy("dataset.transforms.v1", True)],
    "dataset.vision": [Lazy("dataset.vision", True)],
    "dataset.vision.c_transforms": [Lazy("dataset.vision.c_transforms", True)],
    "dataset.vision.py_transforms": [Lazy("dataset.vision.py_transforms", True)],
    "device_context": [],
    "device_context.ascend": [runtime.of_device("Ascend")],
    "device_context.cpu": [runtime.of_device("CPU")],
    "device_context.cpu.op_tuning": [{"threads_num": hints.without_effect}],
    "device_context.gpu": [runtime.of_device("GPU")],
    "device_context.gpu.op_precision": [runtime.GPU_PRECISION],
    "experimental": [],
    "experimental.optim": [Lazy("train.optim")],
    "experimental.optim.lr_scheduler": [Lazy("train.optim.lr_scheduler")],
    "hal": [runtime.HAL],
    "log": [runtime.LOG],
    "mindrecord": [Lazy("dataset.mindrecord", True), Lazy("dataset.converters", True)],
    "mint": [mint.MINT],
    "mint.distributed": [exported(communication), _IN_PLACE_CALLS],
    "mint.linalg": [mint.LINALG],
    "mint.nn": [nn.MINT],
    "mint.nn.functional": [mint_functional.FUNCTIONAL],
    "mint.optim": [Lazy("train.optim")],
    "mint.special": [mint.SPECIAL],
    "nn": [_LAYERS, _METRICS],
    "nn.dynamic_lr": [schedules.LISTS],
    "nn.layer": [_LAYERS | {"_activation": activations.BY_NAME}],
    "nn.loss": [_LAYERS],
    "nn.metrics": [_METRICS],
    "nn.optim": [_LAYERS, Lazy("nn.optimizers")],
    "nn.probability": [],
    "nn.probability.bijector": [Lazy("nn.bijectors", table="CLASSES")],
    "nn.probability.distribution": [Lazy("nn.distributions", table="CLASSES"), Lazy("nn.bijectors")],
    "nn.utils": [_named(hints.no_init_parameters)],
    "nn.wrap": [_LAYERS],
    "numpy": [Lazy("numpy.math", table="NUMPY")],
    "onnx": [{"export": export_onnx}],
    "ops": [CLASSES | functions.LOOPS | _FUNCTIONS | _COMPOSITE | _PRIMITIVE | {"Tensor": Tensor}, _SUMMARIES],
    "ops._primitive_cache": [_PRIMITIVE],
    "ops.auto_generate": [CLASSES | _FUNCTIONS],
    "ops.communication": [exported(communication), _IN_PLACE_CALLS],
    "ops.composite": [_FUNCTIONS | _COMPOSITE | _PRIMITIVE],
    "ops.function": [_FUNCTIONS | _PRIMITIVE],
    "ops.functional": [_FUNCTIONS | _PRIMITIVE],
    "ops.operations": [CLASSES | _COMPOSITE | _PRIMITIVE, _SUMMARIES],
    "ops.primitive": [_PRIMITIVE],
    "parallel": [exported(parallel)],
    "parallel._auto_parallel_context": [parallel.INNER],
    "parallel._utils": [parallel.INNER | exported(parallel)],
    "runtime": [runtime.RUNTIME],
    "scipy": [],
    "scipy.linalg": [Lazy("scipy.linalg", table="LINALG")],
    "scipy.optimize": [Lazy("scipy.optimize", True)],
    "train": [_FILES, _TRAIN],
    "train.amp": [_AMP],
    "train.callback": [Lazy("train.callbacks", True), _TRAIN],
    "train.metrics": [_METRICS],
    "train.summary": [Lazy("train.summary", True)],
}
ALIASES = {"dtype": "common.dtype", "graph": "common", "nn.cell": "nn.layer", "nn.learning_rate_schedule": "nn.layer"}

# MindSpore splits each of these packages into files, and scripts import from those: `nn.layer.activation`,
# `train.model`, `dataset.vision.utils`. Any lower-case name below one of them is a module with the package's names.
SPLIT = frozenset(
    """boost common communication dataset.audio dataset.engine dataset.text dataset.transforms dataset.vision
    experimental.optim mindrecord mint.optim nn.layer nn.loss nn.metrics nn.optim nn.probability.bijector
    nn.probability.distribution nn.utils nn.wrap ops.auto_generate ops.composite ops.function ops.operations train
    train.callback train.metrics train.summary
    """.split()  # noqa: SIM905
)
