"""Turns an ONNX file's messages into graphs that are known to be whole, and whose operators are all in the table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, defs

from ....backends.formats.reading import Damage
from ....ir.errors import UnsupportedError
from ....ir.types import F32, FLOATS, I64, TensorType
from . import operators  # noqa: F401  (it fills the table)
from .stored import DTYPES, NARROW, ReadExternal, as_array, dtype_name, text_of, type_message
from .table import ENTRIES, NEWEST_OPSET, OLDEST_OPSET, Translator

MAX_NODES = 1_000_000  # with the model's functions written out
MAX_DEPTH = 48  # of functions and graphs inside each other
SMALL = 64  # elements: a tensor of so few may say what shape another has

# They take the values of a narrow dtype, whatever that is.
_WIDENING = ("Cast", "DequantizeLinear")
# Their small inputs of floats decide a shape.
_SIZED_BY_FLOATS = ("Resize", "Upsample", "OneHot")
_RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")

Opsets = Mapping[str, int]


class Weight(NamedTuple):
    number: int


@dataclass(eq=False)
class OnnxNode:
    """An absent input or output has the name "". It has an `entry`, a `function` or else a schema to expand by."""

    operator: str
    name: str
    inputs: list[str]
    outputs: list[str]
    opset: int
    schema: Any = None
    entry: Translator | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    function: "OnnxGraph | None" = None
    message: Any = None
    expansions: dict[Any, "OnnxGraph"] = field(default_factory=dict)  # by the types of the inputs
    last_uses: list[str] = field(default_factory=list)  # the values that nothing reads after it

    @property
    def label(self) -> str:
        return f"the {self.operator} {self.name or next(iter(self.outputs), '')!r}"

    def bodies(self) -> list["OnnxGraph"]:
        return [each for each in self.attributes.values() if isinstance(each, OnnxGraph)]

    def reads(self) -> list[str]:
        return [*filter(None, self.inputs), *(name for body in self.bodies() for name in body.captured)]


@dataclass(eq=False)
class OnnxGraph:
    inputs: list[str]
    outputs: list[str]
    output_types: list[TensorType | None]
    nodes: list[OnnxNode]
    stored: dict[str, np.ndarray | Weight]
    captured: list[str]  # the values that it reads of the graphs around it
    draws: bool


class _Scope(NamedTuple):
    opsets: Opsets
    given: Mapping[str, AttributeProto]  # the attributes of the function that is being written out
    depth: int


class Parser:
    """It collects the `weights`, and all that is `missing`."""

    def __init__(self, model: onnx.ModelProto, external: ReadExternal) -> None:
        self.external, self.opsets = external, _opsets(model.opset_import)
        self.functions = {(_domain(each.domain), each.name, each.overload): each for each in model.functions}
        self.weights: dict[str, np.ndarray] = {}
        self.missing: set[str] = set()
        self._count, self._finds_weights = 0, True
        if self.opsets.get("", 0) > (newest := defs.onnx_opset_version()):
            hint = f"That is all that onnx {onnx.__version__} knows."
            raise UnsupportedError(f"reads opsets up to {newest}, but got {self.opsets['']}.", hint)

    def main(self, message: onnx.GraphProto) -> OnnxGraph:
        graph = self._graph(message, _Scope(self.opsets, {}, 0))
        if graph.captured:
            raise Damage(f"{graph.captured[0]!r} is not defined")
        self._finds_weights = False
        return graph

    def expand(self, node: OnnxNode, types: Sequence[TensorType | None]) -> OnnxGraph:
        """The graph by which the node's schema defines its operator, for inputs of these types."""
        if (key := tuple(types)) not in node.expansions:
            self.missing, self._count, schema = set(), 0, node.schema
            if versions := [each for each in schema.context_dependent_function_opset_versions if each <= node.opset]:
                stated = [(onnx.TypeProto() if each is None else type_message(each)) for each in types]
                given = node.message.SerializeToString(), [each.SerializeToString() for each in stated]
                try:
                    text = schema.get_context_dependent_function_with_opset_version(max(versions), *given)
                except RuntimeError:
                    text = b""
            else:
                text = schema.get_function_with_opset_version(node.opset)
            if not text:
                raise UnsupportedError(f"has no definition for ({', '.join(map(str, types))}) with these attributes.")
            function = onnx.FunctionProto.FromString(text)
            defaults = [each.default_value for each in schema.attributes.values() if each.default_value.name]
            graph = self._function(function, node, [*defaults, *node.message.attribute], 0)
            if self.missing:
                raise UnsupportedError(f"needs what cellc does not support: {', '.join(sorted(self.missing))}.")
            node.expansions[key] = graph
        return node.expansions[key]

    def _function(self, message: Any, call: OnnxNode, attributes: Sequence[AttributeProto], depth: int) -> OnnxGraph:
        given = {each.name: each for each in (*message.attribute_proto, *attributes)}
        scope = _Scope({**self.opsets, **_opsets(message.opset_import)}, given, depth + 1)
        inputs = list(map(text_of, message.input))
        outputs = [text_of(own) if asked else "" for own, asked in zip(message.output, call.outputs, strict=False)]
        graph = self._linked(inputs, outputs, [None] * len(outputs), message.node, {}, scope)
        if graph.captured:
            raise Damage(f"{graph.captured[0]!r} is not defined in the function {message.name!r}")
        return graph

    def _graph(self, message: onnx.GraphProto, scope: _Scope) -> OnnxGraph:
        if message.sparse_initializer:
            self.missing.add("sparse initializers")
        tensors = {text_of(each.name): each for each in message.initializer}
        if len(tensors) < len(message.initializer):
            raise Damage("two initializers have one name")
        inputs = [name for each in message.input if (name := text_of(each.name)) not in tensors]
        tensors |= {text_of(each.values.name): None for each in message.sparse_initializer}
        outputs, types = [text_of(each.name) for each in message.output], list(map(_stated_type, message.output))
        return self._linked(inputs, outputs, types, message.node, tensors, scope)

    def _linked(
        self, inputs: list[str], outputs: list[str], types: Any, messages: Any, tensors: dict[str, Any], scope: _Scope
    ) -> OnnxGraph:
        self._count += len(messages) + 1
        if scope.depth > MAX_DEPTH or self._count > MAX_NODES:
            problem = (
                f"nests more than {MAX_DEPTH} deep" if scope.depth > MAX_DEPTH else f"has over {MAX_NODES:,} nodes"
            )
            raise UnsupportedError(f"cannot read a model that {problem}, with its functions written out.")
        nodes = []
        for message in messages:
            if (message.op_type, _domain(message.domain)) != ("Constant", ""):
                nodes.append(self._node(message, scope))
            elif len(message.output) != 1 or text_of(message.output[0]) in tensors:
                raise Damage("a Constant has no name of its own")
            else:
                tensors[text_of(message.output[0])] = self._constant(list(_attributes(message, scope)))
        nodes, captured = _ordered(nodes, [*inputs, *tensors], outputs)
        readers: dict[str, set[str]] = {name: {""} for name in outputs}
        for node in nodes:
            for name in node.reads():
                readers.setdefault(name, set()).add(node.operator)
        stored = {name: self._stored(name, each, readers[name]) for name, each in tensors.items() if name in readers}
        inner = (body for node in nodes for body in (*node.bodies(), node.function) if body)
        draws = any(node.operator in _RANDOM or (node.operator == "Dropout" and node.inputs[2:]) for node in nodes)
        return OnnxGraph(inputs, outputs, types, nodes, stored, captured, draws or any(body.draws for body in inner))

    def _constant(self, attributes: list[tuple[str, AttributeProto]]) -> Any:
        if len(attributes) != 1:
            raise Damage("a Constant needs one value")
        ((name, attribute),) = attributes
        if name == "value":
            return attribute.t
        numbers = {"value_float": attribute.f, "value_floats": attribute.floats[:]}
        numbers |= {"value_int": attribute.i, "value_ints": attribute.ints[:]}
        if name in numbers:
            return np.array(numbers[name], F32 if "float" in name else I64)
        return self.missing.add(f"Constant's attribute {name}")

    def _stored(self, name: str, tensor: Any, readers: set[str]) -> np.ndarray | Weight:
        """What is too large to decide a shape, or only enters arithmetic, is a weight."""
        if isinstance(tensor, onnx.TensorProto):
            is_widened = tensor.data_type in NARROW and readers.issubset(_WIDENING)
            tensor = self._array(name, tensor, is_widened)
        if tensor is None:
            return np.zeros(())  # the model is refused
        is_arithmetic = tensor.dtype in FLOATS and tensor.size > 1 and readers.isdisjoint(_SIZED_BY_FLOATS)
        if not self._finds_weights or (tensor.size <= SMALL and not is_arithmetic):
            return tensor
        while name in self.weights:  # of another branch or function
            name += f".{len(self.weights)}"
        self.weights[name] = tensor
        return Weight(len(self.weights) - 1)

    def _array(self, name: str, tensor: onnx.TensorProto, is_widened: bool = False) -> np.ndarray | None:
        try:
            if tensor.data_type in DTYPES or is_widened:
                return as_array(tensor, self.external)
            return self.missing.add(f"the dtype {dtype_name(tensor.data_type)}")
        except Damage as error:
            raise Damage(f"in the tensor {name!r}, {error}") from None

    def _node(self, message: onnx.NodeProto, scope: _Scope) -> OnnxNode:
        domain, operator = _domain(message.domain), text_of(message.op_type)
        inputs, outputs = (_without_last_absent(each) for each in (message.input, message.output))
        node = OnnxNode(operator, text_of(message.name), inputs, outputs, scope.opsets.get(domain, 0))
        attributes, full_name = dict(_attributes(message, scope)), f"{domain}.{operator}".lstrip(".")
        if function := self.functions.get((domain, operator, message.overload)):
            known = {*function.attribute, *(each.name for each in function.attribute_proto)}
            self.missing |= {f"{full_name}'s attribute {name}" for name in attributes.keys() - known}
            node.function = self._function(
                function, node, [_renamed(*each) for each in attributes.items()], scope.depth
            )
            if len(inputs) > len(function.input) or len(outputs) > len(function.output):
                raise Damage(f"{node.label} has more inputs or outputs than its function")
            return node
        if domain not in scope.opsets:
            raise Damage(f"{node.label} is of the domain {domain!r}, for which it states no version")
        node.schema = schema = _schema(domain, operator, node.opset)
        if schema:
            _check_against(schema, node, attributes)
        entry = ENTRIES.get((domain, operator))
        if entry and _is_served(domain, operator, schema):
            node.entry = entry
            self.missing |= {f"{full_name}'s attribute {name}" for name in attributes.keys() - entry.parameters.names}
            if len(inputs) > entry.parameters.inputs:
                self.missing.add(f"{full_name} with {len(inputs)} inputs")
        elif schema and _expands(schema, node.opset):
            node.message = onnx.helper.make_node(operator, inputs, outputs, domain=domain)
            node.message.attribute.extend(_renamed(*each) for each in attributes.items())
        else:
            self.missing.add(full_name + (f" of opset {node.opset}" if entry else ""))
        node.attributes = {
            name: self._value(f"{full_name}'s attribute {name}", attributes[name], scope) for name in attributes
        }
        return node

    def _value(self, what: str, attribute: AttributeProto, scope: _Scope) -> Any:
        match attribute.type:
            case AttributeProto.GRAPH:
                return self._graph(attribute.g, scope._replace(depth=scope.depth + 1))
            case AttributeProto.TENSOR:
                return self._array(attribute.name, attribute.t)
            case AttributeProto.FLOAT | AttributeProto.INT:
                return attribute.f if attribute.type == AttributeProto.FLOAT else attribute.i
            case AttributeProto.FLOATS | AttributeProto.INTS:
                return tuple(attribute.floats if attribute.type == AttributeProto.FLOATS else attribute.ints)
            case AttributeProto.STRING:
                return text_of(attribute.s)
            case AttributeProto.STRINGS:
                return tuple(map(text_of, attribute.strings))
            case AttributeProto.TYPE_PROTO:
                return attribute.tp
        return self.missing.add(what)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else text_of(name)


