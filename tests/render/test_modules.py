"""Blocks from the author's modules, and attentions and MLPs in files without names."""

import cProfile
import pstats
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from nnkit import passes
from nnkit.ir import Module
from nnkit.render.atlas import Atlas
from tests.render.networks import tangle
from tests.support.named_models import transformer


def shown_at_first(model):
    atlas = Atlas(model.module)
    return [box.name for box in atlas.diagram(atlas.open_at_first).boxes if box.kind == "block"]


@pytest.mark.parametrize("style", ["dynamo", "legacy", "weights"])
def test_shared_shape_code_leaves_the_modules_whole(tmp_path, style):
    model = transformer(tmp_path, style)
    assert shown_at_first(model) == [f"blocks.{n}.{x}" for n in (0, 1) for x in ("attn", "mlp")]
    assert model.view().blocks.layers[["blocks.1", "blocks.1.attn"]].tolist() == [21, 13]


def test_the_view_finds_nodes_and_modules(tmp_path):
    atlas = Atlas(transformer(tmp_path, "dynamo").module)
    names = ("node_Softmax_31", "blocks.1.norm", "blocks.1.attn.proj", "blocks.1.attn")
    found = [atlas.boxes[atlas.number_of(name)].name for name in names]
    assert found == ["val_31", "val_22", "val_35", "blocks.1.attn"]


def test_without_names_attentions_and_mlps_are_blocks(tmp_path):
    model = transformer(tmp_path, "none")
    assert shown_at_first(model) == ["attention", "MLP", "attention (2)", "MLP (2)"]
    assert model.view().blocks.layers.tolist() == [14, 5, 13, 5]


def test_an_attention_op_and_a_gated_mlp_are_blocks():
    b, weights = nnkit.Builder(), np.eye(8, dtype="f4")
    x = b.input("x", (1, 5, 8))
    for _ in range(2):
        projections = [b.op("MatMul", x, weights) for _ in "qkv"]
        y = b.op("Attention", *projections, q_num_heads=2, kv_num_heads=2)
        x = b.op("Add", x, b.op("MatMul", y, weights))
        gate, up = (b.op("MatMul", x, weights) for _ in range(2))
        y = b.op("Mul", b.op("Mul", gate, b.op("Sigmoid", gate)), up)
        x = b.op("Add", x, b.op("MatMul", y, weights))
    layers = b.build(x).view().blocks.layers
    assert layers.to_dict() == {"attention": 5, "MLP": 6, "attention (2)": 5, "MLP (2)": 6}


@pytest.mark.parametrize(
    ("name", "attention"),
    [("vit", "blocks.1.attn"), ("bert", "net.encoder.layer.1.attention")],
)
def test_both_exports_of_a_network_have_the_same_modules(torch_models, name, attention):
    models = [nnkit.load(torch_models / f"{name}_{x}.onnx") for x in ("dynamo", "legacy")]
    models += [model.apply(passes.simplify) for model in models]
    modules = [[x for x in shown_at_first(model) if "shapes" not in x] for model in models]
    assert attention in modules[0]
    assert all(each == modules[0] for each in modules)


@given(st.integers(0, 999), st.integers(1, 200), st.integers(1, 30), st.randoms())
def test_any_modules_show_each_layer_once_and_make_no_cycle(seed, size, reach, random):
    graph, module = tangle(seed, size, reach, 0).graph.copy(), "a"
    for node in graph.nodes:
        if random.random() < 0.3:
            module = ".".join(random.choices("ab0", k=random.randrange(4)))
        graph.put_node(replace(node, sources=(replace(node.source, module=module),)))
    atlas = Atlas(Module.of(graph))
    layers = [box.name for box in atlas.diagram(atlas.children).boxes if box.layer]
    assert sorted(layers) == sorted(node.outputs[0] for node in graph.nodes)
    shown = atlas.diagram([block for block in atlas.children if random.random() < 0.5])
    assert nx.is_directed_acyclic_graph(nx.DiGraph([arrow[:2] for arrow in shown.arrows]))


@pytest.mark.parametrize("style", ["dynamo", "weights", "none"])
def test_naming_and_grouping_grow_no_faster_than_the_depth(tmp_path, style):
    def calls(depth):
        with cProfile.Profile() as profile:
            Atlas(transformer(tmp_path, style, depth).module)
        return pstats.Stats(profile).total_calls

    calls(1)  # imports what is needed
    assert calls(32) / calls(4) < 1.15 * 8
