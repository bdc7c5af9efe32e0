"""Operators beyond the few values that ONNX's own cases try, against onnxruntime."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnkit.errors import FileError, InputError, UnsupportedError
from tests.support.onnx_nodes import STYLES, OneNode, check, ints, styles
from tests.support.oracles import run_onnxruntime
from tests.support.tflite_files import noise

NUMBERS = np.float32([-np.inf, -30, -2, -1, -0.3, -1e-3, 0, 0.04, 0.6, 1, 1.2, 30, np.inf, np.nan])
flags = st.integers(0, 1)


@pytest.mark.parametrize(
    "op", ["Erf", "Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh", "IsNaN", "IsInf"]
)
def test_functions_to_their_limits(op):
    check(op, 22, NUMBERS)


@pytest.mark.parametrize(
    "op",
    [
        *("Tan", "Sinh", "Cosh", "Softplus", "Softsign", "HardSigmoid", "Mish", "Selu", "Celu"),
        *("ThresholdedRelu", "Shrink"),
    ],
)
@pytest.mark.parametrize("opset", [18, 22])
def test_functions(op, opset):
    check(op, opset, noise(40) * 2)


@pytest.mark.parametrize(
    ("op", "opset"),
    [("Selu", 7), ("Softsign", 7), ("ThresholdedRelu", 10), ("Celu", 12), ("Shrink", 9)],
)
def test_functions_that_are_older_than_their_bodies(op, opset):
    check(op, opset, noise(40) * 2)


@given(st.floats(-6, 6) | st.floats(-1e-4, 1e-4, allow_subnormal=False))
def test_erf_keeps_its_digits_in_float64(x):
    node = OneNode("Erf", 13, np.float64(x))
    assert node.load().run(node.feeds)["y0"] == pytest.approx(math.erf(x), rel=1e-8, abs=0)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
def test_global_pools(op, style):
    check(op, 9, noise(2, 3, 3, 3), style=style)


@st.composite
def windows(draw):
    kernel = draw(st.lists(st.integers(1, 3), min_size=1, max_size=3))
    pads = [draw(st.integers(0, size - 1)) for size in kernel * 2]
    attrs = {"kernel_shape": kernel, "pads": pads, "strides": draw(ints(len(kernel), 1, 3))}
    return noise(2, 3, *draw(ints(len(kernel), 3, 7))), attrs


@given(windows(), flags, flags, styles)
def test_max_pool_indices(window, ceil_mode, order, style):
    x, attrs = window
    how = {"ceil_mode": ceil_mode, "storage_order": order, **attrs}
    check("MaxPool", 22, x.round(), **how, outputs=2, style=style, exports=False)


@given(windows(), st.integers(1, 3), styles)
def test_lp_pool(window, p, style):
    check("LpPool", 11, window[0], p=p, **window[1], style=style)


@given(ints(2, 1, 3), ints(2, 1, 3), styles)
def test_max_unpool(kernel, strides, style):
    x, how = noise(2, 3, 2, 2), {"kernel_shape": kernel, "strides": strides}
    count = 6 * math.prod(np.add(kernel, strides))
    indices = np.random.default_rng(0).permutation(count)[: x.size].reshape(x.shape)
    check("MaxUnpool", 11, x, indices, **how, style=style)


@given(ints(2, 2, 3), ints(2, 2, 3), ints(2, -2, 1), st.sampled_from([7, 11]))
def test_conv_transpose_to_a_shape(kernel, strides, excess, opset):
    shape = (np.multiply(strides, 3) + kernel + excess).tolist()
    how = {"kernel_shape": kernel, "strides": strides, "output_shape": shape}
    check("ConvTranspose", opset, noise(1, 2, 4, 4), noise(2, 3, *kernel), **how)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhid,bhjd->bhij", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij, ...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("ii->i", [(3, 3)]),
        ("ba", [(2, 3)]),
        ("i,j,ij->", [(2,), (3,), (2, 3)]),
    ],
)
def test_einsum(equation, shapes, style):
    check("Einsum", 12, *(noise(*shape) for shape in shapes), equation=equation, style=style)


@pytest.mark.parametrize("equation", ["ij,jk", "ijk", "ii", "ij->k", "ij->ii", "i.j", "i...->i"])
def test_einsum_refuses_an_equation_that_does_not_fit(equation):
    with pytest.raises(FileError, match="Einsum"):
        OneNode("Einsum", 12, noise(2, 3), equation=equation).load()


@given(flags, st.integers(0, 12), st.floats(0, 1), st.none() | st.floats(-1, 1), styles)
def test_non_max_suppression(is_centered, most, overlap, least, style):
    boxes, scores = noise(2, 20, 4), noise(2, 3, 20, seed=1)
    limits = [[most], np.float32([overlap]), None if least is None else np.float32([least])]
    boxes = np.abs(boxes) if is_centered else boxes
    check(
        "NonMaxSuppression", 11, boxes, scores, *limits, center_point_box=is_centered, style=style
    )


@given(st.sampled_from([None, 0, -1]), flags, styles)
def test_unique(axis, is_sorted, style):
    x = (noise(7, 2) > 0).astype(np.float32)
    check("Unique", 11, x, axis=axis, sorted=is_sorted, outputs=4, style=style)


@given(st.integers(-5, 5), flags, styles)
def test_trilu(k, upper, style):
    check("Trilu", 14, noise(2, 3, 4), k, upper=upper, style=style)


@given(st.sampled_from(["add", "mul", "max", "min"]), ints(6, -3, 2), styles)
def test_scatter_elements_combines_repeated_indices(reduction, indices, style):
    operands = noise(3, 3), np.reshape(indices, (3, 2)), noise(3, 2, seed=1)
    check("ScatterElements", 18, *operands, reduction=reduction, style=style)


@pytest.mark.parametrize("op", ["GatherElements", "ScatterElements"])
def test_an_index_out_of_range_is_refused(op):
    operands = [noise(3), [3], noise(1)][: 2 + op.startswith("Scatter")]
    node = OneNode(op, 13, *operands, style="inputs")
    with pytest.raises(InputError, match="index 3 is outside"):
        node.load().run(node.feeds)


@pytest.mark.parametrize(
    ("op", "weights", "attrs"),
    [
        ("Conv", [noise(4, 3, 3, 3), noise(4)], {}),
        ("AveragePool", [], {"kernel_shape": [9, 9]}),
        ("InstanceNormalization", [noise(3), noise(3, seed=1)], {}),
        ("LayerNormalization", [noise(12)], {}),
        ("Resize", [None, None, [1, 3, 7, 7]], {"mode": "linear"}),
    ],
)
def test_float16_is_rounded_once(op, weights, attrs):
    """Within a step of float32's result, though sums and squares of these overflow float16."""

    def node(dtype):
        operands = [noise(1, 3, 12, 12) * 300 + 1000, *weights]
        halves = [
            o.astype("f2").astype(dtype) if isinstance(o, np.ndarray) else o for o in operands
        ]
        return OneNode(op, 17, *halves, **attrs)

    half, single = node("f2"), node("f4")
    y = half.load().run(half.feeds)["y0"]
    assert y.dtype == np.float16
    expected = run_onnxruntime(single.proto, single.feeds)["y0"]
    np.testing.assert_allclose(y, expected, rtol=2**-10, atol=1e-6 * np.abs(expected).max())


