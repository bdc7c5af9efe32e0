"""A small transformer as an ONNX file, with names as each of PyTorch's exporters writes them."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import nnkit

WIDTH = 8


def transformer_proto(style, depth=2):
    """`style` is "dynamo", "legacy", "weights" or "none". All blocks share the first's Shape."""
    rng, nodes, weights = np.random.default_rng(0), [], []

    def weight(name, *shape):
        name = f"w{len(weights)}" if style == "none" or not name else name
        weights.append(numpy_helper.from_array(rng.standard_normal(shape, np.float32) / 3, name))
        return name

    def add(module, op, *inputs, **attrs):
        number, steps = len(nodes), module.split(".")
        nodes.append(node := helper.make_node(op, inputs, [f"val_{number}"], **attrs))
        if style == "dynamo":
            node.name = f"node_{op}_{number}"
            scopes = ["", *(".".join(steps[: n + 1]) for n in range(len(steps))), op]
            classes = [f"models.{scope.rpartition('.')[2].title()}" for scope in scopes]
            node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(scopes))
            node.metadata_props.add(key="pkg.torch.onnx.class_hierarchy", value=repr(classes))
        elif style == "legacy":
            steps = [f"blocks.{step}" if step.isdecimal() else step for step in steps]
            node.name = "/".join(["", *steps, f"{op}_{number}"])
        return node.output[0]

    def linear(module, x):
        product = add(module, "MatMul", x, weight("", WIDTH, WIDTH))
        return add(module, "Add", product, weight(f"{module}.bias", WIDTH))

    x, shape = "x", None
    for block in (f"blocks.{number}" for number in range(depth)):
        attn, mlp = f"{block}.attn", f"{block}.mlp"
        y = add(f"{block}.norm", "LayerNormalization", x, weight(f"{block}.norm.weight", WIDTH))
        q, k, v = (linear(f"{attn}.{name}", y) for name in "qkv")
        shape = shape or add(attn, "Shape", q)
        scores = add(attn, "MatMul", q, add(attn, "Transpose", k, perm=(0, 2, 1)))
        y = add(attn, "MatMul", add(attn, "Softmax", scores), v)
        x = add(block, "Add", x, linear(f"{attn}.proj", add(attn, "Reshape", y, shape)))
        y = linear(f"{mlp}.fc2", add(f"{mlp}.act", "Relu", linear(f"{mlp}.fc1", x)))
        x = add(block, "Add", x, y)
    ends = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", "length", WIDTH])
        for name in ("x", x)
    ]
    graph = helper.make_graph(nodes, "net", ends[:1], ends[1:], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def transformer(folder, style, depth=2):
    onnx.save(transformer_proto(style, depth), path := folder / f"{style}.onnx")
    return nnkit.load(path)
