"""Rewriting a graph until a target takes every node."""