def test_an_average_on_which_onnx_and_onnxruntime_disagree_is_refused():
    how = {"kernel_shape": [2], "dilations": [2], "strides": [2], "ceil_mode": 1}
    check("AveragePool", 22, noise(1, 1, 7), count_include_pad=1, **how)
    node = OneNode("AveragePool", 22, noise(1, 1, 6), count_include_pad=1, **how)
    with pytest.raises(UnsupportedError, match="overhangs"):
        node.load().run(node.feeds)


@given(ints(2, 1, 3), ints(2, 1, 2), ints(2, 1, 2), ints(4, 0, 2), styles)
def test_col2im(block, strides, dilations, pads, style):
    room = np.add([6, 7], pads[:2]) + pads[2:] - np.multiply(np.subtract(block, 1), dilations) - 1
    x = noise(2, 3 * math.prod(block), math.prod(room // strides + 1))
    check(
        "Col2Im", 18, x, [6, 7], block, strides=strides, dilations=dilations, pads=pads, style=style
    )


@given(ints(2, 1, 2), ints(2, 1, 2), ints(2, 1, 2), flags, styles)
def test_deform_conv(groups, strides, dilations, has_mask, style):
    places = (np.array([7, 7]) - np.multiply([2, 1], dilations)) // strides + 1
    offsets, mask = noise(2, groups[1] * 12, *places) * 2, noise(2, groups[1] * 6, *places, seed=1)
    operands = noise(2, 4, 6, 7), noise(6, 4 // groups[0], 3, 2), offsets, noise(6)
    how = {"strides": strides, "dilations": dilations, "pads": [1, 0, 1, 1], "style": style}
    how |= {"group": groups[0], "offset_group": groups[1]}
    check("DeformConv", 22, *operands, *[mask] * has_mask, **how)


@given(ints(8, -128, 127), ints(8, -2, 9), styles)
def test_signed_shifts(numbers, amounts, style):
    pairs = list(zip(numbers, (n if 0 <= n < 8 else 8 for n in amounts), strict=True))
    results = {"LEFT": [x << n for x, n in pairs], "RIGHT": [x >> n for x, n in pairs]}
    for direction, result in results.items():
        operands, expected = np.int8([numbers, amounts]), [np.array(result).astype(np.int8)]
        check("BitShift", 28, *operands, direction=direction, style=style, expected=expected)


@given(ints(8, -20, 20), ints(8, -6, 6), styles)
def test_a_float_remainder_has_the_divisors_sign(dividends, divisors, style):
    a, b = np.float32(dividends) / 2, np.float32(divisors) + 0.5
    expected = np.float32([x % y for x, y in zip(a.tolist(), b.tolist(), strict=True)])
    check("Mod", 28, a, b, style=style, expected=[expected])


@given(ints(3, -100, 100), ints(5, -100, 100), ints(5, 0, 2), styles)
def test_a_scattered_mean_of_integers_rounds_down(x, updates, indices, style):
    groups = [[first] for first in x]
    for index, update in zip(indices, updates, strict=True):
        groups[index].append(update)
    expected = [np.int8([sum(group) // len(group) for group in groups])]
    operands = np.int8(x), indices, np.int8(updates)
    check("ScatterElements", 29, *operands, reduction="mean", style=style, expected=expected)
