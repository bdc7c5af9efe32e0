"""Sorting, searching, spectra and detection, against LiteRT."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType
from flatbuffers import flexbuffers
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from tests.formats.tflite.reader.movement_cases import (
    BOOL,
    FLOAT,
    INT8,
    INT32,
    INT64,
    UINT8,
    Format,
    Operand,
    assert_refused,
    check,
    ints,
    is_static,
    litert_outputs,
    number_formats,
    numbers,
    one_operator,
    shapes,
    tensor,
)
from tests.support.exports import assert_exports_give
from tests.support.onnx_models import load
from tests.support.oracles import (
    assert_all_close,
    assert_close,
    exported,
)
from tests.support.tflite_exports import runs, written
from tests.support.tflite_files import load_bytes, noise


def with_ties(shape, format):
    data = np.random.default_rng(0).integers(0, 4, shape).astype(format.dtype)
    return Operand(data, format.quant)


@given(st.data(), number_formats, shapes, st.booleans(), st.booleans())
def test_top_k(data, format, shape, has_ties, is_fed):
    x = (with_ties if has_ties else tensor)(shape, format)
    k = numbers(data.draw(st.integers(1, shape[-1])), is_fed)
    index = data.draw(st.sampled_from([INT32, Format("int16")]))
    check("TOPK_V2", [x, k], [format, index], exports=format == FLOAT)


@given(st.sampled_from([BOOL, FLOAT, INT32, INT64, UINT8, INT8]), shapes)
def test_where(format, shape):
    check("WHERE", [with_ties(shape, format)], [INT64], exports=format in (BOOL, FLOAT))


@given(number_formats, st.integers(1, 9), st.sampled_from([(INT32, 2), (INT64, 4)]))
def test_unique(format, size, index):
    x, outputs = with_ties((size,), format), [format, index[0]]
    check("UNIQUE", [x], outputs, "UniqueOptions", format == FLOAT, idx_out_type=index[1])


@given(st.sampled_from([FLOAT, INT32, INT64, Format("float64")]), shapes, ints(3, -1, 8))
def test_bucketize(format, shape, halves):
    x, boundaries = with_ties(shape, format), np.sort(halves) / 2
    check("BUCKETIZE", [x], [INT32], "BucketizeOptions", True, boundaries=boundaries.tolist())


@given(array_shapes(min_dims=2, max_side=9), st.integers(0, 3), st.integers(1, 4), st.booleans())
def test_rfft2d(shape, rows, columns, is_fed):
    lengths = numbers([2**rows, 2**columns], is_fed)
    model = check("RFFT2D", [tensor(shape), lengths], [Format("complex64")])
    assert is_static(model) or is_fed


@pytest.mark.parametrize("op", ["REAL", "IMAG", "COMPLEX_ABS"])
@pytest.mark.parametrize(("whole", "part"), [("complex64", "float32"), ("complex128", "float64")])
def test_parts_of_complex_numbers(op, whole, part):
    x = Operand((noise(2, 3) + 1j * noise(2, 3, seed=1)).astype(whole))
    check(op, [x], [Format(part)], exports=False)


@given(
    st.integers(0, 1000),
    st.integers(0, 25),
    st.sampled_from([0, 0.1, 0.5, 1]),
    st.sampled_from([-1, 0.2, 0.9]),
    st.sampled_from([None, 0, 0.5]),
    st.booleans(),
    st.booleans(),
)
def test_non_max_suppression(seed, limit, overlap, least, sigma, has_flat_box, is_fed):
    rng = np.random.default_rng(seed)
    boxes, scores = rng.random((20, 4), np.float32), rng.random(20, np.float32)
    boxes[0] *= not has_flat_box
    settings = [numbers(n, dtype="float32") for n in (overlap, least, sigma) if n is not None]
    operands = [Operand(boxes), Operand(scores), numbers(limit, is_fed), *settings]
    if sigma is None:
        check("NON_MAX_SUPPRESSION_V4", operands, [INT32, INT32])
    else:
        check("NON_MAX_SUPPRESSION_V5", operands, [INT32, FLOAT, INT32])


DETECTION = "TFLite_Detection_PostProcess"
detection_options = st.fixed_dictionaries(
    {
        "max_detections": st.integers(1, 12),
        "max_classes_per_detection": st.integers(1, 5),
        "num_classes": st.sampled_from([3, 4]),
        "nms_score_threshold": st.sampled_from([0.0, 0.5, 0.97]),
        "nms_iou_threshold": st.sampled_from([0.1, 0.5, 1.0]),
        **dict.fromkeys(["y_scale", "x_scale", "h_scale", "w_scale"], st.sampled_from([5, 10.0])),
    },
    optional={"use_regular_nms": st.booleans(), "detections_per_class": st.integers(1, 4)},
)


def detector_outputs(seed, is_quantized, width=4):
    """Boxes tie with each other in score, but no box's classes do."""
    rng = np.random.default_rng(seed)
    scores = rng.permuted(np.tile(np.arange(0, 256, 16), (1, 30, 1)), axis=2)[..., :4]
    stored = [rng.integers(0, 256, (1, 30, width)), scores, rng.integers(1, 256, (30, 4))]
    quants = [(0.05, 128), (1 / 240, 0), (1 / 256, 0)]
    return [
        Operand(data.astype(np.uint8), quant)
        if is_quantized
        else Operand(np.float32((data - quant[1]) * quant[0]))
        for data, quant in zip(stored, quants, strict=True)
    ]


@given(detection_options, st.integers(0, 1000), st.booleans(), st.sampled_from([4, 6]))
def test_detection_post_process(options, seed, is_quantized, width):
    operands, encoded = detector_outputs(seed, is_quantized, width), flexbuffers.Dumps(options)
    data, feeds = one_operator(DETECTION, operands, [FLOAT] * 4, custom_options=encoded)
    *expected, count = litert_outputs(data, feeds).values()
    *actual, actual_count = load_bytes(data).run(feeds).values()
    assert_close(actual_count, count)
    # LiteRT does not write to the slots that it has no use for.
    each = 1 if options.get("use_regular_nms") else options["max_classes_per_detection"]
    slots = np.arange(expected[0].shape[1])
    used = (slots // each < count) & (slots % each < options["num_classes"])
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours[:, used], theirs[:, used], strict=True)
        assert not ours[:, ~used].any()


@given(detection_options, st.integers(0, 1000), st.booleans(), st.sampled_from([4, 6]))
def test_detection_post_process_is_exported_to_onnx(options, seed, is_quantized, width):
    """The test above holds the reference to LiteRT, which leaves the unused slots undefined."""
    operands, encoded = detector_outputs(seed, is_quantized, width), flexbuffers.Dumps(options)
    data, feeds = one_operator(DETECTION, operands, [FLOAT] * 4, custom_options=encoded)
    model = load_bytes(data)
    assert_exports_give(model, feeds, model.run(feeds))
    back = written(load(exported(model)))
    assert_all_close(runs(back, [feeds], OpResolverType.AUTO)[0], model.run(feeds))


@pytest.mark.parametrize(
    ("encoded", "complaint"),
    [
        (b"", "options are damaged"),
        (b"\x01\x02\xff\x24\x01", "options are damaged"),
        (flexbuffers.Dumps([1, 2]), "options are damaged"),
        (flexbuffers.Dumps({"max_detections": 10}), "needs the attribute 'num_classes'"),
    ],
)
def test_bad_detection_options_are_refused(encoded, complaint):
    operands = detector_outputs(0, is_quantized=False)
    assert_refused(complaint, DETECTION, operands, [FLOAT] * 4, custom_options=encoded)
