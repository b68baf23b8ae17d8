"""Makes a kernel's own NVVM IR run on the host, as a coroutine that waits at each barrier and shuffle.

Only the functions that a GPU would supply are given new bodies, and accesses to memory are checked on their way.
"""

import itertools
import re

import llvmlite.binding as llvm

from ....ir.errors import UnsupportedError
from ...cpu import compiler
from ...cpu.runtime import objects
from ...cpu.target import host
from ...llvm.binding import machine
from ..runtime.binaries import Binary
from . import host_threads as layout

_METADATA = re.compile(r'^(target |!|@"llvm\.used"|@"shared").*\n|, !\w+ !\d+', re.MULTILINE)
_ACCESS = re.compile(
    r'^(?P<head> +(?:%"[^"]*" = )?(?:load|store|atomicrmw|cmpxchg|call \w+ @"nvvm\.atomic).*?)'
    r'(?P<type><(?P<lanes>\d+) x \w+>|\w+) addrspace\(\d\)\* (?P<pointer>%"[^"]*")'
    r"(?!, \w+ addrspace\(\d\)\*\*)"  # that would store the pointer itself
    r"(?P<tail>.*?(?:align (?P<align>\d+))?)$",
    re.MULTILINE,
)
_BYTES = {"i8": 1, "i16": 2, "i32": 4, "i64": 8, "float": 4, "double": 8}
_KNOWN_OUTSIDE = re.compile(r"llvm\.|(sin|cos|erf|pow|fmod|fabs|copysign|floor|ceil|trunc|rint)f?$")


def _field(name: str, owner: str, offset: int) -> str:
    return f"%{name}.of = load ptr, ptr @{owner}\n%{name} = getelementptr i8, ptr %{name}.of, i64 {offset}"


def _reader(name: str, offset: int) -> str:
    body = _field("at", "record", offset) + "\n%value = load i32, ptr %at\nret i32 %value"
    return f"define i32 @{name}() alwaysinline {{\n{body}\n}}"


# `pause` and `leave` are marks. They become a coroutine's instructions once everything is inlined into `thread`.
_GPU = f"""
@launch = global ptr null
@record = global ptr null
declare i8 @pause(ptr)
declare void @leave()
{_reader("nvvm.read.ptx.sreg.tid.x", layout.THREAD)}
{_reader("nvvm.read.ptx.sreg.ctaid.x", layout.BLOCK)}
{_reader("received", layout.RECEIVED)}

define void @wait(i64 %distance) alwaysinline {{
    {_field("far", "record", layout.DISTANCE)}
    store i64 %distance, ptr %far
    {_field("site", "record", layout.SITE)}
    %state = call i8 @pause(ptr %site)
    switch i8 %state, label %paused [i8 0, label %resumed]
paused:
    call void @leave()
    unreachable
resumed:
    ret void
}}

define void @nvvm.barrier0() alwaysinline {{
    call void @wait(i64 0)
    ret void
}}

define {{i32, i1}} @nvvm.shfl.sync.i32(i32 %all, i32 %butterfly, i32 %value, i32 %distance, i32 %last) alwaysinline {{
    {_field("sent", "record", layout.SENT)}
    store i32 %value, ptr %sent
    %wide = zext i32 %distance to i64
    call void @wait(i64 %wide)
    %received = call i32 @received()
    %pair = insertvalue {{i32, i1}} {{i32 0, i1 true}}, i32 %received, 0
    ret {{i32, i1}} %pair
}}

define float @flushed(float %x) alwaysinline {{
    %subnormal = call i1 @llvm.is.fpclass.f32(float %x, i32 144)
    %zero = fmul float %x, 0.0
    %result = select i1 %subnormal, float %zero, float %x
    ret float %result
}}

define float @nvvm.atomic.load.add.f32.p1f32(ptr %at, float %value) alwaysinline {{
    %old = load float, ptr %at
    %a = call float @flushed(float %old)
    %b = call float @flushed(float %value)
    %sum = fadd float %a, %b
    %new = call float @flushed(float %sum)
    store float %new, ptr %at
    ret float %old
}}

define double @nvvm.atomic.load.add.f64.p1f64(ptr %at, double %value) alwaysinline {{
    %old = atomicrmw fadd ptr %at, double %value monotonic
    ret double %old
}}

define ptr @shared_memory() alwaysinline {{
    {_field("at", "launch", layout.RANGES)}
    %memory = load ptr, ptr %at
    ret ptr %memory
}}

define ptr @checked(ptr %address, i64 %access) alwaysinline {{
    {_field("at", "launch", layout.CHECK)}
    %check = load ptr, ptr %at
    %result = call ptr %check(ptr %at.of, ptr %address, i64 %access)
    ret ptr %result
}}
"""


