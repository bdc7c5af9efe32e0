"""Saving a model as TFLite, and LiteRT's word on the file."""

import json
import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from nnkit.ir import Origin, Step
from tests.support.exports import isolated_steps
from tests.support.onnx_models import load, onnxruntime_layers
from tests.support.oracles import LiteRT, assert_all_close, assert_close, run_onnxruntime
from tests.support.tflite_files import unpack

# The reference kernels, and the default ones with XNNPACK.
KERNELS = (OpResolverType.BUILTIN_REF, OpResolverType.AUTO)
_NAMES = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}


def written(model):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tflite")
        model.save(path)
        return path.read_bytes()


def name_of(code):
    return (code.customCode or b"").decode() or _NAMES[
        max(code.builtinCode, code.deprecatedBuiltinCode)
    ]


def operators(data):
    """The names of the operators in all subgraphs."""
    model = unpack(data)
    listed = (operator for graph in model.subgraphs for operator in graph.operators or ())
    return [name_of(model.operatorCodes[operator.opcodeIndex]) for operator in listed]


def versions(data):
    return {name_of(code): code.version for code in unpack(data).operatorCodes}


def runs(data, feeds, kernels=OpResolverType.BUILTIN_REF):
    """The outputs for each of `feeds` in turn, from one interpreter that reuses its memory."""
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=kernels)
    graph = schema.Model.GetRootAs(data).Subgraphs(0)
    inputs, outputs = (
        {graph.Tensors(entry["index"]).Name().decode(): entry["index"] for entry in details}
        for details in (interpreter.get_input_details(), interpreter.get_output_details())
    )
    for name, index in inputs.items():
        interpreter.resize_tensor_input(index, feeds[0][name].shape, strict=True)
    interpreter.allocate_tensors()
    results = []
    for feed in feeds:
        for name, index in inputs.items():
            interpreter.set_tensor(index, feed[name])
        interpreter.invoke()
        results.append({name: interpreter.get_tensor(index) for name, index in outputs.items()})
    return results


def assert_crosses(model, inputs, expected, compare=assert_all_close):
    """The saved model gives the `expected` outputs under both sets of kernels. Returns the file."""
    data = written(model)
    # The reference LRN leaves out a channel.
    for kernels in KERNELS["LOCAL_RESPONSE_NORMALIZATION" in operators(data) :]:
        for outputs in runs(data, [inputs] * 2, kernels):
            compare(outputs, expected)
    return data


def assert_same_runs(data, source, feeds, kernels=OpResolverType.BUILTIN_REF):
    """Both files give the same bits, run after run."""
    for ours, theirs in zip(runs(data, feeds, kernels), runs(source, feeds, kernels), strict=True):
        assert list(ours) == list(theirs)
        for name, array in theirs.items():
            np.testing.assert_array_equal(ours[name], array, strict=True)


def scales_by_layer(data):
    """The types, scales and zero points at each operator's quantized ports, in a fixed order."""
    graph = unpack(data).subgraphs[0]
    ports = ([graph.tensors[i] for i in (*op.inputs, *op.outputs)] for op in graph.operators)
    return sorted(
        [
            (tensor.type, list(quant.scale), list(quant.zeroPoint))
            for tensor in tensors
            if (quant := tensor.quantization)
            and quant.scale is not None
            and tensor.type != schema.TensorType.INT32  # a bias's scale follows from the others
        ]
        for tensors in ports
    )


def steps_off(data, proto, inputs):
    """How far the file's integers are from those of its ONNX source, given the same inputs."""
    model, litert, expected = unpack(data), LiteRT(data, inputs), {}
    stored = json.loads(model.buffers[model.metadata[-1].buffer].data.tobytes())["tensors"]
    theirs = onnxruntime_layers(proto, inputs)
    for name in litert.indices.keys() & stored.keys():
        for entry in stored[name]:
            origin = Origin(entry["tensor"], tuple(Step(*step) for step in entry["steps"]))
            if origin.tensor in theirs and theirs[origin.tensor].dtype.itemsize == 1:
                expected[origin.tensor, origin.tensor] = origin.to_source(litert[name])
    return isolated_steps(proto, inputs, expected)


def signature_runs(data, feeds, kernels=OpResolverType.AUTO):
    """As users run a file: one interpreter for inputs of any sizes. Outputs may be empty."""
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=kernels)
    runner = interpreter.get_signature_runner()
    return [runner(**feed) for feed in feeds]


def assert_gives_onnxruntimes(proto, *feeds, compare=assert_close):
    """One saved file gives onnxruntime's outputs for all `feeds`. Returns its operators."""
    data = written(load(proto))
    expected = [run_onnxruntime(proto, feed) for feed in feeds]
    for kernels in KERNELS:
        for outputs, wanted in zip(signature_runs(data, feeds, kernels), expected, strict=True):
            for name, array in wanted.items():
                compare(outputs[name], array)
    return operators(data)
