"""`save_checkpoint`, `load_checkpoint` and `load_param_into_net`.

The random state goes with an optimizer's step counter: a checkpoint that has one holds the state too, and loading that
counter into an optimizer resumes it. Weights alone, as for inference, leave the process's random numbers as they are.
"""

import json
import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from ...backends.formats.atomic import replacing
from ...backends.runtime import random
from ...ir.errors import ArgumentError, ArgumentTypeError, MismatchError
from ...ir.types import BF16
from ..cell import Cell
from ..logs import log
from ..ops.arguments import one_of, only_default
from ..origins import blaming
from ..parameter import Parameter, checkpoint_loads
from ..tensor import Tensor, converted, untracked
from .names import is_optimizer, match_parameters

FORMATS = ("ckpt", "safetensors")
RANDOM_STATE = "cellc.random_state"  # JSON, as bytes in a tensor, which MindSpore reads from either format
_MOST_LISTED = 20


def _codec(path: str, format: str) -> Any:
    """A file's own suffix outweighs the argument. A codec's `read` also tells whether it found a checksum."""
    suffix, format = path.rpartition(".")[2].lower(), one_of(format, FORMATS, "format")
    if (suffix if suffix in FORMATS else format) == "ckpt":
        from . import ckpt_format as codec  # each needs a library that is slow to import
    else:
        from . import safetensors_format as codec
    return codec


def _array(value: Any) -> np.ndarray:
    """Contiguous, since safetensors writes an array's memory as it lies. A Parameter's is not copied."""
    tensor = value.snapshot() if isinstance(value, Parameter) else value if isinstance(value, Tensor) else Tensor(value)
    return np.asarray(tensor._values(), order="C")


def save_checkpoint(
    save_obj: Any,
    ckpt_file_name: str | os.PathLike[str],
    integrated_save: bool = True,
    async_save: Any = False,
    append_dict: Mapping[str, Any] | None = None,
    enc_key: bytes | None = None,
    enc_mode: str = "AES-GCM",
    choice_func: Callable[[str], bool] | None = None,
    crc_check: bool = False,
    format: str = "ckpt",
) -> None:
    """Save a Cell, a dict, or a list of Parameters or of {"name": ..., "data": ...}. A missing suffix is added."""
    with blaming("save_checkpoint"):
        only_default(enc_key=(enc_key, None))
        path = os.fspath(ckpt_file_name)
        codec = _codec(path, format)
        if not path.lower().endswith(tuple(f".{each}" for each in FORMATS)):
            path += f".{format.lower()}"
        chosen = [(name, value) for name, value in _named(save_obj) if not choice_func or choice_func(name)]
        entries: dict[str, np.ndarray | str] = {}
        for name, value in [*chosen, *(append_dict or {}).items()]:
            if not isinstance(name, str) or not isinstance(value, Tensor | int | float | str):
                raise ArgumentTypeError(f"saves Tensors, numbers and strings by name, but got {name!r}: {value!r}.")
            if name in entries:
                raise ArgumentError(f"got two values with the name {name!r}.", "Give each Parameter a name of its own.")
            entries[name] = value if isinstance(value, str) else _array(value)
        if any(name.endswith("global_step") for name, _ in chosen):
            entries[RANDOM_STATE] = _random_state()
        with replacing(path, private=True) as partial:
            codec.write(partial, entries, crc_check)


def _random_state() -> np.ndarray:
    return np.frombuffer(json.dumps(random.get_state()).encode(), np.uint8)


def update_random_state(path: str) -> None:
    """Gives a checkpoint that holds a random state the present one."""
    codec = _codec(path, FORMATS[0])
    entries, has_checksum = codec.read(path)
    if RANDOM_STATE in entries:
        with replacing(path) as partial:
            codec.write(partial, entries | {RANDOM_STATE: _random_state()}, has_checksum)


def _named(source: Any) -> list[tuple[str, Any]]:
    if isinstance(source, Cell):
        source = list(source.get_parameters())
    if isinstance(source, Mapping):
        return list(source.items())
    if not isinstance(source, list | tuple) or not all(map(_is_record, source)):
        wanted = "a Cell, a dict, or a list of Parameters or of dicts with a 'name' and 'data'"
        raise ArgumentTypeError(f"needs {wanted}, but got {type(source).__name__}.")
    return [(each.name, each) if isinstance(each, Parameter) else (each["name"], each["data"]) for each in source]


def _is_record(item: Any) -> bool:
    return isinstance(item, Parameter) or (isinstance(item, Mapping) and {"name", "data"} <= item.keys())


