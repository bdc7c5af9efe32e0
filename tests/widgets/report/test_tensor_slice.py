import numpy as np
import pytest

import nnkit
from nnkit import passes
from nnkit.ir import tensor_names
from nnkit.ops.axis_roles import axis_roles
from nnkit.widgets.report import tensor_slice
from nnkit.widgets.report.axis_names import Axes, roles_by_name
from nnkit.widgets.report.tensor_pair import TensorPair

NHWC = ("batch", "height", "width", "channel")
NCHW = ("batch", "channel", "height", "width")


def slice_of(first, second, roles, *choices):
    return tensor_slice.slice_of(TensorPair(first, second), Axes.of(roles, first.ndim), *choices)


def decoded(tensor_slice):
    header, buffers = tensor_slice
    dtypes = [f"<f{header['bytes_per_value']}"] * 3 + ["<i4"]
    arrays = list(map(np.frombuffer, buffers, dtypes))
    return [array[arrays[-1] >= 0] for array in arrays]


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


@pytest.mark.parametrize("shape", [(301, 199), (2, 50_000), (100_003,)])
def test_a_reduced_cut_keeps_a_lone_outlier(shape):
    first = np.random.default_rng(0).random(shape, "f4")
    second = first.copy()
    second.flat[-2] = 9
    first.flat[7] = second.flat[7] = np.nan
    tensor_slice = slice_of(first, second, None, 400)
    a, b, _, places = decoded(tensor_slice)
    assert 200 < len(a) <= 400
    assert np.nanmax(b) == 9 and np.isnan(a).sum() == 1
    np.testing.assert_array_equal(a, first.ravel()[places])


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


@pytest.mark.parametrize(
    ("index", "found"),
    [
        ([0, None, None], [0, 2, 3]),
        ([None, [0, 2], 1], [1, 1, 1]),
        ([5, 0, -1], [1, 0, 3]),
        ([0, 0], [1, 2, 3]),
    ],
)
def test_what_an_index_leaves_open_or_does_not_fit_is_the_worst(index, found):
    second = np.arange(24.0).reshape(2, 3, 4)
    assert slice_of(0 * second, second, None, 100, index).header["index"] == found


def test_a_window_has_every_element_and_one_that_does_not_fit_is_ignored():
    x = np.arange(10_000.0).reshape(100, 100)
    assert decoded(slice_of(x, x, None, 50, None, [2, 90, 7, 99]))[0].tolist() == [
        *x[2:7, 90:99].flat
    ]
    assert slice_of(x, x, None, 50, None, [2, 90, 7, 101]).header["window"] == [0, 0, 100, 100]


@pytest.mark.parametrize(
    ("first", "second", "far"),
    [
        ([1, -2, -3.4e38], [1, 2, -3.4e38], 3.4e38),
        ([0, 0, -1e4], [0, 0, -1e9], 1e4),
        ([1, 2, 3], [1, 2, 1e12], 1e12),
        ([0, 2e3, 5e3], [0, 2e3, 5e3], np.inf),
        ([-900, -2e3, -5e3], [1, 2, 3], np.inf),
        ([-1e4, -1e4], [-1e4, -2e4], np.inf),
    ],
)
def test_only_masks_and_rare_huge_numbers_are_off_the_scale(first, second, far):
    assert TensorPair(np.float32(first), np.float32(second)).far == pytest.approx(far)


def test_products_name_heads_and_channels():
    b = nnkit.Builder()
    x = b.op("MatMul", b.input("x", (1, 5, 8)), np.ones((8, 8), "f4"))
    split = b.op("Reshape", b.op("Relu", x, name="projected"), [1, 5, 2, 4], name="split")
    q, k = (b.op("Transpose", split, perm=perm) for perm in ((0, 2, 1, 3), (0, 2, 3, 1)))
    roles = roles_by_name(b.build(b.op("Softmax", b.op("MatMul", q, k), name="weights")).graph)
    assert Axes.of(roles["projected"], 3) == (("axis 0", "axis 1", "channel"), ())
    assert (roles["split"].index("head"), roles["weights"].index("head")) == (2, 1)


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
