"""Backends that a user defines. They wrap onnxruntime and LiteRT, run as a user runs them."""

from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from benchmarks.faults import SAMPLES
from nnkit import DeviceError, edits, passes
from nnkit.ir import Module
from tests.comparison.test_default_inputs import streaming
from tests.comparison.test_sides import INPUTS, LAYERS
from tests.support.graphs import one_op
from tests.support.oracles import LiteRT, assert_all_close, exported
from tests.support.tflite_files import load_bytes, noise, small_network, with_wrong_weight

INT8 = SAMPLES / "digits_mobilenet_int8.tflite"
X = noise(2, 8)


@pytest.fixture(scope="module")
def model():
    return load_bytes(small_network())


def in_litert(data):
    """A function from inputs to outputs. Its interpreter keeps the model's state."""
    interpreter = Interpreter(
        model_content=data, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()

    def board(inputs):
        for detail in interpreter.get_input_details():
            interpreter.set_tensor(detail["index"], inputs[detail["name"]])
        interpreter.invoke()
        details = interpreter.get_output_details()
        return {detail["name"]: interpreter.get_tensor(detail["index"]) for detail in details}

    return board


def with_tensors(data, names):
    def board(inputs):
        run = LiteRT(data, inputs)
        return {name: run[name] for name in names}

    return board


class OnnxRuntime(nnkit.Backend):
    def __init__(self, model, gain=1):
        self.session = onnxruntime.InferenceSession(exported(model).SerializeToString())
        self.gain = np.float32(gain)

    def run(self, inputs):
        return [self.gain * y for y in self.session.run(None, inputs)]


class Streaming(nnkit.Backend):
    def __init__(self, data):
        self.data = data

    def reset(self):
        self.board = in_litert(self.data)

    def run(self, inputs):
        return self.board(inputs)


def saved(model, folder):
    model.save(path := Path(folder, "model.tflite"))
    return path.read_bytes()


def test_each_form_of_backend_runs_a_model(model):
    expected = LiteRT(small_network(), INPUTS).outputs
    for backend in OnnxRuntime, OnnxRuntime(model), in_litert(small_network()):
        assert_all_close(model.run(INPUTS, backend), expected)
        assert_all_close(model.compile(backend).run(INPUTS), expected)
    doubled = {name: 2 * y for name, y in expected.items()}
    assert_all_close(model.run(INPUTS, OnnxRuntime, gain=2), doubled)


@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize("other", ["numpy", "litert"])
def test_outputs_alone_decide_and_no_layer_is_credited(model, other, is_first):
    faulty = with_wrong_weight(small_network(), "expand")
    for backend, result in [
        (OnnxRuntime, "equal"),
        (partial(OnnxRuntime, gain=1.01), "different"),
        (in_litert(small_network()), "equal"),
        (in_litert(faulty), "different"),
    ]:
        report = nnkit.compare(model, backends=(backend, other) if is_first else (other, backend))
        assert (report.result, report.culprits) == (result, [])
        assert set(report.table["status"]) == {"not compared"}
        assert "only the outputs were compared" in report.verdict


def test_a_backend_stands_for_the_second_model_and_is_named(model):
    assert nnkit.compare(model, OnnxRuntime).sides[1].endswith(" on OnnxRuntime")
    assert nnkit.compare(model, in_litert(small_network())).sides[1].endswith(" on board")


@given(st.sets(st.sampled_from(LAYERS[:-1]), min_size=1), st.sampled_from([None, "expand"]))
def test_inner_tensors_give_blame_for_the_layers_that_are_shown(model, inner, fault):
    data = with_wrong_weight(small_network(), fault) if fault else small_network()
    shown = [name for name in LAYERS if name in inner or name == "scores"]
    report = nnkit.compare(model, with_tensors(data, shown), inputs=INPUTS)
    assert list(report.table.query("status != 'not compared'")["layer"]) == shown
    assert report.result == ("different" if fault else "equal")
    after = [name for name in shown if fault and LAYERS.index(name) >= LAYERS.index(fault)]
    assert report.culprits[:1] == after[:1]


def test_an_inner_tensor_under_an_unknown_name_is_not_credited(model):
    board = with_tensors(small_network(), LAYERS)

    def renaming(inputs):
        return {x if x == "scores" else f"debug {x}": y for x, y in board(inputs).items()}

    report = nnkit.compare(model, renaming)
    assert report.ok
    assert set(report.table["status"]) == {"not compared"}


def test_a_run_keeps_only_what_the_backend_shows(model):
    board = with_tensors(small_network(), ["stem", "scores"])
    assert_all_close(model.run(INPUTS, board, ["stem"]), model.run(INPUTS, keep=["stem"]))
    with pytest.raises(DeviceError, match="gave no 'expand'"):
        model.run(INPUTS, board, "all")


def test_two_models_with_other_layouts_run_on_their_own_backends(model):
    turned = model.apply(passes.to_nchw(io=True))
    assert nnkit.compare(model, turned, backends=(in_litert(small_network()), OnnxRuntime))
    broken = turned.apply(edits.insert("logits", "Mul", 1.1))
    assert nnkit.compare(model, broken, backends=(OnnxRuntime, OnnxRuntime)).result == "different"


def test_one_function_cannot_make_two_models_equal(model):
    board, broken = in_litert(small_network()), model.apply(edits.insert("logits", "Mul", 2))
    with pytest.raises(nnkit.NNKitError, match="cannot run two models"):
        nnkit.compare(model, broken, backends=(board, board))


def test_a_pipeline_finds_the_wrong_pass_also_if_the_backend_ignores_the_model(model):
    steps, board = [passes.simplify, edits.insert("logits", "Mul", 2)], in_litert(small_network())
    for backends in ("numpy", OnnxRuntime), ("numpy", board), (board, "numpy"):
        history = nnkit.run_pipeline(model, steps, verify=True, backends=backends)
        assert [stage.report.result for stage in history] == ["equal", "different"]


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        (None, "gave None for 'y'"),
        ({}, "gave no 'y', but nothing"),
        ({"out": X}, "gave no 'y', but 'out'"),
        ([X, X], "gave 2 outputs"),
        (X.T, r"float32\[8, 2\] for 'y', which must be float32\[2, 8\]"),
        (X.ravel(), r"float32\[16\]"),
        (X.astype(np.float64), "float64"),
        ({"y": [[1], [2, 3]]}, "ValueError"),
        ("text", "which must be float32"),
    ],
)
def test_a_wrong_output_is_an_error(returned, cause):
    for use in one_op("Tanh", X).run, lambda _, board: nnkit.compare(one_op("Tanh", X), board):
        with pytest.raises(DeviceError, match=cause):
            use(X, lambda inputs: returned)


