import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from nnkit import passes
from nnkit.cli.extensions import pass_named
from nnkit.errors import GraphError, InputError, UnsupportedError
from nnkit.ir import nested_nodes
from nnkit.lowering import Target
from tests.support.exports import assert_exports_give, parsed
from tests.support.graphs import one_op, op_counts
from tests.support.onnx_models import load
from tests.support.oracles import assert_all_close, exported, run_onnxruntime
from tests.support.tflite_exports import assert_crosses, operators, runs, written
from tests.support.tflite_files import load_bytes, noise

X = noise(2, 3, 4, 4)


class Without(Target):
    def __init__(self, *ops, channels_last=None, rules=()):
        self.ops, self.channels_last, self.rules = ops, channels_last, rules

    def why_not(self, graph, node):
        return "it has no kernel" if node.op in self.ops else None


def saved(model, path, target):
    model.save(path, target=target)
    return path.read_bytes()


def test_a_target_is_a_pass_that_lowers_until_it_takes_every_node():
    source = parsed("(float[2,3,4,4] x) => (y) { y = Gelu(x) }")
    lowered = load(source).apply(Without("Gelu", "Erf", "Clip"))
    assert not {"Gelu", "Erf", "Clip"} & op_counts(lowered).keys()
    assert_all_close(lowered.run(X), run_onnxruntime(source, {"x": X}))


def test_check_lists_the_layers_and_whether_they_can_be_lowered():
    b = nnkit.Builder()
    x = b.op("Conv", b.input("x", X.shape), noise(3, 3, 1, 1), name="conv")
    model = b.build(b.op("Det", b.op("Gelu", b.op("Relu", x), name="gelu"), name="det"))
    table = model.check(Without("Gelu", "Det", channels_last=True))
    assert table.to_dict("split", index=False) == {
        "columns": ["layer", "op", "reason", "can_lower"],
        "data": [
            ["conv", "Conv", "its channels must be last", True],
            ["gelu", "Gelu", "it has no kernel", True],
            ["det", "Det", "it has no kernel", False],
        ],
    }
    assert model.check(Without()).empty
    with pytest.raises(UnsupportedError, match=r"Det \(it has no kernel\): 'det'"):
        model.apply(Without("Gelu", "Det"))


def test_decompositions_that_lead_in_a_circle_end_in_a_refusal():
    with pytest.raises(UnsupportedError, match=r"Atan \(it has no kernel\): 'y'"):
        one_op("Atan", X).apply(Without("Atan", "Atan2"))


def test_subgraphs_are_lowered_and_checked():
    source = parsed("""(float[2,3,4,4] x, bool c) => (y) { y = If(c) <
        then_branch = a () => (float[2,3,4,4] t) { t = Gelu(x) },
        else_branch = b () => (float[2,3,4,4] e) { e = Neg(x) }> }""")
    model, feeds = load(source), {"x": X, "c": np.array(True)}
    assert list(model.check(Without("Gelu")).op) == ["Gelu"]
    lowered = model.apply(Without("Gelu"))
    assert "Gelu" not in {node.op for node in nested_nodes(lowered.graph)}
    assert_all_close(lowered.run(feeds), run_onnxruntime(source, feeds))


def test_a_target_s_own_rule_comes_first_and_gets_the_format_s_layout(tmp_path):
    @nnkit.rule("Mul")
    def as_conv(patch, node):
        x, factor = patch.operands(node)
        return patch.op("Conv", x, np.full((3, 1, 1, 1), factor.data), group=3)

    model, target = one_op("Mul", X, np.float32(3)), Without("Mul", rules=[as_conv])
    data = saved(model, tmp_path / "m.tflite", target)
    assert "DEPTHWISE_CONV_2D" in operators(data)
    assert "MUL" not in operators(data)
    assert_all_close(next(iter(runs(data, [{"x": X}]))), {"y": X * 3})


