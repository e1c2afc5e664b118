"""examples/quantized_mlp.cpp beside onnxruntime, on an MLP that reads scikit-learn's digits.

With `-s`, pytest also prints both times.
"""

import subprocess
import sys
import timeit

import numpy as np
import onnx
import onnxruntime
import pytest
from building import ROOT, build
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

DIGITS = load_digits()
IMAGES = ((DIGITS.data - DIGITS.data.mean(0)) / 8).astype(np.float32)
TRAINED_ON = 1200


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the example, and the trained model in float32."""
    folder = tmp_path_factory.mktemp("mlp")
    build("examples/quantized_mlp.cpp", folder / "example")
    trained = MLPClassifier((256, 128), random_state=0)
    trained.fit(IMAGES[:TRAINED_ON], DIGITS.target[:TRAINED_ON])
    nodes, arrays, last = [], [], "x"
    for i, (w, b) in enumerate(zip(trained.coefs_, trained.intercepts_, strict=True)):
        if i > 0:
            nodes.append(helper.make_node("Relu", [last], [f"h{i}"]))
            last = f"h{i}"
        arrays += [numpy_helper.from_array(w, f"w{i}"), numpy_helper.from_array(b, f"b{i}")]
        nodes.append(helper.make_node("Gemm", [last, f"w{i}", f"b{i}"], [f"y{i}"]))
        last = f"y{i}"
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", 64])
    y = helper.make_tensor_value_info(last, TensorProto.FLOAT, ["rows", 10])
    graph = helper.make_graph(nodes, "digits", [x], [y], arrays)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(model, folder / "float.onnx")
    return folder


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"x": IMAGES[:TRAINED_ON]}])

    def get_next(self):
        return next(self.batches, None)


def session_of(path, exact):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Without VNNI, its uint8 by int8 kernels saturate unless it is asked for others.
    options.add_session_config_entry("session.x64quantprecision", "1" if exact else "0")
    return onnxruntime.InferenceSession(path, options)


@pytest.mark.parametrize("rows", [1, 32, len(IMAGES) - TRAINED_ON])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("symmetric", [True, False])
def test_the_outputs_are_onnxruntimes_bit_for_bit(folder, symmetric, per_channel, rows):
    quantized = folder / "quantized.onnx"
    quantization.quantize_static(
        folder / "float.onnx",
        quantized,
        Calibration(),
        quant_format=quantization.QuantFormat.QOperator,
        per_channel=per_channel,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        extra_options={"WeightSymmetric": symmetric},
    )
    x = IMAGES[TRAINED_ON : TRAINED_ON + rows]
    x.tofile(folder / "x.bin")
    subprocess.run(
        [sys.executable, ROOT / "examples/export_mlp.py", quantized, folder / "model.bin"],
        check=True,
    )
    printed = subprocess.check_output(
        [folder / "example", "model.bin", "x.bin", "y.bin"], cwd=folder, text=True
    )
    y = np.fromfile(folder / "y.bin", np.float32).reshape(rows, 10)

    (expected,) = session_of(quantized, exact=True).run(None, {"x": x})
    assert y.tobytes() == expected.tobytes()
    assert (y.argmax(1) == DIGITS.target[TRAINED_ON : TRAINED_ON + rows]).mean() > 0.85

    for exact in (True, False):
        session = session_of(quantized, exact)
        seconds = min(timeit.repeat(lambda s=session: s.run(None, {"x": x}), number=1, repeat=200))
        same = (session.run(None, {"x": x})[0] == y).mean()
        ratio = seconds * 1e6 / float(printed.split()[0])
        print(f"\n{symmetric=} {per_channel=} {rows=} {exact=}: {ratio:.2f}x, {same:.1%} equal")
