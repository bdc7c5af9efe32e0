from hypothesis import given
from hypothesis import strategies as st

import nnkit
from nnkit.render.diagram import diagram_of
from nnkit.render.short_names import short_names
from tests.render.names import AWKWARD_NAMES

STEPS = st.sampled_from(["encoder", "layer.1", "layer.11", "x" * 40, "a;b", "", "_output_0", "\n"])
PATHS = st.lists(STEPS, min_size=1, max_size=30).map("/".join)


@given(st.lists(PATHS | st.sampled_from(list(AWKWARD_NAMES)) | st.text()), st.integers(24, 60))
def test_short_names_fit_and_differ(names, length):
    texts = short_names(names, length)
    assert len(set(texts.values())) == len(set(names))
    assert all(len(text) <= length for text in texts.values())


def test_berts_names_keep_their_layer_and_projection():
    names = {
        f"/bert/encoder/layer.{n}/attention/self/{part}/{op}_output_0": (f"layer.{n}/", part, op)
        for n in range(12)
        for part in ("query", "key", "value")
        for op in ("MatMul", "Add")
    }
    for name, text in short_names(names, 32).items():
        assert all(word in text for word in names[name]), text


def test_a_number_in_the_middle_of_one_word_stays():
    names = [f"onnx::Conv_{n}_DequantizeLinear_Output" for n in (374, 379)]
    assert ["374" in text for text in short_names(names, 32).values()] == [True, False]


def test_mobilenets_boxes_name_their_own_block_and_part(corpus):
    model = nnkit.load(corpus / "tflite/tf2_mobilenet_v2_1.0_224_ptq.tflite")
    boxes = [box for box in diagram_of(model.graph).boxes if "/expanded_conv_" in box.name[:30]]
    assert len(boxes) > 50
    for box in boxes:
        assert "/".join(box.name.split("/")[1:3]) in box.rows[0].text
