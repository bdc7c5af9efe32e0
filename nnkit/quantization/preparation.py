"""A float graph in the forms that quantize well: channels last, and a bias in every layer."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkit.errors import InputError
from nnkit.ir import Graph, Node, Value, nested_nodes
from nnkit.lowering import Lowering, NodePatch, lowering
from nnkit.lowering.decompositions.activations import hard_sigmoid_as_clip
from nnkit.lowering.decompositions.arithmetic import variadic_in_pairs
from nnkit.lowering.decompositions.attention import attention_as_matmuls
from nnkit.lowering.decompositions.norm import batch_norm_as_affine
from nnkit.lowering.masks import IN_FLOAT32, tame_masks
from nnkit.lowering.windows import margins
from nnkit.ops import OPS, Op, op_of, refuse_opaque
from nnkit.ops.math.matmul import Gemm
from nnkit.ops.nn.pooling import AveragePool
from nnkit.passes import fold_scales, simplify, to_nhwc
from nnkit.passes.cancelling import AFTER_LOWERING
from nnkit.passes.cleanup import merge_regroupings
from nnkit.passes.folding import fold
from nnkit.patterns import constant, op, tensor
from nnkit.rewrite import Patch, apply_rules, rule
from nnkit.rewrite.rules import Result
from nnkit.rewrite.shape_code import reshaped


def check_is_float(graph: Graph) -> None:
    refuse_opaque(graph, "quantize")
    if any(x.quant and x.data is None for x in graph.values) or any(
        OPS[node.op].output_scale_port is not None or op_of(node).quantizes_dynamically
        for node in nested_nodes(graph)
    ):
        raise InputError(f"{graph.name} is quantized already; quantize its float source")


def unpacked(graph: Graph) -> Graph:
    """Simplified, with float32 weights."""
    graph = graph.copy()
    apply_rules(graph, [unpack_weights])
    return simplify(graph)


def prepared(graph: Graph) -> Graph:
    graph = unpacked(graph).copy()
    tame_masks(graph, IN_FLOAT32)
    apply_rules(graph, _DECOMPOSITIONS)
    graph = to_nhwc(graph).copy()
    apply_rules(graph, [fold_constants, *AFTER_LOWERING, *fold_scales.rules])
    apply_rules(graph, [biased_dense_as_gemm])
    apply_rules(graph, [dense_as_gemm, plain_gemm, with_bias, global_pool_as_mean])
    apply_rules(graph, [merge_regroupings])
    return graph


@rule("Cast", "Dequantize", "DequantizeLinear", quantized=True)
def unpack_weights(patch: Patch, node: Node) -> Result:
    return fold(patch, node, unpack_weights=True)


@rule()
def fold_constants(patch: Patch, node: Node) -> Result:
    return fold(patch, node)


_DECOMPOSITIONS = (
    Lowering(attention_as_matmuls, "Attention", on="float32"),
    Lowering(hard_sigmoid_as_clip, "HardSigmoid", on="float32"),
    Lowering(batch_norm_as_affine, "BatchNormalization", on="float32"),
    Lowering(variadic_in_pairs, "Sum", on="float32"),
)


def has_weights(graph: Graph, node: Node) -> bool:
    """Whether it is a layer with constant float32 weights, and a constant bias if it has one."""
    if node.op not in ("Conv", "ConvTranspose", "Gemm"):
        return False
    x, *constants = map(graph.value, node.present_inputs)
    return x.dtype == np.float32 and x.data is None and all(c.data is not None for c in constants)


_DENSE = op("MatMul", tensor("x"), constant("weights"))


@rule(_DENSE + constant("bias"))
def biased_dense_as_gemm(patch: Patch, node: Node, x: Value, weights: Value, bias: Value) -> Result:
    """The bias must be inside the layer, where it is added to sums that are not rounded yet."""
    return _as_gemm(patch, node, x, weights, bias) if bias.shape == weights.shape[1:] else None


@rule(_DENSE)
def dense_as_gemm(patch: Patch, node: Node, x: Value, weights: Value) -> Result:
    return _as_gemm(patch, node, x, weights)


def _as_gemm(patch: Patch, node: Node, x: Value, weights: Value, *bias: Value) -> Result:
    if weights.rank != 2 or x.rank < 2 or x.dtype != np.float32:
        return None
    rows = x if x.rank == 2 else patch.shared("Reshape", x, [-1, weights.shape[0]])
    y = patch.fuse("Gemm", rows, weights, *bias)
    return reshaped(patch, y, patch.value(node.outputs[0]).shape)


@lowering("Gemm")
def plain_gemm(at: NodePatch, op: Gemm, x: Value, weights: Value, *bias: Value) -> Value | None:
    """With a row of weights for each output, and no factors."""
    is_plain = op.transB and not op.transA and op.alpha == op.beta == 1
    if not has_weights(at.graph, at.node) or (is_plain and all(b.rank == 1 for b in bias)):
        return None
    rows = np.asarray(weights.data) if op.transB else np.asarray(weights.data).T
    weights = at.constant(np.ascontiguousarray(rows * np.float32(op.alpha)), name=weights.name)
    x = at.transpose(x, (1, 0)) if op.transA else x
    terms = [np.asarray(b.data) * np.float32(op.beta) for b in bias]
    attrs: dict[str, Any] = {"transA": False, "transB": True, "alpha": 1.0, "beta": 1.0}
    if terms and terms[0].shape[-2:-1] not in ((), (1,)):
        return at.op("Add", at.again(x, weights, **attrs), *terms)
    vectors = (np.broadcast_to(term.ravel(), len(rows)) for term in terms)
    return at.again(x, weights, *vectors, **attrs)


@lowering("Conv", "ConvTranspose", "Gemm")
def with_bias(at: NodePatch, op: Op, x: Value, weights: Value, *bias: Value) -> Value | None:
    if not has_weights(at.graph, at.node) or (bias and bias[0].shape == at.y.shape[-1:]):
        return None
    start = np.asarray(bias[0].data) if bias else np.float32(0)
    return at.again(x, weights, np.full(int(at.y.shape[-1]), start, np.float32))


@lowering("AveragePool")
def global_pool_as_mean(at: NodePatch, op: AveragePool, x: Value) -> Value | None:
    """A mean may have a finer grid than its operand, and a pool may not."""
    is_whole = x.shape[1:-1] == op.kernel_shape and max(op.dilations, default=1) == 1
    if not is_whole or any(map(any, margins(op, x, op.kernel_shape).values())):
        return None
    return at.recast(at.node, "ReduceMean", x, list(range(1, x.rank - 1)))
