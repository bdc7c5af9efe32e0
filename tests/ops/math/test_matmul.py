import numpy as np
import pytest

from nnkit.ops.math.matmul import MatMul


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("bits", [7, 20, 24, 25, 31])
def test_products_of_integers_are_exact_and_wrap_around(dtype, bits):
    low = 0 if dtype.startswith("u") else -(2**bits)
    a, b = np.random.default_rng(bits).integers(low, 2**bits, (2, 3, 32, 32), dtype)
    product = MatMul().run(a, b)
    assert product.dtype == dtype
    np.testing.assert_array_equal(product, np.einsum("bij,bjk->bik", a, b))
