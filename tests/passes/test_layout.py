import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from nnkit import passes
from nnkit.data.feeds import seeded_feeds
from tests.passes.drafting import OnnxSketch, ops
from tests.support.graphs import mixing_conv, op_counts, random_network
from tests.support.onnx_models import typed
from tests.support.oracles import (
    LiteRT,
    assert_all_close,
    assert_close,
    assert_layers_match,
    exported,
    run_onnxruntime,
)
from tests.support.tflite_files import load_bytes, noise, small_network

PASSES = [passes.fold_constants, passes.expand_broadcasts, passes.to_nchw, passes.to_nhwc]


def layouts(model):
    return {
        node.attrs["channels_last"] for node in model.graph.nodes if "channels_last" in node.attrs
    }


def interface(model):
    return [(value.name, value.type) for value in model.inputs + model.outputs]


def test_one_transpose_is_left_and_every_layer_is_still_the_sources():
    model = load_bytes(small_network())
    changed = model.apply(passes.to_nchw)
    assert layouts(changed) == {False}
    assert op_counts(changed) - op_counts(model) == {"Transpose": 1}
    assert interface(changed) == interface(model)
    inputs = {"image": noise(1, 12, 12, 3)}
    layers = changed.run(inputs, keep="all")
    assert list(layers) == list(model.summary()["layer"])
    assert_layers_match(layers, LiteRT(small_network(), inputs))


def test_there_and_back_leaves_nothing_behind():
    model = load_bytes(small_network())
    back = model.apply(passes.to_nchw, passes.to_nhwc)
    assert layouts(back) == {True}
    assert op_counts(back) == op_counts(model)


def test_transposes_pass_through_concat_pad_softmax_and_a_gate():
    b = nnkit.Builder()
    x = mixing_conv(b, b.input("x", (1, 4, 4, 4)))
    gate = b.op("Sigmoid", mixing_conv(b, b.op("ReduceMean", x, [1, 2])))
    y = b.op("Concat", b.op("Mul", x, gate), b.op("Softmax", x), axis=3)
    model = b.build(mixing_conv(b, b.op("Pad", y, [0, 1, 0, 0, 0, 0, 2, 3])))
    assert op_counts(model.apply(passes.to_nchw)) - op_counts(model) == {"Transpose": 2}


def test_an_unused_output_gets_no_transpose_and_can_still_be_kept():
    b = nnkit.Builder()
    used, unused = b.op("Split", mixing_conv(b, b.input("x", (1, 4, 4, 4))), [2, 2], axis=3)
    model = b.build(mixing_conv(b, used))
    changed, x = model.apply(passes.to_nchw), noise(1, 4, 4, 4)
    assert op_counts(changed)["Transpose"] == 2
    assert_all_close(changed.run(x, keep=[unused.name]), model.run(x, keep=[unused.name]))


def test_shared_weights_are_converted_once_and_not_copied():
    b = nnkit.Builder()
    weights, y = b.constant(noise(3, 2, 2, 3), "shared"), b.input("x", (1, 5, 5, 3))
    for _ in range(2):
        y = b.op("Conv", y, weights, channels_last=True)
    model = b.build(y)
    [converted] = [v for v in model.apply(passes.to_nchw).graph.values if v.data is not None]
    np.testing.assert_array_equal(converted.data, noise(3, 2, 2, 3).transpose(0, 3, 1, 2))
    assert np.shares_memory(converted.data, weights.data)


def test_outputs_of_equal_shape_keep_their_names_and_order():
    b = nnkit.Builder()
    x = b.input("x", (1, 2, 2, 2))
    first = mixing_conv(b, x, name="z")
    model = b.build(mixing_conv(b, first, seed=1, name="m"), first, b.op("Neg", first, name="a"))
    inputs = {"x": noise(1, 2, 2, 2)}
    assert_all_close(run_onnxruntime(exported(model), inputs), model.run(inputs))


@pytest.mark.parametrize("shape", [(2, 5, 3), (1, 3, 4, 5, 3), ("n", "h", "w", 3)])
def test_other_ranks_and_named_dims(shape):
    b = nnkit.Builder()
    weights = noise(4, *[2] * (len(shape) - 2), 3)
    model = b.build(b.op("Relu", b.op("Conv", b.input("x", shape), weights, channels_last=True)))
    inputs = {"x": noise(*(4 if isinstance(dim, str) else dim for dim in shape))}
    assert interface(model.apply(passes.to_nchw)) == interface(model)
    assert_all_close(run_onnxruntime(exported(model), inputs), model.run(inputs))


@given(st.integers(0, 10**6), st.lists(st.sampled_from(PASSES), min_size=1, max_size=4))
def test_random_networks_keep_every_layer_under_any_passes(seed, chosen):
    model = random_network(seed)
    changed = model.apply(*chosen)
    inputs = seeded_feeds(model.graph, seed)
    assert interface(changed) == interface(model)
    assert_all_close(run_onnxruntime(exported(changed), inputs), model.run(inputs))
    before, after = model.run(inputs, keep="all"), changed.run(inputs, keep="all")
    assert after.keys() == before.keys()
    for name in before:
        assert_close(after[name], before[name], name)
    assert nnkit.compare(model, changed).ok
    assert nnkit.compare(changed, model).ok


