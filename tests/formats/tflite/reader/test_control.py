"""Subgraphs, signatures and variables, against LiteRT."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import nnkit
from tests.support.oracles import (
    LiteRT,
    assert_all_close,
    assert_close,
    assert_layers_match,
    assert_matches_litert,
    exported,
)
from tests.support.tflite_files import TFLiteFile, load_bytes, noise


def add(graph, a, b):
    return graph.op("ADD", [a, b], None, "AddOptions")


def loop(file, graph, carried, step, rounds):
    """`step(body, *tensors)` gives the next tensors. `carried` holds (tensor, shape, dtype)."""
    condition, body = file.subgraph(), file.subgraph()
    counter, *_ = (condition.input(*type_) for _, *type_ in [(0, (), "int32"), *carried])
    condition.returns(
        condition.op("LESS", [counter, np.int32(rounds)], condition.tensor((), "bool"))
    )
    counter, *tensors = (body.input(*type_) for _, *type_ in [(0, (), "int32"), *carried])
    body.returns(add(body, counter, np.int32(1)), *step(body, *tensors))
    return graph.op(
        "WHILE",
        [np.int32(0), *(tensor for tensor, *_ in carried)],
        [graph.tensor((), "int32"), *(graph.tensor(*type_) for _, *type_ in carried)],
        "WhileOptions",
        cond_subgraph_index=condition.index,
        body_subgraph_index=body.index,
    )[1:]


def branch(file, graph, condition, x, then, otherwise, dtype="float32", quant=None):
    indices = []
    for make in then, otherwise:
        inner = file.subgraph()
        indices.append(inner.returns(make(inner, inner.input((2, 3), dtype, quant=quant))))
    output = graph.tensor((2, 3), dtype, quant=quant)
    fields = dict(zip(("then_subgraph_index", "else_subgraph_index"), indices, strict=True))
    return graph.op("IF", [condition, x], output, "IfOptions", **fields)


def handle(graph, name="total"):
    return graph.op(
        "VAR_HANDLE",
        [],
        graph.tensor((), "resource"),
        "VarHandleOptions",
        shared_name=name,
        container="",
    )


def read(graph, variable, shape=(2,)):
    return graph.op("READ_VARIABLE", [variable], graph.tensor(shape))


def assign(graph, variable, value):
    graph.op("ASSIGN_VARIABLE", [variable, value], [])


def stateful_file():
    file = TFLiteFile()
    start = file.subgraph()
    assign(start, handle(start), [10.0, 20.0])
    file.op("CALL_ONCE", [], [], "CallOnceOptions", init_subgraph_index=start.index)
    return file, file.input((2,), name="x")


def assert_same_sequence(data, backend):
    model, litert = load_bytes(data), None
    runner, inputs = model.compile(backend), [{"x": noise(2, seed=seed)} for seed in range(3)]
    expected = []
    for feeds in inputs:
        litert = litert.run(feeds) if litert else LiteRT(data, feeds)
        expected.append(litert.outputs)
        assert_layers_match(runner.run(feeds, keep="all"), litert)
    runner.reset()
    assert_all_close(runner.run(inputs[0]), expected[0])
    for _ in range(2):
        assert_all_close(model.run(inputs[0], backend), expected[0])
    assert [value.name for value in model.inputs] == ["x"]
    return model


@pytest.mark.parametrize("rounds", [0, 1, 4])
def test_a_loop_whose_tensor_grows(rounds, backend):
    file = TFLiteFile()
    carried = [(file.input((2, 3)), (2, 3), "float32"), (file.input((2,)), (2,), "float32")]

    def step(body, grown, kept):
        return body.op("CONCATENATION", [grown, noise(1, 3)], None, "ConcatenationOptions"), kept

    grown, kept = loop(file, file, carried, step, rounds)
    model = assert_matches_litert(file.to_bytes(file.op("NEG", [grown]), kept), backend=backend)
    [(rows, columns), same] = [value.shape for value in model.outputs]
    assert (type(rows), columns, same) == (str, 3, (2,))


@pytest.mark.parametrize("taken", [True, False])
def test_branches_of_different_sizes_with_a_loop_inside(taken, backend):
    def then(graph, x):
        return loop(file, graph, [(x, (2, 3), "float32")], lambda body, y: [add(body, y, y)], 3)[0]

    file = TFLiteFile()
    condition, x = file.input((1,), "bool", "c"), file.input((2, 3), name="x")
    y = branch(file, file, condition, x, then, lambda graph, x: graph.op("RESHAPE", [x, [6, 1]]))
    assert_matches_litert(file.to_bytes(y), {"c": np.array([taken]), "x": noise(2, 3)}, backend)


def test_quantized_tensors_pass_through_a_branch_as_integers():
    file, quant = TFLiteFile(), (0.1, 3)
    condition, x = file.constant(np.array([True])), file.input((2, 3), "int8", quant=quant)
    y = branch(
        file,
        file,
        condition,
        x,
        lambda g, x: g.op("TRANSPOSE", [x, [1, 0]]),
        lambda g, x: x,
        "int8",
        quant,
    )
    assert assert_matches_litert(file.to_bytes(y)).outputs[0].quant.zero_point == 3


@pytest.mark.parametrize("backend", ["numpy", "opencl"])
def test_a_composite_runs_as_its_decomposition_and_counts_its_weights(backend, opencl):
    file = TFLiteFile()
    body = file.subgraph()
    body.returns(
        body.op(
            "FULLY_CONNECTED",
            [body.input((2, 3)), noise(4, 3), None],
            None,
            "FullyConnectedOptions",
        )
    )
    y = file.op(
        "STABLEHLO_COMPOSITE",
        [file.input((2, 3))],
        None,
        "StableHLOCompositeOptions",
        decomposition_subgraph_index=1,
    )
    table = file.table.operators[0].builtinOptions2
    table.name, table.compositeAttributes = "my.dense", [0]
    model = assert_matches_litert(file.to_bytes(y), backend=backend)
    assert backend == "numpy" or model.compile(backend).backend.plan.host_steps == []
    assert model.summary()[["op", "parameters", "macs"]].values.tolist() == [
        ["STABLEHLO_COMPOSITE", 12, 24]
    ]


def test_a_variable_lives_in_a_runner_and_starts_fresh_in_a_model(backend):
    file, x = stateful_file()
    variable = handle(file)
    total = add(file, read(file, variable), x)
    assign(file, variable, total)
    model = assert_same_sequence(file.to_bytes(total, read(file, variable)), backend)
    assert nnkit.compare(model, model.apply(nnkit.passes.fold_constants)).ok
    with pytest.raises(nnkit.NNKitError, match="keeps state"):
        exported(model)


def test_a_variable_that_grows(backend):
    file, x = stateful_file()
    variable = handle(file)
    history = file.op("CONCATENATION", [read(file, variable, ()), x], None, "ConcatenationOptions")
    assign(file, variable, history)
    assert_same_sequence(file.to_bytes(history), backend)


@pytest.mark.parametrize("passed", [True, False], ids=["handle passed in", "handle made inside"])
def test_a_loop_assigns_a_variable(passed):
    def step(body, x, *given):
        variable = given[0] if given else handle(body)
        assign(body, variable, add(body, read(body, variable), x))
        return body.op("NEG", [add(body, x, x)]), *given

    file, x = stateful_file()
    variable = handle(file)
    y, *_ = loop(
        file, file, [(x, (2,), "float32")] + [(variable, (), "resource")] * passed, step, 3
    )
    assert_same_sequence(file.to_bytes(add(file, read(file, variable), y)), "numpy")


def test_signatures_share_their_variables():
    def signature(key, graph, x, y):
        graph.returns(y)
        inputs, outputs = [schema.TensorMapT("x", x)], [schema.TensorMapT("y", y)]
        return schema.SignatureDefT(inputs, outputs, key, graph.index)

    file = TFLiteFile()
    store = file.subgraph()
    x, stored = file.input((2,), name="x"), store.input((2,), name="new")
    y = add(file, read(file, handle(file)), x)
    assign(store, handle(store), stored)
    file.model.signatureDefs = [
        signature("store", store, stored, store.op("NEG", [stored])),
        signature("use", file, x, y),
    ]
    data = file.to_bytes(y)
    model, litert = load_bytes(data), Interpreter(model_content=data)
    assert model.signatures == ["store", "use"]
    assert [value.name for value in model.inputs] == ["x"]
    assert [value.name for value in load_bytes(data, signature="store").inputs] == ["new"]

    runner = model.compile()
    with pytest.raises(nnkit.NNKitError, match="'total', which has no value yet"):
        runner.run(noise(2))
    for seed, key in enumerate(["store", "use", "store", "use"]):
        [result] = runner.run(noise(2, seed=seed), signature=key).values()
        assert_close(result, litert.get_signature_runner(key)(x=noise(2, seed=seed))["y"])


def test_an_unknown_op_inside_a_loop_is_listed_before_anything_runs():
    file = TFLiteFile()
    carried = [(file.input((2,)), (2,), "float32")]
    [y] = loop(file, file, carried, lambda body, x: [body.op("Mystery", [x], body.tensor((2,)))], 0)
    with pytest.raises(nnkit.NNKitError, match="Mystery"):
        load_bytes(file.to_bytes(y)).compile()


def test_a_loop_that_does_not_end_is_stopped(monkeypatch):
    monkeypatch.setattr(nnkit.limits, "loop_rounds", 50)
    file = TFLiteFile()
    [y] = loop(file, file, [(file.input((2,)), (2,), "float32")], lambda body, x: [x], 51)
    with pytest.raises(nnkit.NNKitError, match=r"WHILE.*rounds go beyond the limit of 50 "):
        load_bytes(file.to_bytes(y)).run(noise(2))


def test_subgraphs_that_recurse_or_multiply_are_refused():
    def calls(graph, callee):
        condition = graph.input((1,), "bool")
        fields = {"then_subgraph_index": callee, "else_subgraph_index": callee}
        return graph.op("IF", [condition, condition], None, "IfOptions", **fields)

    file = TFLiteFile()
    with pytest.raises(nnkit.NNKitError, match="recurse"):
        load_bytes(file.to_bytes(calls(file, 0))).compile()

    file = TFLiteFile()
    for depth in range(1, 30):
        graph = file.subgraph()
        graph.returns(calls(graph, depth + 1) if depth < 29 else graph.input((1,), "bool"))
    with pytest.raises(nnkit.NNKitError, match="unfold"):
        load_bytes(file.to_bytes(calls(file, 1)))
