"""Graphs that converters are known to get wrong, on each backend, in each layout, and exported."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnkit
from nnkit import passes
from tests.support.oracles import assert_all_close, exported, run_onnxruntime
from tests.support.tflite_exports import assert_crosses
from tests.support.tflite_files import noise

RECORDED = sorted(Path(os.environ.get("NNKIT_CORPUS", "."), "edge/onnx").glob("*.onnx"))

# A Conv in front forces a layout change, and equal sizes make a wrong axis silent.
CONSTANTS = {
    "mixing": noise(4, 4, 1, 1),
    "filters": noise(4, 4, 3, 3),
    "doubling": noise(8, 1, 3, 3),
    "dense": noise(5, 64),
    "row": noise(4, seed=1),
    "spread": np.abs(noise(4, seed=2)),
    "planes": noise(4, 1, 1),
    "border": np.array([0, 0, 1, 1] * 2),
    "larger": np.array([1, 4, 7, 6]),
    "three": np.array([3]),
    "back": np.array([-2]),
    "least": np.array([np.iinfo(np.int64).min]),
}
WINDOW = "kernel_shape = [3, 3], strides = [2, 2]"
PADS = "pads = [1, 1, 1, 1]"
GRID = "coordinate_transformation_mode"
BODIES = [
    f"y = AveragePool <{WINDOW}, {PADS}, ceil_mode = 1, count_include_pad = 1> (x)",
    f"y = MaxPool <{WINDOW}, ceil_mode = 1> (x)",
    f"y = MaxPool <{WINDOW}, {PADS}> (x)",
    f"y = LpPool <{WINDOW}, {PADS}> (x)",
    f'y = LpPool <{WINDOW}, {PADS}, auto_pad = ""> (x)',
    f'y = Conv <{PADS}, auto_pad = ""> (x, filters)',
    f"t = Pad (x, border) y = AveragePool <{WINDOW}> (t)",
    f"t = Pad (x, border) y = MaxPool <{WINDOW}> (t)",
    "y = GlobalAveragePool (x)",
    "y = Conv <dilations = [3, 3], pads = [3, 3, 3, 3], strides = [2, 2]> (x, filters)",
    f"y = Conv <group = 4, {PADS}> (x, doubling)",
    f"y = ConvTranspose <{WINDOW}, {PADS}, output_padding = [1, 1]> (x, filters)",
    "t = Flatten (x) y = Gemm <alpha = 0.5, transB = 1> (t, dense)",
    "y = LRN <alpha = 0.5, bias = 2.0, size = 3> (x)",
    "y = BatchNormalization (x, row, spread, row, spread)",
    "y = InstanceNormalization (x, row, spread)",
    "y = Add (x, row)",
    "y = PRelu (x, planes)",
    "y = Sub (planes, x)",
    f'y = Resize <mode = "linear", {GRID} = "asymmetric"> (x, "", "", larger)',
    'y = Resize <mode = "linear"> (x, "", "", larger)',
    'y = Resize <mode = "cubic"> (x, "", "", larger)',
    f'y = Resize <{GRID} = "align_corners"> (x, "", "", larger)',
    'y = Resize (x, "", "", larger)',
    "y = Slice (x, three, least, three, back)",
    "y = Hardmax <axis = 1> (x)",
    "y = ReduceLogSumExp <axes = [1], keepdims = 0> (x)",
]
# The second of these is read as a ReduceLogSumExp; the third only looks like it.
LOG_OF_SUM = "d = Sub (x, m) e = Exp (d) s = ReduceSum <axes = [3]> (e) y = Log (s)"
OLD_BODIES = [
    "y = Softmax <axis = 1> (x)",
    f"m = ReduceMax <axes = [1]> (x) {LOG_OF_SUM}",
    f"m = ReduceMax <axes = [1]> (planes) {LOG_OF_SUM}",
]


def assert_always_gives(path, inputs, expected, backend):
    model = nnkit.load(path)
    changed = model.apply(passes.fold_constants, passes.expand_broadcasts, passes.to_nhwc)
    for variant in (model, changed):
        assert_all_close(variant.run(inputs, backend), expected)
        assert_all_close(run_onnxruntime(exported(variant), inputs), expected)
    if backend == "numpy":
        assert_crosses(model, inputs, expected)


@pytest.mark.parametrize(
    ("opset", "body"), [(17, body) for body in BODIES] + [(11, body) for body in OLD_BODIES]
)
def test_after_a_convolution(opset, body, backend, tmp_path):
    proto = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}]>'
        f"edge (float[1, 4, 4, 4] image) => (y) {{ x = Conv (image, mixing) {body} }}"
    )
    for name, array in CONSTANTS.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(proto, path := tmp_path / "edge.onnx")
    inputs = {"image": noise(1, 4, 4, 4, seed=3)}
    assert_always_gives(path, inputs, run_onnxruntime(proto, inputs), backend)


@pytest.mark.parametrize("name", [path.name for path in RECORDED] or ["unknown"])
def test_recorded(corpus, name, backend):
    path = corpus / "edge/onnx" / name
    with np.load(path.with_suffix(".npz")) as recorded:
        inputs, expected = (
            {key.removeprefix(side): recorded[key] for key in recorded if key.startswith(side)}
            for side in ("in:", "out:")
        )
    assert_always_gives(path, inputs, expected, backend)