@pytest.mark.parametrize(
    "name", ["mobilenet_v1", "mobilenet_v2", "mobilenet_v3_small", "inception_v3"]
)
def test_full_size_models_keep_one_transpose_or_with_their_input_none(name, keras_models):
    model = nnkit.load(keras_models / f"{name}.tflite")
    assert op_counts(model.apply(passes.to_nchw))["Transpose"] == 1
    assert op_counts(model.apply(passes.to_nchw(io=True)))["Transpose"] == 0


def test_io_changes_only_the_ends_that_have_a_layout():
    d = OnnxSketch()
    x, table = d.input(1, 3, 3, 3), d.input(2, 3, 4, name="table")
    y = d.Add(d.Conv(d.Neg(x), d.noise(3, 3, 1, 1)), d.input(1, 3, 3, 3, name="skip"), name="y")
    outputs = [y, d.Transpose(y, perm=[0, 2, 3, 1], name="last"), d.Relu(table, name="plain")]
    changed = d.load(*outputs).apply(passes.to_nhwc(io=True))
    assert "Transpose" not in op_counts(changed)
    expected = run_onnxruntime(d.proto(*outputs), d.feeds)
    feeds = d.feeds | {name: np.moveaxis(d.feeds[name], 1, -1) for name in ("x", "skip")}
    assert_all_close(changed.run(feeds), expected | {"y": expected["last"]})
    named = d.load(*outputs).apply(passes.to_nhwc(io=["table"]))
    assert [value.shape for value in named.inputs][1] == (2, 4, 3)


@pytest.mark.parametrize("batch", [3, "n"])
@pytest.mark.parametrize("is_quantized", [False, True])
def test_a_dense_layer_takes_the_last_transpose_into_its_weights(batch, is_quantized):
    d = OnnxSketch()
    y = d.Relu(d.Conv(d.input(batch, 2, 3, 4), d.noise(5, 2, 1, 1)))
    flat, weights = d.Reshape(y, d.Concat(d.Shape(y, end=1), [-1], axis=0)), d.noise(60, 3)
    if is_quantized:
        weights = d.DequantizeLinear((weights * 30).astype(np.int8), [0.1, 0.2, 0.3], axis=1)
    assert op_counts(d.check(d.MatMul(flat, weights), passes.to_nhwc))["Transpose"] == 1


def test_transposes_pass_between_one_dimensional_convolutions():
    d = OnnxSketch()
    y = d.input(1, 3, 5)
    for _ in range(3):
        y = d.Relu(d.Reshape(d.Conv(d.Unsqueeze(y, [2]), d.noise(3, 3, 1, 1)), [1, 3, 5]))
    assert op_counts(d.check(y, passes.to_nhwc))["Transpose"] == 2


def computed(d):
    """[2], known only at run time."""
    d.declared.append(typed("count", np.int64, (1,)))
    d.feeds["count"] = np.array([2])
    return "count"


@pytest.mark.parametrize(
    "op",
    [
        lambda d, x: d.GatherElements(x, d.rng.integers(3, size=(1, 3, 3, 3)), axis=1),
        lambda d, x: d.ScatterElements(x, np.ones((1, 1, 3, 3), int), d.noise(1, 1, 3, 3), axis=1),
        lambda d, x: d.LayerNormalization(x, d.noise(3, 3, 3), d.noise(3, 3, 3), axis=1),
        lambda d, x: d.Resize(x, "-", [1.0, 1.0, 2.0, 3.0], mode="linear"),
        lambda d, x: d.PRelu(x, d.noise(3, 1, 1)),
        lambda d, x: d.Pow(2.0, d.Sub(d.noise(3), x)),
        lambda d, x: d.CumSum(x, 2),
        lambda d, x: d.Pad(x, [1, 0, 0, 2], 0.5, [-1, 2]),
        lambda d, x: d.Pad(x, d.Concat([0, 0, 1, 0, 0, 0, 0], computed(d), axis=0)),
        lambda d, x: d.Tile(x, d.Concat([1, 1], computed(d), [1], axis=0)),
        lambda d, x: d.Mul(x, d.Expand(d.noise(3, 1, 1), d.Shape(x))),
        lambda d, x: d.Where(d.Less(x, 0.0), d.noise(3), 1.0),
        lambda d, x: d.SpaceToDepth(
            d.DepthToSpace(d.Concat(*[x] * 4, axis=1), blocksize=2, mode="CRD"), blocksize=2
        ),
    ],
)
def test_no_transpose_is_left_around_an_op_that_can_follow(op):
    d = OnnxSketch()
    y = op(d, d.Conv(d.input(1, 3, 3, 3), d.noise(3, 3, 1, 1) / 9))
    channels = run_onnxruntime(d.proto(y), d.feeds)[y].shape[1]
    changed = d.check(d.Conv(y, d.noise(3, channels, 1, 1)), passes.to_nhwc)
    assert op_counts(changed)["Transpose"] == 2


