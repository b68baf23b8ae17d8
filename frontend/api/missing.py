"""What cellc lacks of MindSpore: the error that says so, and stand-ins for the names that scripts import in passing."""

import re
from functools import cache
from typing import Any, NoReturn

from ...ir.errors import UnsupportedError
from ..origins import user_origin
from ..tensor import Tensor

_INSIDES, _ASCEND = "it is part of MindSpore's insides", "it needs Ascend hardware"
_SEVERAL = "it needs several devices"

# Patterns of paths below `mindspore`, with the reason. Everything in these modules is a stand-in.
_MODULES = {
    r"_c_\w+|_extends|_akg|rewrite|ops_generate|train\.\w+_pb2": _INSIDES,
    r"ops\.(_grad\w*|_op_impl|_register_for_op|_utils|_vmap|signature|composite\.multitype_ops)": _INSIDES,
    r"boost|profiler|ops\.op_info_register|device_context\.ascend\.\w+": _ASCEND,
    r"parallel\.\w+": _SEVERAL,
}

# Patterns of names, in any module.
_NAMES = {
    r"(\w+_)?(coo|csr)([_2]\w+)?|(COO|CSR|Row|Sparse)Tensor\w*|[Cc]oalesce|SparseToDense": "it needs sparse tensors",
    r"NPU\w+|Cus[A-Z]\w+|\w+RegOp|DataType|(op|custom)_info_register|\w*Thor|thor|Dynamic(RNN|GRUV2)|BasicLSTMCell"
    r"|FlashAttentionScore|(Incre|Prompt)FlashAttention|\w*(flash|infer|fusion)_attention\w*|PagedAttention\w*"
    r"|ReshapeAndCache|ApplyRotaryPosEmb|rotary_position_embedding|moe_\w+|(Env)?Profiler|GetNext\w*|set_dump": _ASCEND,
    r"Pipeline(Cell|GradReducer)|MicroBatchInterleaved|Layout|(re)?shard|Send|Receive|NeighborExchange\w*"
    r"|\w+_(distributed|segmented)_checkpoints?|transform_checkpoint\w+|merge_(sliced_parameter|pipeline_strategys)"
    r"|build_searched_strategy|unified_safetensors|rank_list_for_\w+": _SEVERAL,
    r"Custom(OpBuilder)?|kernel|ms_kernel|_cell_graph_executor|tensor_operator_registry|SymbolTree": _INSIDES,
}

# MindSpore's Tensor has these. They are listed because a `__getattr__` would slow down all of a Tensor's attributes.
_TENSOR_MEMBERS = """data_ptr eigvals is_meta is_pinned is_shared offload pin_memory set_ set_dtype storage to_ to_coo
    to_csr untyped_storage"""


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
        type(self).refuse()

    members = {"path": path, "refusal": refusal, "__call__": refuse, "__module__": __name__}
    members |= dict.fromkeys(("add_prim_attr", "shard", "recompute"), lambda self, *args, **kwargs: self)
    return StandIn(path.rpartition(".")[2], (), members)


def stand_in(path: str) -> StandIn | None:
    """Returns one for a name of the sort that one CPU never needs."""
    return _stand_in(path, f"{explanation(f'mindspore.{path}')}.") if _reason(path) else None


class _Member:
    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, tensor: Tensor | None, owner: type) -> Any:
        raise AttributeError(explanation(f"mindspore.Tensor.{self.name}"), name=self.name, obj=owner)


for _name in _TENSOR_MEMBERS.split():
    setattr(Tensor, _name, _Member(_name))
