"""Ops that reshape, slice, join, gather and search tensors."""
