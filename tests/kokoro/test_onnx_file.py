"""Compare dstts's reader of ONNX files with the `onnx` package."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from dstts.families.kokoro.convert.onnx_file import read_onnx

SHAPES = {"scalar": (), "empty": (0, 3), "odd": (3,), "größer": (130, 2, 5)}
WEIGHTS = {name: np.random.default_rng(0).normal(size=shape).astype(np.float32) for name, shape in SHAPES.items()}


def model_with(raw):
    weights = [
        numpy_helper.from_array(each, name) if raw else helper.make_tensor(name, 1, each.shape, each.ravel())
        for name, each in WEIGHTS.items()
    ]
    nodes = [
        helper.make_node("Clip", ["x", "", "odd"], ["y"], "/a/Clip", alpha=0.5),
        helper.make_node("Split", ["y"], ["left", "right"]),
    ]
    return helper.make_model(helper.make_graph(nodes, "g", [], [], [*weights, numpy_helper.from_array(np.arange(3))]))


@pytest.mark.parametrize(("raw", "external"), [(True, False), (False, False), (True, True)])
def test_every_encoding_of_weights_is_read(tmp_path, raw, external):
    onnx.save(model_with(raw), tmp_path / "model.onnx", save_as_external_data=external, location="weights")
    graph = read_onnx(tmp_path / "model.onnx")
    assert [(node.name, node.op_type, node.input, node.output) for node in graph.nodes] == [
        ("/a/Clip", "Clip", ["x", "", "odd"], ["y"]),
        ("", "Split", ["y"], ["left", "right"]),
    ]
    assert graph.data_types == {onnx.TensorProto.FLOAT, onnx.TensorProto.INT64}
    assert list(graph.weights) == list(WEIGHTS)
    for name, weight in graph.weights.items():
        np.testing.assert_array_equal(weight.numpy(), WEIGHTS[name], strict=True)
    if external:
        (tmp_path / "weights").unlink()
        with pytest.raises(ValueError, match="weights"):
            read_onnx(tmp_path / "model.onnx")


def test_a_file_that_is_cut_anywhere_in_its_graph_is_refused(tmp_path):
    model = model_with(raw=True)
    model.ClearField("opset_import")  # It follows the graph, and is not read.
    content = model.SerializeToString()
    for length in (*range(100), *range(100, len(content), 97), len(content) - 1):
        (tmp_path / "model.onnx").write_bytes(content[:length])
        with pytest.raises(ValueError):
            read_onnx(tmp_path / "model.onnx")
