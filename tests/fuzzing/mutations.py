"""Ways to damage bytes, IR text, JSON and protobuf messages. Each takes a `random.Random`."""

import copy
import re

from google.protobuf.descriptor import FieldDescriptor

from cellc.ir.errors import IRError
from cellc.ir.parser import parse
from cellc.ir.primitive import PRIMITIVES
from cellc.ir.types import DTYPES

INTEGERS = [0, 0, 1, 1, 2, 3, 5, -1, -2, 64, 65, 2**31 - 1, 2**31, 2**32, 2**40, 2**62, 2**63 - 1, -(2**63)]
STRINGS = ["", "\0", "a\nb", "é", '"', "..", "x" * 300]
LITERALS = ["None", "True", "()", "(1,)", "((0, 1),)", "[]", "1.5", "nan", "1e999", '""', '"add"', "{N}", "{_0}", "f16"]
SIZES = ["N", "_0", "2*N", "N-1", "N//0", "min(N,2)", "1,1", "", "-N"]
_TOKEN = re.compile(r'(?P<value>%\w+)|(?P<string>"[^"\n]*")|(?P<number>-?\b\d[\d.]*)|(?P<name>\w+)')


def mutate_bytes(rng, content):
    start = rng.randrange(len(content) + 1)
    end, other = start + rng.choice([1, 1, 2, 4, 8, 64]), rng.randrange(len(content) + 1)
    piece = content[start:end]
    new = [
        bytes(byte ^ 1 << rng.randrange(8) for byte in piece),
        rng.randbytes(len(piece)),
        rng.choice(INTEGERS).to_bytes(8, "little", signed=True)[: len(piece)],
        b"\xff" * len(piece),
        content[other : other + len(piece)],
        piece * rng.choice([0, 2, 1000]),
    ]
    return content[:start] + (b"" if rng.random() < 0.05 else rng.choice(new) + content[end:])


def mutate_text(rng, text):
    if (way := rng.random()) < 0.05:
        return mutate_bytes(rng, text.encode()).decode(errors="replace")
    if way < 0.15:
        lines = text.split("\n")
        lines[(place := rng.randrange(len(lines))) : place + rng.randrange(2)] = rng.sample(lines, rng.randrange(2))
        return "\n".join(lines)
    if not (tokens := list(_TOKEN.finditer(text))):
        return text
    token = rng.choice(tokens)
    if way < 0.25:
        new = rng.choice([*LITERALS, *SIZES, "(" * 2000, "9" * 5000])
    elif token.lastgroup == "number":
        new = str(rng.choice(INTEGERS))
    else:
        family = next((list(each) for each in (PRIMITIVES, DTYPES) if token[0] in each), None)
        new = rng.choice(family or [each[0] for each in tokens if each.lastgroup == token.lastgroup])
    if rng.random() < 0.25:  # everywhere, so that sizes and dtypes still agree
        return _retyped(_TOKEN.sub(lambda each: new if each[0] == token[0] else each[0], text))
    return _retyped(text[: token.start()] + new + text[token.end() :])


def _retyped(text):
    """States the type that a changed node now gives, or few mutants would get past it."""
    for _ in range(4):
        try:
            parse(text)
        except IRError as error:
            if found := re.fullmatch(r"line (\d+), .* gives (\S+), not (\S+)\.", error.message):
                lines = text.split("\n")
                lines[int(found[1]) - 1] = lines[int(found[1]) - 1].replace(found[3], found[2], 1)
                text = "\n".join(lines)
                continue
        except Exception:  # which the reading of this mutant will report
            pass
        break
    return text


def mutate_json(rng, root):
    """In place."""
    places, pending = [], [root]
    while pending:
        holder = pending.pop()
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            pending += [holder[key]] * isinstance(holder[key], dict | list)
    holder, key = rng.choice(places)
    alike = [each[name] for each, name in places if type(each[name]) is type(holder[key])]
    odd = [None, True, 1.5, float("nan"), [], {}, [[]], [1] * 100, 10**30, *STRINGS]
    if rng.random() < 0.1:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(rng.choice(rng.choice([alike, INTEGERS, odd])))


def mutate_message(rng, root, words=()):
    """In place. A string may become one of `words`, or that of the same field elsewhere."""
    messages = [root]
    for message in messages:
        for field, value in message.ListFields():
            if field.message_type:
                messages += value if field.is_repeated else [value]
    message = rng.choice(messages)
    present = [field for field, _ in message.ListFields()]
    field = rng.choice(present if present and rng.random() < 0.8 else message.DESCRIPTOR.fields)
    others = [getattr(each, field.name) for each in messages if each.DESCRIPTOR is message.DESCRIPTOR]
    others = [item for each in others for item in each] if field.is_repeated else others
    held = getattr(message, field.name)
    if rng.random() < 0.1:
        message.ClearField(field.name)
    elif field.message_type:
        target = held if not field.is_repeated else rng.choice(held) if held and rng.random() < 0.5 else held.add()
        target.ParseFromString(rng.choice(others).SerializeToString() if others else b"")
    elif field.is_repeated:
        place = rng.randrange(len(held) + 1)
        new = [_scalar(rng, field, others, words)] * rng.choice([0, 1, 1, 1, 1, 70])
        held[:] = [*held[:place], *new, *held[place + rng.randrange(2) :]]
    else:
        setattr(message, field.name, _scalar(rng, field, others, words))


def _scalar(rng, field, others, words):
    if others and rng.random() < 0.4:
        return rng.choice(others)
    match field.type:
        case FieldDescriptor.TYPE_STRING:
            return rng.choice(words if words and field.name in ("op_type", "tensor_type") else STRINGS)
        case FieldDescriptor.TYPE_BYTES:
            return mutate_bytes(rng, rng.choice(others or [b""]))
        case FieldDescriptor.TYPE_INT64:
            return rng.choice(INTEGERS)
        case FieldDescriptor.TYPE_UINT64:
            return abs(rng.choice(INTEGERS))
        case FieldDescriptor.TYPE_ENUM:
            return rng.choice(field.enum_type.values).number
        case FieldDescriptor.TYPE_INT32:
            return rng.randrange(-1, 30)
        case FieldDescriptor.TYPE_BOOL:
            return rng.random() < 0.5
    return rng.choice([0.0, -1.0, 0.5, 1e38, float("inf"), float("nan")])
