"""Files, formats and weights."""

import contextlib
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnkit
import nnkit.formats.caffe.layers
from nnkit import NNKitError, passes
from nnkit.formats.caffe.context import READERS
from nnkit.formats.custom import CONVERTERS
from tests.support.caffe_files import blob, caffemodel, declared, dims, field, layer, load_caffe

ROOT = Path(__file__).parents[3]
DENSE = layer("InnerProduct", "inner_product_param { num_output: 2 }", name="fc")
NET = declared(data=(1, 2, 1, 1)) + DENSE + layer("ReLU", bottoms="y", name="relu")
MATRIX, BIAS = [[1, 2], [-3, -4]], [10, 1]
WEIGHTS = caffemodel(fc=[MATRIX, BIAS])
X = np.ones((1, 2, 1, 1), np.float32)


def assert_is_the_net(model):
    assert {name: array.tolist() for name, array in model.run(X).items()} == {"y": [[13, 0]]}


@pytest.fixture
def no_lasting_converters():
    yield
    CONVERTERS.clear()


@pytest.mark.parametrize("given", ["net.PROTOTXT", "net.Caffemodel"])
def test_either_file_finds_the_other_whatever_the_case_of_its_extension(tmp_path, given):
    (tmp_path / "net.PROTOTXT").write_text(NET)
    (tmp_path / "net.Caffemodel").write_bytes(WEIGHTS)
    assert_is_the_net(nnkit.load(tmp_path / given))


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + NET.encode(),
        ("# a\n" + NET).replace("\n", "\r\n").encode(),
        ("# a\n" + NET).replace("\n", "\r").encode(),
        NET.replace(" ", "\t").replace('"', "'").encode(),
        "# größe\n".encode("cp1252") + "# 卷积\n".encode("gbk") + NET.encode() + b"# \xff",
        NET.replace('"ReLU"', '"ReLU" engine: "MKL" relu_param { engine: MKL2017 }').encode(),
        NET.replace("layer {", "layer: {").replace("2 }", "2; },").encode(),
    ],
)
def test_a_prototxt_as_people_save_it(saved):
    assert_is_the_net(load_caffe(saved, WEIGHTS))


@pytest.mark.parametrize(
    "inputs",
    [
        'input: "data" input_dim: 1 input_dim: 2 input_dim: 1 input_dim: 1\n',
        'input: "data" input_shape { dim: [1, 2, 1, 1] }\n',
        layer("Input", "input_param { shape { dim: [1, 2, 1, 1] } }", "", "data"),
    ],
)
def test_the_ways_to_declare_an_input(inputs):
    assert load_caffe(inputs + DENSE).inputs[0].shape == (1, 2, 1, 1)


def test_an_input_with_no_shape_has_named_dims():
    model = load_caffe('input: "data"' + NET.split("\n", 1)[1], WEIGHTS)
    assert model.inputs[0].shape == ("batch", "channels", "height", "width")
    assert_is_the_net(model)
    assert load_caffe('input: "data"' + DENSE, shapes={"data": (3, 5)}).outputs[0].shape == (3, 2)


def test_the_older_formats_as_text():
    v1 = """layers { name: "fc" type: INNER_PRODUCT bottom: "data" top: "y" blobs_lr: 1
        inner_product_param { num_output: 2 } } layers { type: RELU bottom: "y" top: "y" }"""
    v0 = """layers { layer { name: "fc" type: "innerproduct" num_output: 2 } bottom: "data"
        top: "y" } layers { layer { type: "relu" } bottom: "y" top: "y" }"""
    for text in (v1, v0):
        assert_is_the_net(load_caffe(declared(data=X.shape) + text, WEIGHTS))


def test_a_v0_padding_layer_is_the_next_layers_pad():
    text = """layers { layer { type: "padding" pad: 1 } bottom: "data" top: "padded" }
        layers { layer { type: "pool" pool: AVE kernelsize: 3 } bottom: "padded" top: "y" }"""
    y = load_caffe(declared(data=X.shape) + text).run(9 * X)["y"]
    np.testing.assert_array_equal(y, X)


def legacy(array):
    """A blob as old files have it, with four axes."""
    sizes = (1, 1, 1, *np.shape(array))[-4:]
    numbers = b"".join(field(5, float(x)) for x in np.ravel(array))
    return b"".join(map(field, range(1, 5), sizes)) + numbers


