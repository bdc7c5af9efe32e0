"""LiteRT shares buffers unless it keeps all tensors, so a run that keeps them is the judge."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from tests.support.oracles import LiteRT, assert_all_close, exported, run_onnxruntime
from tests.support.tflite_exports import assert_crosses, operators, runs, written
from tests.support.tflite_files import TFLiteFile, load_bytes, noise

OPTIMIZED = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES


def binary(name, swapped=False):
    def add(file, x, other):
        operands = [other, x] if swapped else [x, other]
        return file.op(name, operands, options=f"{name.title()}Options")

    return add


def squeezed(file, x, _):
    wide = file.op("EXPAND_DIMS", [x, [0]])
    return file.op("SQUEEZE", [wide], options="SqueezeOptions", squeeze_dims=[0])


def bitcast(file, x, _):
    bits = file.op("BITCAST", [x], file.tensor(dtype="int32"))
    return file.op("BITCAST", [bits], file.tensor())


def updated(file, x, _):
    return file.op("DYNAMIC_UPDATE_SLICE", [x, noise(1, 2), [1, 1]])


VIEWS = {
    "reshape": lambda file, x, _: file.op("RESHAPE", [x, [-1, 3]]),
    "squeeze": squeezed,
    "bitcast": bitcast,
}
OVERWRITING = {
    **{name: binary(name) for name in ("ADD", "SUB", "MUL")},
    "swapped": binary("SUB", swapped=True),
    "div": lambda file, x, _: binary("DIV")(file, x, np.float32(3)),
    "softmax": lambda file, x, _: file.op("SOFTMAX", [x], options="SoftmaxOptions", beta=1),
    "update": updated,
}
STEPS = VIEWS | OVERWRITING | {"tanh": lambda file, x, _: file.op("TANH", [x])}


def source(steps, outputs=(), batch=2):
    """Each step names its operands by how long ago they were made."""
    file = TFLiteFile()
    made = [file.input((batch, 3), name="x")]
    for name, *ages in steps:
        made.append(STEPS[name](file, *(made[-1 - age % len(made)] for age in ages)))
    return file.to_bytes(*dict.fromkeys([made[-1], *(made[i % len(made)] for i in outputs)]))


def assert_export_is_right(data):
    feeds, export = {"x": noise(2, 3)}, written(load_bytes(data))
    for kernels in (OpResolverType.BUILTIN_REF, OPTIMIZED, OpResolverType.AUTO):
        assert_all_close(runs(export, [feeds], kernels)[0], LiteRT(data, feeds).outputs)
    return export


@pytest.mark.parametrize("batch", [2, -1])
@pytest.mark.parametrize("first", ["reshape", "MUL"])
@pytest.mark.parametrize("overwriting", OVERWRITING)
@pytest.mark.parametrize("view", VIEWS)
def test_a_tensor_is_read_again_after_its_view_was_an_operand(view, overwriting, first, batch):
    steps = [("tanh", 0, 0), (first, 0, 1), (view, 0, 0), (overwriting, 0, 3), ("SUB", 0, 2)]
    export = assert_export_is_right(source(steps, batch=batch))
    assert operators(export).count("SLICE") == 1
    assert operators(written(load_bytes(export))) == operators(export)


@given(
    st.lists(
        st.tuples(st.sampled_from([*STEPS, *VIEWS]), st.integers(0, 1), st.integers(0, 6)),
        min_size=6,
        max_size=24,
    ),
    st.lists(st.integers(1, 24), max_size=2),
)
def test_random_chains_of_views_and_arithmetic(steps, outputs):
    assert_export_is_right(source(steps, outputs))


@pytest.mark.parametrize(
    "steps",
    [
        [("tanh", 0, 0), ("reshape", 0, 0), ("softmax", 0, 0), ("SUB", 0, 2)],
        [("tanh", 0, 0), ("MUL", 0, 1), ("tanh", 0, 0), ("reshape", 1, 0), ("SUB", 0, 1)],
    ],
    ids=["its first owner has two readers", "the other reader comes first"],
)
def test_nothing_is_copied_where_litert_is_right(steps):
    data = source([*steps, ("tanh", 0, 0)])
    assert operators(assert_export_is_right(data)) == operators(data)


@pytest.mark.parametrize(
    ("shape", "viewed", "dtype"), [((4, 6), [24], "float32"), ((1,), [], "int64")]
)
def test_a_model_of_another_format(shape, viewed, dtype):
    b = nnkit.Builder()
    x = b.input("x", shape, dtype)
    features = b.op("Add", b.op("Mul", x, x), x)
    gate = b.op("Sub", 7, b.op("Reshape", features, np.array(viewed, np.int64)))
    model = b.build(b.op("Mul", features, b.op("Reshape", gate, np.array(shape))))
    feeds = {"x": (noise(*shape) + 5).astype(dtype)}
    assert_crosses(model, feeds, run_onnxruntime(exported(model), feeds))
