"""Calls an object file from a C program, which may run under qemu or valgrind."""

import math
import platform
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from cellc.backends.build import build
from cellc.backends.bundle import Bundle
from cellc.backends.cpu.standalone.records import STATUSES
from cellc.backends.cpu.target import for_arch
from cellc.backends.object_files import object_target
from cellc.frontend.api.compile import trace_whole
from cellc.ir.types import symbol_places

NEW, RUN, RESET, SEED = range(4)
ARM_COMPILER = "aarch64-linux-gnu-gcc"
HAS_ARM = platform.machine() == "x86_64" and all(map(shutil.which, (ARM_COMPILER, "qemu-aarch64")))
VALGRIND = ["valgrind", "-q", "--error-exitcode=9", "--leak-check=full", "--show-leak-kinds=all"]
VALGRIND += ["--errors-for-leak-kinds=all"]


def qemu(cpu):
    return ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", cpu]


def for_c(function, *inputs, arch=None, weights=None):
    """As `cellc compile -o model.o` does, which spares `save` a second compile."""
    traced, signature = trace_whole(function, inputs)
    return build(*traced, signature=signature, target=object_target(for_arch(arch)), weights=weights)


class CallError(Exception):
    """Its text is the status's name, and then the message."""


def link(folder, compiled):
    """Saves a Program or a Bundle, links it by the header's own command, and returns the executable's path."""
    compiled.save(folder / "model.o")
    header = (folder / "model.h").read_text()
    entries = ",".join(f"(void(*)(void)){name}" for name in re.findall(r"(?m)^int (\w+_run)\(", header))
    libraries = re.search(r"Link: .* model\.o (.*)", header)[1].split()
    compiler = ARM_COMPILER if "CPU:   aarch64" in header and platform.machine() != "aarch64" else "cc"
    command = [compiler, Path(__file__).with_name("driver.c"), "model.o", "-I.", f"-DENTRIES={entries}", "-o", "driver"]
    subprocess.run([*command, "-Wl,--fatal-warnings", *libraries], cwd=folder, check=True)
    return folder / "driver"


@contextmanager
def started(driver, compiled, under=()):
    """Gives a function from a number of threads to a Context. The program must end well."""
    with subprocess.Popen([*under, driver], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        numbers = iter(range(16))
        yield lambda threads=1: Context(process, compiled, next(numbers), threads)
        process.stdin.close()
        assert process.wait() == 0


class Context:
    def __init__(self, process, compiled, number, threads):
        self.process, self.number = process, number
        self.entries = dict(compiled) if isinstance(compiled, Bundle) else {"main": compiled}
        self._ask(NEW, threads)

    def reset(self):
        self._ask(RESET)

    def seed(self, seed):
        self._ask(SEED, seed)

    def run(self, name, *arrays, sizes=None):
        """Returns the results as a list. As with a Program, the arrays may be written to."""
        program = self.entries[name]
        sizes = sizes or [*_sizes(list(program.inputs.values()), arrays)]
        self._send(
            RUN, self.number, list(self.entries).index(name), len(sizes), len(arrays), len(program.outputs), *sizes
        )
        for array in arrays:
            self._send(array.nbytes)
            self.process.stdin.write(array.tobytes())
        self._send(*(type.rank for type in program.outputs))
        self.process.stdin.flush()
        for array in arrays:
            if (content := self._receive()) != array.tobytes():
                array[...] = np.frombuffer(content, array.dtype).reshape(array.shape)
        found = [(np.frombuffer(self._receive(), np.int64), self._receive(), type.dtype) for type in program.outputs]
        self._finish()
        return [np.frombuffer(data, dtype, math.prod(shape)).reshape(shape) for shape, data, dtype in found]

    def _ask(self, request, *words):
        self._send(request, self.number, *words)
        self.process.stdin.flush()
        self._finish()

    def _finish(self):
        status, message = int.from_bytes(self._receive(), "little"), self._receive().decode()
        if status:
            raise CallError(f"{list(STATUSES)[status]}: {message}")
        assert not message

    def _send(self, *words):
        self.process.stdin.write(np.array(words, np.int64).tobytes())

    def _receive(self):
        size = self.process.stdout.read(8)
        assert size, f"The C program has ended with the status {self.process.wait()}."
        return self.process.stdout.read(int.from_bytes(size, "little"))


def _sizes(types, arrays):
    return (arrays[number].shape[axis] for number, axis in sorted(symbol_places(types).values()))