def binary_net(version):
    if version == "current":
        doubles = field(7, dims([2])) + field(8, np.array(BIAS, "<f8").tobytes())
        dense = field(1, "fc") + field(2, "InnerProduct") + field(3, "data") + field(4, "y")
        dense += field(7, blob(MATRIX)) + field(7, doubles) + field(117, field(1, 2))
        layers = field(100, dense) + field(100, field(2, "ReLU") + field(3, "y") + field(4, "y"))
        return field(3, "data") + layers
    if version == "V1":
        dense = field(4, "fc") + field(5, 14) + field(17, field(1, 2))
        dense, relu = dense + field(6, legacy(MATRIX)) + field(6, legacy(BIAS)), field(5, 18)
    else:
        dense = field(1, "fc") + field(2, "innerproduct") + field(3, 2)
        dense = field(1, dense + field(50, legacy(MATRIX)) + field(50, legacy(BIAS)))
        relu = field(1, field(2, "relu"))
    dense, relu = dense + field(2, "data") + field(3, "y"), relu + field(2, "y") + field(3, "y")
    return field(3, "data") + field(2, dense) + field(2, relu)


@pytest.mark.parametrize("version", ["V0", "V1", "current"])
def test_a_caffemodel_of_each_format_alone_and_as_weights(version):
    assert_is_the_net(load_caffe(weights=binary_net(version)))
    assert_is_the_net(load_caffe(NET, binary_net(version)))


def test_a_forks_field_numbers_do_not_matter_beside_a_prototxt():
    forked = field(1, "fc") + field(7, blob(MATRIX)) + field(7, blob(BIAS)) + field(147, b"\xff")
    assert_is_the_net(load_caffe(NET, field(100, forked)))


def test_a_blob_changed_in_place_has_a_name_for_each_value():
    layers = load_caffe(NET, WEIGHTS).run(X, keep="all")
    assert {name: y.tolist() for name, y in layers.items()} == {"y@fc": [[13, -6]], "y": [[13, 0]]}
    model = load_caffe(declared(data=[1]) + layer("AbsVal", tops="data", name="abs"))
    assert model.run({"data": [-2]})["data@abs"] == [2]


def test_layers_share_the_blobs_that_they_name_alike():
    settings = 'inner_product_param { num_output: 2 } param { name: "w" } param { name: "b" }'
    text = declared(data=X.shape) + layer("InnerProduct", settings, tops="twin")
    text += layer("InnerProduct", settings, name="fc")
    assert load_caffe(text, WEIGHTS).run(X)["twin"].tolist() == [[13, -6]]
    np.testing.assert_array_equal(*load_caffe(text, seed=0).run(X).values())


TRAINING = (
    layer("Data", "include { phase: TRAIN }", "", "data label", "learning")
    + layer("Data", "include { phase: TEST } transform_param { scale: 0.5 }", "", "data label")
    + layer("Power", "exclude { phase: TEST } power_param { scale: 9 }", tops="data", name="more")
    + DENSE
    + layer("Power", 'include { stage: "other" } power_param { scale: 9 }', "y", name="staged")
    + layer("Flatten", bottoms="label", tops="flat")
    + layer("Accuracy", bottoms="y flat", tops="accuracy")
    + layer("SoftmaxWithLoss", bottoms="y flat", tops="loss")
)


def test_a_training_definition_becomes_its_test_net_and_says_how():
    model = load_caffe(TRAINING, caffemodel(fc=[[[1, 0], [0, 1]], [0, np.log(3)]]))
    assert [value.name for value in (*model.inputs, *model.outputs)] == ["data", "loss"]
    np.testing.assert_allclose(model.run(X)["loss"], [[0.25, 0.75]], 1e-6)
    for told in (
        "TEST phase: 'learning', 'more', 'staged'",
        "'loss' became a Softmax",
        "testing: 'accuracy', 'flat'",
        "labels: 'label'",
        "first multiply by 0.5",
    ):
        assert told in model.description


def test_a_prototxt_alone_is_costed_but_neither_run_nor_saved(tmp_path):
    model = load_caffe(NET)
    assert model.summary()[["parameters", "macs"]].sum().tolist() == [6, 4]
    for version in (model, model.apply(passes.fold_constants, passes.to_nhwc)):
        with pytest.raises(NNKitError, match=r"no weights.*weights=.*seed="):
            version.run(X)
        with pytest.raises(NNKitError, match="no weights"):
            version.save(tmp_path / "net.onnx")


def test_a_seed_decides_the_weights_even_beside_a_caffemodel():
    first, again, other = (load_caffe(NET, WEIGHTS, seed=seed) for seed in (0, 0, 1))
    values = [model.run(X, keep="all")["y@fc"].tolist() for model in (first, again, other)]
    assert values[0] == values[1] != values[2]
    assert "untrained" in first.description


