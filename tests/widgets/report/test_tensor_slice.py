import numpy as np
import pytest

import nnkit
from nnkit import passes
from nnkit.ir import tensor_names
from nnkit.ops.axis_roles import axis_roles
from nnkit.widgets.report.tensor_slice import slice_of

NHWC = ("batch", "height", "width", "channel")
NCHW = ("batch", "channel", "height", "width")


def decoded(tensor_slice):
    header, buffers = tensor_slice
    dtypes = [f"<f{header['bytes_per_value']}"] * 3 + ["<u4"]
    return [np.frombuffer(b, d)[: header["cells"]] for b, d in zip(buffers, dtypes, strict=True)]


@pytest.mark.parametrize(
    ("shape", "roles", "worst", "cut"),
    [
        ((2, 4, 5, 3), NHWC, (1, 2, 3, 1), np.s_[1, :, :, 1]),
        ((2, 4, 5, 3), NCHW, (1, 2, 3, 1), np.s_[1, 2, :, :]),
        ((1, 4, 5, 3), None, (0, 2, 3, 1), np.s_[0, 2, :, :]),
        ((1, 1, 1, 1001), NHWC, (0, 0, 0, 1000), np.s_[0, 0, 0, :]),
        ((2, 2, 3, 2, 4, 5), None, (1, 0, 2, 1, 3, 4), np.s_[1, 0, 2, 1]),
        ((7,), None, (6,), np.s_[:]),
        ((), None, (), ()),
    ],
)
def test_the_cut_goes_through_the_worst_element(shape, roles, worst, cut):
    first = np.arange(np.prod(shape), dtype="f4").reshape(shape)
    second = first.copy()
    second[worst] += 2
    tensor_slice = slice_of(first, second, roles, 10_000)
    a, b, gap, _ = decoded(tensor_slice)
    assert tensor_slice.header["index"] == list(worst)
    np.testing.assert_array_equal(a, first[cut].ravel())
    np.testing.assert_array_equal(b, second[cut].ravel())
    np.testing.assert_array_equal(gap, b - a)
    assert ("no layout" in tensor_slice.header["note"]) == (roles is None and len(shape) > 2)


@pytest.mark.parametrize("shape", [(301, 199), (2, 50_000), (100_003,)])
def test_a_reduced_cut_keeps_a_lone_outlier(shape):
    first = np.random.default_rng(0).random(shape, "f4")
    second = first.copy()
    second.flat[-2] = 9
    tensor_slice = slice_of(first, second, None, 400)
    a, b, _, places = decoded(tensor_slice)
    assert 200 < len(a) <= 400
    assert b.max() == 9
    np.testing.assert_array_equal(a, first.ravel()[places])
    assert "worst element of a block" in tensor_slice.header["note"]


@pytest.mark.parametrize(
    ("first", "second", "gaps"),
    [
        (np.uint8([0, 255]), np.uint8([255, 255]), [255, 0]),
        (np.int32([2**30 + 1, 0]), np.int32([2**30, 0]), [1, 0]),
        (np.array([True, False]), np.array([False, False]), [1, 0]),
        (np.float32([np.nan, np.inf, 1]), np.float32([np.nan, np.inf, np.nan]), [0, 0, np.inf]),
    ],
)
def test_values_arrive_exactly(first, second, gaps):
    a, b, gap, _ = decoded(slice_of(first, second, None, 100))
    np.testing.assert_array_equal([a, b, gap], [first, second, gaps])


@pytest.mark.parametrize("index", [(0,), (0, 3), (-1, 0)])
def test_a_bad_index_is_refused(index):
    with pytest.raises(nnkit.NNKitError, match="no index into the shape"):
        slice_of(np.ones((2, 3)), np.ones((2, 3)), None, 100, index)


def test_layout_spreads_from_spatial_ops_and_never_comes_from_sizes():
    b = nnkit.Builder()
    x = b.input("x", (1, 3, 3, 3))
    pool = b.op("MaxPool", b.op("Relu", x, name="before"), kernel_shape=(1, 1), channels_last=True)
    joined = b.op("Concat", b.op("Add", pool, 1, name="sum"), pool, axis=3, name="joined")
    moved = b.op("Transpose", joined, perm=(0, 3, 1, 2), name="moved")
    reshaped = b.op("Reshape", moved, [1, 3, 3, 6], name="reshaped")
    apart = b.op("Relu", b.input("image", (1, 224, 224, 3)), name="apart")
    roles = axis_roles(b.build(reshaped, apart).graph)
    assert [roles[name] for name in ("x", "before", "sum", "joined")] == [NHWC] * 4
    assert roles["moved"] == NCHW
    assert not roles.keys() & {"reshaped", "apart"}


def test_layout_follows_a_pass(mobilenet):
    graph = mobilenet.apply(passes.to_nchw).graph
    names = tensor_names(graph)
    roles = {names[name]: found for name, found in axis_roles(graph).items()}
    assert (roles[graph.inputs[0]], roles["stem"]) == (NHWC, NCHW)
