"""TFLite files that are read and written again."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import nnkit
from nnkit import passes
from tests.formats.tflite.reader.test_control import (
    add,
    assign,
    branch,
    handle,
    loop,
    read,
    stateful_file,
)
from tests.support.oracles import assert_all_close
from tests.support.tflite_exports import assert_same_runs, operators, runs, written
from tests.support.tflite_files import TFLiteFile, load_bytes, noise, pack, small_network, unpack


def test_untouched_layers_keep_their_operators_also_with_named_dims():
    file = TFLiteFile()
    x = file.input((-1, 4), name="x")
    y = file.op("L2_NORMALIZATION", [x], None, "L2NormOptions")
    y = file.op("PACK", [x, y], None, "PackOptions", values_count=2)
    source = file.to_bytes(file.op("RELU", [add(file, y, y)]))
    data = written(load_bytes(source))
    assert operators(data) == operators(source)
    assert_same_runs(data, source, [{"x": noise(3, 4)}])


def test_a_change_of_layout_is_undone():
    data = written(load_bytes(small_network()).apply(passes.to_nchw))
    assert operators(data) == operators(small_network())
    assert_same_runs(data, small_network(), [{"image": noise(1, 12, 12, 3)}])


def test_other_input_shapes_reach_the_file():
    data = written(load_bytes(small_network(), shapes={"image": ("n", 9, None, 3)}))
    assert list(unpack(data).subgraphs[0].tensors[0].shapeSignature) == [-1, 9, -1, 3]
    source = unpack(small_network())
    source.subgraphs[0].tensors[0].shapeSignature = [-1, -1, -1, 3]
    assert_same_runs(data, pack(source), [{"image": noise(2, 9, 14, 3)}])


def test_a_replaced_weight_is_written_and_not_the_sources():
    file = TFLiteFile()
    y = add(file, file.input((2,), name="x"), file.constant([1.0, 2.0], name="w"))
    changed = load_bytes(file.to_bytes(y)).apply(nnkit.edits.replace_weight("w", noise(2)))
    [[found]] = map(dict.values, runs(written(changed), [{"x": np.zeros(2, np.float32)}]))
    np.testing.assert_array_equal(found, noise(2))


@pytest.mark.parametrize("transforms", [(), (passes.simplify, passes.to_nchw)])
def test_a_custom_op_keeps_its_name_options_and_operands(transforms):
    file = TFLiteFile()
    x = file.op("NEG", [file.input((2,))])
    y = file.op("Mystery", [x, None, noise(3)], file.tensor((5,)), custom_options=b"\1\0\2")
    file.model.operatorCodes[-1].version = 7
    model = unpack(written(load_bytes(file.to_bytes(y)).apply(*transforms)))
    graph = model.subgraphs[0]
    before, custom = graph.operators
    code, weights = model.operatorCodes[custom.opcodeIndex], graph.tensors[custom.inputs[2]]
    assert (code.customCode, code.version, bytes(custom.customOptions)) == (
        b"Mystery",
        7,
        b"\1\0\2",
    )
    assert list(custom.inputs[:2]) == [before.outputs[0], -1]
    assert model.buffers[weights.buffer].data.tobytes() == noise(3).tobytes()
    assert list(graph.tensors[custom.outputs[0]].shape) == [5]


def test_a_builtin_that_nnkit_cannot_compute_still_runs_in_litert():
    file = TFLiteFile()
    words = np.int32([2, 16, 17, 19]).tobytes() + b"abc"
    table = file.tensor((2,), "string", buffer=file.buffer(words))
    y = file.op("GATHER", [table, file.input((3,), "int32", "x")], file.tensor((3,), "string", "y"))
    model = load_bytes(file.to_bytes(y))
    assert "Opaque" in [node.op for node in model.graph.nodes]
    assert runs(written(model), [{"x": np.int32([1, 0, 1])}])[0]["y"].tolist() == [
        b"bc",
        b"a",
        b"bc",
    ]


@pytest.mark.parametrize("taken", [True, False])
def test_a_loop_within_a_branch(taken):
    def then(graph, x):
        return loop(file, graph, [(x, (2, 3), "float32")], lambda body, y: [add(body, y, y)], 3)[0]

    file = TFLiteFile()
    condition, x = file.input((1,), "bool", "c"), file.input((2, 3), name="x")
    source = file.to_bytes(branch(file, file, condition, x, then, lambda g, x: g.op("NEG", [x])))
    data = written(load_bytes(source))
    assert sorted(operators(data)) == sorted(operators(source))
    assert_same_runs(data, source, [{"c": np.array([taken]), "x": noise(2, 3)}])


def test_a_composite_keeps_its_name_and_attributes():
    file = TFLiteFile()
    body = file.subgraph()
    body.returns(body.op("NEG", [body.input((2,))]))
    x, options = file.input((2,), name="x"), "StableHLOCompositeOptions"
    y = file.op("STABLEHLO_COMPOSITE", [x], None, options, decomposition_subgraph_index=1)
    table = file.table.operators[0].builtinOptions2
    table.name, table.compositeAttributes = "my.negation", [3, 1]
    data = written(load_bytes(source := file.to_bytes(y)))
    kept = unpack(data).subgraphs[0].operators[0].builtinOptions2
    assert (kept.name, list(kept.compositeAttributes)) == (b"my.negation", [3, 1])
    assert_same_runs(data, source, [{"x": noise(2)}])


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_variable_keeps_its_first_value_and_its_state(in_a_loop):
    def step(graph, x):
        assign(graph, variable := handle(graph), add(graph, read(graph, variable), x))
        return [graph.op("NEG", [add(graph, x, x)])]

    file, x = stateful_file()
    [y] = loop(file, file, [(x, (2,), "float32")], step, 3) if in_a_loop else step(file, x)
    source = file.to_bytes(add(file, read(file, handle(file)), y))
    feeds = [{"x": noise(2, seed=seed)} for seed in range(3)]
    assert_same_runs(written(load_bytes(source)), source, feeds)


def test_a_recurrent_layer_with_new_weights_keeps_its_state():
    def source(weights):
        file = TFLiteFile()
        operands = [file.input((1, 3), name="x"), file.constant(weights, name="w"), noise(2, 2)]
        operands += [noise(2), file.tensor((1, 2), isVariable=True)]
        how = {"fused_activation_function": schema.ActivationFunctionType.TANH}
        return file.to_bytes(file.op("RNN", operands, file.tensor(name="y"), "RNNOptions", **how))

    changed = load_bytes(source(noise(2, 3))).apply(nnkit.edits.replace_weight("w", -noise(2, 3)))
    data, feeds = written(changed), [{"x": noise(1, 3, seed=seed)} for seed in range(3)]
    assert operators(data) == ["RNN"]
    for found, expected in zip(runs(data, feeds), runs(source(-noise(2, 3)), feeds), strict=True):
        assert_all_close(found, expected)


def test_weights_stay_float16():
    model, inputs = load_bytes(small_network()), {"image": noise(1, 12, 12, 3)}
    halved = model.apply(passes.weights_to_float16)
    data = written(halved)
    assert schema.TensorType.FLOAT16 in [t.type for t in unpack(data).subgraphs[0].tensors]
    assert "DEQUANTIZE" in operators(data) and "CAST" not in operators(data)
    assert_all_close(runs(data, [inputs])[0], halved.run(inputs))


@pytest.mark.parametrize("name", ["SHAPE", "RANK"])
def test_a_shape_that_an_opaque_layer_only_declares_is_not_folded(name):
    file = TFLiteFile()
    inputs, branches = [file.input((1,), "bool", "c"), file.input((2, 3), name="x")], []
    for shape in ([2, 3], [6]):
        branch = file.subgraph()
        y = branch.op("RESHAPE", [branch.input((2, 3)), shape], branch.tensor(shape))
        branches.append(branch.returns(y))
    indices = dict(zip(("then_subgraph_index", "else_subgraph_index"), branches, strict=True))
    chosen = file.op("IF", inputs, file.tensor((2, 3)), "IfOptions", **indices)
    sizes = file.tensor((2,) if name == "SHAPE" else (), "int32", "y")
    source = file.to_bytes(file.op(name, [chosen], sizes, "ShapeOptions", out_type=2))
    data = written(load_bytes(source).apply(passes.simplify))
    assert_same_runs(data, source, [{"c": np.array([False]), "x": noise(2, 3)}])
