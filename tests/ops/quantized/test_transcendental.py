"""The fixed-point functions against floats. LiteRT judges their last bits, through its kernels."""

import numpy as np
import pytest

from nnkit.ops.quantized.kernels.transcendental import exp_of_negative, logistic, tanh


@pytest.mark.parametrize(("bits", "tolerance"), [(16, 5e-4), (32, 5e-7)])
@pytest.mark.parametrize("integer_bits", range(7))
def test_functions_over_the_whole_range(bits, tolerance, integer_bits):
    x = np.arange(-(1 << 15), 1 << 15, 7) << bits - 16
    real, one = x / 2.0 ** (bits - 1 - integer_bits), 2.0 ** (bits - 1)
    for actual, expected in [
        (exp_of_negative(-np.abs(x), integer_bits, bits), np.exp(-np.abs(real))),
        (logistic(x, integer_bits, bits), 1 / (1 + np.exp(-real))),
        (tanh(x, integer_bits, bits), np.tanh(real)),
    ]:
        assert np.abs(actual).max() < one
        np.testing.assert_allclose(actual / one, expected, rtol=0, atol=tolerance)