@pytest.mark.parametrize("backends", [("numpy", None), (None, "numpy")])
@pytest.mark.parametrize("inputs", [None, X])
def test_a_failure_is_an_error_that_keeps_its_cause(backends, inputs):
    def board(inputs):
        raise TimeoutError("no answer")

    sides = [backend or board for backend in backends]
    with pytest.raises(DeviceError, match="board raised TimeoutError: no answer") as caught:
        nnkit.compare(one_op("Tanh", X), backends=sides, inputs=inputs)
    assert isinstance(caught.value.__cause__, TimeoutError)


@pytest.mark.parametrize(
    ("backend", "cause"),
    [
        (3, "is no backend"),
        (dict, "is no backend"),
        (nnkit.Backend, "must define run"),
        (lambda x: x * 2, "a dict of arrays by input name"),
        (type("Bare", (nnkit.Backend,), {"__init__": lambda self: None}), "called with the model"),
    ],
)
def test_what_is_no_backend_is_refused(backend, cause):
    with pytest.raises(nnkit.NNKitError, match=cause):
        one_op("Tanh", X).run(X, backend)


def test_a_backend_may_overwrite_its_inputs_and_reuse_its_buffer():
    buffer, given = np.empty_like(X), [X.copy(), noise(2, 8, seed=1)]

    def board(inputs, function=np.tanh):
        function(inputs["x"], out=buffer)
        inputs["x"][...] = 0
        return buffer

    model = one_op("Tanh", X)
    assert nnkit.compare(model, backends=(board, "onnxruntime"), inputs=given)
    both = board, partial(board, function=np.sin)
    assert nnkit.compare(model, backends=both, inputs=given).result == "different"
    np.testing.assert_array_equal(given[0], X)


