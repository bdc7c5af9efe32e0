"""Transformations. A pass is a function from a graph to a new graph; see `Model.apply`.

Each has a `name` and `options`. Called with options alone, it gives the pass with those set.
"""

from nnkit.passes.branches import inline_ifs
from nnkit.passes.broadcasts import expand_broadcasts
from nnkit.passes.cancelling import cancel_transposes
from nnkit.passes.cleanup import merge_duplicates, remove_dead_nodes, remove_identities
from nnkit.passes.cutting import cut
from nnkit.passes.folding import fold_constants
from nnkit.passes.layout import to_nchw, to_nhwc
from nnkit.passes.padding import fuse_pads
from nnkit.passes.quantization.float16 import weights_to_float16
from nnkit.passes.quantization.from_qdq import qdq_to_quantized
from nnkit.passes.quantization.to_float import dequantize
from nnkit.passes.quantization.to_qdq import quantized_to_qdq
from nnkit.passes.recognition import recognize_ops
from nnkit.passes.scales import fold_scales
from nnkit.passes.shapes import fix_input_shapes
from nnkit.passes.simplification import simplify

__all__ = [
    "cancel_transposes",
    "cut",
    "dequantize",
    "expand_broadcasts",
    "fix_input_shapes",
    "fold_constants",
    "fold_scales",
    "fuse_pads",
    "inline_ifs",
    "merge_duplicates",
    "qdq_to_quantized",
    "quantized_to_qdq",
    "recognize_ops",
    "remove_dead_nodes",
    "remove_identities",
    "simplify",
    "to_nchw",
    "to_nhwc",
    "weights_to_float16",
]
