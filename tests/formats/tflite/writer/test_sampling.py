"""Resize, GridSample, RoiAlign and Col2Im, at fixed and free sizes: LiteRT against onnxruntime."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnkit import passes
from nnkit.ops.nn.resize import Resize
from tests.support.exports import optimized, parsed
from tests.support.onnx_models import load, one_op
from tests.support.oracles import assert_close, run_onnxruntime
from tests.support.tflite_exports import (
    assert_gives_onnxruntimes,
    operators,
    signature_runs,
    written,
)

generators = st.integers(0, 2**32).map(np.random.default_rng)
GRIDS = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def noise(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def assert_close_in_float16(actual, expected):
    np.testing.assert_allclose(actual, expected, 0, 2e-3 * np.abs(expected).max(), strict=True)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@given(rng=generators)
def test_resize_at_free_sizes(mode, rng):
    attrs = {"mode": mode, "coordinate_transformation_mode": rng.choice(GRIDS), "axes": [2, 3]}
    attrs["nearest_mode"] = rng.choice(ROUNDINGS)
    if mode == "cubic":
        attrs |= {"cubic_coeff_a": rng.choice([-0.5, -0.75]), "exclude_outside": rng.integers(2)}
    if mode != "nearest" and rng.random() < 0.4:
        attrs |= {"antialias": 1, "coordinate_transformation_mode": "half_pixel"}
    scales, sizes = rng.choice([0.5, 0.7, 1, 1.5, 2, 3.3], 2).astype(np.float32), None
    if rng.random() < 0.5:
        scales, sizes = None, rng.integers(2, 12, 2)
        attrs["keep_aspect_ratio_policy"] = rng.choice(["stretch", "stretch", "not_smaller"])
    images = [noise(rng, 1, 2, *rng.integers(3, 12, 2)) for _ in range(2)]
    operands = {"x": images[0], "roi": None, "scales": scales, "sizes": sizes}
    fed = rng.choice(["x", "x scales sizes"])
    proto, feed = one_op("Resize", operands, fed, {"x": (2, 3)}, **attrs)
    assert_gives_onnxruntimes(proto, feed, feed | {"x": images[1]})


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("grid", GRIDS)
def test_a_sample_between_two_elements_takes_the_same_one_everywhere(grid, rounding):
    feeds = [
        {"x": np.arange(old, dtype=np.float32), "sizes": np.int64([new])}
        for old, new in itertools.permutations(range(1, 27), 2)
    ]
    operands = {"x": feeds[0]["x"], "roi": None, "scales": None, "sizes": [1]}
    attrs = {"coordinate_transformation_mode": grid, "nearest_mode": rounding}
    proto, _ = one_op("Resize", operands, "x sizes", {"x": (0,)}, **attrs)
    model, session = load(proto), optimized(proto)
    reference = Resize(**attrs)
    for feed, outputs in zip(feeds, signature_runs(written(model), feeds), strict=True):
        [expected] = session.run(None, feed)
        assert outputs["y"].tolist() == expected.tolist()
        assert reference.nearest(len(feed["x"]), len(expected)).tolist() == expected.tolist()


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_crop_whose_box_is_an_input(mode):
    rng = np.random.default_rng(0)
    roi = np.float32([0, 0, 0.1, -0.2, 1, 1, 0.83, 1.3])
    operands = {"x": noise(rng, 1, 2, 6, 7), "roi": roi, "scales": None, "sizes": [1, 2, 5, 9]}
    attrs = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    assert_gives_onnxruntimes(*one_op("Resize", operands, "x roi", mode=mode, **attrs))


def test_a_table_is_resized_to_the_size_of_the_input():
    rng = np.random.default_rng(0)
    proto = parsed(
        """(float[1, 8, h, w] x) => (y) {
            sizes = Shape(x)  z = Resize<mode = "cubic">(table, , , sizes)  y = Add(x, z) }""",
        table=noise(rng, 1, 8, 5, 5),
    )
    feeds = [{"x": noise(rng, 1, 8, *size)} for size in [(4, 4), (6, 9), (1, 5)]]
    assert_gives_onnxruntimes(proto, *feeds)


@pytest.mark.parametrize("steps", [(), (passes.simplify,)])
def test_float16_scales_that_are_cast_give_the_builtin(steps):
    proto = parsed(
        """(float16[1, 3, 4, 5] x) => (y) { scales = Cast<to = 1>(halves)
            y = Resize<nearest_mode = "floor", coordinate_transformation_mode = "asymmetric">(
                x, , scales) }""",
        halves=np.float16([1, 1, 2, 2]),
    )
    feed = {"x": noise(np.random.default_rng(0), 1, 3, 4, 5).astype(np.float16)}
    data = written(load(proto).apply(*steps))
    assert "RESIZE_NEAREST_NEIGHBOR" in operators(data)
    assert_close(signature_runs(data, [feed])[0]["y"], run_onnxruntime(proto, feed)["y"])


@pytest.mark.parametrize("free", [(), (2, 3)])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_and_grid_sample_in_float16(mode, free):
    rng = np.random.default_rng(0)
    x, grid = noise(rng, 1, 2, 5, 6).astype(np.float16), noise(rng, 1, 3, 4, 2).astype(np.float16)
    resize = {"x": x, "roi": None, "scales": np.float32([1, 1, 1.5, 0.7])}
    for op, operands in (("Resize", resize), ("GridSample", {"x": x, "grid": grid})):
        proto, feed = one_op(op, operands, "x grid", {"x": free}, mode=mode)
        assert_gives_onnxruntimes(proto, feed, compare=assert_close_in_float16)


@given(generators)
def test_grid_sample_at_free_sizes(rng):
    rank = rng.choice([2, 2, 3])
    attrs = {
        "mode": rng.choice(["nearest", "linear", "cubic"][: 5 - rank]),
        "padding_mode": rng.choice(["zeros", "border", "reflection"]),
        "align_corners": rng.integers(2),
    }
    feeds = [
        {
            "x": noise(rng, batch, 3, *rng.integers(2, 7, rank)),
            "grid": noise(rng, batch, *rng.integers(1, 5, rank), rank),
        }
        for batch in (1, 2)
    ]
    free = {"x": (0, 2, 3, 4), "grid": range(rank + 1)}
    assert_gives_onnxruntimes(one_op("GridSample", feeds[0], "x grid", free, **attrs)[0], *feeds)


@given(generators)
def test_roi_align(rng):
    attrs = {
        "mode": rng.choice(["avg", "max"]),
        "coordinate_transformation_mode": rng.choice(["half_pixel", "output_half_pixel"]),
        "sampling_ratio": rng.choice([0, 0, 1, 2, 5]),
        "spatial_scale": rng.choice([1.0, 0.5]),
        "output_height": rng.integers(1, 4),
        "output_width": rng.integers(1, 4),
    }

    def feed(count, *size):
        corners = rng.uniform(-3, 9, (count, 2))
        sides = rng.uniform(0, 9, (count, 2)) * (rng.random((count, 2)) > 0.1)
        boxes = np.float32(np.hstack([corners, corners + sides]))
        return {"x": noise(rng, 2, 3, *size), "boxes": boxes, "of": rng.integers(2, size=count)}

    feeds, free = [feed(4, 8, 9)], {}
    if rng.random() < 0.5:
        feeds += [feed(7, 5, 5), feed(1, 1, 7)]
        free = {"x": (2, 3), "boxes": (0,), "of": (0,)}
    assert_gives_onnxruntimes(one_op("RoiAlign", feeds[0], "x boxes of", free, **attrs)[0], *feeds)


@pytest.mark.parametrize("ratio", [0, 2])
def test_roi_align_of_no_box(ratio):
    """LiteRT's Python interface cannot return this empty tensor, so a row is appended."""
    proto = parsed(
        f"""(float[1, 3, 6, 6] x, float[n, 4] boxes, int64[n] of) => (y) {{
            pooled = RoiAlign<sampling_ratio = {ratio}>(x, boxes, of)
            y = Concat<axis = 0>(pooled, last) }}""",
        20,
        last=np.ones((1, 3, 1, 1), np.float32),
    )
    feed = {"x": noise(np.random.default_rng(0), 1, 3, 6, 6), "boxes": np.float32([[1, 1, 4, 5]])}
    none = {"boxes": feed["boxes"][:0], "of": np.int64([])}
    assert_gives_onnxruntimes(proto, feed | none, feed | {"of": np.int64([0])})


@given(generators)
def test_col2im(rng):
    rank = rng.choice([1, 2, 2, 3])
    block, strides, dilations = rng.integers(1, 4, (3, rank))
    dilations = dilations if rank == 2 else np.ones(rank, int)  # onnxruntime gets others wrong
    pads, reach = rng.integers(3, size=2 * rank), (block - 1) * dilations + 1

    def feed(batch):
        image = reach + rng.integers(5, size=rank)
        count = ((image + pads[:rank] + pads[rank:] - reach) // strides + 1).prod()
        return {"x": noise(rng, batch, 2 * block.prod(), count), "image": image}

    feeds, attrs = [feed(1), feed(2)], {"strides": strides, "dilations": dilations, "pads": pads}
    operands = feeds[0] | {"block": block}
    written_as = assert_gives_onnxruntimes(*one_op("Col2Im", operands, "x", **attrs))
    assert set(written_as) <= {"RESHAPE", "TRANSPOSE", "SLICE", "PAD", "ADD"}
    proto, _ = one_op("Col2Im", operands, "x image", {"x": (0, 2)}, **attrs)
    assert_gives_onnxruntimes(proto, *feeds)
