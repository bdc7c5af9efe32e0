import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from tests.support.caffe_files import declared, layer, load_caffe, noise, opencv_blobs, run_caffe
from tests.support.oracles import assert_all_close, assert_close, exported, run_onnxruntime
from tests.support.tflite_exports import signature_runs, written


def detector(settings):
    return layer(
        "DetectionOutput", f"detection_output_param {{ {settings} }}", "moves scores priors"
    )


@given(
    st.integers(0, 99),
    st.sampled_from(["CORNER", "CENTER_SIZE"]),
    st.sampled_from([0.1, 0.45]),
    st.sampled_from([4, 100]),
    st.sampled_from([5, 200]),
    st.integers(0, 2),
    st.tuples(st.booleans(), st.booleans(), st.integers(1, 2)),
)
def test_against_opencv(seed, code, overlap, top_k, keep, background, switches):
    shares, is_encoded, batch = switches
    corners = (noise(20, 2, seed=seed) + 1) / 4
    priors = [np.hstack([corners, corners + 0.4]), np.tile([0.1, 0.1, 0.2, 0.2], (20, 1))]
    inputs = {
        "moves": noise(batch, 80 if shares else 240, seed=seed) / 10,
        "scores": (noise(batch, 60, seed=seed) + 1) / 2,
        "priors": np.array(priors, np.float32).reshape(1, 2, 80),
    }
    text = detector(
        f"num_classes: 3 code_type: {code} keep_top_k: {keep} background_label_id: {background} "
        f"nms_param {{ nms_threshold: {overlap} top_k: {top_k} }} confidence_threshold: 0.3 "
        f"share_location: {int(shares)} variance_encoded_in_target: {int(is_encoded)}"
    )
    theirs = inputs | {"priors": inputs["priors"][:, : 2 - is_encoded]}  # no unused variances
    header = declared(**{name: array.shape for name, array in theirs.items()})
    rows = opencv_blobs(header + text, None, theirs, {"y": ["y"]})["y"]
    # OpenCV adds rows of zeros, and does not group the rest by class.
    rows = sorted(rows[0, 0, rows[0, 0, :, 2] > 0], key=lambda row: (row[0], row[1], -row[2]))
    assert_close(run_caffe(text, inputs)["y"], np.array([[rows]]))


@given(st.integers(0, 2**32).map(np.random.default_rng))
def test_it_is_exported_to_both_formats(rng):
    """Scores tie, some boxes are turned inside out, and the second input has no detection."""
    shares, batch, corners = rng.integers(2), rng.integers(1, 3), rng.random((20, 2)) / 2
    priors = [np.hstack([corners, corners + 0.4]), np.tile([0.1, 0.1, 0.2, 0.2], (20, 1))]
    feed = {
        "moves": np.float32(rng.normal(size=(batch, 80 if shares else 240))),
        "scores": np.float32(rng.integers(8, size=(batch, 60)) / 8),
        "priors": np.float32(priors).reshape(1, 2, 80),
    }
    text = detector(
        f"num_classes: 3 code_type: {rng.choice(['CORNER', 'CENTER_SIZE', 'CORNER_SIZE'])} "
        f"keep_top_k: {rng.choice([-1, 5, 200])} background_label_id: {rng.integers(-1, 3)} "
        f"nms_param {{ nms_threshold: {rng.choice([0.1, 0.45])} "
        f"top_k: {rng.choice([-1, 4, 99])} }} "
        f"share_location: {shares} variance_encoded_in_target: {rng.integers(2)} "
        + rng.choice(["", "confidence_threshold: 0.25", "confidence_threshold: 0.75"])
    )
    model = load_caffe(declared(**{name: x.shape for name, x in feed.items()}) + text)
    feeds, proto = [feed, feed | {"scores": feed["scores"] / 8}], exported(model, opset=16)
    for inputs, outputs in zip(feeds, signature_runs(written(model), feeds), strict=True):
        assert_all_close(outputs, model.run(inputs))
        assert_all_close(run_onnxruntime(proto, inputs), model.run(inputs))


@pytest.mark.parametrize("save", [exported, written])
def test_an_export_is_refused_for_its_eta(save):
    text = detector("num_classes: 2 nms_param { nms_threshold: 0.8 eta: 0.8 }")
    model = load_caffe(declared(moves=(1, 8), scores=(1, 4), priors=(1, 2, 8)) + text)
    with pytest.raises(nnkit.UnsupportedError, match="because its eta lowers the threshold"):
        save(model)


def detect(settings, boxes, scores, moves=0):
    priors = np.stack([np.ravel(boxes), np.full(np.size(boxes), 0.5)])[None]
    inputs = {"moves": np.full((len(scores), np.size(boxes)), moves), "scores": scores}
    text = detector(f"num_classes: 1 background_label_id: -1 {settings}")
    return run_caffe(text, inputs | {"priors": priors})["y"][0, 0]


def test_with_no_detection_each_image_has_a_row_of_minus_ones():
    rows = detect("confidence_threshold: 0.5", [0, 0, 1, 1], [[0.5], [0.1]])
    assert rows.tolist() == [[0, *[-1] * 6], [1, *[-1] * 6]]


def test_corner_size_moves_each_corner_by_a_share_of_the_priors_size():
    [row] = detect("code_type: CORNER_SIZE", [0, 0, 2, 4], [[1]], moves=1)
    assert row.tolist() == [0, 0, 1, 1, 2, 3, 6]


def test_eta_lowers_the_threshold_after_each_chosen_box():
    boxes, scores = [[0, 0, 1, 1], [0, 0, 1, 0.7]], [[0.9, 0.8]]
    assert len(detect("nms_param { nms_threshold: 0.8 }", boxes, scores)) == 2
    assert len(detect("nms_param { nms_threshold: 0.8 eta: 0.8 }", boxes, scores)) == 1


def test_a_fractional_prior_size_is_kept_and_told_of():
    text = layer("PriorBox", "prior_box_param { min_size: 2.5 }", "data data")
    model = load_caffe(declared(data=(1, 1, 1, 10)) + text)
    assert_close(
        model.run(noise(1, 1, 1, 10))["y"][0, 0, :4], np.float32([-0.075, -0.75, 0.175, 1.75])
    )
    assert "would cut them to whole pixels" in model.description
