"""LiteRT and onnxruntime as judges."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from nnkit.data.feeds import seeded_feeds
from tests.support.tflite_files import load_bytes


def assert_close(actual, expected, what=""):
    """Floats within 1e-4 of the tensor's largest finite value, plus 1e-6; all else exactly."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), what
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(actual, expected, err_msg=what)
        return
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * largest + 1e-6, err_msg=what)


def assert_all_close(actual, expected):
    assert list(actual) == list(expected)
    for name in expected:
        assert_close(actual[name], expected[name], name)


class LiteRT:
    """One run. Indexing gives a tensor by name."""

    def __init__(self, data, inputs, kernels=OpResolverType.BUILTIN_REF):
        self.interpreter = Interpreter(
            model_content=data,
            experimental_op_resolver_type=kernels,
            experimental_preserve_all_tensors=True,
        )
        for detail in self.interpreter.get_input_details():
            if tuple(detail["shape"]) != inputs[detail["name"]].shape:
                self.interpreter.resize_tensor_input(detail["index"], inputs[detail["name"]].shape)
        self.interpreter.allocate_tensors()
        # From the file, since some kernels rename their outputs.
        graph = schema.Model.GetRootAs(data).Subgraphs(0)
        self.names = [graph.Tensors(i).Name().decode() for i in range(graph.TensorsLength())]
        self.indices = {name: index for index, name in enumerate(self.names)}
        self.run(inputs)

    def run(self, inputs):
        for detail in self.interpreter.get_input_details():
            self.interpreter.set_tensor(detail["index"], inputs[detail["name"]])
        self.interpreter.invoke()
        return self

    def __getitem__(self, name):
        return np.asarray(self.interpreter.get_tensor(self.indices[name]))

    @property
    def outputs(self):
        names = [self.names[detail["index"]] for detail in self.interpreter.get_output_details()]
        return {name: self[name] for name in names}


def assert_layers_match(layers, litert):
    assert layers
    for name, array in layers.items():
        assert_close(array, litert[name], name)


def assert_matches_litert(data, inputs=None, backend="numpy", kernels=OpResolverType.BUILTIN_REF):
    """Every layer's values and inferred type agree with LiteRT. Returns the model."""
    model = load_bytes(data)
    inputs = inputs or seeded_feeds(model.graph, 0)
    layers = model.run(inputs, backend, keep="all")
    assert_layers_match(layers, LiteRT(data, inputs, kernels))
    for name, array in layers.items():
        assert model.graph.value(name).type.admits(array.shape), name
        assert model.graph.value(name).dtype == array.dtype, name
    return model


def run_onnxruntime(proto, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def exported(model, **options):
    """The model's ONNX export, once it has passed the full check."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        model.save(path, **options)
        onnx.checker.check_model(path, full_check=True)
        return onnx.load(path)


def onnx_op(op, x, *constants, **attrs):
    """What onnxruntime makes of one op, in a graph that nnkit did not write."""
    names = ["" if constant is None else f"c{i}" for i, constant in enumerate(constants)]
    element_type = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op, ["x", *names], ["y"], **attrs)],
        op,
        [onnx.helper.make_tensor_value_info("x", element_type, x.shape)],
        [onnx.ValueInfoProto(name="y")],
        [
            onnx.numpy_helper.from_array(np.asarray(constant), name)
            for name, constant in zip(names, constants, strict=True)
            if name
        ],
    )
    proto = onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", 22)], ir_version=10
    )
    return run_onnxruntime(proto, {"x": x})["y"]
