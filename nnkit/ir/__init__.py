"""The intermediate representation: typed values and op nodes in one networkx graph."""

from nnkit.ir.graph import Edit, Graph, Variable, nested_nodes, subgraphs_of
from nnkit.ir.layers import Layer, layers_of, tensor_names
from nnkit.ir.module import Aliases, Module
from nnkit.ir.provenance import Origin, SourceLayer, Step
from nnkit.ir.records import Node, Value
from nnkit.ir.types import (
    UNKNOWN,
    Array,
    Dim,
    Ints,
    Quantization,
    Shape,
    TensorType,
    format_shape,
    frozen,
    inverse,
    read_only,
    size_of,
)

__all__ = [
    "UNKNOWN",
    "Aliases",
    "Array",
    "Dim",
    "Edit",
    "Graph",
    "Ints",
    "Layer",
    "Module",
    "Node",
    "Origin",
    "Quantization",
    "Shape",
    "SourceLayer",
    "Step",
    "TensorType",
    "Value",
    "Variable",
    "format_shape",
    "frozen",
    "inverse",
    "layers_of",
    "nested_nodes",
    "read_only",
    "size_of",
    "subgraphs_of",
    "tensor_names",
]
