"""Declarative patterns of ops, and the rules that rewrite what they match."""
