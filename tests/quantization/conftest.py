import numpy as np
import pytest

from tests.support.saved import SAMPLES


@pytest.fixture(scope="session")
def digits():
    """200 NHWC images: each sample digit in ten strengths of ink, with a little noise."""
    images, random = np.load(SAMPLES / "digits.npz")["images"], np.random.default_rng(0)
    found = np.concatenate([images * ink for ink in np.linspace(0.55, 1, 10)])
    found = np.clip(found + random.normal(0, 0.08, found.shape), 0, 1)
    return random.permutation(found).astype(np.float32)
