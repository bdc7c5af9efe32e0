"""The intermediate representation: typed values and op nodes in one networkx graph."""

from nnkit.ir.dims import (
    UNKNOWN,
    Dim,
    best_known,
    bound_of,
    dim_difference,
    dim_min,
    dim_product,
    dim_quotient,
    dim_sum,
    is_anonymous,
    is_at_least,
    names_in,
    substituted,
)
from nnkit.ir.graph import Edit, Graph, Variable, nested_nodes, subgraphs_of
from nnkit.ir.layers import Layer, layers_of, tensor_names
from nnkit.ir.module import Aliases, Module
from nnkit.ir.names import SourceNames, common_module, enclosing_modules
from nnkit.ir.provenance import Origin, SourceLayer, Step
from nnkit.ir.records import Node, Value
from nnkit.ir.types import (
    Array,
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
    "SourceNames",
    "Step",
    "TensorType",
    "Value",
    "Variable",
    "best_known",
    "bound_of",
    "common_module",
    "dim_difference",
    "dim_min",
    "dim_product",
    "dim_quotient",
    "dim_sum",
    "enclosing_modules",
    "format_shape",
    "frozen",
    "inverse",
    "is_anonymous",
    "is_at_least",
    "layers_of",
    "names_in",
    "nested_nodes",
    "read_only",
    "size_of",
    "subgraphs_of",
    "substituted",
    "tensor_names",
]
