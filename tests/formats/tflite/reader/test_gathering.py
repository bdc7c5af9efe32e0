"""Reading and writing by index, against LiteRT."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from tests.formats.tflite.reader.movement_cases import (
    BOOL,
    FLOAT,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    Format,
    assert_refused,
    check,
    formats,
    ints,
    is_static,
    litert_outputs,
    numbers,
    one_operator,
    shapes,
    some_axes,
    tensor,
)
from tests.support.oracles import (
    LiteRT,
    exported,
    run_onnxruntime,
)
from tests.support.tflite_files import TFLiteFile, load_bytes


def places(shape, sizes, dtype="int32"):
    return numbers(np.random.default_rng(0).integers(0, sizes, shape), True, dtype)


@given(st.data(), formats, shapes, array_shapes(min_dims=0, max_dims=2), some_axes)
def test_gather(data, format, shape, looked_up, named_axes):
    axis = data.draw(st.integers(0, len(shape) - 1))
    shared = data.draw(st.integers(0, axis))
    dtype = data.draw(st.sampled_from(["int16", "int32", "int64"]))
    indices = places(shape[:shared] + looked_up, shape[axis], dtype)
    if looked_up and data.draw(st.booleans()):
        axis, shared = axis - len(shape), -len(looked_up)
    x = tensor(shape, format, named_axes=named_axes)
    check("GATHER", [x, indices], [format], "GatherOptions", axis=axis, batch_dims=shared)


@given(formats, shapes, array_shapes(min_dims=0, max_dims=2), st.integers(1, 4))
def test_gather_nd(format, shape, looked_up, depth):
    sizes = shape[:depth]
    check("GATHER_ND", [tensor(shape, format), places((*looked_up, len(sizes)), sizes)], [format])


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_out_of_range_is_refused(index):
    complaint, x = f"the index {index} is outside an axis of size 3", tensor((3, 2))
    assert_refused(complaint, "GATHER", [x, numbers([index], True)])
    assert_refused(complaint, "GATHER_ND", [x, numbers([[index]], True)])
    assert_refused(complaint, "EMBEDDING_LOOKUP", [numbers([index], True), x])
    assert_refused(complaint, "SCATTER_ND", [numbers([[index]], True), tensor((1,)), [3]])


@pytest.mark.parametrize("shape", [(5, 4), (5, 2, 3)])
@pytest.mark.parametrize(
    ("table", "output"),
    [
        (FLOAT, FLOAT),
        (INT8, INT8),
        (Format("int8", (0.3, 0)), FLOAT),
        (Format("uint8", (0.3, 0)), FLOAT),
        (Format("int8", ([0.1, 0.2, 0.3, 0.4, 0.5], 0)), FLOAT),
        (Format("int8", ([0.1, 0.2, 0.3, 0.4, 0.5], 0)), Format("float16")),
    ],
)
def test_embedding_lookup(shape, table, output):
    operands = [places((7,), 5), tensor(shape, table, is_fed=False)]
    check("EMBEDDING_LOOKUP", operands, [output], exports=table == FLOAT)


@pytest.mark.parametrize("bits", [2, 4])
@pytest.mark.parametrize("scaling", ["tensor", "row", "block"])
def test_embedding_lookup_in_packed_tables(bits, scaling):
    file, rng = TFLiteFile(), np.random.default_rng(0)
    rows = file.input((7,), "int32", "rows")
    buffer = file.buffer(rng.bytes(5 * 64 * bits // 8))
    quant = (rng.uniform(0.1, 1, 5 if scaling == "row" else 1), 0)
    table = file.tensor((5, 64), f"int{bits}", quant=quant, buffer=buffer)
    if scaling == "block":
        scales = file.constant(rng.uniform(0.1, 1, (5, 2)).astype(np.float16))
        file.table.tensors[table].quantization = schema.QuantizationParametersT(
            detailsType=schema.QuantizationDetails.BlockwiseQuantization,
            details=schema.BlockwiseQuantizationT(scales, -1, 32),
        )
    data = file.to_bytes(file.op("EMBEDDING_LOOKUP", [rows, table], file.tensor(name="y")))
    feeds = {"rows": places((7,), 5).data}
    np.testing.assert_array_equal(load_bytes(data).run(feeds)["y"], LiteRT(data, feeds)["y"])


@given(
    st.sampled_from([FLOAT, INT32, INT64, UINT8, INT8, BOOL]),
    shapes,
    array_shapes(max_dims=2),
    st.integers(1, 4),
    st.booleans(),
)
def test_scatter_nd(format, shape, written, depth, is_fed):
    indices = places((*written, len(shape[:depth])), shape[:depth])
    updates = tensor(written + shape[depth:], format)
    check("SCATTER_ND", [indices, updates, numbers(shape, is_fed)], [format])


@given(st.sampled_from([FLOAT, INT32, INT64, UINT8, INT8]), st.booleans(), st.booleans())
@pytest.mark.parametrize(
    ("indices", "shape"), [(2, [4]), ([3, 0], [5]), ([[0, 1], [2, 3], [1, 0]], [3, 4])]
)
def test_sparse_to_dense(indices, shape, format, is_scalar, is_fed):
    values = tensor(() if is_scalar else np.shape(indices)[:1], format, seed=1)
    operands = [numbers(indices, True), numbers(shape, is_fed), values, tensor((), format)]
    check("SPARSE_TO_DENSE", operands, [format], "SparseToDenseOptions")


@given(
    st.data(),
    st.sampled_from([FLOAT, INT32, INT64, INT8, INT16, BOOL]),
    shapes,
    st.booleans(),
    some_axes,
)
def test_dynamic_update_slice(data, format, shape, is_fed, named_axes):
    x = tensor(shape, format, named_axes=named_axes)
    update = tensor([data.draw(st.integers(1, dim)) for dim in shape], format, seed=1)
    start = numbers(data.draw(ints(len(shape), -2, 6)), is_fed)
    model = check("DYNAMIC_UPDATE_SLICE", [x, update, start], [format])
    assert model.outputs[0].shape == model.inputs[0].shape


@given(st.sampled_from([FLOAT, INT32]), ints(5, 0, 1), st.booleans())
def test_segment_sum(format, steps, is_fed):
    segments = numbers(np.cumsum([0, *steps]), is_fed)
    model = check("SEGMENT_SUM", [tensor((6, 2), format), segments], [format])
    assert is_static(model) or is_fed


@pytest.mark.parametrize("reduction", ["SUM", "PROD", "MAX", "MIN"])
@given(
    st.sampled_from([FLOAT, INT32]), ints(6, -2, 3), st.sampled_from([(6,), (2, 3)]), st.booleans()
)
def test_unsorted_segments(reduction, format, segments, shape, is_fed):
    x, ids = tensor((*shape, 2), format), numbers(np.reshape(segments, shape), True)
    data, feeds = one_operator(
        f"UNSORTED_SEGMENT_{reduction}", [x, ids, numbers(4, is_fed)], [format]
    )
    # An empty segment holds the extreme float, beside which a tolerance would pass anything.
    expected, model = litert_outputs(data, feeds)["out0"], load_bytes(data)
    np.testing.assert_array_equal(model.run(feeds)["out0"], expected, strict=True)
    np.testing.assert_array_equal(run_onnxruntime(exported(model), feeds)["out0"], expected)


@given(
    st.sampled_from([FLOAT, INT32, INT64, UINT8, INT16]), st.permutations(range(3)), ints(4, 0, 4)
)
def test_reverse_sequence(format, axes, lengths):
    operands = [tensor((4, 4, 4), format), numbers(lengths, True)]
    fields = {"batch_dim": axes[0], "seq_dim": axes[1]}
    check("REVERSE_SEQUENCE", operands, [format], "ReverseSequenceOptions", **fields)
