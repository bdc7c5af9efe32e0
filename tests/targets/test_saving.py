"""A file that is saved for a target is taken whole there, and gives onnxruntime's results."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnkit
from tests.passes.drafting import OnnxSketch
from tests.support import corpus
from tests.support.devices import RUNTIMES, run_on
from tests.support.onnx_models import node, typed
from tests.support.operator_files import layer
from tests.support.oracles import LiteRT, assert_close, run_onnxruntime
from tests.support.tflite_exports import operators, written
from tests.support.tflite_files import load_bytes, pack, unpack

SAMPLES = Path(__file__).parents[2] / "sample_models"
LOWEST = np.finfo(np.float32).min
each_target = pytest.mark.parametrize("target", RUNTIMES)


def saved(model, target, tmp_path, **options):
    with warnings.catch_warnings(action="ignore"):
        model.save(path := tmp_path / "model.tflite", target=target, **options)
    return path.read_bytes()


def on_device(runtime, data, feeds):
    outcome = run_on(runtime, data, feeds.values())
    assert outcome.is_whole, outcome.note
    return outcome.outputs


def assert_crosses(d, y, target, tmp_path):
    [found] = on_device(target, data := saved(d.load(y), target, tmp_path), d.feeds)
    assert nnkit.load(tmp_path / "model.tflite").check(target).empty
    assert_close(found, run_onnxruntime(d.proto(y), d.feeds)[y])
    return data


@each_target
def test_softplus_and_mish(target, tmp_path):
    d = OnnxSketch(0)
    x = d.Mul(d.input(2, 50), 10.0)
    assert_crosses(d, d.Add(d.Softplus(x), d.Mish(x)), target, tmp_path)


def test_an_axis_beside_a_single_scale_is_dropped(tmp_path):
    data, [x], [y] = layer("DEPTHWISE_CONV_2D", "quint8", {"zero_point": 120}).built()
    file = unpack(data)
    file.subgraphs[0].tensors[1].quantization.quantizedDimension = 3
    assert not run_on("xnnpack", pack(file), [x]).is_whole
    fitted = saved(load_bytes(pack(file)), "litert:xnnpack", tmp_path)
    np.testing.assert_allclose(on_device("xnnpack", fitted, {"x": x})[0].astype(int), y, atol=1)


def tokens(d, values, name="ids"):
    d.feeds[name] = np.array(values, np.int64)
    d.declared.append(typed(name, np.int64, d.feeds[name].shape))
    return name


def windows(d):
    x = d.Reshape(d.Relu(d.input(1, 4, 6, 6)), [2, 2, 2, 3, 2, 3])
    x = d.Add(d.Transpose(x, perm=[4, 1, 3, 0, 5, 2]), d.noise(2, 1, 3, 1, 3, 1))
    return d.Reshape(d.Softmax(x, axis=2), [1, -1])


def lookup(d):
    return d.Tanh(d.Gather(d.noise(7, 4), tokens(d, [[0, 6, -1, -7, 3]])))


def positions(d):
    is_token = d.Cast(d.Not(d.Equal(tokens(d, [[5, 1, 4, 4, 1]]), 1)), to=7)
    return d.Tanh(d.Gather(d.noise(7, 4), d.Mul(d.CumSum(is_token, 1), is_token)))


def selection(d):
    x = d.Tanh(d.input(1, 5, 4))
    return d.Where(d.And(d.Greater(x, 0.1), d.LessOrEqual(x, 0.9)), d.Neg(x), d.Pow(x, 3.0))


def recurrence(d):
    return d.GRU(d.input(5, 1, 3), d.noise(1, 12, 3) / 3, d.noise(1, 12, 4) / 3, hidden_size=4)


def conv(d, *shape):
    return d.Conv(d.input(*shape), d.noise(6, shape[1], 1, 1) / 3)


def wide_concat(d):
    return d.Concat(x := d.input(1, 2), *(d.Add(x, i / 2) for i in range(12)), axis=1)


def upsampling(d):
    modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    d.nodes.append(
        node("Resize", f"{conv(d, 1, 3, 4, 5)} - {d.constant([1.0, 1, 2, 3])}", "y", **modes)
    )
    return "y"


def gated_halves(d):
    d.nodes.append(node("Split", d.Tanh(d.input(1, 5, 16)), "a b", axis=2, num_outputs=2))
    return d.Concat(d.Mul(d.Gelu("a"), "b"), d.Concat("b", "a", axis=2), axis=2)


PADDED = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [2, 2]}
NETWORKS = {
    "high ranks": windows,
    "lookup": lookup,
    "positions": positions,
    "selection": selection,
    "recurrence": recurrence,
    "gelu": lambda d: d.Gelu(d.input(1, 64)),
    "hard sigmoid": lambda d: d.HardSigmoid(d.input(1, 64), alpha=0.3),
    "one index": lambda d: d.Gather(d.Tanh(d.input(1, 5, 4)), -2, axis=1),
    "many indices": lambda d: d.Gather(d.Tanh(d.input(2, 30)), d.rng.permutation(30), axis=1),
    "strides": lambda d: d.Slice(d.Tanh(d.input(1, 7, 9)), [1, 7], [7, -99], [1, 2], [2, -3]),
    "expand": lambda d: d.Expand(d.Tanh(d.input(1, 1, 3, 1)), [1, 11, 3, 2]),
    "wide concat": wide_concat,
    "padded pool": lambda d: d.MaxPool(conv(d, 1, 3, 8, 8), **PADDED),
    "padded average": lambda d: d.AveragePool(conv(d, 1, 3, 8, 8), count_include_pad=1, **PADDED),
    "upsampling": upsampling,
    "gated halves": gated_halves,
    "flatten": lambda d: d.Gemm(d.Flatten(conv(d, 1, 3, 2, 2)), d.noise(24, 5)),
    "groups": lambda d: d.Conv(d.input(1, 4, 5, 5), d.noise(6, 2, 3, 3), group=2),
    "running sum": lambda d: d.CumSum(d.Tanh(d.input(2, 6, 3)), 1, exclusive=1, reverse=1),
    "log softmax": lambda d: d.LogSoftmax(d.input(2, 6, 3), axis=1),
}  # fmt: skip


@each_target
@pytest.mark.parametrize("network", NETWORKS)
def test_it_is_taken_whole(network, target, tmp_path):
    d = OnnxSketch()
    assert_crosses(d, NETWORKS[network](d), target, tmp_path)


@each_target
@settings(max_examples=max(settings().max_examples // 3, 1))
@given(st.data())
def test_random_ops_at_any_rank(target, tmp_path_factory, data):
    d = OnnxSketch()
    shape = data.draw(st.lists(st.integers(1, 3), min_size=2, max_size=6))
    y = d.Reshape(d.Tanh(d.input(1, int(np.prod(shape)))), shape)
    for step in data.draw(st.lists(st.integers(0, 6), min_size=1, max_size=4)):
        axis = data.draw(st.integers(0, len(shape) - 1))
        if step == 0:
            perm = data.draw(st.permutations(range(len(shape))))
            y, shape = d.Transpose(y, perm=perm), [shape[each] for each in perm]
        elif step == 1:
            y = d.Sub(d.noise(*(data.draw(st.sampled_from([1, n])) for n in shape)), y)
        elif step == 2:
            y = d.Mul(y, d.ReduceMax(y, [axis]))
        elif step == 3:
            y, shape[axis] = d.Concat(y, d.Abs(y), axis=axis), 2 * shape[axis]
        elif step == 4:
            y, shape[axis] = d.Slice(y, [-1], [-99], [axis], [-2]), (shape[axis] + 1) // 2
        elif step == 5:
            y = d.Softmax(y, axis=axis)
        else:
            y = d.MatMul(y, d.noise(*shape[-3:-2], shape[-1], shape[-1]))
    y = d.Tanh(d.Reshape(y, [1, -1]))
    assert_crosses(d, y, target, tmp_path_factory.mktemp("random"))


def masked_attention(d, hidden, is_guarded):
    """The first two queries see no key."""
    x, keys = d.Tanh(d.input(1, 2, 5, 4)), d.Cast(tokens(d, [[[[0, 0, 1, 1, 1]]]], "mask"), to=9)
    visible = d.And(keys, np.tri(5, dtype=bool))
    scores = d.MatMul(x, d.Transpose(d.Neg(x), perm=[0, 1, 3, 2]))
    weights = d.Softmax(d.Add(scores, d.Where(visible, np.float32(0), np.float32(hidden))))
    return d.MatMul(d.Where(d.IsNaN(weights), 0.0, weights) if is_guarded else weights, d.Abs(x))


@each_target
@pytest.mark.parametrize(
    ("hidden", "is_guarded"), [(-np.inf, True), (LOWEST, False), (LOWEST, True)]
)
def test_a_query_without_keys_keeps_its_result(hidden, is_guarded, target, tmp_path):
    d = OnnxSketch()
    data = assert_crosses(d, y := masked_attention(d, hidden, is_guarded), target, tmp_path)
    if target == "litert:gpu":
        [found] = on_device("gpu16", data, d.feeds)
        np.testing.assert_allclose(found, run_onnxruntime(d.proto(y), d.feeds)[y], atol=5e-3)


def test_a_normalization_of_large_numbers_stays_within_float16(tmp_path):
    d = OnnxSketch()
    y = d.LayerNormalization(d.input(1, 4, 64), d.noise(64), d.noise(64))
    d.feeds["x"] *= 300
    [found] = on_device("gpu16", saved(d.load(y), "litert:gpu", tmp_path, inputs=d.feeds), d.feeds)
    np.testing.assert_allclose(found, run_onnxruntime(d.proto(y), d.feeds)[y], atol=0.03)


def test_a_layer_that_overflows_float16_is_refused(tmp_path):
    d = OnnxSketch()
    model = d.load(d.Log(d.Add(d.Exp(d.input(1, 4), name="power"), 1.0)))
    inputs = np.float32([[0, 1, 2, 20]])
    with pytest.raises(nnkit.UnsupportedError, match=r"(?s)float16\): 'power'\n.*gpu-float32"):
        saved(model, "litert:gpu", tmp_path, inputs=inputs)
    assert not list(tmp_path.iterdir())
    data = saved(model, "litert:gpu-float32", tmp_path, inputs=inputs)
    assert_close(*on_device("litert:gpu", data, {"x": inputs}), np.log1p(np.exp(inputs)))


def test_a_branch_that_may_be_nan_is_not_multiplied_by_zero(tmp_path):
    d = OnnxSketch()
    x = d.Tanh(d.input(1, 8))
    model = d.load(d.Tanh(d.Where(d.Greater(x, 0.0), d.Log(x), x, name="chosen")))
    with pytest.raises(nnkit.UnsupportedError, match=r"(?s)'chosen'.*cpu_fallback=True"):
        saved(model, "litert:xnnpack", tmp_path)
    table = model.check("litert:xnnpack").set_index("layer")
    assert not table.loc["chosen", "can_lower"]
    data = saved(model, "litert:xnnpack", tmp_path, cpu_fallback=True)
    assert operators(data).count("SELECT_V2") == 1
    assert_close(*LiteRT(data, d.feeds).outputs.values(), *model.run(d.feeds).values())


def test_integers_that_may_pass_32_bits_are_not_narrowed(tmp_path):
    d = OnnxSketch()
    hashed = d.Mod(d.Mul(tokens(d, [[70_000]]), 2_654_435), 7)
    with pytest.raises(nnkit.UnsupportedError, match="int64"):
        saved(d.load(d.Gather(d.noise(7, 4), hashed)), "litert:gpu", tmp_path)


def test_a_changed_interface_is_told(tmp_path):
    d = OnnxSketch()
    d.declared.append(typed("ids", np.int64, ("batch", 3)))
    model = d.load(d.Tanh(d.Gather(d.noise(7, 4), "ids")))
    with pytest.warns(UserWarning, match=r"'ids' is int32\[1, 3\] instead of int64\[batch, 3\]"):
        model.save(tmp_path / "model.tflite", target="litert:micro")
    with warnings.catch_warnings(action="error"):
        model.save(path := tmp_path / "free.tflite", target="litert:xnnpack")
    assert nnkit.load(path).inputs[0].type.anonymous == model.inputs[0].type.anonymous


def test_a_free_length_must_be_given(tmp_path):
    d = OnnxSketch()
    model = d.load(d.Relu(d.input("batch", "length", 4)))
    with pytest.raises(nnkit.InputError, match=r"shapes=\{'x': \[1, length, 4\]\}"):
        model.save(tmp_path / "model.tflite", target="litert:gpu")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("m.onnx", {"target": "litert:gpu"}, "takes a .tflite file"),
        ("m.tflite", {"target": "litert:npu"}, "litert:xnnpack, litert:gpu"),
        ("m.tflite", {"target": "litert:micro", "cpu_fallback": True}, "fall back"),
        ("m.tflite", {"cpu_fallback": True}, "built-in target"),
        ("m.tflite", {"target": "litert:gpu", "opset": 17}, "only for ONNX"),
    ],
)
def test_a_mistaken_request_is_refused(name, options, message, tmp_path):
    with pytest.raises(nnkit.InputError, match=message):
        nnkit.load(SAMPLES / "digits_mobilenet.tflite").save(tmp_path / name, **options)


@each_target
@pytest.mark.parametrize("name", ["digits_mobilenet_int8.tflite", "digits_inception_int8.tflite"])
def test_an_integer_model_keeps_its_answers(name, target, tmp_path):
    model, digits = nnkit.load(SAMPLES / name), np.load(SAMPLES / "digits.npz")
    data = saved(model, target, tmp_path)
    for number in 0, 14:
        image = model.inputs[0].quant.quantize(digits["images"][number : number + 1])
        [scores] = on_device(target, data, {"image": image})
        assert scores.argmax() == digits["labels"][number]
        assert np.abs(scores.astype(int) - next(iter(model.run(image).values()))).max() <= 4


@each_target
@pytest.mark.parametrize("name", ["bert_dynamo", "bert_legacy", "llama_dynamo"])
def test_a_transformer_gives_pytorchs_result(name, target, torch_models, tmp_path):
    feeds, results = corpus.recorded(torch_models / name.partition("_")[0])
    model = nnkit.load(torch_models / f"{name}.onnx", shapes={"input": feeds["input"].shape})
    assert_close(*on_device(target, saved(model, target, tmp_path), feeds), results["output"])


def test_the_plain_export_has_the_forms_that_are_as_good_everywhere():
    d = OnnxSketch()
    y = d.MaxPool(d.Relu(conv(d, 1, 3, 8, 8)), **PADDED)
    model = d.load(y := d.HardSigmoid(y, alpha=1 / 6))
    data = written(model)
    assert {"PADV2", "RELU_0_TO_1"}.isdisjoint(operators(data))
    assert_close(LiteRT(data, d.feeds)[y], run_onnxruntime(d.proto(y), d.feeds)[y])


def test_a_gate_between_the_parts_of_a_split_is_wrong_on_the_gpu_and_listed(tmp_path):
    d = OnnxSketch()
    d.nodes.append(node("Split", d.Tanh(d.input(1, 5, 16)), "a b", axis=2, num_outputs=2))
    y = d.Mul(d.Gelu("a"), "b")
    expected = run_onnxruntime(d.proto(y), d.feeds)[y]
    d.load(y).save(path := tmp_path / "plain.tflite")
    [found] = on_device("litert:gpu", path.read_bytes(), d.feeds)
    assert not np.allclose(found, expected, atol=1e-3)
    assert list(nnkit.load(path).check("litert:gpu")["layer"]) == [y]
    data = saved(nnkit.load(path), "litert:gpu", tmp_path)
    assert_close(*on_device("litert:gpu", data, d.feeds), expected)


@each_target
def test_a_model_that_takes_pixels(target, tmp_path):
    model = nnkit.load(SAMPLES / "digits_mobilenet.onnx")
    model = model.apply(nnkit.edits.add_preprocessing(range=(0, 1)))
    pixels = np.random.default_rng(0).integers(0, 256, model.inputs[0].shape, np.uint8)
    [found] = on_device(target, saved(model, target, tmp_path), {"image": pixels})
    assert_close(found, *model.run(pixels).values())
