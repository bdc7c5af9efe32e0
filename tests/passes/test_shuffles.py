"""A layout carries through shuffles, and through Reshapes that split or join axes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from nnkit import passes
from tests.passes.drafting import OnnxSketch
from tests.support import corpus
from tests.support.graphs import op_counts
from tests.support.oracles import LiteRT, assert_close, run_onnxruntime

SHAPES = [(1, 12, 4, 6), ("n", 12, 4, 6), ("n", 12, "h", "w")]


def dim(d, x, axis):
    return d.Gather(d.Shape(x), [axis])


def view(d, x, like, *dims):
    """A Reshape with a computed target, in which "n", "h" and "w" are the dims of `like`."""
    parts = (dim(d, like, "nchw".index(x)) if x in list("nhw") else x for x in dims)
    return d.Reshape(x, d.Concat(*(x if isinstance(x, str) else [x] for x in parts), axis=0))


def halves(d, x):
    """As torch.chunk is exported, with bounds that are read from the shape."""
    half = d.Div(dim(d, x, 1), [2])
    return d.Slice(x, [0], half, [1]), d.Slice(x, half, [99], [1])


def torchvision(d, x):
    y = d.Transpose(view(d, x, x, "n", 2, 6, "h", "w"), perm=[0, 2, 1, 3, 4])
    return halves(d, view(d, y, x, "n", -1, "h", "w"))


def flat_pixels(d, x):
    y = d.Transpose(d.Reshape(x, [0, 3, 4, -1]), perm=[0, 2, 1, 3])
    return halves(d, view(d, y, x, "n", 12, "h", "w"))


def folded_batch(d, x):
    rows, pixels = d.Mul(dim(d, x, 0), [6]), d.Mul(dim(d, x, 2), dim(d, x, 3))
    y = view(d, d.Transpose(view(d, x, x, rows, 2, pixels), perm=[1, 0, 2]), x, 2, -1, 6, "h", "w")
    return d.Gather(y, 0), d.Gather(y, 1)


def unbound(d, x):
    y = d.Transpose(view(d, x, x, "n", 6, 2, "h", "w"), perm=[2, 0, 1, 3, 4])
    return [d.Squeeze(d.Slice(y, [i], [i + 1], [0]), [0]) for i in range(2)]


def selected(d, x):
    y = view(d, x, x, "n", 6, 2, "h", "w")
    return d.Gather(y, 0, axis=2), d.Gather(y, 1, axis=2)


def maxout(d, x):
    y = view(d, x, x, "n", 2, 6, "h", "w")
    return d.ReduceMax(y, [1], keepdims=0), d.ReduceSum(y, [1], keepdims=0)


def centred_pixels(d, x):
    y = d.Reshape(x, [0, 12, -1])
    return halves(d, d.Reshape(d.Sub(y, d.ReduceMean(y, [2])), d.Shape(x)))


TRANSPOSES = {
    **dict.fromkeys([torchvision, flat_pixels, folded_batch, unbound], 1),
    **dict.fromkeys([selected, maxout, centred_pixels], 0),
}


def shufflenet(split, shape):
    d = OnnxSketch()
    x = d.Conv(d.input(*shape), d.noise(12, 12, 1, 1) / 9)
    for block in range(2):
        kept, other = split(d, x)
        y = d.Conv(other, d.noise(6, 6, 1, 1) / 3, name=f"block{block}")
        x = d.Concat(kept, d.Relu(y), axis=1)
    if isinstance(shape[2], str):
        d.feeds["x"] = d.noise(2, 12, 3, 5)
    return d, d.Conv(x, d.noise(3, 12, 1, 1) / 3)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("split", TRANSPOSES)
def test_a_block_keeps_only_the_transpose_that_shuffles(split, shape, tmp_path):
    d, y = shufflenet(split, shape)
    changed, count = d.check(y, passes.to_nhwc), 2 + 2 * TRANSPOSES[split]
    assert op_counts(changed)["Transpose"] == count
    back = d.check(y, passes.to_nhwc, passes.to_nchw)
    assert op_counts(back)["Transpose"] == count - 2

    d.load(y).save(path := tmp_path / "model.tflite")
    assert op_counts(nnkit.load(path))["Transpose"] == count
    [result] = LiteRT(path.read_bytes(), d.feeds).outputs.values()
    assert_close(result, run_onnxruntime(d.proto(y), d.feeds)[y])


@pytest.mark.parametrize("split", TRANSPOSES)
def test_a_fault_between_shuffles_is_found_in_its_layer(split):
    d, y = shufflenet(split, SHAPES[1])
    source = d.load(y)
    report = nnkit.compare(source, source.apply(passes.to_nhwc), inputs=d.feeds)
    floats = report.table[report.table["op"].isin(["Conv", "Relu", "Reshape", "Transpose"])]
    assert report.ok
    assert set(floats["status"]) == {"ok"}
    [weights] = (node.input[1] for node in d.nodes if node.output[0] == "block1")
    d.constants[weights] = 2 * d.constants[weights]
    faulty = d.load(y).apply(passes.to_nhwc)
    assert nnkit.compare(source, faulty, inputs=d.feeds).culprits == ["block1"]


@pytest.mark.parametrize("batch", [1, "n"])
def test_a_pixel_shuffle_is_one_transpose(batch):
    d = OnnxSketch()
    y = d.Reshape(d.Conv(d.input(batch, 2, 4, 5), d.noise(12, 2, 1, 1)), [-1, 3, 2, 2, 4, 5])
    y = d.Tanh(d.Reshape(d.Transpose(d.Relu(y), perm=[0, 1, 4, 2, 5, 3]), [-1, 3, 8, 10]))
    changed = d.check(d.Conv(y, d.noise(2, 3, 1, 1)), passes.to_nhwc)
    assert op_counts(changed)["Transpose"] == 3


@given(st.data())
def test_any_run_of_reshapes_keeps_its_result_and_gains_no_transpose(data):
    d, batch = OnnxSketch(), data.draw(st.sampled_from([1, 2, "n"]))
    y = d.Conv(d.input(batch, 2, 2, 6), d.noise(4, 2, 1, 1) / 9)
    shapes = [(4, 12), (2, 2, 12), (2, 2, 2, 6), (8, 6), (4, 1, 2, 6), (4, 2, 3, 2), (3, 16), (48,)]
    rank, outputs, transposes = 4, [], 0
    for step in data.draw(st.lists(st.integers(0, 6), max_size=8)):
        if step < 2:
            shape = data.draw(st.sampled_from(shapes))
            y, rank = d.Reshape(y, [-1, *shape]), len(shape) + 1
        elif step < 4:
            y = d.Transpose(y, perm=[0, *data.draw(st.permutations(range(1, rank)))])
            transposes += 1
        elif step == 4:
            y = d.Add(y, d.Softmax(y, axis=data.draw(st.integers(0, rank - 1))))
        else:
            outputs.append(d.Cast(d.Shape(y), to=1) if step == 5 else d.Sin(y))
    shape = data.draw(st.sampled_from([(4, 2, 6), (2, 4, 6), (4, 12, 1), (48, 1, 1)]))
    y = d.Conv(d.Reshape(y, [-1, *shape]), np.float32(d.noise(2, shape[0], 1, 1) / 9))
    changed = d.check([y, *outputs], passes.to_nhwc)
    assert op_counts(changed)["Transpose"] <= transposes + 4 + len(outputs)


@pytest.mark.parametrize("split", [torchvision, folded_batch])
def test_a_quantized_shuffle_keeps_one_transpose(split):
    d, parameters = OnnxSketch(), (0.25, np.int8(3))

    def rounded(x):
        return d.DequantizeLinear(d.QuantizeLinear(x, *parameters), *parameters)

    # Exact in floats, so that no runtime rounds another way.
    x = rounded(d.MaxPool(rounded(d.input("n", 12, 4, 6)), kernel_shape=[1, 1]))
    ys = [rounded(d.MaxPool(rounded(y), kernel_shape=[4, 6])) for y in split(d, x)]
    assert op_counts(d.check(ys, passes.to_nhwc))["Transpose"] == 2


@pytest.mark.skipif(not corpus.MANIFEST, reason="NNKIT_CORPUS is not set")
def test_fastestdet_keeps_a_transpose_for_each_shuffle_and_each_end(tmp_path):
    model = nnkit.load(corpus.FOLDER / "onnx/fastestdet.onnx")
    model.save(tmp_path / "model.tflite")
    assert op_counts(model.apply(passes.to_nhwc))["Transpose"] == 13 + 2
    assert op_counts(nnkit.load(tmp_path / "model.tflite"))["Transpose"] == 13 + 2
