"""LSTM, GRU and RNN against onnxruntime."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from tests.support.onnx_models import assert_matches_onnxruntime, load, model, node, typed
from tests.support.oracles import assert_all_close, assert_close, exported, run_onnxruntime

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FUNCTIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}
FLAGS = {"GRU": "linear_before_reset", "LSTM": "input_forget"}
# With the number of parameters that each takes.
ACTIVATIONS = {
    **dict.fromkeys(["Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"], 0),
    **dict.fromkeys(["LeakyRelu", "ThresholdedRelu", "Elu"], 1),
    **dict.fromkeys(["Affine", "ScaledTanh", "HardSigmoid"], 2),
}


def operands(op, sides=1, steps=3, batch=2, size=4, seed=0):
    rng, rows = np.random.default_rng(seed), GATES[op] * size
    shapes = {"X": (steps, batch, 3), "W": (sides, rows, 3), "R": (sides, rows, size)}
    shapes |= {"B": (sides, 2 * rows), "lengths": (), "h": (sides, batch, size)}
    shapes |= {"c": shapes["h"], "P": (sides, 3 * size)} if op == "LSTM" else {}
    arrays = {
        key: rng.uniform(-0.5, 0.5, shape).astype(np.float32) for key, shape in shapes.items()
    }
    return arrays | {"lengths": rng.integers(0, steps + 1, batch, np.int32)}


def layer(op, arrays, absent=(), outputs=None, **attrs):
    ports = " ".join("-" if key in absent else key for key in arrays)
    outputs = outputs or ("y last memory" if op == "LSTM" else "y last")
    nodes = [node(op, ports, outputs, hidden_size=arrays["R"].shape[2], **attrs)]
    constants = {key: a for key, a in arrays.items() if key not in ("X", *absent)}
    declared = [typed("X", arrays["X"].dtype, ["a", "b", 3])]
    return model(nodes, declared, outputs.replace("-", ""), constants)


@pytest.mark.parametrize("op", GATES)
@given(data=st.data())
def test_every_attribute_and_optional_input(op, data):
    direction = data.draw(st.sampled_from(["forward", "reverse", "bidirectional"]))
    sides = 1 + (direction == "bidirectional")
    sizes = [data.draw(st.integers(1, 4)) for _ in range(4)]
    arrays = operands(op, sides, *sizes)
    attrs = {"direction": direction, "clip": data.draw(st.sampled_from([None, 0.3]))}
    attrs |= {FLAGS[op]: data.draw(st.integers(0, 1))} if op in FLAGS else {}
    if data.draw(st.booleans()):
        count = sides * FUNCTIONS[op]
        names = [data.draw(st.sampled_from(list(ACTIVATIONS))) for _ in range(count)]
        # onnxruntime's RNN does not deal its parameters out in turn, so there they are all equal.
        slope = 0 if op == "RNN" else 0.1
        attrs |= {
            "activations": names,
            "activation_alpha": [0.3 + slope * i for i in range(count)],
            "activation_beta": [0.7 - slope * i for i in range(count)],
        }
    absent = data.draw(st.sets(st.sampled_from(list(arrays)[3:])))
    proto, inputs = layer(op, arrays, absent, **attrs), {"X": arrays["X"]}
    loaded = assert_matches_onnxruntime(proto, inputs)
    assert [n.op for n in loaded.graph.nodes] == [op]
    assert_all_close(run_onnxruntime(exported(loaded), inputs), run_onnxruntime(proto, inputs))


@pytest.mark.parametrize("op", GATES)
def test_the_batch_first_layout_is_the_other_transposed(op):
    arrays = operands(op, sides=2)
    swapped = {k: a.swapaxes(0, 1) if k in ("X", "h", "c") else a for k, a in arrays.items()}
    expected = run_onnxruntime(layer(op, arrays, direction="bidirectional"), {"X": arrays["X"]})
    outputs = load(layer(op, swapped, direction="bidirectional", layout=1)).run(swapped["X"])
    for name, array in expected.items():
        assert_close(outputs[name], np.moveaxis(array, -2, 0))


def test_only_a_later_output_is_wanted():
    arrays = operands("LSTM")
    assert_matches_onnxruntime(layer("LSTM", arrays, outputs="- - memory"), {"X": arrays["X"]})


def test_a_length_beyond_the_sequence_is_refused():
    arrays = operands("GRU") | {"lengths": np.int32([1, 4])}
    with pytest.raises(nnkit.NNKitError, match="length is not within 0 to 3"):
        load(layer("GRU", arrays)).run(arrays["X"])


def test_weights_that_do_not_fit_are_refused():
    with pytest.raises(nnkit.NNKitError, match=r"'y' \(GRU\): W is float32\[1, 16, 3\], but"):
        load(layer("GRU", operands("GRU") | {"W": operands("LSTM")["W"]}))
