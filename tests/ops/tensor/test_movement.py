"""Ops that move elements, against onnxruntime on graphs made with onnx.helper."""

import numpy as np
import onnx
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import nnkit
from nnkit import passes
from nnkit.ops import OPS
from tests.support.graphs import mixing_conv, op_counts
from tests.support.oracles import assert_all_close, assert_close, exported, run_onnxruntime
from tests.support.tflite_files import noise


def ints(count, least, greatest):
    return st.lists(st.integers(least, greatest), min_size=count, max_size=count)


def onnx_outputs(op, count, x, constants, attrs):
    helper, outputs = onnx.helper, [f"y{i}" for i in range(count)]
    names = ["" if constant is None else f"c{i}" for i, constant in enumerate(constants)]
    arrays = {name: np.asarray(c) for name, c in zip(names, constants, strict=True) if name}
    graph = helper.make_graph(
        [helper.make_node(op, ["x", *names], outputs, **attrs)],
        op,
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)
    return run_onnxruntime(proto, {"x": x}).values()


def listed(results):
    return results if isinstance(results, list) else [results]


def check(op, x, *constants, **attrs):
    b = nnkit.Builder()
    model = b.build(*listed(b.op(op, b.input("x", x.shape, x.dtype), *constants, **attrs)))
    expected = list(onnx_outputs(op, len(model.outputs), x, constants, attrs))
    for variant in (model, model.apply(passes.to_nhwc)):
        for (name, ours), theirs in zip(variant.run(x).items(), expected, strict=True):
            assert variant.graph.value(name).type.admits(theirs.shape)
            assert_close(ours, theirs)


@given(ints(4, -8, 8), st.lists(st.sampled_from([-2, -1, 1, 3]), min_size=2, max_size=2))
def test_slice(bounds, steps):
    check("Slice", noise(5, 2, 4), bounds[:2], bounds[2:], [-1, 0], steps)


@pytest.mark.parametrize(
    ("op", "operands", "attrs"),
    [
        ("Slice", [[1, 2], [2, 99]], {}),
        ("Split", [], {"axis": 1, "num_outputs": 3}),
        ("Split", [[1, 0, 5]], {"axis": -1}),
        ("Gather", [[[-1, 0], [2, -8]]], {"axis": 1}),
        ("Gather", [np.int64(-2)], {"axis": -1}),
        ("GatherND", [[[1, -1], [0, 3]]], {}),
        ("GatherND", [[[[7, -1]], [[0, 3]]]], {"batch_dims": 1}),
        ("ScatterND", [[[1, -1], [0, 3]], noise(2, 4, 6)], {}),
        *(
            ("ScatterND", [[[1, 2], [1, 2]], noise(2, 4, 6)], {"reduction": reduction})
            for reduction in ("add", "mul", "max", "min")
        ),
        ("Tile", [[1, 2, 0, 3]], {}),
        ("SpaceToDepth", [], {"blocksize": 2}),
        ("DepthToSpace", [], {"blocksize": 2}),
        ("DepthToSpace", [], {"blocksize": 2, "mode": "CRD"}),
        ("ReverseSequence", [[0, 1, 2, 2, 1, 2, 2, 1]], {}),
        ("ReverseSequence", [[8, 3]], {"batch_axis": 0, "time_axis": 1}),
        ("TopK", [[3]], {}),
        ("TopK", [[2]], {"axis": 1, "largest": 0}),
    ],
)
def test_on_an_image(op, operands, attrs):
    check(op, noise(2, 8, 4, 6), *operands, **attrs)


@pytest.mark.parametrize(
    ("op", "operands", "attrs"),
    [("NonZero", [], {}), ("Unique", [], {}), ("Unique", [], {"sorted": 0}), ("TopK", [[4]], {})],
)
def test_on_equal_elements(op, operands, attrs):
    check(op, noise(3, 5).round() + 0, *operands, **attrs)


@given(ints(3, -9, 9))
def test_range(bounds):
    assume(bounds[2])
    check("Range", *map(np.array, bounds))


@given(
    st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", None]),
    st.sampled_from(["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]),
    ints(4, 1, 12),
    st.booleans(),
)
def test_resize(rounding, coordinates, sizes, by_scales):
    x, attrs = (
        noise(1, 2, *sizes[:2]),
        {"nearest_mode": rounding} if rounding else {"mode": "linear"},
    )
    scales = np.float32([1, 1, sizes[2] / 4, sizes[3] / 4])
    if by_scales:
        scaled = (scales * x.shape).astype(int)
        # onnxruntime copies its input where the shape stays, whatever the scales.
        assume(scaled.all() and tuple(scaled) != x.shape)
        check("Resize", x, None, scales, coordinate_transformation_mode=coordinates, **attrs)
    else:
        attrs |= {"axes": [2, 3], "coordinate_transformation_mode": coordinates}
        check("Resize", x, None, None, sizes[2:], **attrs)


@pytest.mark.parametrize(
    ("op", "operands", "attrs"),
    [
        ("Slice", [[1, -1], [3, 0], [1, -1], [1, -1]], {}),
        ("Slice", [[0, 1], [3, 3]], {}),
        ("Split", [], {"axis": -1, "num_outputs": 2}),
        ("Split", [[1, 3]], {"axis": 1}),
        ("Gather", [[3, 0, 1, 1]], {"axis": 2}),
        ("Gather", [[2, 0]], {"axis": -1}),
        ("Tile", [[1, 2, 1, 3]], {}),
        ("Resize", [None, None, [5, 7]], {"axes": [1, 2], "mode": "linear"}),
        ("Resize", [None, [1, 2, 3, 1]], {}),
        ("SpaceToDepth", [], {"blocksize": 2, "channels_last": True}),
        ("DepthToSpace", [], {"blocksize": 2, "channels_last": True}),
        ("TopK", [[2]], {}),
    ],
)
def test_no_transpose_is_left_between_two_convolutions(op, operands, attrs):
    b, x = nnkit.Builder(), noise(4, 4, 4, 4)
    moved = listed(b.op(op, mixing_conv(b, b.input("x", x.shape)), *operands, **attrs))
    model = b.build(*(mixing_conv(b, y, seed=1) if y.dtype == x.dtype else y for y in moved))
    changed = model.apply(passes.to_nchw)
    assert op_counts(changed)["Transpose"] + op_counts(changed)["Reshape"] == 1 + len(moved)
    assert_all_close(changed.run(x), model.run(x))
    assert_all_close(run_onnxruntime(exported(model), {"x": x}), model.run(x))


@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("indices", [np.int64(1), np.array([[3, 0], [1, 1], [2, 0]])])
def test_a_gather_that_changes_the_rank_can_follow_a_permutation(axis, indices):
    x, perm = noise(4, 4, 4, 4), (0, 3, 1, 2)
    b = nnkit.Builder()
    how = OPS["Gather"](axis=axis).permuted(perm, b.constant(x), b.constant(indices))
    moved = x.transpose(perm).take(indices, how.attrs["axis"])
    assert_close(moved, x.take(indices, axis).transpose(how.result))
