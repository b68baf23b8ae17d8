"""Joins ELF object files and plain data into one relocatable file, as `ld -r` would.

No relocation is applied, so nothing here depends on the CPU: sections are appended to each other, and the symbols and
relocations move with them.
"""

import struct
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATION = struct.Struct("<QIIq")  # where, its type, its symbol, and the addend

PROGBITS, SYMTAB, STRTAB, RELA, NOBITS = 1, 2, 3, 4, 8
WRITE, ALLOC, EXECUTE, INFO_LINK, X86_LARGE = 1, 2, 4, 0x40, 0x10000000
LOCAL, GLOBAL = 0, 1
NO_TYPE, OBJECT, FUNCTION, SECTION, FILE = range(5)
X86_64, AARCH64 = 62, 183
_ABSOLUTE = {X86_64: 1, AARCH64: 257}  # the type of relocation that gives a 64-bit address


class Address(NamedTuple):
    symbol: str
    offset: int = 0


class _Header(NamedTuple):
    """Of a section."""

    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


@dataclass(eq=False)
class _Symbol:
    name: str
    section: "_Section | None" = None  # None while it is undefined
    value: int = 0
    size: int = 0
    type: int = NO_TYPE


@dataclass(eq=False)
class _Section:
    type: int
    flags: int
    alignment: int = 1
    size: int = 0
    pieces: list[Any] = field(default_factory=list)  # buffers, which are never copied
    relocations: list[tuple[int, int, _Symbol, int]] = field(default_factory=list)

    def append(self, content: Any, alignment: int = 1) -> int:
        """Returns where it starts."""
        start = self.size + -self.size % max(alignment, 1)
        self.pieces += [bytes(start - self.size), content]
        self.size, self.alignment = start + len(content), max(self.alignment, alignment)
        return start

    def add_name(self, name: str) -> int:
        return self.append(name.encode() + b"\0")


