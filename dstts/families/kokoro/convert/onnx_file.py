"""Read the nodes and the weights of an ONNX file straight from protobuf's wire format.

The `onnx` package takes half as long to import as torch, and copies every weight several times.
"""

import mmap
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

# These are values of `TensorProto.DataType`.
FLOAT = 1
UINT8 = 2
INT8 = 3
FLOAT16 = 10
BFLOAT16 = 16

# These give the numbers that onnx.proto assigns to the fields that are read here.
_MODEL = {7: "graph"}
_GRAPH = {1: "node", 5: "initializer"}
_NODE = {1: "input", 2: "output", 3: "name", 4: "op_type"}
_TENSOR = {1: "dims", 2: "data_type", 8: "name", 9: "raw_data"}
# These are protobuf's wire types.
_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_SIZES = {1: 8, 5: 4}
_ALIGNMENT = 16  # Each weight starts at a multiple of this many values.


class Node(NamedTuple):
    """Describe one operator of a graph, without its attributes."""

    name: str
    op_type: str
    input: list[str]
    output: list[str]


class Graph(NamedTuple):
    """Hold a graph's operators, its fp32 weights by name, and the data types of all its weights."""

    nodes: list[Node]
    weights: dict[str, Tensor]
    data_types: set[int]


def read_onnx(path: Path) -> Graph:
    """Read the graph of an ONNX file, and raise a `ValueError` if the file is malformed."""
    with path.open("rb") as file:
        content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    try:
        (message,) = _fields(content, _MODEL)["graph"]
        fields = _fields(message, _GRAPH)
        graph = Graph(list(map(_node, fields["node"])), {}, set())
        # One large array gets huge pages, which makes filling it several times as fast as filling many small ones.
        free = np.empty(len(content) // 4 + _ALIGNMENT * len(fields["initializer"]), "<f4")
        for message in fields["initializer"]:
            tensor = _fields(message, _TENSOR)
            graph.data_types.update(tensor["data_type"])
            if tensor["data_type"] != [FLOAT]:
                continue
            if tensor["raw_data"] and all(isinstance(size, int) for size in tensor["dims"]):
                values = np.frombuffer(tensor["raw_data"][-1], "<f4")  # They are copied, since they are unaligned.
                free[: len(values)] = values
                weight = torch.from_numpy(free[: len(values)].reshape(tensor["dims"]))
                free = free[len(values) + -len(values) % _ALIGNMENT :]
            else:
                weight = _decode_with_onnx(message, path.parent)
            graph.weights[_text(tensor["name"])] = weight
    except (IndexError, TypeError) as error:
        raise ValueError("a field is cut short, or has the wrong type") from error
    return graph


def _node(message: memoryview) -> Node:
    fields = _fields(message, _NODE)
    inputs = [str(name, "utf-8") for name in fields["input"]]
    outputs = [str(name, "utf-8") for name in fields["output"]]
    return Node(_text(fields["name"]), _text(fields["op_type"]), inputs, outputs)


def _decode_with_onnx(message: memoryview, folder: Path) -> Tensor:
    """Decode a tensor in one of the rarer encodings, such as one whose values are stored in another file."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return torch.tensor(onnx.numpy_helper.to_array(onnx.TensorProto.FromString(bytes(message)), str(folder)))
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise ValueError(str(error)) from error


def _text(values: list[memoryview]) -> str:
    return str(values[-1], "utf-8") if values else ""


def _fields(message: memoryview, names: dict[int, str]) -> dict[str, list[Any]]:
    """List the values of each named field of a protobuf message. A value is an integer, or a view of its bytes."""
    fields = defaultdict(list)
    position = 0
    while position < len(message):
        key, position = _varint(message, position)
        number, wire_type = divmod(key, 8)
        value: int | memoryview
        if wire_type == _VARINT:
            value, position = _varint(message, position)
        elif wire_type == _LENGTH_DELIMITED:
            size, start = _varint(message, position)
            position = start + size
            value = message[start:position]
        elif wire_type in _FIXED_SIZES:
            position += _FIXED_SIZES[wire_type]
            continue
        else:
            raise ValueError(f"protobuf has no wire type {wire_type}")
        if number in names:
            fields[names[number]].append(value)
    if position > len(message):
        raise ValueError("a message is cut short")
    return fields


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    """Decode an integer of up to ten bytes with seven bits each, and return it with the position after it."""
    value = 0
    for index in range(10):
        byte = message[start + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise ValueError("an integer is too long")
