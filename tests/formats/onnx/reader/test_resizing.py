"""Upsample, Resize and the samplers, in every mode, against onnxruntime."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support.onnx_nodes import check, ints, styles
from tests.support.tflite_files import noise

GRIDS = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
NOTHING = np.zeros(0, np.float32)

images = ints(2, 4, 9).map(lambda sides: noise(2, 3, *sides))
flags = st.integers(0, 1)
modes = st.sampled_from(["nearest", "linear", "cubic"])


def scales(factors=(0.3, 0.5, 0.6, 0.75, 1, 1.25, 1.5, 2, 2.7, 3)):
    factor = st.sampled_from(factors)
    return st.builds(lambda *sides: np.float32([1, 1, *sides]), factor, factor)


def targets(x):
    """Scales or sizes that change the image, which onnxruntime would otherwise just copy."""
    changing = scales().filter(lambda s: (np.floor(s * x.shape) != x.shape).any())
    return changing.map(lambda s: [s]) | ints(2, 1, 14).map(lambda sides: [None, [2, 3, *sides]])


@given(images, scales((1, 1.5, 2, 2.7, 3)), st.sampled_from(["nearest", "linear"]), styles)
def test_upsample(x, factors, mode, style):
    check("Upsample", 7, x, scales=factors.tolist(), mode=mode, style=style)
    check("Upsample", 9, x, factors, mode=mode, style=style)


@given(images, scales(), st.sampled_from(["nearest", "linear"]), styles)
def test_resize_of_opset_10(x, factors, mode, style):
    check("Resize", 10, x, factors, mode=mode, style=style)


@given(images, ints(2, 1, 14), st.sampled_from(["floor", "round_prefer_floor"]), styles)
def test_resize_of_opset_11(x, sides, rounding, style):
    how = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": rounding}
    check("Resize", 11, x, NOTHING, NOTHING, [2, 3, *sides], **how, style=style)


@given(st.data(), images, st.sampled_from(GRIDS), st.sampled_from(ROUNDINGS), styles)
def test_nearest(data, x, grid, rounding, style):
    how = {"coordinate_transformation_mode": grid, "nearest_mode": rounding}
    check("Resize", 19, x, None, *data.draw(targets(x)), **how, style=style)


@given(st.data(), images, st.sampled_from(GRIDS), styles)
def test_linear(data, x, grid, style):
    how = {"coordinate_transformation_mode": grid, "mode": "linear"}
    check("Resize", 19, x, None, *data.draw(targets(x)), **how, style=style)


@given(st.data(), images, st.sampled_from(GRIDS), flags, st.sampled_from([-0.5, -0.75]), styles)
def test_cubic(data, x, grid, excludes, a, style):
    how = {"coordinate_transformation_mode": grid, "exclude_outside": excludes, "cubic_coeff_a": a}
    check("Resize", 19, x, None, *data.draw(targets(x)), mode="cubic", **how, style=style)


@given(st.data(), images, st.sampled_from(["linear", "cubic"]), flags, styles)
def test_antialias(data, x, mode, excludes, style):
    how = {"mode": mode, "antialias": 1, "exclude_outside": excludes}
    check("Resize", 18, x, None, *data.draw(targets(x)), **how, style=style)


@given(images, ints(2, 3, 14), st.sampled_from(["not_larger", "not_smaller"]), modes, styles)
def test_aspect_ratio(x, sides, policy, mode, style):
    how = {"mode": mode, "axes": [3, 2], "keep_aspect_ratio_policy": policy}
    check("Resize", 18, x, None, None, sides, **how, style=style)


@given(images, ints(2, 1, 3), ints(4, -3, 12), modes, styles)
def test_crop_and_resize(x, sides, corners, mode, style):
    top, left, bottom, right = np.float32(corners) / 10.3
    roi = np.float32([0, 0, top, left, 1, 1, bottom, right])
    how = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    check("Resize", 13, x, roi, None, [2, 3, *sides], mode=mode, **how, style=style)


@given(images, modes, st.sampled_from(["zeros", "border", "reflection"]), flags, styles)
def test_grid_sample(x, mode, padding, aligned, style):
    grid, how = noise(2, 4, 5, 2) * 1.5, {"padding_mode": padding, "align_corners": aligned}
    check("GridSample", 20, x, grid, mode=mode, **how, style=style)
    check("GridSample", 16, x, grid, mode=mode if mode == "nearest" else f"bi{mode}", **how)


@given(images, st.sampled_from([10, 16]), st.sampled_from(["avg", "max"]), ints(3, 1, 3), styles)
def test_roi_align(x, opset, mode, counts, style):
    corners = np.abs(noise(6, 2, 2)).cumsum(1).reshape(6, 4) * 8 - 3
    how = {"output_height": counts[0], "output_width": counts[1], "sampling_ratio": counts[2] - 1}
    check(
        "RoiAlign",
        opset,
        x,
        corners,
        [0, 1] * 3,
        mode=mode,
        spatial_scale=0.7,
        exports=False,
        **how,
        style=style,
    )


@given(st.sampled_from([2, 3]).flatmap(lambda count: ints(count, 2, 5)), flags, styles)
def test_affine_grid(sides, aligned, style):
    theta = noise(2, len(sides), len(sides) + 1)
    check("AffineGrid", 20, theta, [2, 3, *sides], align_corners=aligned, style=style)


@given(images, st.sampled_from([np.int8, np.uint8]), styles)
def test_doubled_bytes_are_cut_toward_zero(x, dtype, style):
    stored = (x * 100).astype(np.int32).astype(dtype)
    check("Resize", 13, stored, None, np.float32([1, 1, 2, 2]), mode="linear", style=style)
