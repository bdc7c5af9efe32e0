"""Quotients on a device that rounds them as badly as OpenCL allows."""

import numpy as np
import pytest

import nnkit
from nnkit.backends.opencl import device, session
from tests.backends.integer_cases import dynamic_range
from tests.backends.opencl.test_kernels import check_integers
from tests.support.oracles import exported, run_onnxruntime


@pytest.fixture(params=[-3, 3])
def rough_device(request, monkeypatch, opencl):
    """Both estimates are off by so many units of the last place."""

    def build(context, source):
        for estimate in "rough = a / b", "fma(-rough, b, a) / b":
            assert estimate in source
            source = source.replace(estimate, f"{estimate} * (1 + {request.param} * FLT_EPSILON)")
        return device.build(context, source)

    monkeypatch.setattr(device, "divides_exactly", lambda _: False)
    monkeypatch.setattr(session, "build", build)


def test_quotients_and_the_integers_from_them_are_exact(rough_device):
    rng, count = np.random.default_rng(0), 40_000
    x, y = (rng.normal(size=(2, count)) * 10 ** rng.uniform(-9, 9, (2, count))).astype(np.float32)
    special = np.array([0, -0.0, 1, -3, np.inf, -np.inf, np.nan, 3e38], np.float32)
    x[:64], y[:64] = np.repeat(special, 8), np.tile(special, 8)
    scales = rng.uniform(0.001, 3, 157).astype(np.float32)
    ties = (np.arange(-128, 127, dtype=np.float32)[:, None] + 0.5) * scales
    b, inputs = nnkit.Builder(), {"x": x, "y": y, "ties": ties}
    x, y, ties = (b.input(name, array.shape) for name, array in inputs.items())
    steps = b.op("QuantizeLinear", ties, scales, np.zeros(len(scales), np.int8), axis=1)
    model = b.build(b.op("Div", x, y), b.op("Reciprocal", y), steps)
    results = model.run(inputs, "opencl", tiling="gpu")
    for name, expected in run_onnxruntime(exported(model), inputs).items():
        np.testing.assert_array_equal(results[name], expected, err_msg=name, strict=True)


@pytest.mark.parametrize("rough_device", [3], indirect=True)
def test_dynamic_range_layers_with_a_cpus_vectors(rough_device):
    check_integers(dynamic_range, "float32", 0, "cpu")
