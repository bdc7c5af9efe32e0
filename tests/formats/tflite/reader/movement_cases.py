"""One operator in a file of its own, judged by LiteRT."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from nnkit import NNKitError
from tests.support.oracles import LiteRT, assert_all_close, exported, run_onnxruntime
from tests.support.tflite_files import TFLiteFile, load_bytes, noise


class Format(NamedTuple):
    dtype: str
    quant: tuple | None = None


FLOAT, INT32, INT64, BOOL = map(Format, ["float32", "int32", "int64", "bool"])
UINT8, INT8, INT16 = (
    Format("uint8", (0.1, 131)),
    Format("int8", (0.2, -7)),
    Format("int16", (0.01, 0)),
)
NUMBERS = [FLOAT, INT32, INT64, UINT8, INT8, INT16]
formats = st.sampled_from([*NUMBERS, BOOL])
number_formats = st.sampled_from(NUMBERS)
shapes = array_shapes(max_dims=4, max_side=5)
some_axes = st.sets(st.integers(0, 3)).map(tuple)


class Operand(NamedTuple):
    data: np.ndarray
    quant: tuple | None = None
    is_fed: bool = True
    named_axes: tuple = ()


def tensor(shape, format=FLOAT, seed=0, **options):
    """An input whose integers span their whole range."""
    if format.dtype in ("float32", "bool"):
        data = noise(*shape, seed=seed)
        data = data > 0 if format.dtype == "bool" else data
    else:
        limits, rng = np.iinfo(format.dtype), np.random.default_rng(seed)
        data = rng.integers(limits.min, limits.max, shape, format.dtype, endpoint=True)
    return Operand(np.asarray(data), format.quant, **options)


def numbers(items, is_fed=False, dtype="int32"):
    return Operand(np.asarray(items, dtype), is_fed=is_fed)


def ints(count, least, greatest):
    return st.lists(st.integers(least, greatest), min_size=count, max_size=count)


def one_operator(op, operands, outputs=(FLOAT,), options=None, **fields):
    """The file and its inputs."""
    file, feeds, inputs = TFLiteFile(), {}, []
    for port, operand in enumerate(operands):
        data, quant, is_fed, named_axes = operand if type(operand) is Operand else numbers(operand)
        if is_fed:
            feeds[f"in{port}"] = data
            shape = [-1 if axis in named_axes else dim for axis, dim in enumerate(data.shape)]
            inputs.append(file.input(shape, data.dtype, f"in{port}", quant))
        else:
            inputs.append(file.constant(data, quant=quant))
    results = [file.tensor((), dtype, f"out{i}", quant) for i, (dtype, quant) in enumerate(outputs)]
    file.op(op, inputs, results, options, **fields)
    file.model.operatorCodes[0].version += op == "BROADCAST_TO"  # it has no version 1
    return file.to_bytes(*results), feeds


def assert_refused(complaint, *operator, **fields):
    data, feeds = one_operator(*operator, **fields)
    with pytest.raises(NNKitError, match=complaint):
        load_bytes(data).run(feeds)


def litert_outputs(data, feeds):
    """LiteRT cannot hand over an empty tensor, but it tells its shape."""
    litert = LiteRT(data, feeds)
    return {
        d["name"]: litert[d["name"]] if d["shape"].all() else np.empty(d["shape"], d["dtype"])
        for d in litert.interpreter.get_output_details()
    }


def check(op, operands, outputs=(FLOAT,), options=None, exports=None, **fields):
    """nnkit and, by default for float32, its ONNX export agree with LiteRT. Returns the model."""
    data, feeds = one_operator(op, operands, outputs, options, **fields)
    model, expected = load_bytes(data), litert_outputs(data, feeds)
    assert_all_close(model.run(feeds), expected)
    for output in model.outputs:
        assert model.graph.value(output.name).type.admits(expected[output.name].shape)
    if all(output == FLOAT for output in outputs) if exports is None else exports:
        assert_all_close(run_onnxruntime(exported(model), feeds), expected)
    return model


def is_static(model):
    return all(isinstance(dim, int) for output in model.outputs for dim in output.shape)
