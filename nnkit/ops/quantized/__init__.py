"""Ops that quantize or take quantization parameters, and the exact integer kernels."""
