"""Runs ONNX's own tests of its operators through `nn.GraphCell`, in a worker."""

import tempfile
import traceback
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_dtypes import finfo
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case import node

from ...frontend import context
from ...frontend.files.onnx.stored import DTYPES
from ...frontend.nn.imported import GraphCell
from ...frontend.tensor import Tensor
from ...ir.types import BF16, FLOATS
from ...loading import load
from .results import SKIPPED, Result, of_error
from .worker import Job, Journal, Setup

CASES_IN_A_JOB = 64


class Case(NamedTuple):
    id: str
    model: bytes
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    rtol: float
    atol: float


@dataclass(frozen=True, eq=False)
class OnnxJob:
    cases: list[Case]

    @staticmethod
    def all(keyword: str) -> list[Job]:
        """The tests on tensors of cellc's dtypes, without those that repeat another with its function written out."""
        with warnings.catch_warnings(action="ignore"):  # some compute their infinities with NumPy
            found = node.collect_testcases(None)  # pyright: ignore[reportArgumentType]
        cases = [_case(each) for each in found if "_expanded" not in each.name and _is_plain(each.model)]
        cases = [each for each in cases if keyword.lower() in each.id.lower()]
        return [OnnxJob(cases[start : start + CASES_IN_A_JOB]) for start in range(0, len(cases), CASES_IN_A_JOB)]

    def test_ids(self) -> list[str]:
        return [each.id for each in self.cases]

    def run(self, setup: Setup, done: Collection[str], journal: Journal) -> None:
        mode = context.PYNATIVE_MODE if setup.mode == "pynative" else context.GRAPH_MODE
        context.set_context(mode=mode, device_target="GPU" if setup.target in ("cuda", "emulate") else "CPU")
        with tempfile.TemporaryDirectory() as folder:
            for case in self.cases:
                if case.id not in done:
                    journal.start(case.id)
                    journal.finish(_run(case, Path(folder) / "model.onnx"))


def _is_plain(model: Any) -> bool:
    return all(each.type.tensor_type.elem_type in DTYPES for each in (*model.graph.input, *model.graph.output))


def _case(test: Any) -> Case:
    inputs, outputs = (
        [numpy_helper.to_array(each) if isinstance(each, TensorProto) else np.asarray(each) for each in arrays]
        for arrays in test.data_sets[0]
    )
    id = f"{test.model.graph.node[-1].op_type}::{test.name}"
    return Case(id, test.model.SerializeToString(), inputs, outputs, test.rtol, test.atol)


def _run(case: Case, path: Path) -> Result:
    path.write_bytes(case.model)
    try:
        cell = GraphCell(load(path))  # pyright: ignore[reportArgumentType]
        results = cell(*(Tensor.from_numpy(each.copy()) for each in case.inputs))
        pairs = zip(results if isinstance(results, tuple) else [results], case.outputs, strict=True)
        arrays = [(result.asnumpy(), expected) for result, expected in pairs]
        for result, expected in arrays:
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape), f"{result!r} is not {expected!r}"
        try:
            for result, expected in arrays:
                _compare(result, expected, case)
        except AssertionError:
            if cell.network.main.draws:  # pyright: ignore[reportAttributeAccessIssue]
                return Result(case.id, SKIPPED, "it expects the numbers of NumPy's random generator")
            raise
    except Exception as error:
        return of_error(case.id, error, traceback.format_exc())
    return Result(case.id)


def _compare(result: np.ndarray, expected: np.ndarray, case: Case) -> None:
    """An absolute tolerance is at least one rounding of the largest element, which the expected values have too."""
    if expected.dtype not in FLOATS:
        return np.testing.assert_array_equal(result, expected)
    rtol, step = max(case.rtol, 2**-6 if expected.dtype == BF16 else 0), float(finfo(expected.dtype).eps) / 2
    result, expected = result.astype(np.float64), expected.astype(np.float64)
    rounding = step * np.abs(expected).max(initial=0, where=np.isfinite(expected))
    np.testing.assert_allclose(result, expected, rtol, max(case.atol, rounding) if case.atol else 0)
