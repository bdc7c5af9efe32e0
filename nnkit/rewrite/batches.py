"""Finding the layers whose constants hold the size of the batch that a graph was made for."""

from __future__ import annotations

from collections.abc import Iterator

from nnkit.errors import InputError
from nnkit.ir import Graph, Node, Value, size_of, subgraphs_of
from nnkit.ops import op_of


def check_batch(old: Graph, new: Graph, batch: int) -> None:
    """Refuse `new`, which is `old` with another batch, if it mixes or drops samples."""
    for node in _tied_nodes(old, new, batch):
        raise InputError(
            f"{node.describe()} was made for a batch of {batch}, and would mix up or drop the "
            "samples of another; keep that batch, or export the model with a free one"
        )


def _tied_nodes(old: Graph, new: Graph, batch: int) -> Iterator[Node]:
    for node in new.nodes:
        twin = old.producer(node.outputs[0]) if node.outputs and node.outputs[0] in old else None
        if twin is None or twin.op != node.op:
            continue
        for inner in zip(subgraphs_of(twin), subgraphs_of(node), strict=True):
            yield from _tied_nodes(*inner, batch)
        if not (op := op_of(node)).takes_sizes:
            continue
        x, y = old.value(twin.present_inputs[0]), old.value(twin.outputs[0])
        new_x, new_y = new.value(node.present_inputs[0]), new.value(node.outputs[0])
        if not (axes := resized_axes(x, new_x)) or x.rank != new_x.rank:
            continue
        axis = axes[0]
        if node.op == "Reshape":
            is_tied = _mixes(size_of(x.shape[:axis]), y, new_y, batch)
        elif (op.index_port or node.op == "Slice") and not _counts_from_the_front(new, node):
            is_tied = False
        elif op.index_port and axis in op.indexed_axes(*new.inputs_of(node)):
            is_tied = x.shape[axis] == 1
        else:
            is_whole = x.rank == y.rank and y.shape[axis] == x.shape[axis]
            is_tied = is_whole and isinstance(size := new_y.shape[axis], int)
            is_tied = is_tied and size != new_x.shape[axis]
        if is_tied:
            yield node


def resized_axes(old: Value, new: Value) -> list[int]:
    pairs = enumerate(zip(old.shape, new.shape, strict=False))
    return [axis for axis, (a, b) in pairs if isinstance(a, int) and a != b]


def _counts_from_the_front(graph: Graph, node: Node) -> bool:
    """If not, the first dim may be time, of which a layer takes the last step."""
    places = graph.value(node.present_inputs[1])
    return places.known is not None and bool((places.known >= 0).all())


def _mixes(outer: int | None, y: Value, new_y: Value, batch: int) -> bool:
    """For a Reshape to `y` of a tensor whose axes before the batch have `outer` elements."""
    if outer is None:
        return False
    grown = resized_axes(y, new_y)
    # The axes of `y` that lie where the batch does, and are as long.
    own = [i for i, dim in enumerate(y.shape) if dim == batch and size_of(y.shape[:i]) == outer]
    if own:
        return not set(own).intersection(grown)
    return bool(grown) and (size_of(y.shape[: grown[0]]) or 0) > outer