def _opsets(imports: Any) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in imports}


def _without_last_absent(names: Sequence[str]) -> list[str]:
    found = list(map(text_of, names))
    while found and not found[-1]:
        found.pop()
    return found


def _attributes(node: onnx.NodeProto, scope: _Scope) -> Iterator[tuple[str, AttributeProto]]:
    """Inside a function, an attribute may stand for one of the call's, and is absent if that is."""
    if len({each.name for each in node.attribute}) < len(node.attribute):
        raise Damage(f"a {node.op_type!r} has an attribute twice")
    for each in node.attribute:
        if not each.ref_attr_name:
            yield text_of(each.name), each
        elif each.ref_attr_name in scope.given:
            yield text_of(each.name), scope.given[each.ref_attr_name]


def _renamed(name: str, attribute: AttributeProto) -> AttributeProto:
    if attribute.name == name:
        return attribute
    (copy := AttributeProto()).CopyFrom(attribute)
    copy.name = name
    return copy


@cache
def _schema(domain: str, operator: str, opset: int) -> Any:
    try:
        return defs.get_schema(operator, min(max(opset, 0), 1 << 30), domain)
    except defs.SchemaError:
        return None


def _is_served(domain: str, operator: str, schema: Any) -> bool:
    """Whether the table's entry is for this version of its operator. ONNX Runtime's own operators have no schemas."""
    if not schema:
        return not defs.has(operator, domain)
    oldest = None if domain else _schema(domain, operator, OLDEST_OPSET)
    return (oldest.since_version if oldest else 0) <= schema.since_version <= NEWEST_OPSET