def _entry(symbol: str, parameters: list[str]) -> str:
    """`symbol(launch, record, resumed)` starts or resumes one thread."""
    loads = "".join(
        f"%p{n} = getelementptr i64, ptr %arguments, i64 {n}\n%a{n} = load {kind}, ptr %p{n}\n"
        for n, kind in enumerate(parameters)
    )
    return f"""
    declare void @{Binary.ENTRY}({", ".join(parameters)})

    define ptr @thread(ptr %frame) noinline {{
        %id = call token @llvm.coro.id(i32 {layout.FRAME}, ptr null, ptr null, ptr null)
        %size = call i64 @llvm.coro.size.i64()
        %fits = icmp ule i64 %size, {layout.RECORD_BYTES - layout.FRAME}
        br i1 %fits, label %begin, label %refuse
    refuse:
        {_field("error", "launch", layout.ERROR)}
        store i64 {layout.FRAME_TOO_LARGE}, ptr %error
        ret ptr null
    begin:
        %handle = call ptr @llvm.coro.begin(token %id, ptr %frame)
        {_field("at", "launch", layout.ARGUMENTS)}
        %arguments = load ptr, ptr %at
        {loads}
        call void @{Binary.ENTRY}({", ".join(f"{kind} %a{n}" for n, kind in enumerate(parameters))})
        {_field("site", "record", layout.SITE)}
        store <2 x i64> zeroinitializer, ptr %site, align 8
        br label %out
    out:
        call void @llvm.coro.end(ptr %handle, i1 false, token none)
        ret ptr %handle
    }}

    define i64 @{symbol}(ptr %launch, ptr %record, i64 %resumed) {{
        store ptr %launch, ptr @launch
        store ptr %record, ptr @record
        %frame = getelementptr i8, ptr %record, i64 {layout.FRAME}
        switch i64 %resumed, label %resume [i64 0, label %start]
    start:
        call ptr @thread(ptr %frame)
        ret i64 0
    resume:
        call void @llvm.coro.resume(ptr %frame)
        ret i64 0
    }}
    """


def parameters_of(nvvm_ir: str) -> list[str]:
    (listed,) = re.findall(rf'define void @"{Binary.ENTRY}"\((.*)\)', nvvm_ir)
    return ["ptr" if "*" in each else "i64" for each in listed.split(",")]


def load(nvvm_ir: str) -> int:
    if not host().converts_half and re.search(r"\bhalf\b", nvvm_ir):
        raise UnsupportedError("cannot emulate float16 on a CPU that has no instructions to convert it.")
    compiled = compiler.compile(
        nvvm_ir, host(), lambda symbol: _as_coroutine(_inlined(nvvm_ir, symbol)), as_a_whole=True
    )
    return objects.load(compiled)


def _for_the_host(nvvm_ir: str) -> str:
    serial = itertools.count()

    def check(access: re.Match[str]) -> str:
        size = _BYTES[access["type"].strip("<>").split()[-1]] * int(access["lanes"] or 1)
        name, code = f"%checked.{next(serial)}", size << 8 | int(access["align"] or size)
        call = f"{name} = call ptr @checked(ptr {access['pointer']}, i64 {code})"
        return f"{call}\n{access['head']}ptr {name}{access['tail']}"

    def from_the_launch(use: re.Match[str]) -> str:
        name = f"%shared.{next(serial)}"
        return f"{name} = call ptr @shared_memory()\n" + use[0].replace('@"shared"', name)

    text = _METADATA.sub("", nvvm_ir).replace("llvm.nvvm.", "nvvm.").replace("__nv_", "")  # libdevice becomes libm
    text = re.sub(r'^.*@"shared".*$', from_the_launch, _ACCESS.sub(check, text), flags=re.MULTILINE)
    return re.sub(r" addrspace\(\d\)", "", text) + "\ndeclare ptr @checked(ptr, i64)\ndeclare ptr @shared_memory()\n"


def _inlined(nvvm_ir: str, symbol: str) -> str:
    module = llvm.parse_assembly(_GPU + _entry(symbol, parameters_of(nvvm_ir)))
    module.link_in(llvm.parse_assembly(_for_the_host(nvvm_ir)))
    module.get_function(Binary.ENTRY).add_function_attribute("alwaysinline")
    for each in (*module.functions, *module.global_variables):
        if not each.is_declaration and each.name != symbol:
            each.linkage = "internal"
        elif each.name not in (symbol, "pause", "leave") and not _KNOWN_OUTSIDE.match(each.name):
            raise UnsupportedError(f"cannot emulate a kernel that uses {each.name}.")  # loading it would abort
    manager = llvm.create_new_module_pass_manager()
    manager.add_always_inliner_pass()
    manager.add_global_dead_code_eliminate_pass()
    manager.run(module, llvm.create_pass_builder(machine(host()), llvm.create_pipeline_tuning_options()))
    return str(module)


def _as_coroutine(text: str) -> str:
    sites = itertools.count(1)

    def suspend(pause: re.Match[str]) -> str:
        return f"store i64 {next(sites)}, ptr {pause[2]}\n{pause[1]} = call i8 @llvm.coro.suspend(token none, i1 false)"

    text = re.sub(r"(\S+) = call i8 @pause\(ptr (\S+)\).*", suspend, text)
    text = re.sub(r"call void @leave\(\).*\n\s*unreachable", "br label %out", text)
    return re.sub(r"(@thread\(ptr %frame\) #\d+) \{", r"\1 presplitcoroutine {", text)
