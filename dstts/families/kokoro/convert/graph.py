"""The weights in Kokoro's published ONNX graph, under the names that its makers' `.pth` gives them."""

import re
from collections.abc import Iterator
from pathlib import Path

import onnx
import torch
from google.protobuf.message import DecodeError
from onnx import numpy_helper
from torch import Tensor

from dstts import files
from dstts.errors import UserError

_REDUCED = {onnx.TensorProto.INT8, onnx.TensorProto.UINT8, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16}
_ROOT = re.compile(r"^(encoder|decoder|kmodel)\.")
# The graph's `F0.0/conv1` is `predictor.F0.0.conv1`, `cnn.0/cnn.0.0` is `cnn.0.0`, and `query_3` is `query` again.
_RESPELT = {
    r"^(F0|N|shared)\b": r"predictor.\1",
    r"\b(cnn\.\d+|asr_res)\.\1\.": r"\1.",
    r"(albert_layer_groups\.0.*)": lambda found: re.sub(r"_\d+\b", "", found[1]),
}
_GATES = (0, 2, 3, 1)  # where torch's input, forget, cell and output gates stand in ONNX


def read_graph(path: Path) -> dict[str, Tensor]:
    graph = _load(path).graph
    if any(each.data_type in _REDUCED for each in graph.initializer):
        raise UserError(
            f"{path} is quantised or in half precision, so its weights cannot be trained. "
            "Use the fp32 graph, onnx/model.onnx."
        )
    stored = {
        each.name: torch.tensor(numpy_helper.to_array(each))
        for each in graph.initializer
        if each.data_type == onnx.TensorProto.FLOAT
    }
    # Of equal weights, the exporter stores one.
    copies = ((node.output[0], node.input[0]) for node in graph.node if node.op_type == "Identity")
    stored |= {copy: stored[original].clone() for copy, original in copies if original in stored}
    named = {_ROOT.sub("", name): tensor for name, tensor in stored.items() if _ROOT.match(name)}
    tensors = {name: tensor for name, tensor in named.items() if ".stft." not in name}
    # The exporter has computed the other weights, and so they have lost their names. Their nodes have not.
    for node in graph.node:
        if len(node.input) > 1 and node.input[1] in stored and not _ROOT.match(node.input[1]):
            weights = [stored[name] for name in node.input[1:4] if name in stored]
            tensors |= {f"{_module_of(node.name)}.{name}": tensor for name, tensor in _unfolded(node.op_type, weights)}
    return tensors


def _load(path: Path) -> onnx.ModelProto:
    with files.reading(path):
        try:
            return onnx.load(path, format="protobuf")
        except (DecodeError, onnx.checker.ValidationError) as error:
            raise UserError(
                f"cannot read {path} as an ONNX graph. It may be cut short, or a Git LFS pointer: download it again."
            ) from error


def _module_of(node: str) -> str:
    name = ".".join(node.split("/")[2:-1])
    for pattern, replacement in _RESPELT.items():
        name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
    return name


def _unfolded(operator: str, weights: list[Tensor]) -> Iterator[tuple[str, Tensor]]:
    if operator == "MatMul":
        yield "weight", weights[0].mT.contiguous()
    elif operator in ("Conv", "ConvTranspose"):  # Weight norm is folded in.
        yield "weight_g", torch.norm_except_dim(weights[0])
        yield "weight_v", weights[0]
    elif operator == "LSTM" and len(weights) == 3:
        kinds = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        for kind, both_ways in zip(kinds, (*weights[:2], *weights[2].chunk(2, dim=1)), strict=True):
            for suffix, tensor in zip(("", "_reverse"), both_ways, strict=False):
                yield f"{kind}_l0{suffix}", torch.cat([tensor.chunk(4)[gate] for gate in _GATES])
