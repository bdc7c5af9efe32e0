"""Rebuilding a graph for one sample as one that computes many, each as it would alone.

A tensor that differs by sample holds all samples one after another along some axis. Each op gets
them on an axis that it does not compute across. All else stays as it is, including computed
shapes, which remain those of one sample. So a 1 in a constant is never guessed to be the batch.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from nnkit.errors import GraphError, UnsupportedError
from nnkit.ir import Dim, Edit, Graph, Node, Shape, Value, dim_product, names_in, nested_nodes
from nnkit.ops import OPS, op_of
from nnkit.ops.dims import raised
from nnkit.ops.math.random import Random
from nnkit.ops.opaque import refuse_nodes
from nnkit.ops.tensor.shape import Regrouping
from nnkit.passes.batching.placements import Placement, placements
from nnkit.passes.batching.samples import RULE, BatchSketch, Samples, joined_shape
from nnkit.passes.branches import inline_ifs
from nnkit.passes.cleanup import drop_dead_nodes
from nnkit.rewrite import Operand, Patch, Rebuild, apply_rules, rule
from nnkit.rewrite.nesting import inlined
from nnkit.rewrite.shape_code import ShapeCode, reshaped

MAX_COPIES = 256
"""Of an op that takes one sample at a time."""


def batched(graph: Graph, batch: Dim, axes: Mapping[str, int]) -> Graph:
    """`axes` has, for each input that differs by sample, its axis of size 1 for the batch."""
    opaque = [(node, node.attrs["reason"]) for node in nested_nodes(graph) if node.op == "Opaque"]
    refuse_nodes(graph, "give a batch to", opaque)
    if graph.variables:
        raise UnsupportedError(
            f"{graph.name} keeps state between runs, which is that of one sample"
        )
    for node in nested_nodes(graph):
        if issubclass(OPS[node.op], Random):
            raise UnsupportedError(
                f"{node.describe()} would give each sample the same numbers; use add_input first"
            )
    apply_rules(graph := graph.copy(), [_inline_composite, *inline_ifs.rules])
    drop_dead_nodes(graph)
    return _Batcher(graph, batch, axes).finish()


@rule("Composite", quantized=True)
def _inline_composite(patch: Patch, node: Node) -> list[Value]:
    return inlined(patch, node.attrs["body"], patch.operands(node), as_layers=False)


class _Batcher:
    def __init__(self, old: Graph, batch: Dim, axes: Mapping[str, int]) -> None:
        self._old, self._batch, self._input_axes = old, batch, set(axes.values())
        types = {
            name: old.value(name).type.with_shape(joined_shape(old.value(name).shape, axis, batch))
            for name, axis in axes.items()
        }
        self._new = Rebuild(old, RULE, types)
        self._samples = {
            name: Samples(self._new[name], old.value(name).shape, axis)
            for name, axis in axes.items()
        }

    def finish(self) -> Graph:
        old, new = self._old, self._new
        for name in old.outputs:
            if name not in self._samples and not old.producer(name):
                raise UnsupportedError(f"the output {name!r} is computed by no layer; cut it off")
        for node in old.nodes:
            try:
                self._add(node)
            except GraphError as error:
                raise UnsupportedError(f"{node.describe()} cannot take a batch: {error}") from None
        graph = new.finish()
        drop_dead_nodes(graph)
        graph.log.append(Edit(RULE, old.inputs[0]))
        return graph

    def _add(self, node: Node) -> None:
        old = self._old
        olds, operands = old.outputs_of(node), old.inputs_of(node)
        varying = {
            port: self._samples[x.name]
            for port, x in enumerate(operands)
            if x and x.name in self._samples
        }
        if not varying and set(node.outputs).isdisjoint(old.outputs):
            self._new.keep(node, [x and self._new[x.name] for x in operands])
            return
        if varying and any(y.quant and y.quant.axis is not None for y in olds):
            raise GraphError("its result has a scale for each channel")
        sketch = BatchSketch(self._new.graph, old, node, self._batch)
        if not varying:
            same = sketch.redo([x and self._new[x.name] for x in operands], {})
            results = _for_each_sample(sketch, same)
        elif node.op == "Shape":
            shape = _shape_of_one(sketch, node, varying[0])
            if node.outputs[0] not in old.outputs:
                [shape] = sketch.write(
                    [sketch.op("Identity", shape) if shape.name in sketch.graph else shape], olds
                )
                if shape.data is None:
                    sketch.graph.put_value(olds[0])
                return
            results = _for_each_sample(sketch, [shape])
        elif varying.keys() == {0} and _only_regroups(node, varying[0]):
            results = [self._regrouped(sketch, node, varying[0], olds[0].shape)]
        else:
            options = placements(op_of(node), operands, olds[0])
            fitting = [each for each in options if varying.keys() <= each.ports.keys()]
            if fitting:
                best = min(fitting, key=lambda each: _cost(each, operands, varying))
                results = self._placed(sketch, node, best, varying)
            else:
                results = self._one_by_one(sketch, node, varying)
        self._write(sketch, results, olds)

    def _write(
        self, sketch: BatchSketch, results: Sequence[Samples], olds: Sequence[Value]
    ) -> None:
        values, records, axes = [], [], []
        for result, old in zip(results, olds, strict=True):
            axis = self._output_axis(result) if old.name in self._old.outputs else result.axis
            y = result.value if axis == result.axis else sketch.moved(result, axis)
            shape = joined_shape(old.shape, axis, self._batch)
            if not y.type.admits(shape):
                raise GraphError(f"its result would be {y.type}")
            origins = tuple(
                o
                for o in old.origins
                if axis is not None and all(s.kind == "transpose" for s in o.steps)
            )
            values.append(sketch.op("Identity", y) if y.name in sketch.graph else y)
            records.append(Value(old.name, old.type.with_shape(shape), origins=origins))
            axes.append(axis)
        for y, old, axis in zip(sketch.write(values, records), olds, axes, strict=True):
            self._samples[old.name] = Samples(y, old.shape, axis)

    def _output_axis(self, y: Samples) -> int | None:
        """The samples' own axis if it has size 1, else the first if that has, else a new one."""
        is_first_free = y.shape[:1] == (1,)
        if y.axis and y.shape[y.axis] == 1 and (y.axis in self._input_axes or not is_first_free):
            return y.axis
        return 0 if is_first_free else None

    def _regrouped(self, sketch: BatchSketch, node: Node, x: Samples, shape: Shape) -> Samples:
        """The samples can stay wherever as many elements come before them as did."""
        before = dim_product(*x.shape[: x.axis or 0])
        axis = next((i for i in range(len(shape)) if dim_product(*shape[:i]) == before), None)
        source = x.value if axis is not None else sketch.moved(x, None)
        axis = axis if axis is not None or not shape else 0
        if (y := reshaped(sketch, source, joined_shape(shape, axis, self._batch))) is not None:
            return Samples(y, shape, axis)
        # Only its own target tells the sizes. Behind the batch, a 0 still copies the same dim.
        stacked, second = sketch.moved(x, None), self._new[node.present_inputs[-1]]
        if node.op != "Reshape":
            raise GraphError("its axes are not known")
        target = sketch.op(
            "Concat", sketch.vector([self._batch]), sketch.cast(second, "int64"), axis=0
        )
        return Samples(sketch.redo([stacked, target], {})[0], shape, None)

    def _placed(
        self, sketch: BatchSketch, node: Node, how: Placement, varying: Mapping[int, Samples]
    ) -> list[Samples]:
        operands: dict[int, Operand] = {}
        for port, name in enumerate(node.inputs):
            if name is None:
                continue
            rank = how.ranks.get(port, self._old.value(name).rank)
            if port in varying:
                operands[port] = sketch.moved(varying[port].raised(rank), how.ports[port])
            elif _is_repeated(how, port, x := self._new[name]):
                operands[port] = sketch.repeated(sketch.raise_rank(x, rank), how.ports[port])
            else:
                operands[port] = sketch.entries(x, how.entries[port]) if port in how.entries else x
        operands |= how.operands
        results = sketch.redo([operands.get(port) for port in range(max(operands) + 1)], how.attrs)
        axes = [*how.outputs, *[how.outputs[-1]] * len(results)]
        shapes = (y.shape for y in self._old.outputs_of(node))
        return list(map(Samples, results, shapes, axes))

    def _one_by_one(
        self, sketch: BatchSketch, node: Node, varying: Mapping[int, Samples]
    ) -> list[Samples]:
        batch, olds = self._batch, self._old.outputs_of(node)
        sizes = ShapeCode.near(sketch, *(x.value for x in varying.values()))
        if not all(sizes.tells(dim) for y in olds for dim in y.shape):
            raise GraphError("the size of its result may differ from sample to sample")
        if isinstance(batch, str) or batch > MAX_COPIES:
            raise GraphError(
                f"it takes one sample at a time, so the batch must be a number up to {MAX_COPIES}"
                ", unless simplify replaces that layer first"
            )
        parts = {
            port: sketch.ops("Split", [x.value], {"axis": x.axis or 0, "num_outputs": batch})
            for port, x in varying.items()
        }
        pieces = []
        for sample in range(batch):
            operands = [
                sketch.to_shape(parts[port][sample], varying[port].shape)
                if port in varying
                else name and self._new[name]
                for port, name in enumerate(node.inputs)
            ]
            pieces.append([sketch.raise_rank(y, 1) for y in sketch.redo(operands, {})])
        return [
            Samples(sketch.op("Concat", *column, axis=0), old.shape, 0 if old.rank else None)
            for old, *column in zip(olds, *pieces, strict=True)
        ]


