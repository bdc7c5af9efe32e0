"""Seeded damage to each kind of file that nnkit reads. `benchmarks/bad_input.py` runs a million."""
