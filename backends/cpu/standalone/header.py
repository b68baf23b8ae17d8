"""Writes the header that goes with an object file."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

from ....ir.sizes import is_measured, may_be_zero, symbols_in
from ....ir.types import BF16, BOOL, C64, C128, F16, F32, F64, DType
from ...runtime.executable import Executable
from ..target import Target
from .features import required
from .interface import Interface, StructField
from .records import MOST_THREADS, STATUSES, TensorRecord

BANNER = "/* Written by cellc, together with an object file. Do not edit it."

_TYPES = {BOOL: "bool", F16: "uint16_t", BF16: "uint16_t", F32: "float", F64: "double", C64: "float", C128: "double"}
_NOTES = {F16: "the bits of IEEE half floats", BF16: "the upper halves of floats"}
_NOTES |= dict.fromkeys((C64, C128), "pairs of a real and an imaginary part")

_TEMPLATE = """\
{banner}
 *
 * Link:  cc main.c {file} {libraries}
 * CPU:   {cpu}
 *
 * Arrays are dense and row-major. The functions that return an int return CELLC_OK, or else another code; then
 * they have changed no state and no input, and {prefix}_message says why.
 */
#ifndef CELLC_{prefix}_INCLUDED
#define CELLC_{prefix}_INCLUDED

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

#ifndef CELLC_STATUS_CODES
#define CELLC_STATUS_CODES
enum {{
{statuses}
}};
#endif

/* Threads, working memory and a copy of the model's state. It serves one call at a time, from any thread.
 * Contexts share only the weights, so several may run at once. */
typedef struct {prefix}_context {prefix}_context;

/* A call will use that many threads, its caller's included: up to {most}, or 0 for one on each allowed CPU.
 * Free the context even if this fails. Such a one has a message, and refuses to run. */
int {prefix}_new_context(int threads, {prefix}_context **context);

/* Ends its threads. It takes NULL too. */
void {prefix}_free_context({prefix}_context *context);

/* Why the context's last call failed, or "". It holds until the next call. */
const char *{prefix}_message(const {prefix}_context *context);

/* Gives the state its first values again. Random streams go on. */
int {prefix}_reset({prefix}_context *context);

/* Starts the random streams again, as cellc.set_seed does. A new context has a seed from the system. */
int {prefix}_seed({prefix}_context *context, uint32_t seed);

/* For each result, either set `data` to a buffer and `capacity` to its size in bytes, or leave `data` NULL: then the
 * call allocates it and sets both, and you pass it to free(). The call sets `shape`.
 * What a call writes to must not overlap any other of its arrays. */
{entries}
#ifdef __cplusplus
}}
#endif

#endif
"""


def header_text(
    file: str, prefix: str, target: Target, libraries: str, entries: Sequence[tuple[Interface, Executable[Any]]]
) -> str:
    statuses = (
        f"    CELLC_{name} = {number}{',' if number + 1 < len(STATUSES) else ''}" + (f" /* {note} */" if note else "")
        for number, (name, note) in enumerate(STATUSES.items())
    )
    features = " ".join(required(target))
    cpu = target.triple.partition("-")[0] + (f" with {features}" if features else "")
    return _TEMPLATE.format(
        banner=BANNER,
        file=_as_comment(file),
        libraries=libraries,
        cpu="\n *        ".join(textwrap.wrap(cpu, 100)),
        prefix=prefix,
        statuses="\n".join(statuses),
        most=MOST_THREADS,
        entries="".join(_entry(prefix, *each) for each in entries),
    )


def _entry(prefix: str, interface: Interface, executable: Executable[Any]) -> str:
    own = interface.prefix
    inputs = [_size(name, identifier) for name, identifier in interface.sizes.items()]
    inputs += map(_input, interface.inputs)
    lines = ["", *_struct(f"{own}_inputs", inputs), *_struct(f"{own}_results", list(map(_result, interface.results)))]
    needs = (condition for condition, _ in executable.needs if not any(map(is_measured, symbols_in(condition))))
    if conditions := list(dict.fromkeys(map(shown, needs))):
        lines += ["/* It needs:", *(f" *   {_as_comment(each)}" for each in conditions), " */"]
    lines.append(f"int {own}_run({prefix}_context *context, const {own}_inputs *inputs, {own}_results *results);")
    return "\n".join([*lines, ""])


def _struct(name: str, members: Sequence[str]) -> list[str]:
    members = members or ["char unused; /* C has no empty structs */"]
    return [f"typedef struct {name} {{", *(f"    {each}" for each in members), f"}} {name};", ""]


def _size(name: str, identifier: str) -> str:
    return f"int64_t {identifier}; /* {_as_comment(shown(name))}: {0 if may_be_zero(name) else 1} or more */"


def _input(field: StructField) -> str:
    if field.kind == TensorRecord.WRITTEN:
        return f"{_c_type(field.type.dtype)} *{field.identifier}; {_comment(field, 'the call writes into it')}"
    return f"const {_c_type(field.type.dtype)} *{field.identifier}; {_comment(field)}"


def _result(field: StructField) -> str:
    shape = f" int64_t shape[{field.type.rank}];" if field.type.rank else ""
    notes = ["its size depends on the data, so `data` must be NULL"] if field.kind == TensorRecord.MEASURED else []
    members = f"{_c_type(field.type.dtype)} *data; int64_t capacity;{shape}"
    return f"struct {{ {members} }} {field.identifier}; {_comment(field, *notes)}"


def _comment(field: StructField, *notes: str) -> str:
    name = "" if field.name == field.identifier else f"{field.name}: "
    type = _as_comment(name + shown(field.type))
    return f"/* {'; '.join(filter(None, [type, _NOTES.get(field.type.dtype), *notes]))} */"


def _c_type(dtype: DType) -> str:
    return _TYPES.get(dtype) or f"{dtype.name}_t"


def shown(value: object) -> str:
    """Without the mark of a symbol that may be 0, which users do not write."""
    return str(value).replace("?", "")


def _as_comment(text: str) -> str:
    """In printable ASCII, with nothing that ends or starts a comment, joins lines or forms a trigraph."""
    return re.sub(r"[^ -~]|[\\?]|(?<=\*)/|(?<=/)\*", lambda found: f"<U+{ord(found[0]):04X}>", text)
