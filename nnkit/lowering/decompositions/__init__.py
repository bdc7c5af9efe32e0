"""Ops in terms of simpler ops, for any target that lacks them. A file for each family."""
