"""ONNX's NonMaxSuppression in LiteRT keeps the boxes that onnxruntime keeps, in the same order."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.exports import parsed
from tests.support.onnx_models import one_op
from tests.support.tflite_exports import assert_gives_onnxruntimes

generators = st.integers(0, 2**32).map(np.random.default_rng)


def candidates(rng, batch, classes, count):
    """On so coarse a grid, scores tie, overlaps equal the threshold, and boxes have no area."""
    boxes, scores = (
        rng.integers(-1, 4, (batch, count, 4)),
        rng.integers(-2, 5, (batch, classes, count)),
    )
    return {"boxes": np.float32(boxes), "scores": np.float32(scores / 4)}


@pytest.mark.parametrize("is_free", [False, True])
@given(rng=generators)
def test_any_form(is_free, rng):
    limits = {
        "most": np.int64([rng.choice([0, 1, 3, 10, 2**63 - 1, 2**63 - 1, -1])]),
        "overlap": np.float32([rng.choice([0, 0.25, 1 / 3, 0.5, 1])]),
        "least": np.float32([rng.choice([-1, 0, 0.5, 1])]),
    }
    limits = {name: x if rng.random() < 0.85 else None for name, x in limits.items()}
    shapes = [(*rng.integers(1, 4, 2), 30)] * 2
    shapes += [(1, 1, 0), (2, 3, 1), (1, 2, 50)] * is_free
    free = {"boxes": (0, 1), "scores": (0, 1, 2)} if is_free else {}
    feeds = [candidates(rng, *shape) for shape in shapes]
    fed = rng.choice(["boxes scores", "boxes scores most overlap least"])
    attrs = {"center_point_box": rng.integers(2)}
    proto, first = one_op("NonMaxSuppression", feeds[0] | limits, fed, free, **attrs)
    assert_gives_onnxruntimes(proto, *(first | feed for feed in feeds))


def test_the_kept_boxes_are_gathered_even_if_there_are_none():
    proto = parsed(
        """(float[1, 40, 4] boxes, float[1, 1, 40] scores) => (y) {
            kept = NonMaxSuppression(boxes, scores, most, overlap, least)
            index = Gather<axis = 1>(kept, column)
            y = Gather<axis = 1>(boxes, index) }""",
        most=[10], overlap=np.float32([0.45]), least=np.float32([0.25]), column=2,
    )  # fmt: skip
    feed = candidates(np.random.default_rng(0), 1, 1, 40)
    written_as = assert_gives_onnxruntimes(proto, feed, feed | {"scores": feed["scores"] / 8}, feed)
    assert "WHILE" not in written_as


@pytest.mark.parametrize("odd", [np.inf, 1e30])
def test_a_box_whose_area_overflows_is_kept_once(odd):
    feed = candidates(np.random.default_rng(0), 1, 1, 10)
    feed["boxes"][0, 3] = [0, 0, odd, odd]
    limits = {"most": [10], "overlap": np.float32([0.5])}
    assert_gives_onnxruntimes(*one_op("NonMaxSuppression", feed | limits, "boxes scores"))
