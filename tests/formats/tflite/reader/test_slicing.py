"""Slices and splits, against LiteRT."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

from tests.formats.tflite.reader.movement_cases import (
    BOOL,
    FLOAT,
    INT8,
    INT16,
    INT32,
    UINT8,
    Operand,
    assert_refused,
    check,
    formats,
    ints,
    is_static,
    number_formats,
    numbers,
    one_operator,
    shapes,
    some_axes,
    tensor,
)
from tests.support.oracles import assert_matches_litert
from tests.support.tflite_files import TFLiteFile, load_bytes, noise

MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def encoded(subscript):
    """The bounds and masks that TensorFlow writes for a subscript."""
    rows, masks = [], dict.fromkeys(MASKS, 0)
    for position, item in enumerate(subscript):
        if isinstance(item, slice):
            rows.append((item.start or 0, item.stop or 0, item.step or 1))
            flags = (item.start is None, item.stop is None, False, False, False)
        else:
            is_index = isinstance(item, int)
            rows.append((item, item + 1, 1) if is_index else (0, 0, 1))
            flags = (False, False, item is ..., item is None, is_index)
        for mask, flag in zip(MASKS, flags, strict=True):
            masks[mask] |= flag << position
    return np.transpose(rows), masks


@given(st.data(), shapes, formats, ints(3, 0, 1), some_axes)
def test_any_subscript(data, shape, format, fed, named_axes):
    subscript = np.index_exp[data.draw(basic_indices(shape, allow_newaxis=True))]
    assume(subscript)
    x = tensor(shape, format, named_axes=named_axes)
    assume(... not in subscript or sum(item is not None for item in subscript) <= len(shape))
    rows, masks = encoded(subscript)
    operands = [x, *map(numbers, rows, fed)]
    model = check("STRIDED_SLICE", operands, [format], "StridedSliceOptions", **masks)
    assert is_static(model) or any(fed) or named_axes


@given(ints(2, -9, 9), st.sampled_from([-3, -1, 1, 2]), ints(2, 0, 1), ints(3, 0, 1), some_axes)
def test_bounds_beyond_the_ends(bounds, step, masked, fed, named_axes):
    x = tensor((5,), named_axes=named_axes)
    operands = [x, *map(numbers, np.reshape([*bounds, step], (3, 1)), fed)]
    masks = dict(zip(MASKS, masked, strict=False))
    check("STRIDED_SLICE", operands, options="StridedSliceOptions", **masks)


@pytest.mark.parametrize(
    "subscript", [np.s_[9::-1,], np.s_[..., None, None], np.s_[-1,], np.s_[None, ..., 1]]
)
def test_subscripts_that_converters_get_wrong(subscript):
    x, (rows, masks) = tensor((10, 3)), encoded(subscript)
    data, feeds = one_operator("STRIDED_SLICE", [x, *rows], [FLOAT], "StridedSliceOptions", **masks)
    np.testing.assert_array_equal(load_bytes(data).run(feeds)["out0"], x.data[subscript])


@pytest.mark.parametrize(
    ("complaint", "steps", "masks"),
    [
        ("stands for no axis", [1, 1, 1], {"ellipsis_mask": 2}),
        ("shrinking an axis backward", [1, 1, -1], {"new_axis_mask": 2, "shrink_axis_mask": 4}),
    ],
)
def test_subscripts_that_litert_gets_wrong_are_refused(complaint, steps, masks):
    operands = [tensor((3, 4)), [0, 0, 1], [2, 0, 3], steps]
    assert_refused(complaint, "STRIDED_SLICE", operands, [FLOAT], "StridedSliceOptions", **masks)


@given(ints(2, -6, -4), ints(2, 1, 3), ints(2, 1, 2), st.sampled_from([1, -1]), st.booleans())
def test_ends_as_offsets(starts, offsets, steps, sign, is_fed):
    starts = np.array(starts) + 10 * (sign < 0)
    operands = [tensor((7, 8)), numbers(starts, is_fed), *np.multiply([offsets, steps], sign)]
    assert is_static(check("STRIDED_SLICE", operands, options="StridedSliceOptions", offset=True))


@given(st.data(), shapes, formats, ints(2, 0, 1), st.sampled_from(["int32", "int64"]), some_axes)
def test_slice(data, shape, format, fed, dtype, named_axes):
    starts = [data.draw(st.integers(0, dim - 1)) for dim in shape]
    sizes = [data.draw(st.integers(-1, room)) for room in np.subtract(shape, starts).tolist()]
    x = tensor(shape, format, named_axes=named_axes)
    model = check("SLICE", [x, *map(numbers, [starts, sizes], fed, [dtype] * 2)], [format])
    assert is_static(model) or fed[1] or -1 in sizes


@pytest.mark.parametrize(("start", "size"), [(-3, 2), (4, 2), (0, -2)])
def test_a_slice_that_leaves_its_axis_is_refused(start, size):
    assert_refused(
        "leaves an axis of size 5",
        "SLICE",
        [tensor((5,)), numbers([start], True), numbers([size], True)],
    )


@given(number_formats, st.integers(-3, 2), st.sampled_from([1, 2, 3]), some_axes)
def test_split(format, axis, count, named_axes):
    x = tensor((6, 12, 6), format, named_axes=named_axes)
    check("SPLIT", [axis, x], [format] * count, "SplitOptions", num_splits=count)


def test_an_uneven_split_is_refused():
    x = tensor((5,), named_axes=(0,))
    assert_refused(
        "cannot split 5 into 2 equal parts",
        "SPLIT",
        [0, x],
        [FLOAT] * 2,
        "SplitOptions",
        num_splits=2,
    )


@given(
    number_formats,
    st.integers(-2, 1),
    st.sampled_from([[6], [1, 0, 5], [-1, 2], [2, -1, 1], [6, -1]]),
    st.booleans(),
    some_axes,
)
def test_split_v(format, axis, sizes, is_fed, named_axes):
    operands = [tensor((6, 6), format, named_axes=named_axes), numbers(sizes, is_fed), axis]
    check("SPLIT_V", operands, [format] * len(sizes), "SplitVOptions", num_splits=len(sizes))


@given(st.sampled_from([FLOAT, INT32, UINT8, INT8, INT16, BOOL]), shapes, st.integers(-4, 3))
def test_unpack(format, shape, axis):
    assume(-len(shape) <= axis < len(shape))
    outputs = [format] * shape[axis]
    check("UNPACK", [tensor(shape, format)], outputs, "UnpackOptions", num=shape[axis], axis=axis)


@given(formats, st.integers(-3, -1), st.integers(1, 3), st.booleans(), some_axes)
def test_reverse(format, first, count, is_fed, named_axes):
    axes = numbers(range(first, 0)[:count], is_fed)  # LiteRT wants them next to each other
    model = check("REVERSE_V2", [tensor((2, 3, 4), format, named_axes=named_axes), axes], [format])
    assert model.outputs[0].shape == model.inputs[0].shape


def test_a_slice_copies_integers_whatever_the_scales_say():
    x = Operand(tensor((4, 3), INT8).data, ([0.1, 0.2, 0.3], 0, 1))
    check("SLICE", [x, [1, 1], [2, 2]], [INT8])


def test_named_dims_survive_shape_arithmetic():
    file = TFLiteFile()
    x = file.input((-1, 6, 4), name="x")
    options = {"options": "StridedSliceOptions", "begin_mask": 1, "end_mask": 1}
    y = file.op("STRIDED_SLICE", [x, [0, 1], [0, 5], [1, 1]], **options)
    shape = file.op("SHAPE", [y], file.tensor(dtype="int32"), "ShapeOptions", out_type=2)
    batch = file.op(
        "STRIDED_SLICE", [shape, [0], [1], [1]], None, "StridedSliceOptions", shrink_axis_mask=1
    )
    rows = file.op("GATHER", [shape, np.int32(1)], None, "GatherOptions")
    doubled = file.op("ADD", [batch, batch], None, "AddOptions")

    def reshaped(*dims):
        target = file.op("PACK", dims, None, "PackOptions", values_count=len(dims))
        return file.op("RESHAPE", [y, target])

    data = file.to_bytes(reshaped(batch, rows, np.int32(-1)), reshaped(doubled, np.int32(8)))
    model = assert_matches_litert(data, {"x": noise(3, 6, 4)})
    assert model.outputs[0].shape == (model.inputs[0].shape[0], 4, 4)
    assert model.outputs[1].shape[1] == 8
