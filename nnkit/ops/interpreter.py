"""Running nodes and whole graphs on the ops' NumPy references."""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nnkit.errors import GraphError, InputError, UnsupportedError
from nnkit.ir import Array, Graph, Node, TensorType, Value
from nnkit.ops.base import op_of
from nnkit.ops.evaluation import evaluate, outputs_list
from nnkit.ops.inference import MAX_CONTENTS, infer_types, inherited_quantization
from nnkit.ops.opaque import refuse_opaque
from nnkit.ops.quantized.kernels import INTEGER_KERNELS, Stored
from nnkit.settings import beyond, limits

Visitor = Callable[[str, Array], Array | None]
"""Is shown each computed tensor, and may return an array to take its place from there on."""


class Kernel:
    """One node, ready to be called with its operands' arrays."""

    def __init__(self, graph: Graph, node: Node) -> None:
        self.node = node
        self._op = op_of(node)
        self._operands = graph.inputs_of(node)
        self._outputs = graph.outputs_of(node)
        self._quantized = graph.is_quantized(node)
        self._largest = _largest(value.type for value in self._outputs)
        self._checked = all(
            value.type.size is not None
            and (value.known is not None or self._op.control_ports.get(port) != "i")
            for port, value in enumerate(self._operands)
            if value
        )
        self._last_checked: tuple[object, int] = None, 0

    def __call__(self, arrays: Sequence[Array | None]) -> list[Array]:
        try:
            size = self._largest if self._checked else self._checked_size(arrays)
            # The system may grant more memory than it has, and then kill the process.
            if size > limits.tensor_bytes:
                raise UnsupportedError(
                    f"{self.node.describe()} gives {size:,} bytes, {beyond('tensor_bytes')}"
                )
            return self._on_integers(arrays) if self._quantized else evaluate(self._op, arrays)
        except GraphError as error:
            raise InputError(f"{self.node.describe()} cannot run on this input: {error}") from None
        except (MemoryError, ValueError) as error:
            if not is_out_of_memory(error):
                raise
            raise UnsupportedError(f"{self.node.describe()} ran out of memory: {error}") from None

    def _checked_size(self, arrays: Sequence[Array | None]) -> int:
        """Inference takes longer than a small op, and reads only shapes and small operands."""
        key = [
            x if x is None else (x.shape, x.size <= MAX_CONTENTS and x.tobytes()) for x in arrays
        ]
        controls = (x for port, x in enumerate(arrays) if port in self._op.control_ports)
        last, size = self._last_checked
        if key != last or any(map(_is_large, controls)):
            size = _largest(infer_types(self._op, list(map(_as_constant, self._operands, arrays))))
            self._last_checked = key, size
        return size

    def _on_integers(self, arrays: Sequence[Array | None]) -> list[Array]:
        op, quants = self._op, [value.quant for value in self._outputs]
        operands = [
            None if value is None or array is None else Stored(array, value.quant)
            for value, array in zip(self._operands, arrays, strict=True)
        ]
        if kernel := INTEGER_KERNELS.get(self.node.op):
            with np.errstate(all="ignore"):
                result = kernel(op, quants[0] if len(quants) == 1 else quants, *operands)
            if result is not None:
                return outputs_list(result)
        moved = inherited_quantization(op, self._operands)
        if moved and all(quant == moved for quant in quants):
            return evaluate(op, arrays)
        reals = evaluate(op, [operand.real if operand else None for operand in operands])
        return [q.quantize(real) if q else real for q, real in zip(quants, reals, strict=True)]


def _is_large(array: Array | None) -> bool:
    return array is not None and array.size > MAX_CONTENTS


def _largest(types: Iterable[TensorType]) -> int:
    return max((type_.nbytes or 0 for type_ in types), default=0)


def is_out_of_memory(error: Exception) -> bool:
    """NumPy raises a ValueError for a size that no address could reach."""
    texts = ("array is too big", "Maximum allowed dimension", "Maximum allowed size")
    return isinstance(error, MemoryError) or any(text in str(error) for text in texts)


def _as_constant(value: Value | None, array: Array | None) -> Value | None:
    if value is None or array is None:
        return None
    return replace(value, type=value.type.with_shape(array.shape), data=array, contents=None)


class Interpreter:
    """Runs a graph node by node, and holds each tensor only until its last use."""

    def __init__(self, graph: Graph) -> None:
        refuse_opaque(graph, "run")
        self._graph = graph
        self._constants = {v.name: v.data for v in graph.values if v.data is not None}
        self._kernels = [Kernel(graph, node) for node in graph.nodes]
        self._last_use = {
            name: node.id for node in graph.nodes for name in node.present_inputs + node.outputs
        }

    def run(
        self, feeds: Mapping[str, Array], keep: Collection[str] = (), visit: Visitor | None = None
    ) -> dict[str, Array]:
        """The graph's outputs and the values named in `keep`. They may be views of anything."""
        wanted = dict.fromkeys((*self._graph.outputs, *keep))
        live = {**self._constants, **feeds}
        for kernel in self._kernels:
            self._step(kernel, live, wanted, visit)
        return {name: live[name] for name in wanted}

    def steps(self, feeds: Mapping[str, Array], visit: Visitor) -> Generator[None, None, None]:
        """A run that pauses after each node."""
        live = {**self._constants, **feeds}
        for kernel in self._kernels:
            self._step(kernel, live, (), visit)
            yield

    def _step(
        self, kernel: Kernel, live: dict[str, Array], wanted: Collection[str], visit: Visitor | None
    ) -> None:
        node = kernel.node
        results = kernel([None if name is None else live[name] for name in node.inputs])
        for name, result in zip(node.outputs, results, strict=True):
            substitute = visit(name, result) if visit else None
            live[name] = result if substitute is None else substitute
        for name in node.present_inputs + node.outputs:
            if self._last_use[name] == node.id and name not in wanted:
                live.pop(name, None)