def _expands(schema: Any, opset: int) -> bool:
    return any(
        each <= opset for each in (*schema.function_opset_versions, *schema.context_dependent_function_opset_versions)
    )


def _check_against(schema: Any, node: OnnxNode, attributes: Mapping[str, AttributeProto]) -> None:
    declared, what = schema.attributes, f"{node.label} of opset {node.opset}"
    for name, attribute in attributes.items():
        if name not in declared:
            raise UnsupportedError(f"does not understand the attribute {name} of {what}.")
        if attribute.type != int(declared[name].type):
            raise Damage(f"{what} needs the type {declared[name].type.name} for its attribute {name}")
    if lacking := [name for name, each in declared.items() if each.required and name not in attributes]:
        raise Damage(f"{what} lacks its attribute {lacking[0]}")
    if not schema.min_input <= len(node.inputs) <= schema.max_input or len(node.outputs) > schema.max_output:
        raise Damage(f"{what} cannot have {len(node.inputs)} inputs and {len(node.outputs)} outputs")
    for name, formal in zip(node.inputs, schema.inputs, strict=False):
        if not name and formal.option == defs.OpSchema.FormalParameterOption.Single:
            raise Damage(f"{what} lacks its input {formal.name}")


def _ordered(nodes: list[OnnxNode], given: list[str], outputs: list[str]) -> tuple[list[OnnxNode], list[str]]:
    """The nodes that the outputs need, each after those that it reads, and the names that none of them defines.

    ONNX asks for that order, but not every tool keeps it. A file that does keeps its own.
    """
    sources: dict[str, OnnxNode | None] = {}
    defined = [(name, None) for name in given] + [(name, node) for node in nodes for name in node.outputs]
    for name, source in defined:
        if name in sources:
            raise Damage(f"{name!r} is defined twice")
        if name:
            sources[name] = source
    ordered: dict[OnnxNode, None] = {}
    for root in nodes:
        stack, is_open = [root], set[OnnxNode]()
        while stack:
            node = stack[-1]
            waiting = [each for name in node.reads() if (each := sources.get(name)) and each not in ordered]
            if node in ordered or not waiting:
                ordered[stack.pop()] = None
            elif node in is_open:
                raise Damage(f"{node.label} depends on itself")
            else:
                is_open.add(node)
                stack += waiting
    read, needed = dict.fromkeys(filter(None, outputs)), []
    for node in reversed(ordered):
        if any(name in read for name in node.outputs):
            node.last_uses = [name for name in dict.fromkeys(node.reads()) if name not in read and sources.get(name)]
            read |= dict.fromkeys(node.reads())
            needed.append(node)
    return needed[::-1], [name for name in read if name not in sources]


def _stated_type(info: Any) -> TensorType | None:
    stated = info.type.tensor_type
    if stated.elem_type not in DTYPES:
        return None
    return TensorType(DTYPES[stated.elem_type], tuple(max(each.dim_value, 0) for each in stated.shape.dim))
