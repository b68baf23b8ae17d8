"""What cellc lacks of MindSpore: the error that says so, and stand-ins for the names that scripts import in passing."""

import re
from functools import cache
from typing import Any, NoReturn

from ...ir.errors import UnsupportedError
from ..cell import Cell
from ..ops.spellings import Primitive
from ..origins import user_origin
from ..parameter import Parameter
from ..tensor import Tensor

_INSIDES, _ASCEND = "it is part of MindSpore's insides", "it needs Ascend hardware"
_SEVERAL = "it needs several devices"

# Patterns of paths below `mindspore`, with the reason. Everything in these modules is a stand-in.
_MODULES = {
    r"_c_\w+|_extends|_akg|rewrite|ops_generate|train\.\w+_pb2": _INSIDES,
    r"ops\.(_grad\w*|_op_impl|_register_for_op|_utils|_vmap|signature|composite\.multitype_ops)": _INSIDES,
    r"profiler|ops\.op_info_register|device_context\.ascend\.\w+": _ASCEND,
    r"parallel\.\w+": _SEVERAL,
}

# Patterns of names, in any module.
_NAMES = {
    r"(\w+_)?(coo|csr)([_2]\w+)?|(COO|CSR|Row|Sparse)Tensor\w*|[Cc]oalesce|SparseToDense"
    r"|\w*row_tensor\w*|make_sparse_tensor|SparseSlice|sparse_segment_mean": "it needs sparse tensors",
    r"NPU\w+|Cus[A-Z]\w+|\w+RegOp|DataType|(op|custom)_info_register|\w*Thor|thor|Dynamic(RNN|GRUV2)|BasicLSTMCell"
    r"|FlashAttentionScore|(Incre|Prompt)FlashAttention|\w*(flash|infer|fusion)_attention\w*|PagedAttention\w*"
    r"|ReshapeAndCache|ApplyRotaryPosEmb|rotary_position_embedding|moe_\w+|(Env)?Profiler"
    r"|GetNext\w*|set_dump|set_offload_context"
    r"|nsa_\w+|add_(layer|rms)_norm|rotated_iou|tensordump|TensorDump|\w+_stream|MemPool"
    r"|AutoBoost|Boost\w+Cell|LessBN|GradientFreeze|AdaSum\w*|DimReduce|GroupLossScaleManager"
    r"|OnRequestExit|TrainFaultTolerance|FlopsUtilizationCollector|OptTFTWrapper|FusedAdamW": _ASCEND,
    r"Pipeline(Cell|GradReducer)|MicroBatchInterleaved|GradAccumulationCell|Layout|(re)?shard|Send|Receive|NeighborExchange\w*"
    r"|\w+_(distributed|segmented)_checkpoints?|transform_checkpoint\w+|merge_(sliced_parameter|pipeline_strategys)"
    r"|build_searched_strategy|unified_safetensors|rank_list_for_\w+|sync_pipeline_\w+|AutoParallel": _SEVERAL,
    r"CustomOpBuilder|kernel|ms_kernel|_cell_graph_executor|tensor_operator_registry|SymbolTree"
    r"|J|UpdateState|Morph|PyExecute|env_get|environ_\w+|vm_impl_registry|get_vm_impl_fn"
    r"|PrimitiveWith(Infer|Check)|Stream(Ctx)?|Event|DatasetCache|SummaryLandscape": _INSIDES,
}

# What MindSpore's classes have and cellc's lack. It is a list, since a subclass may lack a name of its own.
_MEMBERS = {
    Tensor: """assign_value_cpp const_arg convert_bytes_to_tensor data_ptr data_sync delete_ flush_from_cache
        get_bytes index init init_finished init_flag is_init is_pinned is_shared offload
        offload_file_path pin_memory remove_hook set_ set_cast_dtype set_const_arg set_dtype set_init_flag storage
        symbolic_shape to_ to_coo to_csr to_dlpack untyped_storage""",
    Parameter: """add_pipeline_stage cache_shape is_default_input_init is_in_parallel key load param_info
        parallel_optimizer_comm_recompute requires_aggr""",
    Cell: """cast_inputs cell_init_args cell_type compile_cache compiled get_extra_state get_func_graph_proto
        get_mixed_precision_type get_scope jit_config_dict offload parallel_parameter_merge_net_dict
        parameters_broadcast_dict pipeline_segment register_load_state_dict_post_hook register_load_state_dict_pre_hook
        register_parameter_forward_hook register_saved_tensors_hooks register_state_dict_post_hook
        register_state_dict_pre_hook remove_redundant_parameters run_construct set_extra_state set_mixed_precision_type
        to_empty""",
    Primitive: "add_attr attrs del_attr del_prim_attr get_attr_dict set_const_input_indexes set_const_prim",
}


def _match(patterns: dict[str, str], text: str, tail: str = "") -> str | None:
    return next((reason for pattern, reason in patterns.items() if re.fullmatch(f"(?:{pattern}){tail}", text)), None)


def is_whole_module(path: str) -> bool:
    """Whether a path names a module that holds nothing but stand-ins. So does any lower-case name in one."""
    return _match(_MODULES, path, r"(\.[a-z_][a-z0-9_]*)*") is not None


def _reason(path: str) -> str | None:
    return _match(_MODULES, path, r"(\..+)?") or _match(_NAMES, path.rpartition(".")[2])


def explanation(name: str) -> str:
    """Says that cellc lacks a name. Only MindSpore could tell whether it is a misspelling."""
    reason = _reason(name.partition(".")[2])
    return f"cellc does not provide {name}{f': {reason}' if reason else ''}"


class MissingModuleError(ModuleNotFoundError):
    """Its `name` is unset, since `from package import name` swallows the error for a module of that name."""

    def __init__(self, module: str) -> None:
        super().__init__(explanation(module))
        self.module = module


class StandIn(type):
    """The class of a name that can be imported, subclassed and used in `isinstance`, and raises when it is used."""

    path: str

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _stand_in(f"{cls.path}.{name}", cls.refusal)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        # Scripts make an operator in a constructor whether or not they will run it.
        if re.fullmatch(r"ops\.([a-z_.]+\.)?[A-Z]\w+", cls.path) and not cls.path.endswith("RegOp"):
            return type.__call__(cls)
        cls.refuse()

    def __bool__(cls) -> bool:
        cls.refuse()

    def refuse(cls) -> NoReturn:
        raise UnsupportedError(cls.refusal).at(user_origin())


@cache
def _stand_in(path: str, refusal: str) -> StandIn:
    def refuse(self: Any, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(refusal).at(user_origin())

    members = {"path": path, "refusal": refusal, "__call__": refuse, "__module__": __name__}
    members |= dict.fromkeys(("add_prim_attr", "shard", "recompute"), lambda self, *args, **kwargs: self)
    return StandIn(path.rpartition(".")[2], (), members)


def stand_in(path: str) -> StandIn | None:
    """Returns one for a name of the sort that one CPU never needs."""
    return _stand_in(path, f"{explanation(f'mindspore.{path}')}.") if _reason(path) else None


class _Member:
    """Raises when it is read, unless an object has an attribute of its own with that name."""

    def __init__(self, kind: type, name: str) -> None:
        self.kind, self.name = kind, name

    def __get__(self, instance: Any, owner: type) -> Any:
        raise AttributeError(f"cellc does not provide {self.kind.__name__}.{self.name}", name=self.name, obj=self.kind)


for _kind, _names in _MEMBERS.items():
    for _name in _names.split():
        setattr(_kind, _name, _Member(_kind, _name))