def test_an_ill_typed_rewrite_is_an_error_and_writes_nothing(tmp_path):
    @nnkit.rule("Relu")
    def wrong(patch, node):
        return patch.op("Add", *patch.operands(node), np.zeros(7, np.float32))

    for name in ("m.tflite", "m.onnx"):
        with pytest.raises(GraphError, match=r"wrong rewrote layer 'y' \(Relu\) wrongly"):
            one_op("Relu", X).save(tmp_path / name, target=Without(rules=[wrong]))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["digits_mobilenet", "digits_mobilenet_int8"])
def test_a_layer_that_would_be_copied_is_still_checked(name, tmp_path, pytestconfig):
    path = pytestconfig.rootpath / "sample_models" / f"{name}.tflite"
    model, source = nnkit.load(path), path.read_bytes()
    assert operators(saved(model, tmp_path / "same.tflite", Without())) == operators(source)
    with pytest.raises(UnsupportedError, match=r"SOFTMAX \(it has no kernel\)"):
        model.save(tmp_path / "refused.tflite", target=Without("Softmax"))


def test_a_copied_layer_is_lowered_where_a_target_lacks_part_of_it(tmp_path):
    b = nnkit.Builder()
    x = b.op("Conv", b.input("x", X.shape), noise(3, 3, 1, 1) * 9, channels_last=False)
    source = saved(b.build(b.op("Clip", x, 0, 6, name="y")), tmp_path / "source.tflite", None)
    assert "MINIMUM" not in operators(source)
    data = saved(load_bytes(source), tmp_path / "m.tflite", Without("Clip"))
    assert {"CONV_2D", "MAXIMUM", "MINIMUM"} <= set(operators(data))
    assert_all_close(*(next(iter(runs(each, [{"x": X}]))) for each in (data, source)))


def test_a_format_does_not_bring_back_what_the_target_lacks(tmp_path):
    """TFLite's own form of Softplus needs a Relu."""
    data = saved(one_op("Softplus", X), tmp_path / "m.tflite", Without("Relu"))
    assert "RELU" not in operators(data)
    assert_all_close(next(iter(runs(data, [{"x": X}]))), {"y": np.logaddexp(X, np.float32(0))})


def test_a_target_gets_the_dtype_that_it_takes():
    class OnlyFloats(Target):
        def why_not(self, graph, node):
            is_float = graph.inputs_of(node)[0].dtype == np.float32
            return None if is_float or node.op == "Cast" else "it takes only float32"

    x = np.arange(-8, 8, dtype=np.int8)
    lowered = one_op("Max", x, np.int8(3)).apply(OnlyFloats())
    np.testing.assert_array_equal(lowered.run(x)["y"], np.maximum(x, 3), strict=True)
    with pytest.raises(UnsupportedError):  # floats would not wrap around
        one_op("Mul", x, np.int8(100)).apply(OnlyFloats())


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (Without, "an instance"),
        ("tflite", "nnkit.Target"),
        (Target(), "must define why_not"),
        (type("Boolean", (Target,), {"why_not": lambda *_: False})(), "a reason or None"),
        (Without(channels_last=False), "another layout"),
        (Without(rules=[passes.simplify]), "nnkit.rule"),
    ],
)
def test_a_mistaken_target_gets_a_clear_error(target, message, tmp_path):
    with pytest.raises(InputError, match=message):
        one_op("Relu", X).save(tmp_path / "m.tflite", target=target)


@pytest.mark.parametrize("saturates", [False, True])
def test_a_cast_is_exported_by_its_attribute_wherever_it_came_from(saturates):
    x = np.array([-300, -1.5, 7.9, 300, np.inf], np.float32)
    model = one_op("Cast", x, to="int8", saturates=saturates)
    assert ([node.op_type for node in exported(model).graph.node] == ["Cast"]) != saturates
    if saturates:
        assert_exports_give(model, {"x": x}, {"y": np.array([-128, -1, 7, 127, 127], np.int8)})


