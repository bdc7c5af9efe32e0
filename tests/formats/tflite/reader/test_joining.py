"""Joining, padding, repeating and filling, against LiteRT."""

import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, mutually_broadcastable_shapes

from tests.formats.tflite.reader.movement_cases import (
    BOOL,
    FLOAT,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    Format,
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
from tests.support.tflite_files import pack, unpack

uint8_formats = st.builds(
    Format,
    st.just("uint8"),
    st.tuples(st.sampled_from([0.1, 0.2, 0.25, 0.3, 0.0471]), st.integers(0, 255)),
)


@given(formats, st.integers(-3, 2), ints(3, 1, 3), some_axes)
def test_concatenation(format, axis, sizes, named_axes):
    operands = [
        tensor(np.where(np.arange(3) == axis % 3, size, 2), format, seed, named_axes=named_axes)
        for seed, size in enumerate(sizes)
    ]
    check("CONCATENATION", operands, [format], "ConcatenationOptions", axis=axis)


@given(uint8_formats, uint8_formats, uint8_formats)
def test_concatenation_rescales_uint8(first, second, output):
    operands = [Operand(np.arange(256, dtype=np.uint8), each.quant) for each in (first, second)]
    check("CONCATENATION", operands, [output], "ConcatenationOptions")


def test_concatenation_copies_int16_whatever_the_scales_say():
    operands = [tensor((4,), INT16), tensor((3,), Format("int16", (0.5, 0)))]
    check("CONCATENATION", operands, [INT16], "ConcatenationOptions")


def test_concatenation_of_scalars():
    check("CONCATENATION", [3, 4], [INT32], "ConcatenationOptions")


@given(number_formats, array_shapes(min_dims=0), st.integers(-4, 3), st.integers(1, 3))
def test_pack(format, shape, axis, count):
    assume(-len(shape) - 1 <= axis <= len(shape))
    operands = [tensor(shape, format, seed) for seed in range(count)]
    check("PACK", operands, [format], "PackOptions", values_count=count, axis=axis)


@given(formats, shapes, ints(4, 1, 3), st.booleans(), st.sampled_from(["int32", "int64"]))
def test_tile(format, shape, repeats, is_fed, dtype):
    check("TILE", [tensor(shape, format), numbers(repeats[: len(shape)], is_fed, dtype)], [format])


@given(formats, shapes, ints(8, 0, 3), st.booleans(), st.booleans(), some_axes)
def test_pad(format, shape, amounts, is_fed, has_fill, named_axes):
    pads = numbers(np.reshape(amounts, (4, 2))[: len(shape)], is_fed)
    fill = [tensor((1,), format, seed=1, is_fed=is_fed)] * has_fill
    x = tensor(shape, format, named_axes=named_axes)
    check("PADV2" if has_fill else "PAD", [x, pads, *fill], [format])


def test_pad_fills_with_the_zero_point_of_its_output():
    check("PAD", [tensor((3,), INT8), [[1, 2]]], [Format("int8", (0.3, 55))])


@pytest.mark.parametrize("is_fed", [False, True])
def test_a_negative_pad_is_refused(is_fed):
    assert_refused("an amount is negative", "PAD", [tensor((3,)), numbers([[-1, 0]], is_fed)])


@given(st.data(), number_formats, shapes, st.integers(0, 1), st.booleans(), some_axes)
def test_mirror_pad(data, format, shape, mode, is_fed, named_axes):
    pads = numbers([data.draw(ints(2, 0, dim - 1 + mode)) for dim in shape], is_fed)
    x = tensor(shape, format, named_axes=named_axes)
    model = check("MIRROR_PAD", [x, pads], [format], "MirrorPadOptions", mode=mode)
    assert is_static(model) or is_fed or named_axes


def test_mirroring_more_than_there_is_is_refused():
    operands = [tensor((2,)), [[2, 0]]]
    assert_refused("cannot mirror 2 of 2", "MIRROR_PAD", operands, options="MirrorPadOptions")


@pytest.mark.parametrize("op", ["RESHAPE", "BROADCAST_TO", "TILE"])
def test_a_shape_of_unknown_length_takes_the_declared_rank(op):
    shape = Operand(np.int32([1, 6]), named_axes=(0,))
    data, feeds = one_operator(op, [tensor((1, 6)), shape])
    file = unpack(data)
    file.subgraphs[0].tensors[-1].shape = [1, 1]
    assert_matches_litert(pack(file), feeds)


@pytest.mark.parametrize("is_fed", [False, True])
def test_a_size_beyond_any_memory_is_refused(is_fed):
    assert_refused("too large", "FILL", [numbers([2**31 - 1] * 3, is_fed), tensor(())])


@given(formats, mutually_broadcastable_shapes(num_shapes=2, min_dims=1), st.booleans(), some_axes)
def test_broadcast_to(format, shapes, is_fed, named_axes):
    x = tensor(shapes.input_shapes[0], format, named_axes=named_axes)
    check("BROADCAST_TO", [x, numbers(shapes.result_shape, is_fed)], [format])


@pytest.mark.parametrize("named_axes", [(), (0,)])
def test_broadcast_to_never_stretches_its_target(named_axes):
    operands = [tensor((3,), named_axes=named_axes), [2, 1]]
    assert_refused("does not broadcast|cannot reshape", "BROADCAST_TO", operands)


@given(mutually_broadcastable_shapes(num_shapes=2, min_dims=1), st.booleans())
def test_broadcast_args(shapes, is_fed):
    operands = [numbers(shape, is_fed) for shape in shapes.input_shapes]
    check("BROADCAST_ARGS", operands, [INT32], exports=True)


@given(st.sampled_from([FLOAT, INT32, INT64, INT8, INT16, BOOL]), shapes, st.booleans())
def test_fill(format, shape, is_fed):
    model = check("FILL", [numbers(shape, is_fed), tensor((), format)], [format])
    assert is_static(model) or is_fed


@given(st.sampled_from([FLOAT, INT32, INT64]), shapes, some_axes)
def test_zeros_like_and_rank(format, shape, named_axes):
    x = tensor(shape, format, named_axes=named_axes)
    model = check("ZEROS_LIKE", [x], [format])
    assert model.outputs[0].shape == model.inputs[0].shape
    check("RANK", [x], [INT32], exports=True)


@example(FLOAT, [0, 3, 1], False)  # 0.3 / 0.1 is 3 in float32, and a little more in float64
@example(FLOAT, [0, 3, 1], True)
@given(st.sampled_from([FLOAT, INT32, INT64]), ints(3, -20, 20), st.booleans())
def test_range(format, bounds, is_fed):
    start, limit, delta = bounds
    assume(delta and (limit - start) * delta >= 0)
    unit = 0.1 if format == FLOAT else 1
    operands = [numbers(bound * unit, is_fed, format.dtype) for bound in bounds]
    assert is_static(check("RANGE", operands, [format], exports=True)) or is_fed


@given(
    st.sampled_from([FLOAT, INT32, INT64, UINT8, INT8, BOOL]),
    array_shapes(min_dims=0),
    st.integers(-1, 3),
    st.booleans(),
)
def test_one_hot(format, shape, axis, is_fed):
    assume(axis <= len(shape))
    labels = numbers(np.random.default_rng(0).integers(-2, 6, shape), is_fed=True)
    on, off = (tensor((), format, seed) for seed in (1, 4))
    check("ONE_HOT", [labels, numbers(4, is_fed), on, off], [format], "OneHotOptions", axis=axis)


@given(number_formats, array_shapes(min_dims=2, max_dims=4), some_axes)
def test_diagonals(format, shape, named_axes):
    x = tensor(shape, format, named_axes=named_axes)
    diagonal = tensor((*shape[:-2], min(shape[-2:])), format, seed=1)
    check("MATRIX_DIAG", [x], [format])
    check("MATRIX_SET_DIAG", [x, diagonal], [format])
