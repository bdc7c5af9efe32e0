"""Branches, loops and state, against the runtime of the source."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnkit
from nnkit.data.feeds import seeded_feeds
from nnkit.errors import UnsupportedError
from tests.support import recurrent_files as files
from tests.support.exports import assert_exports_give, optimized, parsed
from tests.support.onnx_models import load
from tests.support.oracles import LiteRT, assert_close, exported, run_onnxruntime
from tests.support.recurrent_files import SIGN_BIT, Cell, RecurrentFile
from tests.support.tflite_files import RELU6, TANH, TFLiteFile, load_bytes, noise

NESTED = """(float[n, 3] x, int64 rounds, bool[1] flag) => (y, twice, stack) {
    y, twice, stack = Loop (rounds, "", x, x) <
      body = body (int64 i, bool go, float[n, 3] a, float[n, 3] b) => (more, c, d, s) {
        more = Identity (go)
        c = If (flag) <
            then_branch = yes () => (t) { t = MatMul (a, weights) },
            else_branch = no () => (t) { t = Identity (x) }>
        d = Identity (c)
        s = ReduceSum (b)
    }>
}"""


@pytest.mark.parametrize(("rounds", "flag"), [(1, False), (3, True)])
def test_a_branch_within_a_loop(rounds, flag):
    source = parsed(NESTED, weights=noise(3, 3))
    inputs = {"x": noise(2, 3), "rounds": np.array(rounds), "flag": np.array([flag])}
    assert_exports_give(load(source), inputs, run_onnxruntime(source, inputs))


def test_a_branch_that_nnkit_could_not_read_stops_the_run():
    source = parsed("""(float[1, 3] x, bool flag) => (y) { y = If (flag) <
        then_branch = yes () => (t) { t = Neg (x) },
        else_branch = no () => (t) { t = Squeeze (x) }> }""")
    proto, x = exported(load(source)), noise(1, 3)
    assert_close(optimized(proto).run(None, {"x": x, "flag": np.array(True)})[0], -x)
    assert_close(load(proto).run({"x": x, "flag": True})["y"], -x)
    with pytest.raises(Exception, match="different ranks"):
        run_onnxruntime(proto, {"x": x, "flag": np.array(False)})


@pytest.mark.parametrize("limit", [0, 3])
def test_a_while_loop_around_a_convolution(limit):
    file = TFLiteFile()
    test, body = file.subgraph(), file.subgraph()
    types = [((1,), "int32"), ((1, 4, 4, 40), "float32")]
    counter, _ = (test.input(*type_) for type_ in types)
    test.returns(test.op("LESS", [counter, [limit]], test.tensor((1,), "bool")))
    counter, x = (body.input(*type_) for type_ in types)
    operands = [x, noise(40, 3, 3, 40) / 20, noise(40)]
    y = body.op("CONV_2D", operands, None, "Conv2DOptions", stride_h=1, stride_w=1)
    body.returns(body.op("ADD", [counter, [1]], None, "AddOptions"), y)
    indices = {"cond_subgraph_index": test.index, "body_subgraph_index": body.index}
    operands, results = [[0], file.input(*types[1], "x")], [file.tensor(*t) for t in types]
    data = file.to_bytes(*file.op("WHILE", operands, results, "WhileOptions", **indices))
    inputs = {"x": noise(1, 4, 4, 40)}
    assert_exports_give(load_bytes(data), inputs, LiteRT(data, inputs).outputs)


def assert_follows_litert(data, opset):
    """Three runs in a row, of which the first is given no state."""
    model, litert, state = load_bytes(data), None, {}
    proto = exported(model, opset=opset, expose_state=True)
    for run in range(3):
        inputs = seeded_feeds(model.graph, run)
        litert = litert.run(inputs) if litert else LiteRT(data, inputs)
        outputs = run_onnxruntime(proto, inputs | state)
        state = {variable.read: outputs[variable.written] for variable in model.graph.variables}
        for name, expected in litert.outputs.items():
            assert_close(outputs[name], expected, name)


flags = st.booleans()
cells = st.builds(Cell, st.just(4), st.sampled_from([None, 3]), flags, flags, flags, flags)
LAYERS = {
    "lstm": lambda file, cell, **how: files.lstm(file, (2, 5), cell, cell_clip=0.4, **how),
    "sequence lstm": lambda file, cell, **how: files.lstm(
        file, (2, 3, 5), cell, cell_clip=10, proj_clip=0.3, time_major=cell.coupled, **how
    ),
    "bidirectional lstm": lambda file, cell, **how: files.bidirectional_lstm(
        file, (3, 2, 5), cell, cell, 2, time_major=True, merge_outputs=cell.coupled, **how
    ),
    "rnn": lambda file, cell, **how: files.rnn(file, (2, 3, 5), 4, **how),
    "bidirectional rnn": lambda file, cell, **how: files.bidirectional_rnn(
        file, (2, 3, 5), (4, 2), "backward" if cell.coupled else None, **how
    ),
    "svdf": lambda file, cell, **how: files.svdf(file, (2, 5), 3, 4, cell.coupled, rank=2, **how),
}


@pytest.mark.parametrize("weights", ["float32", "int8"])
@pytest.mark.parametrize("layer", LAYERS)
@settings(max_examples=settings.default.max_examples // 8)
@given(cells, st.sampled_from([TANH, RELU6, SIGN_BIT]), flags, st.sampled_from([13, None]))
def test_recurrent_layers(layer, weights, cell, activation, asymmetric, opset):
    how = {"fused_activation_function": activation, "asymmetric_quantize_inputs": asymmetric}
    assert_follows_litert(LAYERS[layer](RecurrentFile(0, weights), cell, **how), opset)


def test_the_basic_lstm():
    assert_follows_litert(files.basic_lstm(RecurrentFile(), (2, 5), 3), 13)


def test_state_is_exposed_only_on_request():
    model = load_bytes(files.rnn(RecurrentFile(), (2, 5), 4, fused_activation_function=TANH))
    with pytest.raises(UnsupportedError, match=r"RNN \(it keeps state.*expose_state.*'y'"):
        exported(model)
    assert nnkit.compare(model, load(exported(model, expose_state=True))).ok


def test_an_integer_lstm_is_refused():
    file, how = RecurrentFile(0, "int8"), {"fused_activation_function": TANH}
    with pytest.raises(UnsupportedError, match=r"rounds within each time step\): 'y'"):
        exported(load_bytes(files.integer_lstm(file, (2, 5), Cell(4), **how)), expose_state=True)
