"""If, Loop and Scan against onnxruntime."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from nnkit import passes
from nnkit.ir import nested_nodes
from tests.support.onnx_models import assert_matches_onnxruntime, graph, load, model, node, typed
from tests.support.oracles import assert_all_close, run_onnxruntime

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
COUNTERS = [typed("i", np.int64, []), typed("going", bool, [])]


def branch(op, inputs, output, **attrs):
    return graph([node(op, inputs, output, **attrs)], [], [typed(output)])


def ops_of(loaded):
    return [n.op for n in nested_nodes(loaded.graph)]


@given(st.booleans(), st.booleans())
def test_nested_branches_use_tensors_of_every_graph_around_them(outer, inner):
    deep = node(
        "If", "q", "t", then_branch=branch("Mul", "x w", "a"), else_branch=branch("Sub", "n r", "b")
    )
    then = graph([node("Neg", "x", "n"), deep], [], [typed("t")])
    nodes = [
        node("Relu", "x", "r"),
        node("If", "p", "y", then_branch=then, else_branch=branch("Concat", "r x", "e", axis=0)),
    ]
    declared = [typed("x", shape=[None, "n"]), typed("p", bool, []), typed("q", bool, [1])]
    inputs = {"x": X, "p": np.array(outer), "q": np.array([inner])}
    loaded = assert_matches_onnxruntime(model(nodes, declared, "y", {"w": np.float32(3)}), inputs)
    assert loaded.outputs[0].shape[1] == "n"


def squeezed_if_single(then_first=True, after="Relu", **attrs):
    """PyTorch's squeeze of a dim that it does not know."""
    branches = [branch("Squeeze", "x one", "a"), branch("Identity", "x", "b")]
    then, otherwise = branches if then_first else branches[::-1]
    nodes = [
        node("Shape", "x", "width", start=1),
        node("Equal" if then_first else "Greater", "width one", "p"),
        node("If", "p", "z", then_branch=then, else_branch=otherwise),
        node(after, "z", "y", **attrs),
    ]
    return model(nodes, [typed("x", shape=[2, "n"])], "y", {"one": [1]})


@pytest.mark.parametrize("width", [1, 3])
def test_a_condition_that_shapes_decide_is_resolved(width):
    proto = squeezed_if_single()
    loaded = load(proto, shapes={"x": (2, width)})
    assert_matches_onnxruntime(proto, {"x": X[:, :width]}, loaded)
    assert "If" not in ops_of(loaded)


@pytest.mark.parametrize("then_first", [True, False])
def test_of_branches_with_different_ranks_the_one_that_fits_runs(then_first):
    proto = squeezed_if_single(then_first, "Softmax", axis=1)
    loaded = assert_matches_onnxruntime(proto, {"x": X})
    with pytest.raises(nnkit.NNKitError, match=r"different ranks.*shapes="):
        loaded.run(X[:, :1])


def test_a_branch_that_does_not_fit_refuses_only_when_it_is_taken():
    choice = node(
        "If", "p", "y", then_branch=branch("Neg", "x", "a"), else_branch=branch("Add", "x w", "b")
    )
    declared = [typed("x", shape=[2, "n"]), typed("p", bool, [])]
    proto = model([choice], declared, "y", {"w": np.ones(4, np.float32)})
    loaded = load(proto, shapes={"x": (2, 3)})
    assert_matches_onnxruntime(proto, {"x": X, "p": np.array(True)}, loaded)
    with pytest.raises(nnkit.NNKitError, match=r"'b' \(Add\).*do not broadcast"):
        loaded.run({"x": X, "p": np.array(False)})


def growing_loop(ports):
    body = graph(
        [
            node("Cast", "i", "f", to=1),
            node("Mul", "x f", "scaled"),
            node("Add", "sum scaled", "new_sum"),
            node("Concat", "list x", "new_list", axis=0),
            node("Less", "i stop", "go_on"),
        ],
        [*COUNTERS, typed("sum"), typed("list")],
        [
            typed("go_on", bool, []),
            typed("new_sum"),
            typed("new_list"),
            typed("scaled", shape=[2, 3]),
        ],
    )
    declared = [typed("x", shape=[2, 3]), typed("start", bool, [])]
    declared += [typed(name, np.int64, []) for name in ("limit", "stop")]
    return model([node("Loop", f"{ports} x x", "s l all", body=body)], declared, "s l all")


