"""From floats to quantized integers, by arithmetic and by table, against LiteRT."""

import numpy as np
import pytest

from nnkit.data.feeds import seeded_feeds
from tests.backends.integer_cases import IntegerFile
from tests.backends.opencl.test_cpu_kernels import assert_same_integers
from tests.support.tflite_files import load_bytes

pytestmark = [
    pytest.mark.usefixtures("opencl"),
    pytest.mark.parametrize("tiling", ["cpu", "gpu"]),
]


def test_ties_and_their_neighbours(tiling):
    f, ties = IntegerFile(0, "int8"), np.arange(-300, 300, dtype=np.float32) + np.float32(0.5)
    steps = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), [0, -0.0]])
    x = f.input(steps.shape, name="x")
    for dtype, zero_point in ("int8", -128), ("int8", 5), ("uint8", 201), ("int16", 0):
        for scale in 0.25, 0.0371:
            f.add("QUANTIZE", [x], None, (scale, zero_point), dtype)
    model = load_bytes(data := f.to_bytes(*f.results))
    runner = model.compile("opencl", tiling=tiling)
    for scale in 0.25, 0.0371:
        assert_same_integers(data, {"x": steps.astype("f4") * np.float32(scale)}, runner)
    # LiteRT's conversion of these is undefined.
    wild = {"x": np.resize(np.float32([np.nan, np.inf, -np.inf, 3e38, -3e9]), steps.shape)}
    for name, expected in model.run(wild).items():
        np.testing.assert_array_equal(runner.run(wild)[name], expected, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_floats_between_two_quantized_tensors(tiling, dtype):
    f, ends = IntegerFile(3, dtype), []

    def floats():
        return f.add("DEQUANTIZE", [f.conv(f.fresh(1, 9, 9, 5), (19, 1, 1, 5))], dtype="float32")

    def op(name, *operands):
        return f.add(name, operands, f"{name.title()}Options" if operands[1:] else None)

    def end(x):
        ends.append(f.add("QUANTIZE", [x], None, f.quant(0.03)))
        return ends[-1]

    end(op("HARD_SWISH", floats()))
    x = floats()
    end(op("MUL", x, op("ADD", op("ABS", x), np.float32([0.3]))))
    # No one table gives these: a vector takes part, and a float is needed again.
    end(op("MUL", floats(), np.linspace(-1, 1, 19, dtype="f4")))
    x = op("NEG", floats())
    end(op("SUB", f.add("DEQUANTIZE", [end(x)], dtype="float32"), x))
    del ends[-2]
    model = load_bytes(data := f.to_bytes(*ends))
    runner = model.compile("opencl", tiling=tiling)
    assert_same_integers(data, seeded_feeds(model.graph, 0), runner)
    assert sum(array.shape == (256,) for _, array in runner.backend.plan.weights) == 2
