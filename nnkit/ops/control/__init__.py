"""Ops that run subgraphs."""
