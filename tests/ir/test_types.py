"""Types and their quantization."""

import numpy as np
import pytest

from nnkit.ir import Quantization


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32])
def test_quantizing_rounds_the_neighbours_of_each_tie_exactly(dtype):
    ties = np.float32([*np.arange(-40_000.5, 40_000), 2**23 - 0.5, 2**23 + 1, 3e9, -3e9])
    real = np.concatenate([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf)])
    quant, wide = Quantization(np.float32(1), dtype(3)), real.astype(np.float64)
    expected = (np.sign(wide) * np.floor(np.abs(wide) + 0.5) + 3).clip(*quant.limits)
    np.testing.assert_array_equal(quant.quantize(real), expected)
    assert quant.quantize(np.float32([-np.inf, np.inf, np.nan])).tolist() == [*quant.limits, 3]
    assert quant.quantize(np.array(0.5, np.float32)) == 4
