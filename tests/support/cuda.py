"""Targets for the CUDA tests, and C libraries that are made of Python functions."""

import ctypes
from dataclasses import replace
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest

from cellc.backends.build import build
from cellc.backends.cuda.runtime import cublas
from cellc.backends.cuda.runtime.device import gpu
from cellc.backends.cuda.runtime.driver import Out
from cellc.backends.cuda.target import on_device
from cellc.backends.runtime.state import State
from cellc.frontend.api.compile import trace_whole

only_emulated = pytest.mark.skipif(not gpu(0).emulated, reason="needs the emulator")


def cuda_target(**changes):
    """By default with generated products, whether or not cuBLAS loads."""
    return replace(on_device(gpu(0), False), **{"cublas": False} | changes)


def with_cublas(**changes):
    device, target = gpu(0), cuda_target(cublas=True, **changes)
    if device.emulated and not device.cublas_library:
        device.cublas_library = c_library(CublasModel(device.driver), cublas.SIGNATURES)
    if not device.cublas_library:
        pytest.skip("cuBLAS does not load")
    return target


def on_cuda(function, *inputs, target=None):
    traced, signature = trace_whole(function, inputs)
    program = build(*traced, signature=signature, target=target or cuda_target())
    program.state = State.starting_now(traced.updates)
    return program


def c_library(model, signatures, adapt=lambda name, args: args):
    """Real C functions with these signatures, which call the model's methods and return a status."""

    def c_function(name, parameters):
        def call(*args):
            try:
                given = [arg for arg, kind in zip(args, parameters, strict=True) if not isinstance(kind, Out)]
                result = getattr(model, name)(*adapt(name, given))
            except Exception as error:
                return 2 if isinstance(error, MemoryError) else 1
            for arg, kind in zip(args, parameters, strict=True):
                if isinstance(kind, Out):
                    kind.type.from_address(arg).value = result or 0
            return 0

        types = [ctypes.c_void_p if isinstance(kind, Out) else kind for kind in parameters]
        return ctypes.CFUNCTYPE(ctypes.c_int, *types)(call)

    return SimpleNamespace(**{name: c_function(name, parameters) for name, parameters in signatures.items()})


class CublasModel:
    """cuBLAS as its manual describes it, in column-major order, on the emulator's memory."""

    # For each compute type, those of the factors and of the result that go together.
    TYPES = MappingProxyType({68: {(0, 0), (2, 2), (2, 0), (14, 14), (14, 0)}, 70: {(1, 1)}, 77: {(0, 0)}})

    def __init__(self, emulator):
        self.emulator, self.stream, self.workspace = emulator, None, None

    def cublasCreate_v2(self):
        return 1

    def cublasSetMathMode(self, handle, mode):
        pass

    def cublasSetStream_v2(self, handle, stream):
        self.stream, self.workspace = stream, None

    def cublasSetWorkspace_v2(self, handle, address, size):
        self.workspace = self.emulator.memory(address, size)

    def cublasGemmStridedBatchedEx(self, handle, flip_a, flip_b, m, n, k, alpha, *rest):
        a, b, beta, c, (batch, compute, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
        number = {68: ctypes.c_float, 70: ctypes.c_double, 77: ctypes.c_float}[compute]
        assert a[1] == b[1] and (a[1], c[1]) in self.TYPES[compute]
        assert (number.from_address(alpha).value, number.from_address(beta).value) == (1, 0)
        assert self.workspace is not None

        def view(address, kind, leading, onward, rows, columns, flip=False):
            rows, columns = (columns, rows) if flip else (rows, columns)
            assert leading >= rows
            dtype, strides = np.dtype({0: "f4", 1: "f8", 2: "f2", 14: "bfloat16"}[kind]), np.array([onward, 1, leading])
            reach = strides @ [batch - 1, rows - 1, columns - 1] + 1
            memory = self.emulator.memory(address, reach * dtype.itemsize)
            matrices = np.ndarray((batch, rows, columns), dtype, memory, strides=strides * dtype.itemsize)
            return matrices.swapaxes(1, 2) if flip else matrices

        @np.errstate(all="ignore")
        def multiply():
            factors = view(*a, m, k, flip_a).astype(number), view(*b, k, n, flip_b).astype(number)
            if compute == 77:  # TF32 keeps 10 bits of the fraction
                factors = [((each.view("u4") + 0x1000) & 0xFFFFE000).view("f4") for each in factors]
            view(*c, m, n)[...] = np.matmul(*factors)

        self.emulator.queue(self.stream, multiply)
