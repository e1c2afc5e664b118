"""Runs a quantised ONNX layer with egg, and checks every output against onnxruntime's."""

from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

import egg

random = np.random.default_rng(0)
x = random.integers(0, 256, (32, 768), dtype=np.uint8)
# The inputs of QLinearMatMul that follow x, in order. The weights have a scale for each output.
constants: dict[str, NDArray[Any]] = {
    "x_scale": np.array(0.02, np.float32),
    "x_zero_point": np.array(117, np.uint8),
    "w": random.integers(-127, 128, (768, 256), dtype=np.int8),
    "w_scale": random.uniform(0.001, 0.002, 256).astype(np.float32),
    "w_zero_point": np.zeros(256, np.int8),
    "y_scale": np.array(0.1, np.float32),
    "y_zero_point": np.array(128, np.uint8),
}
graph = onnx.helper.make_graph(
    [onnx.helper.make_node("QLinearMatMul", ["x", *constants], ["y"])],
    "layer",
    [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.UINT8, x.shape)],
    [onnx.helper.make_tensor_value_info("y", onnx.TensorProto.UINT8, None)],
    [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()],
)
model = onnx.helper.make_model(
    graph, opset_imports=[onnx.helper.make_opsetid("", 13)], ir_version=8
)

options = onnxruntime.SessionOptions()
# Without this, onnxruntime's sums saturate on x86 processors that lack VNNI.
options.add_session_config_entry("session.x64quantprecision", "1")
session = onnxruntime.InferenceSession(model.SerializeToString(), options)
(expected,) = session.run(None, {"x": x})

x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = constants.values()
packed = egg.PackedWeights(w)  # once, for any number of products
y = egg.qlinear_matmul(x, x_scale, x_zero, packed, w_scale, w_zero, y_scale, y_zero)

np.testing.assert_array_equal(y, expected, strict=True)
print(f"all {y.size} outputs are onnxruntime's")
