"""Ordering layers for the least memory, against a search of all orders."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from nnkit.ir import layers_of
from nnkit.targets import TARGETS
from nnkit.targets.ordering import least_memory, peak_bytes


def tangle(seed, count):
    rng, b = np.random.default_rng(seed), nnkit.Builder()
    values = [b.input("x", (1, 4))]
    unused = set()
    for _ in range(count):
        x, y = (values[i] for i in rng.integers(max(0, len(values) - 6), len(values), 2))
        if rng.random() < 0.3 and x.shape[1] + y.shape[1] < 500:
            values.append(b.op("Concat", x, y, axis=1))
            unused.discard(y.name)
        else:
            weights = rng.normal(size=(x.shape[1], rng.choice([1, 3, 20, 70])))
            values.append(b.op("MatMul", x, weights.astype(np.float32)))
        unused = unused - {x.name} | {values[-1].name}
    return b.build(*(x for x in values if x.name in unused))


def peak_of(graph, nodes):
    def bytes_at(step):
        made = {*graph.inputs, *(y for node in nodes[: step + 1] for y in node.outputs)}
        needed = {*graph.outputs, *(x for node in nodes[step:] for x in node.inputs)}
        return sum(4 * graph.value(x).type.size for x in made & needed)

    return max(map(bytes_at, range(len(nodes))))


@given(st.integers(0, 10**6))
def test_a_small_graph_gets_the_best_of_all_orders(seed):
    graph = tangle(seed, 7).graph
    needs = nx.DiGraph({node: graph.consumers(node.outputs[0]) for node in graph.nodes})
    ordered = least_memory(graph)
    best = min(peak_of(graph, order) for order in nx.all_topological_sorts(needs))
    assert peak_of(ordered, ordered.nodes) == peak_bytes(ordered) == best


@given(st.integers(0, 10**6))
def test_a_larger_graph_gets_no_worse_and_computes_the_same(seed):
    model = tangle(seed, 40)
    ordered, x = model.apply(least_memory), np.ones((1, 4), np.float32)
    assert peak_of(ordered.graph, ordered.graph.nodes) <= peak_of(model.graph, model.graph.nodes)
    np.testing.assert_equal(ordered.run(x), model.run(x))


def test_the_nodes_of_a_layer_stay_together(corpus):
    graph = nnkit.load(corpus / "tflite/okay_nabu.tflite").graph
    ordered = least_memory(graph)
    assert peak_bytes(ordered) < peak_bytes(graph)
    places = {node.id: place for place, node in enumerate(ordered.nodes)}
    for layer in layers_of(ordered):
        assert places[layer.nodes[-1].id] - places[layer.nodes[0].id] == len(layer.nodes) - 1


@pytest.mark.parametrize(("limit", "tensors"), [(6, 1), (5, 2)])
def test_only_an_activation_that_a_file_can_fuse_needs_no_tensor(limit, tensors):
    b = nnkit.Builder()
    y = b.op("Gemm", b.input("x", (1, 1)), np.ones((100, 1), np.float32), transB=True)
    graph = TARGETS["litert:micro"](b.build(b.op("Clip", y, 0, limit)).graph)
    assert peak_bytes(graph) // 400 == tensors
