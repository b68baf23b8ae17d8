"""The protobuf messages of checkpoints, MINDIR and TFRecord, as far as cellc reads them. `*` marks a repeated field."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

MAX_MESSAGE = (1 << 31) - 1  # bytes: protobuf's own limit

_FIELDS = {
    "Checkpoint": "1 value Entry*",
    "Entry": "1 tag string, 2 tensor Array, 3 maptensor bytes",
    "Array": "1 dims int64*, 2 tensor_type string, 3 tensor_content bytes",
    "Model": """1 ir_version string, 2 producer_name string, 5 model_version string, 7 graph Graph, 8 functions Graph*,
        10 little_endian bool, 12 primitives Primitive*, 13 mind_ir_version int64""",
    "Graph": "1 node Node*, 2 name string, 3 parameter Tensor*, 5 input ValueInfo*, 6 output ValueInfo*",
    "Node": """1 input string*, 2 output string*, 3 name string, 4 op_type string, 5 attribute Attribute*,
        7 domain string""",
    "Primitive": "1 name string, 2 op_type string, 3 attribute Attribute*, 5 prim_type int32",
    "ValueInfo": "1 name string, 2 tensor Tensor*, 4 denotation string",
    "Tensor": """1 dims int64*, 2 data_type int32, 7 name string, 9 raw_data bytes, 12 external_data External,
        13 ref_key string, 16 compression_type int32""",
    "External": "1 location string, 2 offset int64, 3 length int64",
    "Attribute": """1 name string, 2 f float, 3 i int64, 4 d double, 5 s bytes, 6 t Tensor, 8 floats float*,
        9 doubles double*, 10 ints int64*, 11 strings bytes*, 12 tensors Tensor*, 15 ref_attr_name string,
        16 type int32, 17 values Attribute*""",
    "Example": "1 features Features",
    "Features": "1 feature NamedFeature*",
    "NamedFeature": "1 key string, 2 value Feature",
    "Feature": "1 bytes_list BytesList, 2 float_list FloatList, 3 int64_list Int64List",
    "BytesList": "1 value bytes*",
    "FloatList": "1 value float*",
    "Int64List": "1 value int64*",
}


def _classes() -> dict[str, Any]:
    # On the wire this is protobuf 2, but a string that is not UTF-8 is refused rather than given as bytes.
    options = {"features": {"repeated_field_encoding": "EXPANDED"}}
    settings: Any = {"name": "cellc.proto", "syntax": "editions", "edition": "EDITION_2023", "options": options}
    file: Any = descriptor_pb2.FileDescriptorProto(**settings)
    for name, fields in _FIELDS.items():
        message = file.message_type.add(name=name)
        for number, field, kind in map(str.split, fields.split(",")):
            label, kind = "LABEL_REPEATED" if "*" in kind else "LABEL_OPTIONAL", kind.rstrip("*")
            typed = {"type_name": kind} if kind in _FIELDS else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=field, number=int(number), label=label, **typed)
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _FIELDS}


Checkpoint, Entry, Model, Attribute, Tensor, Example = map(
    _classes().__getitem__, ["Checkpoint", "Entry", "Model", "Attribute", "Tensor", "Example"]
)
