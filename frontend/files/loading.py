"""Opens a MINDIR or an ONNX model as a Program."""

import importlib.util
import os

from ...backends.program import Program
from ...backends.targets import find_target
from ...ir.errors import UnsupportedError
from ..origins import blaming
from .networks import Network, NetworkProgram


def load(path: str | os.PathLike[str], target: str | None, device_id: int) -> Program:
    with blaming("load"):
        return NetworkProgram(_network(path), find_target(target or "cpu", None, device_id))


def _network(path: str | os.PathLike[str]) -> Network:
    if os.fspath(path).lower().endswith(".mindir"):
        from .mindir.reader import MindirNetwork

        return MindirNetwork(path)
    if not importlib.util.find_spec("onnx"):
        raise UnsupportedError(
            f"needs the onnx package to read {os.fspath(path)}.", 'Install cellc with its extra "onnx".'
        )
    from .onnx.reader import OnnxNetwork

    return OnnxNetwork(path)
