"""The readers of Caffe's layers, one file per family. Importing them registers them."""

from nnkit.formats.caffe.layers import (  # noqa: F401
    activations,
    arithmetic,
    detection,
    normalization,
    pooling,
    products,
    recurrent,
    resizing,
    shaping,
)