def test_broadcasts_that_are_expanded_at_run_time_follow_the_layout():
    d = OnnxSketch()
    y = d.Sub(d.noise(2, 1, 1), d.Conv(d.input("n", 2, "h", "w"), d.noise(2, 2, 1, 1)))
    changed = d.check(d.Conv(y, d.noise(2, 2, 1, 1)), passes.expand_broadcasts, passes.to_nhwc)
    assert ops(changed) == "Transpose Conv Shape Expand Sub Conv Transpose"


@pytest.mark.parametrize("batch", [2, "n"])
def test_a_channel_shuffle_keeps_its_one_transpose(batch):
    d = OnnxSketch()
    y = d.Reshape(d.Conv(d.input(batch, 2, 2, 3), d.noise(6, 2, 1, 1)), [-1, 2, 3, 2, 3])
    y = d.Reshape(d.Transpose(y, perm=[0, 2, 1, 3, 4]), [-1, 6, 2, 3])
    changed = d.check(d.Conv(y, d.noise(2, 6, 1, 1)), passes.to_nhwc)
    assert ops(changed) == "Transpose Conv Reshape Transpose Reshape Conv Transpose"


@given(st.data())
def test_transposes_around_any_reshape_keep_their_result(data):
    d = OnnxSketch()
    shapes = st.sampled_from([(4, 4), (2, 2, 4), (2, 4, 2), (1, 4, 2, 2), (2, 2, 1, 2, 2), (8, 2)])
    first, second = data.draw(shapes), data.draw(shapes)
    before, after = (data.draw(st.permutations(range(len(s)))) for s in (first, second))
    y = d.Transpose(d.Reshape(d.Transpose(d.input(*first), perm=before), second), perm=after)
    d.check(y, passes.cancel_transposes)


def test_a_transpose_of_widened_weights_goes_into_the_stored_ones():
    d = OnnxSketch()
    weights = d.Transpose(d.Cast(d.noise(2, 3, 2, 2).astype("f2"), to=1), perm=[3, 0, 1, 2])
    changed = d.check(d.Conv(d.input(1, 2, 4, 4), weights), passes.simplify)
    assert ops(changed) == "Cast Conv"


def test_axes_that_two_ops_share_are_moved_for_one_alone():
    d = OnnxSketch()
    x, axes = d.input(1, 3, 3, 3), d.constant([1])
    y = d.ReduceSum(d.Conv(x, d.noise(3, 3, 1, 1)), axes)
    d.check([d.Conv(y, d.noise(3, 1, 1, 1)), d.ReduceSum(x, axes)], passes.to_nhwc)


def test_the_scales_of_a_transposed_convolution_follow_its_output_channels():
    d, one = OnnxSketch(), (1.0, np.int8(0))
    x = d.DequantizeLinear(d.QuantizeLinear(d.input(1, 2, 2, 2), *one), *one)
    weights = d.DequantizeLinear(np.int8([[1, 2], [-1, 1]]).reshape(2, 2, 1, 1), [1.0, 3.0], axis=1)
    y = d.DequantizeLinear(d.QuantizeLinear(d.ConvTranspose(x, weights), *one), *one)
    changed = d.load(y).apply(passes.qdq_to_quantized, passes.to_nhwc)
    [layer] = (node for node in changed.graph.nodes if node.op == "ConvTranspose")
    assert changed.graph.inputs_of(layer)[1].quant.axis == 3
    expected = run_onnxruntime(d.proto(y), d.feeds)
    assert_all_close(run_onnxruntime(exported(changed), d.feeds), expected)


@pytest.mark.parametrize(
    "finish",
    [
        lambda d, y: d.MatMul(d.Transpose(y, perm=[0, 2, 3, 1]), d.noise(4, 4)),
        lambda d, y: d.MatMul(d.Flatten(y), d.noise(24, 2)),
    ],
)
def test_a_region_with_an_output_in_its_middle_is_not_moved_back(finish):
    d = OnnxSketch()
    middle = d.Neg(d.Transpose(d.input(1, 2, 3, 4), perm=[0, 3, 1, 2]))
    changed = d.check([finish(d, d.Abs(middle)), middle], passes.simplify)
    assert op_counts(changed)["Transpose"] == 1
    assert changed.apply(passes.simplify).graph.log == changed.graph.log


def test_a_sum_with_its_own_transpose_is_left_alone():
    d = OnnxSketch()
    x = d.input(3, 3)
    y = d.MatMul(d.Add(d.Transpose(x), x), d.noise(3, 3))
    assert not d.check(y, passes.cancel_transposes).graph.log
