"""Operators whose tensors are not numbered yet, and the functions that make them from nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import tflite
from numpy.typing import ArrayLike

from nnkit.formats.tflite.originals import Original
from nnkit.formats.tflite.tensors import Tensors
from nnkit.formats.tflite.writer.kernels import check_kernel
from nnkit.ir import Graph, Ints, Node, Quantization, TensorType, Value
from nnkit.lowering import Lowerings, need
from nnkit.lowering.tables import has_int4_blocks
from nnkit.ops import op_of
from nnkit.ops.base import without_controls

INT32 = np.iinfo(np.int32)


class Stored(NamedTuple):
    """A tensor of the file that was read, to be written as it stands there."""

    tensors: Tensors
    number: int
    name: str


@dataclass(eq=False)
class Draft:
    name: str
    inputs: list[Value | Stored | None]
    outputs: list[Value]
    table: str = "NONE"
    options: dict[str, Any] = field(default_factory=dict)
    """Under the schema's names. A subgraph is given as a Graph."""
    intermediates: Sequence[Value | Stored] = ()
    original: Original | None = None
    """The operator that it repeats."""


# The tables of options whose names do not follow from their operators'.
_TABLES = {
    name: f"{stem}Options"
    for stem, names in {
        "Conv2D": "CONV_2D",
        "Conv3D": "CONV_3D CONV_3D_TRANSPOSE",
        "DepthwiseConv2D": "DEPTHWISE_CONV_2D",
        "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D",
        "BatchMatMul": "BATCH_MATMUL",
        "Reducer": "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL",
        "L2Norm": "L2_NORMALIZATION",
        "RNN": "RNN",
        "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
        "BidirectionalSequenceRNN": "BIDIRECTIONAL_SEQUENCE_RNN",
        "LSTM": "LSTM",
        "UnidirectionalSequenceLSTM": "UNIDIRECTIONAL_SEQUENCE_LSTM",
        "BidirectionalSequenceLSTM": "BIDIRECTIONAL_SEQUENCE_LSTM",
        "SVDF": "SVDF",
    }.items()
    for name in names.split()
}

Input = Value | Sequence[int] | int | None
"""Plain numbers become an int32 constant."""


def draft(name: str, inputs: Sequence[Input], outputs: Sequence[Value], **options: Any) -> Draft:
    """A builtin, once it is known that LiteRT has a kernel for these operands."""
    operands = [x if x is None or isinstance(x, Value) else constant(x, np.int32) for x in inputs]
    check_kernel(name, operands, outputs)
    _check_int32([int(x) for x in options.values() if isinstance(x, int | np.integer)])
    table = _TABLES.get(name, f"{name.title().replace('_', '')}Options") if options else "NONE"
    return Draft(name, [*operands], list(outputs), table, options)


def constant(
    data: ArrayLike, dtype: Any = None, quant: Quantization | None = None, name: str = ""
) -> Value:
    if dtype is np.int32:
        _check_int32(data)
    array = np.asarray(data, dtype)
    return Value(name, TensorType(array.dtype, array.shape, quant), array)


def _check_int32(numbers: ArrayLike) -> None:
    wide = np.asarray(numbers, float)
    need(((wide >= -(2**31)) & (wide < 2**31)).all(), "one of its numbers does not fit into int32")


def type_number(dtype: np.dtype[Any]) -> int:
    return int(getattr(tflite.TensorType, dtype.name.upper()))