@given(st.integers(0, 2**16), st.booleans())
def test_of_several_updates_for_one_place_the_last_holds(seed, is_constant):
    rng = np.random.default_rng(seed)
    x, updates = noise(3, 2, 4), rng.choice(np.float32([-np.inf, 1, 2, 3]), (5, 4))
    indices = rng.integers((-3, -2), (3, 2), (5, 2))
    expected = x.copy()
    for place, update in zip(indices, updates, strict=True):
        expected[tuple(place)] = update
    b, feeds = nnkit.Builder(), {"x": x} if is_constant else {"x": x, "i": indices}
    given = [b.input(name, array.shape, array.dtype) for name, array in feeds.items()]
    model = b.build(b.op("ScatterND", given[0], [*given, indices][1], updates, name="y"))
    assert_crosses(model, feeds, {"y": expected})


def test_a_resize_that_changes_nothing_needs_no_operator():
    source = parsed(
        '(float[2,3,4,4] x) => (y) { r = Resize <mode = "linear"> (x, "", "", sizes)  y = Neg(r) }',
        sizes=np.array(X.shape),
    )
    assert operators(assert_crosses(load(source), {"x": X}, {"y": -X})) == ["NEG"]


def test_a_rule_that_matches_its_own_result_is_an_error():
    @nnkit.rule("Relu")
    def capped(patch, node):
        return patch.op("Min", patch.op("Relu", *patch.operands(node)), 100)

    with pytest.raises(GraphError, match="capped never stops at layer 'y'"):
        one_op("Relu", X).apply(Without(rules=[capped]))


def test_a_quantized_op_that_the_target_lacks_is_lowered_in_floats(pytestconfig):
    model = nnkit.load(pytestconfig.rootpath / "sample_models/digits_mobilenet_int8.tflite")
    target = Without("Relu", "Clip")
    assert set(model.check(target).can_lower) == {True}
    assert nnkit.compare(model, model.apply(target), backends=("litert", "litert")).ok


@pytest.mark.parametrize(
    ("op", "shapes", "constants"),
    [
        ("MatMul", [(2, 1, 2, 2, 1, "k")], [np.ones((1, 2, 2, 2, 3, 2), np.float32)]),
        ("Sub", [(1, 1, 1, 1, 1, "n", 1), (1, 1, 1, 1, 1, 2, 2)], []),
    ],
)
def test_a_valid_model_that_no_lowering_helps_is_refused_as_unsupported(op, shapes, constants):
    b = nnkit.Builder()
    inputs = [b.input(f"x{port}", shape) for port, shape in enumerate(shapes)]
    with pytest.raises(UnsupportedError, match="takes no rank above"):
        written(b.build(b.op(op, *inputs, *constants)))


def test_a_target_s_class_can_be_named_on_the_command_line(tmp_path):
    (tmp_path / "board.py").write_text(
        "import nnkit\n"
        "class Board(nnkit.Target):\n"
        "    def __init__(self, lacks='', fast=None): self.lacks, self.fast = lacks, fast\n"
        "    def why_not(self, graph, node): return 'no' if node.op == self.lacks else None\n"
    )
    target = pass_named(f"{tmp_path}/board.py:Board:lacks=Gelu,fast=false")
    assert target.fast is False
    assert "Gelu" not in op_counts(one_op("Gelu", X).apply(target))
    with pytest.raises(InputError, match=r"write Board\(\)"):
        one_op("Gelu", X).apply(type(target))


@pytest.mark.parametrize("op", ["BitCast", "ByteView"])
@pytest.mark.parametrize(("dtype", "opset"), [("uint32", 20), ("float32", 26)])
def test_the_same_bits_need_a_later_opset_only_for_floats(op, dtype, opset):
    x = np.int32([-7, 1, 1 << 30])
    proto = exported(one_op(op, x, to=dtype))
    assert proto.opset_import[0].version == opset
    np.testing.assert_array_equal(run_onnxruntime(proto, {"x": x})["y"], x.view(dtype), strict=True)
