"""Runtimes that nnkit does not own, and tensors that a device has dumped."""
