"""Seeded graphs of views, gates and branches, which inlining and merging combine in many ways."""

import math
import os
from dataclasses import replace

from nnkit.backends.opencl import backend
from nnkit.data.feeds import seeded_feeds
from tests.backends.float_cases import Cases
from tests.support.graphs import mixing_conv
from tests.support.opencl import LARGE_GPU, run_under_oclgrind
from tests.support.oracles import assert_all_close, exported, run_onnxruntime
from tests.support.tflite_files import noise

TILINGS = LARGE_GPU, replace(LARGE_GPU, group=32, group_limit=0, local_bytes=8192, busy_items=64)


def random_model(seed):
    b = Cases(seed)

    def pick(*items):
        return items[b.rng.integers(len(items))]

    def sliced(x, axis):
        first, step = int(b.rng.integers(x.shape[axis])), pick(1, 1, 2, -1)
        return b.op("Slice", x, [first], [99 * step], [axis], [step])

    def split(x, axis):
        first = x.shape[axis] // 2
        parts = b.op("Split", x, [first, x.shape[axis] - first], axis=axis) if first else [x]
        tensors.extend(parts[1:])
        return parts[0]

    def joined(x, axis):
        def rest(y):
            return y.shape[:axis], y.shape[axis + 1 :]

        others = [pick(*(y for y in tensors if rest(y) == rest(x))) for _ in range(pick(1, 2))]
        return b.op("Concat", *others, x, axis=axis)

    def depthwise(x, _):
        weights, attrs = noise(x.shape[3], 3, 3, 1) / 3, {"pads": [1] * 4, "channels_last": True}
        return b.op("Conv", x, weights, group=x.shape[3], **attrs)

    steps = [
        *(sliced, split, joined, joined, depthwise),
        lambda x, _: b.op("Transpose", x, perm=b.rng.permutation(4)),
        lambda x, _: b.op("Reshape", x, b.rng.permutation(x.shape)),
        lambda x, axis: b.op("Pad", x, [pick(0, 1, 4), pick(0, 4)], 0.5, [axis]),
        lambda x, axis: b.op("Gather", x, b.rng.integers(x.shape[axis], size=4), axis=axis),
        lambda x, _: b.op("Tanh", mixing_conv(b, x, pick(3, 4, 8))),
        lambda x, _: b.op("Add", x, pick(*(y for y in tensors if y.shape == x.shape))),
        lambda x, axis: b.op("Mul", x, b.op("Sigmoid", b.op("ReduceMean", x, [axis]))),
        lambda x, axis: b.op("Softmax", x, axis=axis),
    ]
    tensors = [b.op("Neg", b.fresh(pick(1, 2), pick(1, 3, 4), pick(2, 4), pick(4, 6, 8)))]
    for _ in range(12):
        small = [x for x in tensors if math.prod(x.shape) <= 400]
        tensors.append(pick(*steps)(pick(small[-1], pick(*small)), pick(0, 1, 2, 3, 3)))
    return b.model()


def check_random_models(first, stop):
    for seed in range(first, stop):
        backend.tiling_for = lambda *_, seed=seed: TILINGS[seed % 2]
        inputs = seeded_feeds((model := random_model(seed)).graph, seed)
        assert_all_close(model.run(inputs, "opencl"), run_onnxruntime(exported(model), inputs))


def test_random_models_under_oclgrind():
    count = int(os.environ.get("NNKIT_EXAMPLES", 8))
    assert run_under_oclgrind(check_random_models, 0, count) == ""
