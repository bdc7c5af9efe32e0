"""Comparing two models or backends: the verdict on the outputs, and the layers to blame."""
