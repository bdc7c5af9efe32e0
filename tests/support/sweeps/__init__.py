"""Families of small files, across dtypes, ranks, broadcasts and options. Some are invalid."""
