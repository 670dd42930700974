"""Read the nodes and the weights of an ONNX file with protobuf alone, since `onnx` is slow to import."""

import mmap
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from google.protobuf import descriptor_pb2, message_factory, text_format
from google.protobuf.message import DecodeError
from torch import Tensor

# These are values of `TensorProto.DataType`.
FLOAT = 1
UINT8 = 2
INT8 = 3
FLOAT16 = 10
BFLOAT16 = 16

# This declares the fields of the ONNX format that are read here.
_SCHEMA = """
name: "weights.proto" syntax: "proto3"
message_type { name: "Model" field { name: "graph" number: 7 type_name: "Graph" } }
message_type {
  name: "Graph"
  field { name: "node" number: 1 type_name: "Node" label: LABEL_REPEATED }
  field { name: "initializer" number: 5 type_name: "Tensor" label: LABEL_REPEATED }
}
message_type {
  name: "Node"
  field { name: "input" number: 1 type: TYPE_STRING label: LABEL_REPEATED }
  field { name: "output" number: 2 type: TYPE_STRING label: LABEL_REPEATED }
  field { name: "name" number: 3 type: TYPE_STRING }
  field { name: "op_type" number: 4 type: TYPE_STRING }
}
message_type {
  name: "Tensor"
  field { name: "dims" number: 1 type: TYPE_INT64 label: LABEL_REPEATED }
  field { name: "data_type" number: 2 type: TYPE_INT32 }
  field { name: "name" number: 8 type: TYPE_STRING }
  field { name: "raw_data" number: 9 type: TYPE_BYTES }
}
"""


class Graph(NamedTuple):
    """Hold a graph's operators, its fp32 weights by name, and the data types of all its weights."""

    nodes: Sequence[Any]  # Each has a `name`, an `op_type`, and the lists `input` and `output`.
    weights: dict[str, Tensor]
    data_types: set[int]


def read_onnx(path: Path) -> Graph:
    """Read the graph of an ONNX file, and raise a `ValueError` if the file is malformed."""
    with path.open("rb") as file:
        content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    try:
        model = _model_class().FromString(content)
    except DecodeError as error:
        raise ValueError(str(error)) from error
    if not model.HasField("graph"):
        raise ValueError("it has no graph")
    graph = model.graph
    weights = {each.name: _weight(each, path.parent) for each in graph.initializer if each.data_type == FLOAT}
    return Graph(graph.node, weights, {each.data_type for each in graph.initializer})


@cache
def _model_class() -> Any:
    return message_factory.GetMessages([text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())])["Model"]


def _weight(tensor: Any, folder: Path) -> Tensor:
    if content := tensor.raw_data:
        return torch.from_numpy(np.frombuffer(content, "<f4").reshape(tensor.dims).copy())
    import onnx  # The rarer encodings, such as values in another file, are left to it.

    try:
        whole = onnx.TensorProto.FromString(tensor.SerializeToString())
        return torch.tensor(onnx.numpy_helper.to_array(whole, str(folder)))
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise ValueError(str(error)) from error