def load_checkpoint(
    ckpt_file_name: str | os.PathLike[str],
    net: Cell | None = None,
    strict_load: bool = False,
    filter_prefix: Any = None,
    dec_key: bytes | None = None,
    dec_mode: str = "AES-GCM",
    specify_prefix: Any = None,
    choice_func: Callable[[str], bool] | None = None,
    crc_check: bool = False,
    remove_redundancy: bool = False,
    format: str = "ckpt",
) -> dict[str, Any]:
    """Parameters and strings by name. Given a `net`, also loads them into it."""
    with blaming("load_checkpoint"):
        only_default(dec_key=(dec_key, None), remove_redundancy=(remove_redundancy, False))
        if not os.path.isfile(path := os.fspath(ckpt_file_name)):
            raise ArgumentError(f"cannot find the file {path}.")
        dropped, kept = _prefixes(filter_prefix or ()), _prefixes(specify_prefix or "")
        entries, has_checksum = _codec(path, format).read(path)
        if crc_check and not has_checksum:
            warnings.warn(f"{path} has no checksum to check.", stacklevel=2)
        state = entries.pop(RANDOM_STATE, None)
        names = [name for name in entries if name.startswith(kept) and not name.startswith(dropped)]
        if not (names := list(filter(choice_func, names)) if choice_func else names):
            raise ArgumentError(f"chose none of the {len(entries)} entries of {path}.")
        loaded = {name: _as_parameter(name, entries.pop(name), state) for name in names}
        if net is not None:
            load_param_into_net(net, loaded, strict_load)
        checkpoint_loads.count += 1
        return loaded


def _prefixes(given: Any) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _as_parameter(name: str, value: np.ndarray | str, random_state: Any) -> Parameter | str:
    if isinstance(value, str):
        return value
    parameter = Parameter(untracked(value), name)
    if name.endswith("global_step"):  # here it survives a dict that is filtered or renamed, and adds no key to it
        vars(parameter)["_random_state"] = random_state
    return parameter


def load_param_into_net(
    net: Cell, parameter_dict: Mapping[str, Any], strict_load: bool = False, remove_redundancy: bool = False
) -> tuple[list[str], list[str]]:
    """Returns the names of the Parameters that got no value, and of the values that went unused.

    Unless `strict_load`, names may have a prefix in the dict, and floats another width. A misfit changes nothing.
    """
    with blaming("load_param_into_net"):
        only_default(remove_redundancy=(remove_redundancy, False))
        if not isinstance(net, Cell) or not isinstance(parameter_dict, Mapping):
            raise ArgumentTypeError(
                f"needs a Cell and a dict, not {type(net).__name__} and {type(parameter_dict).__name__}."
            )
        for name, value in parameter_dict.items():
            if not isinstance(name, str) or not isinstance(value, Tensor | str):
                raise ArgumentTypeError(f"needs Parameters by name, but got {name!r}: {type(value).__name__}.")
        parameters = list(net.get_parameters())
        values = {name: value for name, value in parameter_dict.items() if isinstance(value, Tensor)}
        keys = match_parameters(net, list(values), strict_load)
        new = {each: fitted(values[key], each, each.name, strict_load) for each, key in keys.items()}
        counters = [vars(cell)["global_step"] for _, cell in net.cells_and_names() if is_optimizer(cell)]
        with _resuming([values[keys[each]] for each in counters if each in keys]):
            for parameter, value in new.items():
                parameter.set_data(value)
        if unset := [each.name for each in parameters if each not in keys]:
            listed = ", ".join(unset[:_MOST_LISTED]) + (", ..." if len(unset) > _MOST_LISTED else "")
            log.warning("The checkpoint has no value for %d of %d Parameters: %s", len(unset), len(parameters), listed)
        checkpoint_loads.count += 1
        used = set(keys.values())
        return unset, [key for key in parameter_dict if key not in used]


def _resuming(counters: list[Tensor]) -> AbstractContextManager[None]:
    for counter in counters:
        if (stored := getattr(counter, "_random_state", None)) is not None:
            try:
                return random.restoring(json.loads(np.asarray(stored).tobytes()))
            except (ValueError, RecursionError):
                raise ArgumentError(f"cannot restore the random state: {RANDOM_STATE} is not JSON.") from None
    return nullcontext()


def fitted(value: Tensor, like: Tensor, name: str, strict: bool) -> Tensor:
    dtypes = value.dtype.numpy, like.dtype.numpy
    convertible = not strict and len({"f" if dtype == BF16 else dtype.kind for dtype in dtypes}) == 1
    if value.shape != like.shape or not (dtypes[0] == dtypes[1] or convertible):
        raise MismatchError(f"cannot put {value.ir_type} into {name}, which is {like.ir_type}.")
    return converted(value, dtypes[1])
