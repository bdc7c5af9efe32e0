"""Arithmetic: elementwise functions, reductions, matrix products and transforms."""
