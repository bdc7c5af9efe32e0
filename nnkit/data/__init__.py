"""A model's inputs: images, data sets, array files and generated arrays."""
