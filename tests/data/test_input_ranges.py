"""The ranges of generated inputs follow the ops that read them."""

import numpy as np
import pytest

import nnkit
from nnkit.data.input_ranges import Range, input_ranges

TABLE = np.zeros((7, 5, 3), np.float32)


@pytest.mark.parametrize(
    ("shape", "use", "low", "high"),
    [
        ((2,), lambda b, i: b.op("Gather", TABLE, i, axis=-2), 0, 4),
        ((2, 2), lambda b, i: b.op("GatherND", TABLE, i), 0, 4),
        ((7, 1), lambda b, i: b.op("GatherND", TABLE, i, batch_dims=1), 0, 4),
        ((1, 1, 1), lambda b, i: b.op("GatherElements", TABLE, i, axis=2), 0, 2),
        ((5,), lambda b, i: b.op("ReverseSequence", TABLE, i), 1, 7),
        ((2,), lambda b, i: b.op("Gather", TABLE, b.op("Max", i, 0)), 0, 6),
        ((2,), lambda b, i: b.op("Gather", TABLE, b.op("Relu", i)), 0, 6),
        ((2,), lambda b, i: b.op("Gather", TABLE, b.op("ReduceMax", i)), 0, 6),
    ],
)
def test_indices_and_lengths_stay_within_their_axes(shape, use, low, high):
    b = nnkit.Builder()
    model = b.build(use(b, b.input("i", shape, np.int64)))
    assert input_ranges(model.graph, {}) == {"i": Range(low, high, is_whole=True)}
