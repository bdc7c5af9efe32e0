"""Turning drafts into the records of a subgraph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import SimpleNamespace

import numpy as np

from nnkit.formats.int4 import packed_int4
from nnkit.formats.names import Names
from nnkit.formats.tflite.records import Blocks, Operator, Subgraph, Tensor
from nnkit.formats.tflite.writer.drafts import Draft, Stored, constant
from nnkit.formats.tflite.writer.state import HANDLE
from nnkit.formats.tflite.writer.versions import version_of
from nnkit.ir import Graph, Quantization, Shape, Value


class Numbering:
    """`samples` has sizes for named dims, and `variables` the tensors that hold state."""

    def __init__(
        self,
        graph: Graph,
        drafts: Sequence[Draft],
        samples: Mapping[str, Shape],
        variables: Mapping[Value, Value],
    ) -> None:
        self._graph, self._drafts = graph, drafts
        self._samples, self._variables = samples, variables
        self._declared = _declarations(drafts)
        self._tensors: list[Tensor] = []
        self._numbers: dict[Value | Stored, int] = {}
        # These keep their names, whatever else wants them.
        used = (x for draft in drafts for x in draft.outputs if x.name in graph)
        own = (*map(graph.value, graph.inputs + graph.outputs), *used)
        self._named = {x for x in own if x is graph.value(x.name) and x not in variables}
        self._names = Names(x.name for x in self._named)

    def subgraph(self, name: str) -> Subgraph:
        inputs = tuple(self._number(x, "") for x in self._graph.own_inputs)
        operators = list(map(self._operator, self._drafts))
        outputs = tuple(self._number(y, "") for y in self._graph.own_outputs)
        return Subgraph(name, self._tensors, operators, inputs, outputs)

    def _operator(self, draft: Draft) -> Operator:
        stem = draft.outputs[0].name if draft.outputs else draft.name
        source = draft.original.operator if draft.original else None
        options = dict(draft.options)
        custom_options = source.custom_options if source else options.pop("custom_options", b"")
        operator = Operator(
            draft.name,
            source.is_custom if source else bool(custom_options),
            tuple(None if x is None else self._number(x, stem) for x in draft.inputs),
            tuple(self._number(y, stem) for y in draft.outputs),
            tuple(self._number(x, stem) for x in draft.intermediates),
            draft.table,
            SimpleNamespace(**options),
            custom_options=custom_options,
        )
        return operator._replace(version=version_of(operator, self._tensors, source))

    def _number(self, x: Value | Stored, stem: str) -> int:
        if isinstance(x, Value):
            x = self._variables.get(x, x)
        if x not in self._numbers:
            record = self._copied(x) if isinstance(x, Stored) else self._described(x)
            name = record.name if x in self._variables else x.name
            if x not in self._named:
                name = self._names.fresh(name or f"{stem}/constant")
            self._numbers[x] = len(self._tensors)
            self._tensors.append(record._replace(name=name))
        return self._numbers[x]

    def _copied(self, x: Stored) -> Tensor:
        record = x.tensors.records[x.number]
        # Some converters leave the weights' axis on a bias or beside one scale. XNNPACK minds.
        if len(record.shape) == 1 or record.scale.size == 1:
            record = record._replace(quantized_dimension=0)
        if blocks := record.blocks:
            scales, zero_points = (
                self._number(Stored(x.tensors, i, x.tensors.names[i]), "") if i >= 0 else i
                for i in blocks[:2]
            )
            record = record._replace(blocks=blocks._replace(scales=scales, zero_points=zero_points))
        return record

    def _described(self, x: Value) -> Tensor:
        declared = self._declared.get(x)
        if declared and x.dtype == object:
            return self._copied(declared)
        record = self._copied(declared) if declared else _record(x)
        if x.quant and x.quant.block_size and not declared:
            record = self._with_blocks(record, x, x.quant)
        sample = self._samples.get(x.name) or (record.shape if declared else ())
        sizes = sample if x.type.admits(sample) else x.shape
        return record._replace(
            shape=tuple(size if isinstance(size, int) else 1 for size in sizes),
            signature=tuple(dim if isinstance(dim, int) else -1 for dim in x.shape),
            is_variable=x in self._variables,
            has_rank=record.has_rank or bool(x.rank),
        )

    def _with_blocks(self, record: Tensor, x: Value, quant: Quantization) -> Tensor:
        """The operators' writers allow only int4, in blocks along the last axis."""
        scales = self._number(constant(quant.scale, np.float16, name=f"{x.name}/scales"), "")
        blocks = Blocks(scales, zero_points=-1, size=quant.block_size or 0)
        return Tensor(record.name, "INT4", (), (), packed_int4(record.data), blocks=blocks)


def _declarations(drafts: Sequence[Draft]) -> dict[Value, Stored]:
    """How the source file declares the computed tensors of the layers that are repeated."""
    found: dict[Value, Stored] = {}
    for draft in drafts:
        if original := draft.original:
            ports = original.operator.inputs + original.operator.outputs
            for index, x in zip(ports, [*draft.inputs, *draft.outputs], strict=True):
                if index is not None and isinstance(x, Value) and x.data is None:
                    declared = original.tensors.type(index)
                    if (declared.dtype, declared.quant) == (x.dtype, x.quant):
                        found[x] = Stored(original.tensors, index, x.name)
    return found


def _record(x: Value) -> Tensor:
    record = Tensor(x.name, "RESOURCE" if x.type is HANDLE else x.dtype.name.upper(), (), ())
    if x.data is not None:
        record = record._replace(data=x.data)
    if x.quant:
        scale, zero_point = x.quant.scale.reshape(-1), x.quant.zero_point.reshape(-1)
        axis = x.quant.axis or 0
        record = record._replace(scale=scale, zero_point=zero_point, quantized_dimension=axis)
    return record