@given(
    st.sampled_from(["limit start", "- start", "limit -"]),
    st.integers(-1, 4),
    st.integers(0, 4),
    st.booleans(),
)
def test_a_loop_carries_grows_stacks_and_stops(ports, limit, stop, start):
    inputs = {"x": X, "start": np.array(start), "limit": np.array(limit), "stop": np.array(stop)}
    loaded = assert_matches_onnxruntime(growing_loop(ports), inputs)
    total, grown, _ = loaded.outputs
    assert total.shape == (2, 3) and isinstance(grown.shape[0], str)


def test_passes_and_views_take_a_loop(backend):
    proto = growing_loop("limit start")
    inputs = {"x": X, "start": np.array(True), "limit": np.array(3), "stop": np.array(9)}
    loaded = load(proto)
    changed = loaded.apply(passes.fold_constants, passes.expand_broadcasts, passes.to_nhwc)
    assert_all_close(changed.run(inputs, backend), run_onnxruntime(proto, inputs))
    assert nnkit.compare(loaded, changed, inputs=inputs).ok
    assert list(loaded.summary()["op"]) == ["Loop"]


def test_a_carried_value_whose_rank_changes_is_refused():
    nodes = [node("Unsqueeze", "v zero", "w"), node("Identity", "going", "on")]
    body = graph(nodes, [*COUNTERS, typed("v")], "on w")
    loop = node("Loop", "n - x", "y", body=body)
    loaded = load(model([loop], {"x": X}, "y", {"n": 2, "zero": [0]}))
    with pytest.raises(nnkit.NNKitError, match="rank changes"):
        loaded.run(X)


def scan(declared, **attrs):
    nodes = [node("Mul", "a b", "ab"), node("Sub", "ab state", "new"), node("Add", "new w", "out")]
    body = graph(nodes, [typed("state"), typed("a"), typed("b")], [typed("new"), typed("out")])
    scanning = node("Scan", "w x z", "last all", body=body, num_scan_inputs=2, **attrs)
    return model([scanning], declared, "last all", {"w": np.float32([1, 2, 3])})


@given(st.lists(st.integers(-2, 1), min_size=3, max_size=3), st.integers(0, 7), st.booleans())
def test_a_scan_along_any_axes_in_any_directions(axes, reversals, is_named):
    whole = np.random.default_rng(0).standard_normal((2, 4, 3), np.float32)
    inputs = {
        name: np.moveaxis(part, 0, a) for name, part, a in zip("xz", whole, axes, strict=False)
    }
    declared = [
        typed(name, shape=["t" if is_named and size == 4 else size for size in array.shape])
        for name, array in inputs.items()
    ]
    proto = scan(
        declared,
        scan_input_axes=axes[:2],
        scan_output_axes=axes[2:],
        scan_input_directions=[reversals & 1, reversals >> 1 & 1],
        scan_output_directions=[reversals >> 2],
    )
    loaded = assert_matches_onnxruntime(proto, inputs)
    assert is_named or loaded.outputs[1].type.size == 12


def test_a_scan_over_sequences_of_different_lengths_is_refused():
    loaded = load(scan([typed(name, shape=[None, 3]) for name in "xz"]))
    with pytest.raises(nnkit.NNKitError, match="cannot run on this input"):
        loaded.run({"x": X[:1], "z": X})


@pytest.mark.parametrize("batch", [1, 2])
def test_the_scan_of_opset_8_has_a_batch(batch):
    body = graph(
        [node("Sub", "a old", "new"), node("Neg", "new", "out")],
        [typed("old"), typed("a")],
        [typed("new"), typed("out")],
    )
    scanning = node("Scan", "- w x", "last all", body=body, num_scan_inputs=1, directions=[1])
    x = np.random.default_rng(0).standard_normal((batch, 4, 3), np.float32)
    proto = model([scanning], {"x": x}, "last all", {"w": x[:, 0] * 2}, opset=8)
    assert_matches_onnxruntime(proto, {"x": x})
