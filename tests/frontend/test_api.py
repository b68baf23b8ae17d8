"""MindSpore's module paths, and what is said of the names that cellc lacks."""

import copy
import importlib
import inspect
import pickle
import subprocess
import sys

import pytest

import mindspore as ms
from cellc.frontend.api.modules import module, names
from cellc.frontend.api.paths import PATHS
from cellc.ir.errors import UnsupportedError
from mindspore import Tensor, nn, ops


@pytest.mark.parametrize(
    ("path", "name", "expected"),
    [
        ("nn.layer.activation", "ReLU", nn.ReLU),
        ("nn.optim.momentum", "Momentum", nn.Momentum),
        ("nn.wrap.cell_wrapper", "WithLossCell", nn.WithLossCell),
        ("nn.cell", "Cell", nn.Cell),
        ("ops.operations._inner_ops", "Add", ops.Add),
        ("ops.function.math_func", "sin", ops.sin),
        ("common.seed", "set_seed", ms.set_seed),
        ("train.serialization", "load_checkpoint", ms.load_checkpoint),
        ("train.callback._callback", "Callback", ms.Callback),
        ("dtype", "float32", ms.float32),
    ],
)
def test_a_file_of_a_package_has_the_packages_names(path, name, expected):
    assert getattr(importlib.import_module(f"mindspore.{path}"), name) is expected


def test_importing_a_file_leaves_the_function_of_its_name():
    from mindspore.common.mutable import mutable

    assert ms.common.mutable is mutable is ms.mutable


def test_every_listed_module_loads():
    for path in PATHS:
        assert all(hasattr(module(path), name) for name in names(module(path)))


def test_importing_the_compiler_loads_neither_training_nor_data():
    code = "import sys, mindspore.nn; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"cellc.frontend.train", "cellc.frontend.dataset", "cv2", "PIL"} & set(loaded)


def test_whatever_is_missing_says_that_cellc_lacks_it():
    with pytest.raises(AttributeError, match=r"^cellc does not provide mindspore.ops.Betainc$"):
        _ = ops.Betainc
    with pytest.raises(ImportError, match=r"cellc does not provide mindspore.ops.matrix_exp"):
        from mindspore.ops import matrix_exp  # noqa: F401
    with pytest.raises(ModuleNotFoundError, match=r"cellc does not provide mindspore.safeguard"):
        import mindspore.safeguard  # noqa: F401
    with pytest.raises(UnsupportedError, match=r"cellc does not provide mindspore.train.obfuscate\n.*test_api"):
        ms.train.obfuscate()
    with pytest.raises(AttributeError, match=r"cellc does not provide Tensor.pin_memory"):
        _ = Tensor(1).pin_memory
    with pytest.raises(AttributeError, match=r"cellc does not provide Cell.to_empty"):
        nn.ReLU().to_empty()


def test_what_one_cpu_never_needs_is_imported_and_raises_when_used():
    from mindspore import CSRTensor
    from mindspore._c_expression import MSContext
    from mindspore.ops import DataType

    assert not isinstance(Tensor(1), CSRTensor)
    status = ops.NPUAllocFloatStatus().add_prim_attr("side_effect", True)
    for use, reason in [(CSRTensor, "sparse"), (status, "Ascend"), (MSContext, "insides"), (DataType.F16, "Ascend")]:
        with pytest.raises(UnsupportedError, match=f"cellc does not provide .*{reason}"):
            use()


def test_a_librarys_checks_of_its_arguments():
    from mindspore import _checkparam as validator

    assert validator.check_float_range(1.0, 0.0, 1.0, validator.INC_RIGHT, "beta") == 1
    with pytest.raises(ValueError, match=r"Adam needs beta to be in \(0.0, 1.0\), but got 1.0"):
        validator.Validator.check_float_range(1.0, 0.0, 1.0, validator.Rel.INC_NEITHER, "beta", "Adam")
    with pytest.raises(TypeError, match="size of the type int, but got bool"):
        validator.check_positive_int(True, "size")


def test_questions_about_the_machine_and_dtypes():
    assert ms.hal.is_available("CPU") and not ms.device_context.ascend.is_available()
    assert isinstance(ms.float16, ms.dtype.Float) and not isinstance(ms.int8, ms.dtype.Float)
    assert isinstance(ops.typeof(Tensor(1)), ms.dtype.TensorType) and ops.typeof(1) is ms.int64
    assert ms.dtype_to_pytype(ms.bfloat16) is float


def test_inner_classes_that_libraries_test_against():
    from mindspore._c_expression import Tensor, typing

    assert isinstance(ms.Tensor(1.0), Tensor)
    assert [isinstance(ms.float16, kind) for kind in (typing.Number, typing.Float, typing.Int)] == [True, True, False]
    with pytest.raises(AttributeError, match=r"cellc does not provide Dataset\.to_json"):
        ms.dataset.NumpySlicesDataset([1]).to_json()


@pytest.mark.parametrize("function", [ops.tanh, ops.concat, ms.mint.sum, ms.numpy.mean])
def test_operators_pass_for_functions(function):
    assert inspect.isfunction(function)
    assert not inspect.iscoroutinefunction(function)
    assert pickle.loads(pickle.dumps(function)) is copy.copy(function) is function


def test_a_librarys_initializer_does_not_take_over_a_name():
    from mindspore.common.initializer import One, _register, initializer

    _register()(type("Zero", (One,), {}))
    assert initializer("zero", [1]).tolist() == [0]