class NodeWriter:
    """The operators for one node. Making them changes nothing, so it can be tried."""

    def __init__(self, graph: Graph, node: Node) -> None:
        self.graph, self.node = graph, node
        self.outputs = graph.outputs_of(node)
        self.y = self.outputs[0]
        self.drafts: list[Draft] = []

    def add(
        self, name: str, *inputs: Input, outputs: Sequence[Value] | None = None, **options: Any
    ) -> None:
        """The operator that gives the node's outputs."""
        self.drafts.append(draft(name, inputs, outputs or self.outputs, **options))

    def step(self, name: str, type_: TensorType, *inputs: Input, **options: Any) -> Value:
        """An operator before that."""
        output = Value(f"{self.y.name}/{name.lower()}", type_)
        self.add(name, *inputs, outputs=[output], **options)
        return output

    def as_int32(self, x: Value) -> Value:
        """A shape, axes or indices."""
        if x.known is not None:
            need(np.array_equal(x.known, x.known.astype(np.int32)), "an index beyond 32 bits")
            return constant(x.known, np.int32)
        if x.dtype == np.int32:
            return x
        if (narrow := self.operand_of("Cast", x)) and narrow.dtype == np.int32:
            return narrow
        return self.step("CAST", TensorType(np.dtype(np.int32), x.shape), x)

    def shape_of(self, x: Value) -> Input:
        if x.type.size is not None:
            return [int(dim) for dim in x.shape]
        return self.step("SHAPE", TensorType(np.dtype(np.int32), (x.rank,)), x, out_type=2)

    def operand_of(self, op: str, x: Value) -> Value | None:
        """The first operand of the node that computes `x`, if that is an `op`."""
        producer = self.graph.producer(x.name) if x.name in self.graph else None
        return self.graph.inputs_of(producer)[0] if producer and producer.op == op else None

    def transposed(self, weights: Value, perm: Ints) -> Value:
        """Weights in an operator's own layout, at no cost to a run unless they are computed."""
        if perm == tuple(sorted(perm)):
            return weights
        quant = weights.quant and weights.quant.transposed(perm)
        type_ = TensorType(weights.dtype, tuple(weights.shape[axis] for axis in perm), quant)
        if weights.data is not None:
            return Value(weights.name, type_, weights.data.transpose(perm))
        stored = self.operand_of("Dequantize", weights) or self.operand_of("Cast", weights)
        if stored and stored.data is not None and (stored.quant or stored.dtype == np.float16):
            return self.step("DEQUANTIZE", type_, self.transposed(stored, perm))
        before, producer = self.operand_of("Transpose", weights), self.graph.producer(weights.name)
        if before and producer and producer.attrs["perm"] and not before.quant:
            return self.transposed(before, tuple(producer.attrs["perm"][axis] for axis in perm))
        return self.step("TRANSPOSE", type_, weights, perm)


Integers = Literal["never", "alike", "rescaled", "own"]
"""Which quantized operands a writer takes. With "alike" all have the same parameters, with
"rescaled" the same dtype and one scale each, and with "own" the writer sees to them itself."""

Writer = Callable[..., None]
"""Takes a NodeWriter, the op and its operands. Raises UnsupportedError if no builtin fits."""

_Writer = TypeVar("_Writer", bound=Writer)

WRITERS: dict[str, tuple[Writer, Integers]] = {}


def writes(*ops: str, quantized: Integers = "never") -> Callable[[_Writer], _Writer]:
    def register(writer: _Writer) -> _Writer:
        WRITERS.update(dict.fromkeys(ops, (writer, quantized)))
        return writer

    return register


_ADVICE = dict.fromkeys(
    ("QuantizeLinear", "DequantizeLinear", "QLinearConv", "QLinearMatMul"),
    "TFLite has no tensor with these scales and zero points",
)
_ADVICE["SqueezeAll"] = "its rank depends on a free dim; load the model with shapes="


def write_node(graph: Graph, node: Node) -> list[Draft]:
    need(node.op in WRITERS, _ADVICE.get(node.op, "no builtins compute it"))
    writer, integers = WRITERS[node.op]
    if integers != "own":
        check_quantization(data_values(graph, node), integers)
    out = NodeWriter(graph, node)
    writer(out, op_of(node), *graph.inputs_of(node))
    return out.drafts


def data_values(graph: Graph, node: Node) -> list[Value]:
    """The operands that are no shapes or conditions, and the outputs of the same kind."""
    data = without_controls(op_of(node), graph.inputs_of(node))
    kinds = {x.type.real.dtype for x in data}
    return data + [y for y in graph.outputs_of(node) if y.quant or y.dtype in kinds]


def check_quantization(values: Sequence[Value], integers: Integers) -> None:
    quants = {value.quant for value in values}
    if quants <= {None}:
        return
    need(integers != "never", "it is quantized")
    need(all(map(is_single_scale, quants)), "its quantization is not one that LiteRT takes")
    need(len({value.dtype for value in values}) == 1, "its integers are of different types")
    need(integers == "rescaled" or len(quants) == 1, "its scales differ")


def is_single_scale(quant: Quantization | None) -> bool:
    """Whether an activation can have these parameters."""
    if quant is None or quant.axis is not None or quant.bits or not quant.scale > 0:
        return False
    return quant.dtype.itemsize == 1 or (quant.dtype == np.int16 and not quant.zero_point)


def stores_as_int4(weights: Value, channel_axis: int | None) -> bool:
    """A file holds the scales of blocks as float16."""
    if not (weights.quant and has_int4_blocks(weights, channel_axis)):
        return False
    with np.errstate(over="ignore"):
        return np.array_equal(weights.quant.scale, weights.quant.scale.astype(np.float16))


LOWERINGS = Lowerings()
lowers = LOWERINGS.register
"""Register a step toward a form that one of TFLite's builtins has."""
