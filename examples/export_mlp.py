"""Copies the numbers of a quantised MLP into the file that quantized_mlp.cpp reads.

The model comes from onnxruntime's `quantize_static`, in the QOperator format, with uint8
activations and int8 weights. The file has the number of layers and the input's description. Each
layer then has its output's description, its weights' scales and zero points, its bias, and its
K x N weights. A description is a width, a scale and a zero point.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


def exported(model: onnx.ModelProto) -> bytes:
    arrays = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    kinds = [node.op_type for node in model.graph.node]
    if kinds != ["QuantizeLinear", *["QGemm"] * (len(kinds) - 2), "DequantizeLinear"]:
        raise ValueError(f"the model must be a chain of QGemm, but it has {kinds}")
    layers = model.graph.node[1:-1]
    parts = [np.array(len(layers), "<u4").tobytes()]

    def write(values: Any, dtype: str, count: int = 1) -> None:
        parts.append(np.broadcast_to(values, count).astype(dtype).tobytes())

    def describe(width: int, scale: Any, zero_point: Any) -> None:
        if zero_point.dtype != np.uint8:
            raise ValueError("the activations must be uint8")
        write(width, "<u4")
        write(scale, "<f4")
        write(zero_point, "<i4")

    for node in layers:
        given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        _, x_scale, x_zero, w, w_scale, w_zero, bias, y_scale, y_zero = (
            arrays.get(name, np.array(0)) for name in node.input
        )
        if w.dtype != np.int8 or given.get("transA", 0) or given.get("alpha", 1) != 1:
            raise ValueError(f"{node.name} must have int8 weights, and neither transA nor alpha")
        w = w.T if given.get("transB", 0) else w
        depth, outputs = w.shape
        if len(parts) == 1:
            describe(depth, x_scale, x_zero)
        describe(outputs, y_scale, y_zero)
        write(w_scale, "<f4", outputs)
        write(w_zero, "<i4", outputs)
        write(bias, "<i4", outputs)
        parts.append(w.tobytes())
    return b"".join(parts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    arguments.out.write_bytes(exported(onnx.load(arguments.model)))
