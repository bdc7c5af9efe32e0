"""New nodes and constants, checked as they are added, that no graph holds yet."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nnkit.errors import GraphError
from nnkit.ir import (
    UNKNOWN,
    Graph,
    Node,
    Quantization,
    Shape,
    SourceLayer,
    TensorType,
    Value,
    best_known,
    frozen,
    read_only,
    size_of,
)
from nnkit.ops.base import ANYTHING, Op, attributes, make_op, op_of, require
from nnkit.ops.evaluation import evaluate
from nnkit.ops.inference import infer_outputs

Operand = Value | ArrayLike | None
"""An array or number becomes a constant. Plain numbers take the other operands' dtype."""


_MAX_FOLDED_BYTES = 1 << 16


class Sketch:
    def __init__(
        self,
        graph: Graph,
        sources: tuple[SourceLayer, ...],
        position: int,
        made_by: str | None = None,
        reserved: Container[str] = (),
    ) -> None:
        self.graph = graph
        self._sources = sources
        self._position = position
        self._made_by = made_by
        self._reserved = reserved
        self._values: dict[str, Value] = {}
        self._nodes: list[Node] = []
        self._counts: dict[str, int] = {}

    def value(self, name: str) -> Value:
        return self._values.get(name) or self.graph.value(name)

    def constant(
        self,
        data: ArrayLike,
        dtype: DTypeLike | None = None,
        *,
        name: str | None = None,
        quant: Quantization | None = None,
    ) -> Value:
        """Add a constant. A writable array is copied, so that no caller can change the graph."""
        try:
            array = np.asarray(data, dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise GraphError(f"it cannot make a constant: {error}") from None
        if array.dtype.kind not in ANYTHING:
            raise GraphError(f"a constant cannot hold {array.dtype}")
        require(not quant or quant.dtype == array.dtype, "a zero point must have its data's dtype")
        if _can_change(array):
            array = frozen(array.copy())
        name = self.fresh_name(name or f"{self._sources[-1].name}/constant")
        self._values[name] = Value(
            name, TensorType(array.dtype, array.shape, quant), read_only(array)
        )
        return self._values[name]

    def op(
        self, op: str, /, *operands: Operand, quant: Quantization | None = None, **attrs: Any
    ) -> Value:
        """Add an op that has one output. `quant` makes that output quantized."""
        outputs = self.ops(op, operands, attrs, [quant] if quant else None)
        require(len(outputs) == 1, f"{op} has {len(outputs)} outputs; add it with ops()")
        return outputs[0]

    def ops(
        self,
        op: str,
        operands: Sequence[Operand],
        attrs: Mapping[str, Any],
        quants: Sequence[Quantization | None] | None = None,
    ) -> list[Value]:
        """Add an op with any number of outputs."""
        try:
            instance = make_op(op, attrs)
            inputs = self._operand_values(instance, operands)
            inferred = infer_outputs(instance, inputs, quants)
        except GraphError as error:
            raise type(error)(f"layer {self._sources[-1].name!r}: {op}: {error}") from None
        outputs = []
        for type_, elements in inferred:
            name = self.fresh_name(f"{self._sources[-1].name}/{op}")
            named = type_.with_shape(self.name_unknowns(type_.shape))
            outputs.append(self._values.setdefault(name, Value(name, named, contents=elements)))
        self._nodes.append(
            Node(
                id=self.graph.next_id + len(self._nodes),
                op=op,
                inputs=tuple(value.name if value else None for value in inputs),
                outputs=tuple(value.name for value in outputs),
                attrs=MappingProxyType(attributes(instance)),
                sources=self._sources,
                made_by=self._made_by,
            )
        )
        return outputs

    def shared(self, op: str, /, *operands: Operand, **attrs: Any) -> Value:
        """Like `op`, but it takes no node if the result is small and known, or if the graph
        already computes it. It is for what many layers derive from the same tensors."""
        y = self.op(op, *operands, **attrs)
        node = self._nodes[-1]
        inputs = [self.value(name) for name in node.present_inputs]
        if all(x.data is not None and not x.quant for x in inputs):
            if (y.type.nbytes or 0) > _MAX_FOLDED_BYTES:
                return y
            return self.constant(evaluate(op_of(node), [x.data for x in inputs])[0])
        first = next(x for x in inputs if x.data is None or x.quant)
        users = self.graph.consumers(first.name) if first.name in self.graph else ()
        for other in (*users, *self._nodes):
            if (other.op, other.attrs, len(other.present_inputs)) == (op, node.attrs, len(inputs)):
                twin, theirs = self.value(other.outputs[0]), map(self.value, other.present_inputs)
                if not twin.quant and all(map(_is_same, theirs, inputs)):
                    return twin
        return y

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """`x` in `shape`, where -1 is what is left. It takes a node only if `x` is computed."""
        if x.shape == tuple(shape):
            return x
        return self._moved(x, self.op("Reshape", x, shape, allowzero=0 in shape))

    def reshape_like(self, y: Value, x: Value) -> Value:
        return self.op("Reshape", y, self.shape_of(x, x.rank), allowzero=True)

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        """`x` as `dtype`. It takes a node only if `x` has another."""
        return x if x.dtype == dtype else self.op("Cast", x, to=dtype)

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        """`x` transposed. It takes a node only if `x` is computed."""
        return self._moved(x, self.op("Transpose", x, perm=perm))

    def _moved(self, x: Value, result: Value) -> Value:
        """For a constant `x`, a view of its data in place of the newest node's `result`."""
        if x.data is None or bool(x.quant) != bool(result.quant):
            return result
        node = self._nodes[-1]
        [view] = evaluate(op_of(node), [self.value(name).data for name in node.present_inputs])
        return self.constant(view, name=f"{x.name}/{node.op}", quant=result.quant)

    def shape_of(self, x: Value, end: int, then: Sequence[int] = ()) -> Value:
        """The dims of `x` before `end` and `then` more: a constant, if they are fixed."""
        if size_of(x.shape[:end]) is not None:
            return self.constant([*x.shape[:end], *then], np.int64)
        dims = self.op("Shape", x, end=end)
        return self.op("Concat", dims, then, axis=0) if then else dims

    def raise_rank(self, x: Value, rank: int) -> Value:
        """Put axes of size 1 in front, as broadcasting does."""
        return x if x.rank >= rank else self.op("Unsqueeze", x, list(range(rank - x.rank)))

    def fresh_name(self, stem: str) -> str:
        name, count = stem, self._counts.get(stem, 1)
        while name in self._values or name in self.graph or name in self._reserved:
            count += 1
            name = f"{stem}_{count}"
        self._counts[stem] = count
        return name

    def name_unknowns(self, shape: Shape) -> Shape:
        return tuple(self.graph.fresh_dim() if dim == UNKNOWN else dim for dim in shape)

    def _operand_values(self, op: Op, operands: Sequence[Operand]) -> list[Value | None]:
        typed = (
            operand.type.real.dtype if isinstance(operand, Value) else operand.dtype
            for port, operand in enumerate(operands)
            if isinstance(operand, Value | np.ndarray | np.generic) and port not in op.control_ports
        )
        data_dtype = next(typed, None)
        values: list[Value | None] = []
        for port, operand in enumerate(operands):
            if operand is None or isinstance(operand, Value):
                values.append(operand and self.current(operand))
            elif isinstance(operand, np.ndarray | np.generic):
                values.append(self.constant(operand))
            else:
                kind = op.control_ports.get(port)
                values.append(self._literal(operand, _CONTROL_DTYPES[kind] if kind else data_dtype))
        while values and values[-1] is None:
            values.pop()
        return values

    def _literal(self, numbers: Any, dtype: DTypeLike | None) -> Value:
        value = self.constant(numbers, dtype)
        exact = value.dtype.kind in "fc" or np.array_equal(np.asarray(value.data), numbers)
        if not exact:
            raise GraphError(f"{numbers!r} does not fit {value.dtype}")
        return value

    def current(self, value: Value) -> Value:
        """The record that now bears the name of `value`."""
        known = value.name in self._values or value.name in self.graph
        current = self.value(value.name) if known else None
        if current is None or (current is not value and current.type != value.type):
            raise GraphError(f"the tensor {value.name!r} belongs to another graph")
        return current

    def _rename(self, names: Mapping[str, str]) -> None:
        """Change the names of new values, and those by which new nodes refer to any value."""
        renamed = (
            replace(value, name=names[name]) if name in names else value
            for name, value in self._values.items()
        )
        self._values = {value.name: value for value in renamed}
        self._nodes = [with_names(node, names) for node in self._nodes]

    def _write(self, needed: Sequence[str]) -> list[Node]:
        """Move into the graph whatever the `needed` values depend on, and return its nodes."""
        names, nodes = set(needed), []
        for node in reversed(self._nodes):
            if names.intersection(node.outputs):
                nodes.append(node)
                names.update(node.present_inputs, node.outputs)
        for name, value in self._values.items():
            if name in names:
                self.graph.put_value(value)
        for node in reversed(nodes):
            feeders = filter(None, map(self.graph.producer, node.present_inputs))
            position = max([self._position, *(feeder.position for feeder in feeders)])
            self.graph.put_node(replace(node, position=position))
        return [self.graph.node(node.id) for node in reversed(nodes)]


_CONTROL_DTYPES: dict[str, DTypeLike] = {"i": np.int64, "b": np.bool_, "f": np.float32}


def with_names(node: Node, names: Mapping[str, str]) -> Node:
    if names.keys().isdisjoint(node.inputs + node.outputs):
        return node
    return replace(
        node,
        inputs=tuple(None if name is None else names.get(name, name) for name in node.inputs),
        outputs=tuple(names.get(name, name) for name in node.outputs),
    )


def taking_over(new: Value, old: Value) -> Value:
    """`new` with the origins of `old`, and with its dims where it knows no better."""
    shape = [
        n if isinstance(n, int) else best_known((o, n))
        for n, o in zip(new.shape, old.shape, strict=True)
    ]
    return replace(new, type=new.type.with_shape(shape), origins=old.origins)


def _can_change(array: object) -> bool:
    """Whether anything down to the memory's owner is writable."""
    while isinstance(array, np.ndarray):
        if array.flags.writeable:
            return True
        array = array.base
    return isinstance(array, bytearray) or (isinstance(array, memoryview) and not array.readonly)


def _is_same(a: Value, b: Value) -> bool:
    if a.data is None or b.data is None:
        return a.name == b.name
    return a.name == b.name or (a.type == b.type and np.array_equal(a.data, b.data))
