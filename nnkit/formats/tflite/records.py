"""What a TFLite or Circle file says, as plain records whose indices have been checked."""

from __future__ import annotations

from types import SimpleNamespace
from typing import NamedTuple

from nnkit.formats.tflite.slots import NOTHING
from nnkit.ir import Array, Ints


class Blocks(NamedTuple):
    """Blockwise quantization, whose parameters are tensors of the same subgraph."""

    scales: int
    zero_points: int
    size: int


class Level(NamedTuple):
    """One dim of a sparse tensor: dense if `segments` is None, otherwise compressed rows."""

    size: int
    segments: Array | None
    indices: Array | None


class Sparsity(NamedTuple):
    traversal_order: Ints
    block_map: Ints
    levels: list[Level]


class Tensor(NamedTuple):
    name: str
    type: str
    shape: Ints
    signature: Ints
    """The shape, with -1 for a dim that may change."""
    data: Array = NOTHING
    """A view of the file's bytes, or the elements to write. Empty unless it is a constant."""
    scale: Array = NOTHING
    zero_point: Array = NOTHING
    quantized_dimension: int = 0
    blocks: Blocks | None = None
    sparsity: Sparsity | None = None
    is_variable: bool = False
    has_rank: bool = True
    """Without it, an empty shape may stand for any rank."""
    unreadable: str = ""
    """What it has that nnkit cannot read, if anything."""


class Operator(NamedTuple):
    name: str
    is_custom: bool
    inputs: tuple[int | None, ...]
    outputs: Ints
    intermediates: Ints = ()
    options_table: str = "NONE"
    """It is UNKNOWN for a kind of table that is newer than nnkit."""
    options: SimpleNamespace = SimpleNamespace()
    has_unknown_options: bool = False
    custom_options: bytes = b""
    version: int = 1


class Subgraph(NamedTuple):
    name: str
    tensors: list[Tensor]
    operators: list[Operator]
    inputs: Ints
    outputs: Ints


class Signature(NamedTuple):
    """An entry point, with its own names for the subgraph's input and output tensors."""

    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


class File(NamedTuple):
    subgraphs: list[Subgraph]
    signatures: dict[str, Signature]
    metadata: dict[str, bytes]
    description: str
