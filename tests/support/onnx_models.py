"""ONNX models from `onnx.helper`, and onnxruntime's word on each of their layers."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import nnkit
from nnkit.ops import Interpreter
from tests.support.oracles import assert_close, run_onnxruntime


def node(op, inputs, outputs, **attrs):
    """Ports are separated by spaces, and "-" is an absent one."""
    ports = ([name.strip("-") for name in names.split()] for names in (inputs, outputs))
    return helper.make_node(op, *ports, **attrs)


def typed(name, dtype=np.float32, shape=None):
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, code, shape)


def graph(nodes, inputs, outputs, constants=None):
    """`inputs` are declarations, or arrays by name. `outputs` are declarations, or names."""
    if isinstance(inputs, dict):
        inputs = [typed(name, array.dtype, array.shape) for name, array in inputs.items()]
    if isinstance(outputs, str):
        outputs = [onnx.ValueInfoProto(name=name) for name in outputs.split()]
    initializers = [
        data if isinstance(data, onnx.TensorProto) else numpy_helper.from_array(np.asarray(data), k)
        for k, data in (constants or {}).items()
    ]
    return helper.make_graph(nodes, "graph", inputs, outputs, initializers)


def model(*parts, opset=21, ir_version=10, functions=()):
    versions = {"": opset, "com.microsoft": 1, "local": 1}
    opsets = [helper.make_opsetid(*entry) for entry in versions.items()]
    return helper.make_model(
        graph(*parts), opset_imports=opsets, ir_version=ir_version, functions=functions
    )


def load(proto, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(proto if isinstance(proto, bytes) else proto.SerializeToString())
        return nnkit.load(path, **options)


def onnxruntime_layers(proto, inputs):
    """The outputs of all nodes of the main graph but constants, and those of the model."""
    opened = onnx.ModelProto()
    opened.CopyFrom(proto)
    inner = [name for n in proto.graph.node if n.op_type != "Constant" for name in n.output]
    present = {"", *(output.name for output in proto.graph.output)}
    opened.graph.output.extend(onnx.ValueInfoProto(name=n) for n in inner if n not in present)
    return run_onnxruntime(opened, inputs)


def assert_matches_onnxruntime(proto, inputs, loaded=None, backend="numpy"):
    """Every layer's values and inferred type agree. Returns the model."""
    loaded, expected = loaded or load(proto), onnxruntime_layers(proto, inputs)
    layers = loaded.run(inputs, backend, keep="all")
    for name, array in expected.items():
        value = loaded.graph.value(name)
        assert_close(layers.get(name, value.data), array, name)
        assert value.type.admits(array.shape) and value.dtype == array.dtype, name
    return loaded


def steps_from_onnxruntime(proto, inputs, loaded=None):
    """For each op, how far its integers are off at most when it is given onnxruntime's inputs."""
    loaded, expected = loaded or load(proto), onnxruntime_layers(proto, inputs)
    steps = {}

    def judge(name, array):
        if name not in expected:
            return None
        if array.dtype.kind == "f":
            assert_close(array, expected[name], name)
        else:
            assert (array.shape, array.dtype) == (expected[name].shape, expected[name].dtype)
            op = loaded.graph.producer(name).sources[0].op
            off = int(np.abs(array.astype(np.int64) - expected[name]).max(initial=0))
            steps[op] = max(off, steps.get(op, 0))
        return expected[name]

    Interpreter(loaded.graph).run(inputs, visit=judge)
    return steps


def one_op(op, operands, fed, free=None, opset=20, **attrs):
    """A model with the output y, and its inputs. An operand of None is absent.

    `fed` names the operands that are inputs, and `free` has their axes that have no fixed size.
    """
    given = {name: np.asarray(x) for name, x in operands.items() if x is not None}
    feed, inputs = {name: given.pop(name) for name in fed.split() if name in given}, []
    for name, x in feed.items():
        axes = (free or {}).get(name, ())
        dims = [f"{name}{axis}" if axis in axes else n for axis, n in enumerate(x.shape)]
        inputs.append(typed(name, x.dtype, dims))
    ports = " ".join("-" if x is None else name for name, x in operands.items())
    return model([node(op, ports, "y", **attrs)], inputs, "y", given, opset=opset), feed
