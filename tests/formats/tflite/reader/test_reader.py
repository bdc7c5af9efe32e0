import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from tests.support.oracles import LiteRT, assert_layers_match, assert_matches_litert
from tests.support.tflite_files import (
    TANH,
    TFLiteFile,
    load_bytes,
    noise,
    pack,
    small_network,
    unpack,
)


def owner_of(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return array


def test_weights_are_views_of_one_copy_of_the_file(tmp_path):
    path = tmp_path / "my modèle.TFLITE"
    path.write_bytes(small_network())
    model = nnkit.load(str(path))
    weights = [value.data for value in model.graph.values if "weights" in value.name]
    assert len(weights) == 5
    assert len({id(owner_of(array)) for array in weights}) == 1
    assert owner_of(weights[0]) == small_network()

    path.write_bytes(b"overwritten")
    inputs = {"image": noise(1, 12, 12, 3)}
    assert_layers_match(model.run(inputs), LiteRT(small_network(), inputs))


def test_inputs_and_outputs_are_in_the_files_order():
    file = TFLiteFile()
    z, a = file.input((2,), name="z"), file.input((-1, 2), name="a")
    first, second = (
        file.op("NEG", [z], file.tensor(name="n")),
        file.op("ABS", [a], file.tensor(name="b")),
    )
    model = load_bytes(file.to_bytes(second, first))
    assert [(v.name, v.dtype) for v in model.inputs] == [("z", np.float32), ("a", np.float32)]
    assert [v.name for v in model.outputs] == ["b", "n"]
    assert isinstance(model.inputs[1].shape[0], str)
    assert model.run({"a": noise(5, 2), "z": noise(2)})["b"].shape == (5, 2)


def test_empty_and_repeated_names_become_unique_and_the_interface_keeps_its_own():
    file = TFLiteFile()
    y = file.input((2,), name="x")
    for name in ("", "", "y", "x", "y_3", "y"):
        y = file.op("ADD", [y, [1.0]], file.tensor(name=name), "AddOptions")
    layers = load_bytes(file.to_bytes(y)).run({"x": np.zeros(2, np.float32)}, keep="all")
    assert [array[0] for array in layers.values()] == [1, 2, 3, 4, 5, 6]
    assert layers["y"][0] == 6


def test_shapes_override_the_files_and_same_padding_follows():
    inputs = {"image": noise(2, 15, 9, 3)}
    model = load_bytes(small_network(), shapes={"image": (2, 15, 9, 3)})
    assert model.outputs[0].shape == (2, 5)
    assert_layers_match(model.run(inputs, keep="all"), LiteRT(small_network(), inputs))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shapes": {"data": (1, 2)}}, "no input 'data'; it has 'image'"),
        ({"shapes": {"image": (12, 12, 3)}}, r"cannot be \[12, 12, 3\]"),
        ({"shapes": {"image": (1, 12.5, 12, 3)}}, "must list sizes"),
        ({"shapes": {"image": (1, 12, 12, 4)}}, r"layer 'stem' \(CONV_2D\).*channels"),
        ({"signature": "decode"}, "no signature 'decode'"),
    ],
)
def test_arguments_that_do_not_fit(options, cause):
    with pytest.raises(nnkit.NNKitError, match=cause):
        load_bytes(small_network(), **options)


def test_float16_weights():
    file = TFLiteFile()
    weights = file.op(
        "DEQUANTIZE", [noise(1, 3, 3, 4).astype(np.float16)], file.tensor((1, 3, 3, 4))
    )
    x = file.input((1, 5, 5, 4))
    y = file.op(
        "DEPTHWISE_CONV_2D", [x, weights], None, "DepthwiseConv2DOptions", stride_h=1, stride_w=1
    )
    model = assert_matches_litert(file.to_bytes(y))
    assert list(model.apply(nnkit.passes.to_nchw).summary()["op"]).count("Transpose") == 2


def test_all_unsupported_ops_are_listed_at_once(backend, tmp_path):
    file = TFLiteFile()
    y = file.op("Mystery", [file.input((2,))], file.tensor((2,), name="first"))
    y = file.op(
        "ADD",
        [y, y],
        file.tensor((2,), name="second"),
        "AddOptions",
        fused_activation_function=TANH,
    )
    y = file.op("SKIP_GRAM", [file.op("RELU", [y])], file.tensor((2,), name="third"))
    model = load_bytes(file.to_bytes(y))
    assert list(model.summary()["op"]) == ["Mystery", "ADD", "RELU", "SKIP_GRAM"]
    listing = r"(?s)model.tflite.*Mystery.*'first'.*ADD.*TANH.*'second'.*SKIP_GRAM: 'third'"
    with pytest.raises(nnkit.NNKitError, match=listing):
        model.run(noise(2), backend)
    with pytest.raises(nnkit.NNKitError, match=listing):
        model.apply(nnkit.passes.fold_constants).save(tmp_path / "out.onnx")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("model.tflite", None, "No such file"),
        ("model.tflite", b"", "is empty"),
        ("model.tflite", b"<!DOCTYPE html><html>", "looks like a web page"),
        ("model.tflite", small_network()[:900], "cut off"),
        ("model.txt", small_network(), r"reads only \.tflite"),
    ],
    ids=["missing", "empty", "web page", "cut off", "extension"],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(nnkit.NNKitError, match=f"{name}.*{cause}"):
        nnkit.load(tmp_path / name)


def test_a_file_cut_anywhere_before_its_last_padding_is_refused():
    data = small_network()
    end = len(data.rstrip(b"\0"))
    for length in [*range(8, end, 41), *range(end - 40, end)]:
        with pytest.raises(nnkit.NNKitError, match="cut off"):
            load_bytes(data[:length])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda graph: graph.operators.reverse(), "used before any layer computes it"),
        (lambda graph: setattr(graph.operators[0], "inputs", [0, 999]), "tensor 999"),
        (lambda graph: setattr(graph.operators[0], "inputs", [0]), "'weights' is missing"),
        (lambda graph: setattr(graph.tensors[1], "shape", [6, 3, 3, 300]), "has 648 bytes"),
        (lambda graph: graph.operators.append(graph.operators[0]), "'stem' is taken"),
    ],
)
def test_an_inconsistent_file(damage, cause):
    model = unpack(small_network())
    damage(model.subgraphs[0])
    with pytest.raises(nnkit.NNKitError, match=cause):
        load_bytes(pack(model))


@given(st.integers(0, 10**6))
def test_changed_bytes_give_a_model_or_a_refusal(seed):
    rng, original = np.random.default_rng(seed), np.frombuffer(small_network(), np.uint8)
    for _ in range(10):
        data = original.copy()
        data[rng.integers(len(data), size=3)] = rng.choice([0, 1, 2, 4, 127, 255], 3)
        with contextlib.suppress(nnkit.NNKitError):
            model = load_bytes(data.tobytes())
            assert set(model.summary()["layer"]) <= set(model.nx)


@pytest.mark.parametrize(
    ("op", "cause"), [("ethos-u", "scratch.*working memory"), ("ADD", "damaged")]
)
def test_only_a_custom_op_may_read_a_tensor_that_nothing_writes(op, cause):
    file = TFLiteFile()
    operands = [file.input((1, 4)), file.tensor((1, 4), name="scratch")]
    data = file.to_bytes(file.op(op, operands, file.tensor((1, 4))))
    with pytest.raises(nnkit.NNKitError, match=cause):
        load_bytes(data).run(noise(1, 4))