@pytest.mark.parametrize(
    ("text", "weights", "cause"),
    [
        (NET.replace("num_output: 2", "num_output 2"), None, "line 2"),
        (NET.replace("num_output: 2", 'num_output: "two"'), None, "line 2"),
        (NET.rstrip("}\n"), None, "line 3.*ends before"),
        (NET.replace('"relu"', "“relu”"), None, "line 3"),
        (NET.encode("utf-16"), None, "save it as UTF-8"),
        ("# to do", None, "no layers"),
        ("base_lr: 0.1", None, "solver"),
        (NET.replace("layer {", "Layer {", 1), None, "'Layer' where 'layer' is meant"),
        (NET + "a {" * 99, None, "nested too deeply"),
        (DENSE, None, "'fc'.* uses 'data', which no earlier layer computes"),
        (NET + DENSE, None, "computes 'y' a second time"),
        (NET, caffemodel(fc=[np.ones((2, 3)), BIAS]), r"'fc'.*\[2, 2\].*\[2, 3\]"),
        (NET, caffemodel(fc=[MATRIX]), "'fc'.*no bias"),
        (NET, caffemodel(fc=[MATRIX, BIAS, BIAS]), "'fc'.*takes 2 blobs, but the file has 3"),
        (NET, caffemodel(renamed=[MATRIX, BIAS]), "'fc'.*no weights for it"),
        (NET, WEIGHTS[:-3], "net.caffemodel: it is cut off"),
        (NET, field(1, "a mean image"), "net.caffemodel: it has no layers"),
        (NET.replace("num_output: 2", "num_output: 4000000000"), None, "cannot have weights"),
    ],
)
def test_a_refusal_names_its_cause(text, weights, cause):
    with pytest.raises(NNKitError, match=f"net.prototxt.*{cause}"):
        load_caffe(text, weights)


@pytest.mark.parametrize(
    ("strange", "named"),
    [
        (layer("Warp", "warp_param { by: 2 inner { a: B } }", "y", name="odd"), "Warp"),
        (layer("ReLU", "relu_param { ceiling: 2 }", "y", name="odd"), "ceiling"),
        (layer("Eltwise", "eltwise_param { operation: MIN }", "y y", name="odd"), "MIN"),
    ],
)
def test_an_unknown_layer_field_or_value_makes_one_opaque_layer(strange, named):
    model = load_caffe(NET + strange + layer("Softmax", bottoms="y", tops="prob"), WEIGHTS)
    assert len(model.summary()) == 4
    assert model.outputs[0].shape == (1, 2)
    with pytest.raises(NNKitError, match=f"odd.*{named}|{named}.*odd"):
        model.run(X)


def test_a_converter_gets_bottoms_then_blobs_and_the_parameters(no_lasting_converters):
    @nnkit.converter("caffe", "Amplify")
    def amplify(layer):
        x, offset = layer.inputs
        assert layer.attrs == {"gain": 2.5, "mode": "FAST", "at": [1, 2], "inner": {"on": True}}
        return layer.op("Add", layer.op("Mul", x, layer.attrs["gain"]), offset)

    settings = "amplify_param { gain: 2.5 mode: FAST at: 1 at: 2 inner { on: true } }"
    model = load_caffe(declared(data=[2]) + layer("Amplify", settings), caffemodel(y=[[1, 2]]))
    assert model.run([2, 4])["y"].tolist() == [6, 12]


def test_the_table_in_the_docs_lists_the_layers_that_are_read():
    table = (ROOT / "docs/caffe.md").read_text("utf-8").split("## Layers")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    assert sorted(re.findall(r"`(\w+)`", " ".join(cells))) == sorted(READERS)


def only_refusals(*files, **options):
    with contextlib.suppress(NNKitError):
        model = load_caffe(*files, **options)
        model.summary()
        if all((value.type.size or 0) < 1000 for value in model.graph.values):
            model.run(X)


WORDS = [
    *READERS,
    *[
        "{",
        "}",
        ":",
        "-",
        "0",
        "-1",
        "3",
        "1e39",
        "nan",
        "4294967295",
        "true",
        '"',
        "'",
        "\\",
        "[",
        "]",
        "TEST",
        "data",
        "y",
    ],
]


@settings(max_examples=settings.default.max_examples * 4)
@given(st.sampled_from([NET, TRAINING]), st.data())
def test_a_damaged_prototxt_loads_or_is_refused(text, data):
    tokens = re.findall(r"\w+|\W", text)
    for _ in range(data.draw(st.integers(1, 3))):
        tokens[data.draw(st.integers(0, len(tokens) - 1))] = data.draw(st.sampled_from(WORDS))
    only_refusals("".join(tokens), seed=0)


@settings(max_examples=settings.default.max_examples * 4)
@given(st.sampled_from(["V0", "V1", "current"]), st.sampled_from([NET, None]), st.data())
def test_a_damaged_caffemodel_loads_or_is_refused(version, text, data):
    damaged = bytearray(binary_net(version))
    damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    only_refusals(text, bytes(damaged))
