"""Recognizing ops that an exporter has spelled out."""

from nnkit.passes.base import RulePass
from nnkit.passes.recognition import activations, attention, norms, rotary

recognize_ops = RulePass(
    "recognize_ops",
    [
        activations.merge_clamps,
        activations.recognize_relu_pair,
        activations.recognize_hard_swish,
        activations.recognize_gelu,
        activations.recognize_tanh_gelu,
        norms.recognize_layer_norm,
        norms.recognize_fused_layer_norm,
        norms.recognize_rms_norm,
        norms.recognize_group_norm,
        rotary.recognize_rotary,
        rotary.recognize_rotary_pairs,
        rotary.recognize_partial_rotary,
        attention.recognize_attention,
    ],
    "Make one op of a spelled-out activation, normalization, rotary embedding or attention.",
)