def _for_each_sample(sketch: BatchSketch, values: Sequence[Value]) -> list[Samples]:
    return [Samples(sketch.repeated(y, None), y.shape, None) for y in values]


def _only_regroups(node: Node, x: Samples) -> bool:
    if node.op == "SqueezeAll":  # with a free dim, its rank is not known
        return not any(map(names_in, x.shape))
    return isinstance(op_of(node), Regrouping)


def _shape_of_one(sketch: BatchSketch, node: Node, x: Samples) -> Value:
    axes = range(len(x.shape))[node.attrs["start"] : node.attrs["end"]]
    known = ShapeCode.near(sketch, x.value).vector([x.shape[axis] for axis in axes])
    return known or sketch.op("Shape", sketch.moved(x, None), start=axes[0] + 1, end=axes[-1] + 2)


def _is_repeated(how: Placement, port: int, x: Value) -> bool:
    """For an operand that all samples share: whether each needs a copy."""
    if port not in how.ports:
        return False
    axis, shape = how.ports[port], raised(x.shape, how.ranks.get(port, x.rank))
    return port not in how.broadcasts or (axis is not None and shape[axis] != 1)


def _cost(
    how: Placement, operands: Sequence[Value | None], varying: Mapping[int, Samples]
) -> tuple[int, ...]:
    """The operands to repeat, to transpose and to reshape."""
    shared = ((port, x) for port, x in enumerate(operands) if x and port not in varying)
    moves = [
        (x.raised(how.ranks.get(port, len(x.shape))), how.ports[port])
        for port, x in varying.items()
    ]
    return (
        sum(_is_repeated(how, port, x) for port, x in shared),
        sum(x.needs_transpose(axis) for x, axis in moves),
        sum(axis is None or (x.axis or 0) != axis for x, axis in moves),
    )