class ObjectFile:
    def __init__(self, machine: int) -> None:
        self._machine, self._named, self._unnamed = machine, dict[str, _Symbol](), list[_Symbol]()
        self._sections = {".note.GNU-stack": _Section(PROGBITS, 0)}  # without it, a linker makes the stack executable

    def add_object(self, code: bytes) -> None:
        *_, table, _, _, _, _, _, count, names = _HEADER.unpack_from(code)
        headers = [_Header(*_SECTION.unpack_from(code, table + _SECTION.size * number)) for number in range(count)]

        def content(header: _Header) -> bytes:
            return bytes(header.size) if header.type == NOBITS else code[header.offset : header.offset + header.size]

        def string(section: int, offset: int) -> str:
            start = headers[section].offset + offset
            return code[start : code.index(0, start)].decode()

        homes: dict[int, tuple[_Section, int]] = {}
        for number, header in enumerate(headers):
            if header.flags & ALLOC:
                name = string(names, header.name)
                name = ".rodata" if name.startswith(".rodata") else name
                section = self._section(name, header.flags & (WRITE | ALLOC | EXECUTE))
                # A gap among the records for unwinding would read as their end.
                homes[number] = section, section.append(content(header), 4 if name == ".eh_frame" else header.alignment)

        symbols = []
        (listed,) = (header for header in headers if header.type == SYMTAB)
        for name, info, _, number, value, size in _SYMBOL.iter_unpack(content(listed)):
            name, binding, type = string(listed.link, name), info >> 4, info & 15
            symbols.append(symbol := _Symbol(name) if binding == LOCAL else self._symbol(name))
            if number in homes:
                (symbol.section, start), symbol.size = homes[number], size
                symbol.value, symbol.type = start + value, NO_TYPE if type == SECTION else type
                if binding == LOCAL:
                    self._unnamed.append(symbol)
        for header in headers:
            if header.type == RELA and header.info in homes:
                section, start = homes[header.info]
                for offset, type, number, addend in _RELOCATION.iter_unpack(content(header)):
                    section.relocations.append((start + offset, type, symbols[number], addend))

    def add_records(self, name: str, content: bytes, addresses: Mapping[int, Address]) -> None:
        """Read-only data, with addresses at these offsets."""
        section = self._section(".data.rel.ro", WRITE | ALLOC)
        start = self._define(name, section, content, 8)
        for offset, (symbol, addend) in addresses.items():
            section.relocations.append((start + offset, _ABSOLUTE[self._machine], self._symbol(symbol), addend))

    def add_array(self, name: str, content: Any, alignment: int) -> None:
        """On x86-64, linkers put a large section last, so that code still reaches the program's other data."""
        flags = ALLOC | X86_LARGE if self._machine == X86_64 else ALLOC
        self._define(name, self._section(".lrodata", flags), content, alignment)

    def rename(self, old: str, new: str) -> None:
        """For a symbol that stays internal, so that profilers show a better name."""
        self._named[old].name = new

    def undefined(self) -> list[str]:
        return sorted(name for name, symbol in self._named.items() if symbol.section is None)

    def pieces(self, exported: Collection[str]) -> Iterator[Any]:
        """The file's content. Only these of its symbols are seen from outside."""
        outer = [self._named[name] for name in (*exported, *self.undefined())]
        hidden = [each for name, each in self._named.items() if each.section and name not in exported]
        symbols, first_outer = [*self._unnamed, *hidden, *outer], 1 + len(self._unnamed) + len(hidden)
        numbers = {section: number for number, section in enumerate([None, *self._sections.values()])}
        strings, table = _Section(STRTAB, 0), _Section(SYMTAB, 0)
        strings.add_name("")
        table.append(bytes(_SYMBOL.size), 8)
        for place, each in enumerate(symbols, 1):
            info = (GLOBAL if place >= first_outer else LOCAL) << 4 | each.type
            table.append(
                _SYMBOL.pack(strings.add_name(each.name), info, 0, numbers[each.section], each.value, each.size)
            )

        # Each has its name, its link, its info and the size of its entries.
        listed: list[tuple[_Section, str, int, int, int]] = [
            (each, name, 0, 0, 0) for name, each in self._sections.items()
        ]
        table_number, places = len(listed) + 1, {symbol: place for place, symbol in enumerate(symbols, 1)}
        listed += [(table, ".symtab", table_number + 1, first_outer, _SYMBOL.size), (strings, ".strtab", 0, 0, 0)]
        for name, section in self._sections.items():
            if section.relocations:
                packed = (_RELOCATION.pack(at, type, places[to], add) for at, type, to, add in section.relocations)
                (relocations := _Section(RELA, INFO_LINK)).append(b"".join(packed), 8)
                listed.append((relocations, f".rela{name}", table_number, numbers[section], _RELOCATION.size))
        yield from self._laid_out(listed, [strings.add_name(name) for _, name, *_ in listed], table_number + 1)

    def _laid_out(self, listed: list[tuple[_Section, str, int, int, int]], names: list[int], strings: int) -> list[Any]:
        count = len(listed) + 1
        identity = b"\x7fELF\2\1\1"  # 64 bits, little-endian
        fields = 1, self._machine, 1, 0, 0, _HEADER.size, 0, _HEADER.size, 0, 0, _SECTION.size, count, strings
        headers, contents = [_HEADER.pack(identity, *fields), bytes(_SECTION.size)], []
        end = _HEADER.size + count * _SECTION.size
        for name, (each, _, link, info, entry_size) in zip(names, listed, strict=True):
            start = end + -end % each.alignment
            header = _Header(name, each.type, each.flags, 0, start, each.size, link, info, each.alignment, entry_size)
            headers.append(_SECTION.pack(*header))
            contents += [bytes(start - end), *each.pieces]
            end = start + each.size
        return headers + contents

    def _section(self, name: str, flags: int) -> _Section:
        return self._sections.setdefault(name, _Section(PROGBITS, flags))

    def _symbol(self, name: str) -> _Symbol:
        return self._named.setdefault(name, _Symbol(name))

    def _define(self, name: str, section: _Section, content: Any, alignment: int) -> int:
        symbol = self._symbol(name)
        symbol.section, symbol.size, symbol.type = section, len(content), OBJECT
        symbol.value = section.append(content, alignment)
        return symbol.value