def test_float16_is_tolerated_only_if_the_backend_states_it():
    class Narrow(nnkit.Backend):
        def run(self, inputs):
            return np.tanh(inputs["x"]).astype(np.float16).astype(np.float32)

    assert not nnkit.compare(one_op("Tanh", X), Narrow)
    Narrow.stores_float16 = True
    assert nnkit.compare(one_op("Tanh", X), Narrow)


def test_outputs_may_have_the_names_of_a_signature():
    path = SAMPLES / "digits_mobilenet.tflite"
    runner = Interpreter(str(path)).get_signature_runner()
    [alias], model = runner.get_input_details(), nnkit.load(path)
    assert model.outputs[0].name not in runner.get_output_details()
    assert nnkit.compare(model, lambda inputs: runner(**{alias: inputs[model.inputs[0].name]}))


def test_quantized_tensors_come_and_go_as_stored_integers():
    model, board = nnkit.load(INT8), in_litert(INT8.read_bytes())
    [x], [y] = model.inputs, model.outputs
    real = np.abs(noise(*x.type.one_batch.shape))
    assert_all_close(model.run(real, board, dequantize=True), model.run(real, dequantize=True))
    assert nnkit.compare(model, board)
    with pytest.raises(DeviceError, match="which must be int8"):
        nnkit.compare(model, lambda inputs: y.quant.dequantize(board(inputs)[y.name]))


def test_a_few_steps_of_error_are_not_equal_without_layers_to_explain_them():
    model, board = nnkit.load(INT8), in_litert(INT8.read_bytes())

    def biased(inputs):
        [y] = board(inputs).values()
        return np.where(y == y.min(), y + 3, y)

    report = nnkit.compare(model, biased)
    assert report.result == report.outputs["result"][0] == "inconclusive"
    assert nnkit.compare(model, biased, steps=3)


@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize(("keeps", "result"), [("y", "equal"), ("x", "different")])
def test_state_is_carried_through_a_stream(keeps, result, is_first, tmp_path):
    board = Streaming(saved(streaming(keeps), tmp_path))
    backends = (board, "numpy") if is_first else ("numpy", board)
    for inputs in None, [noise(1, 4, seed=seed) for seed in range(3)]:
        assert nnkit.compare(streaming("y"), backends=backends, inputs=inputs).result == result


def test_a_runner_resets_the_state_and_notices_another_user_of_it(tmp_path):
    model, x = streaming("y"), np.ones((1, 4), np.float32)
    board = Streaming(saved(model, tmp_path))
    runner = model.compile(board)
    assert [runner.run(x)["y"][0, 0] for _ in range(3)] == [1, 2, 3]
    assert model.run(x, board)["y"][0, 0] == 1
    with pytest.raises(nnkit.NNKitError, match="state of Streaming is unknown"):
        runner.run(x)
    runner.reset()
    assert runner.run(x)["y"][0, 0] == 1


def test_a_function_cannot_be_reset_so_a_model_with_state_is_refused(tmp_path):
    with pytest.raises(nnkit.NNKitError, match="needs a Backend with a reset"):
        nnkit.compare(streaming("y"), in_litert(saved(streaming("y"), tmp_path)))


def test_only_a_class_can_run_a_second_signature():
    graphs = {op: one_op(op, X).graph for op in ("Tanh", "Neg")}
    model = nnkit.Model(Module("two", graphs, "Tanh"))
    np.testing.assert_array_equal(model.compile(OnnxRuntime).run(X, signature="Neg")["y"], -X)
    with pytest.raises(nnkit.InputError, match="only a subclass"):
        model.compile(lambda inputs: np.tanh(inputs["x"])).run(X, signature="Neg")


def test_an_instance_for_the_other_model_or_a_ragged_tensor_gets_a_clear_error():
    class Wrapper(nnkit.Backend):
        def run(self, inputs):
            return self.model.run(inputs)

    b = nnkit.Builder()
    x = b.op("Neg", b.input("x", (4,)), name="inner")
    first, second = (b.build(b.op(op, x, name=op)) for op in ("Relu", "Tanh"))
    with pytest.raises(nnkit.InputError, match="other side's model"):
        nnkit.compare(first, second, backends=("numpy", Wrapper(first)))
    with pytest.raises(nnkit.DeviceError, match="inhomogeneous"):
        nnkit.compare(first, lambda inputs: first.run(inputs) | {"inner": [[1], [1, 2]]})
