"""Resizes and the operators that move blocks of pixels, against LiteRT."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnkit import NNKitError
from tests.formats.tflite.reader.movement_cases import (
    FLOAT,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    Format,
    Operand,
    check,
    ints,
    is_static,
    number_formats,
    numbers,
    some_axes,
    tensor,
)
from tests.support.oracles import (
    assert_close,
    exported,
)

image_formats = st.sampled_from([FLOAT, UINT8, INT8, INT16])
GRIDS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
BOTH = {"align_corners": True, "half_pixel_centers": True}
BILINEAR = "RESIZE_BILINEAR", "ResizeBilinearOptions"
NEAREST = "RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions"


def check_resize(kind, x, sizes, format=FLOAT, **options):
    return check(kind[0], [x, sizes], [format], kind[1], **options)


@pytest.mark.parametrize("format", [FLOAT, UINT8, INT8, INT16, Format("uint8")], ids=str)
@given(ints(2, 1, 20), ints(2, 1, 40), st.sampled_from(GRIDS), st.booleans(), some_axes)
def test_bilinear(format, old, new, grid, is_fed, named_axes):
    x = tensor((2, *old, 3), format, named_axes=named_axes)
    check_resize(BILINEAR, x, numbers(new, is_fed), format, **grid)


@pytest.mark.parametrize("grid", [*GRIDS, BOTH], ids=str)
@given(image_formats, ints(2, 1, 50), ints(2, 1, 50), st.booleans(), some_axes)
def test_nearest(grid, format, old, new, is_fed, named_axes):
    x = tensor((2, *old, 2), format, named_axes=named_axes)
    check_resize(NEAREST, x, numbers(new, is_fed), format, **grid)


@pytest.mark.parametrize(
    ("kind", "grid", "expected"),
    [
        (BILINEAR, GRIDS[0], [0, 0.5, 1, 1]),
        (BILINEAR, GRIDS[1], [0, 1 / 3, 2 / 3, 1]),
        (BILINEAR, GRIDS[2], [0, 0.25, 0.75, 1]),
        (NEAREST, GRIDS[1], [0, 1, 1]),
    ],
)
def test_where_the_samples_lie(kind, grid, expected):
    x = Operand(np.float32([0, 1]).reshape(1, 1, 2, 1))
    model = check_resize(kind, x, [1, len(expected)], **grid)
    assert_close(model.run(x.data)["out0"].ravel(), np.float32(expected))


@pytest.mark.parametrize(("old", "new", "op"), [(4, 8, "Resize"), (2, 82, "Gather")])
def test_nearest_is_exported_as_a_resize_unless_that_picks_other_pixels(old, new, op):
    model = check_resize(NEAREST, tensor((1, old, old, 1)), [new, new])
    assert exported(model).graph.node[-1].op_type == op


def test_interpolated_integers_are_not_exported():
    model = check_resize(BILINEAR, tensor((1, 2, 2, 1), Format("int8")), [3, 3], Format("int8"))
    with pytest.raises(NNKitError, match="rounds interpolated integers"):
        exported(model)


@given(st.sampled_from([FLOAT, INT32, INT64, UINT8, INT8]), ints(5, 1, 3), some_axes)
def test_space_and_depth(format, sizes, named_axes):
    block, batch, rows, columns, depth = sizes
    wide = tensor((batch, rows * block, columns * block, depth), format, named_axes=named_axes)
    deep = tensor((batch, rows, columns, depth * block**2), format, named_axes=named_axes)
    check("SPACE_TO_DEPTH", [wide], [format], "SpaceToDepthOptions", block_size=block)
    check("DEPTH_TO_SPACE", [deep], [format], "DepthToSpaceOptions", block_size=block)


@given(number_formats, st.integers(1, 2), ints(2, 1, 3), ints(4, 0, 2), ints(2, 0, 1), some_axes)
def test_space_and_batch(format, rank, blocks, margins, fed, named_axes):
    blocks, margins = np.array(blocks[:rank]), np.reshape(margins, (2, 2))[:rank]
    counts = np.array([5, 6][:rank])
    wide = tensor((2, *(counts * blocks - margins.sum(1)), 3), format, named_axes=named_axes)
    many = tensor((2 * blocks.prod(), *counts, 3), format, named_axes=named_axes)
    for op, x in (("SPACE_TO_BATCH_ND", wide), ("BATCH_TO_SPACE_ND", many)):
        model = check(op, [x, *map(numbers, [blocks, margins], fed)], [format])
        assert is_static(model) or any(fed) or named_axes
