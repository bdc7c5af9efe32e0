"""DFT and STFT as matrix products: LiteRT against onnxruntime and NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.onnx_models import load, one_op
from tests.support.oracles import assert_close
from tests.support.tflite_exports import assert_gives_onnxruntimes, signature_runs, written
from tests.support.tflite_files import noise

generators = st.integers(0, 2**32).map(np.random.default_rng)


@given(generators)
def test_dft(rng):
    rank, (inverse, onesided) = rng.integers(2, 5), rng.integers(2, size=2)
    parts, axis = 1 + (inverse if onesided else rng.integers(2)), rng.integers(rank)
    length = rng.integers(2, 12) if rng.random() < 0.5 else None
    signals = [noise(*rng.integers(2, 9, rank), parts) for _ in range(2)]
    operands, is_free = {"x": signals[0], "length": length, "axis": axis}, rng.random() < 0.5
    fed, free = (rng.choice(["x", "x length"]), range(rank)) if is_free else ("x", ())
    proto, feed = one_op("DFT", operands, fed, {"x": free}, inverse=inverse, onesided=onesided)
    feeds = [feed | {"x": x} for x in signals[: 1 + is_free]]
    transform = [[np.fft.fft, np.fft.ifft], [np.fft.rfft, np.fft.irfft]][onesided][inverse]
    for x, outputs in zip(signals, signature_runs(written(load(proto)), feeds), strict=False):
        y = transform(x[..., 0] + 1j * x[..., 1] if parts == 2 else x[..., 0], length, axis)
        expected = np.stack([y.real, y.imag][: 2 - inverse * onesided], -1)
        assert_close(outputs["y"], np.float32(expected))


@pytest.mark.parametrize("length", [1024, 1031, 2 * 1031, 16000])
@pytest.mark.parametrize(("parts", "inverse"), [(1, 0), (2, 1)])
def test_a_long_dft_needs_no_matrix_of_its_length_squared(length, parts, inverse):
    x = noise(2, length, parts)
    proto, feed = one_op("DFT", {"x": x}, "x", {"x": (0,)}, inverse=inverse, onesided=1 - inverse)
    data = written(load(proto))
    y = np.fft.ifft(x[..., 0] + 1j * x[..., 1]) if inverse else np.fft.rfft(x[..., 0])
    assert_close(signature_runs(data, [feed])[0]["y"], np.float32(np.dstack([y.real, y.imag])))
    assert len(data) < 1 << 20


@given(generators)
def test_stft(rng):
    size, hop, onesided = rng.choice([7, 16, 40]), rng.choice([1, 3, 8, 16, 50]), rng.integers(2)
    window = np.float32(np.hanning(size)) if rng.random() < 0.7 else None
    length = size if window is None or rng.random() < 0.5 else None
    signals = [noise(batch, size + rng.integers(100), 1) for batch in (1, 2)]
    operands = {"x": signals[0], "hop": hop, "window": window, "length": length}
    fed, free = rng.choice(["x", "x window", "x hop length"]), (0, 1) * rng.integers(2)
    proto, feed = one_op("STFT", operands, fed, {"x": free}, onesided=onesided)
    assert_gives_onnxruntimes(proto, *(feed | {"x": x} for x in signals[: 1 + bool(free)]))


def test_a_spectrogram_of_fixed_size_takes_only_common_operators():
    window = np.float32(np.hanning(400))
    operands = {"x": noise(1, 4000, 1), "hop": 160, "window": window, "length": 400}
    written_as = assert_gives_onnxruntimes(*one_op("STFT", operands, "x"))
    assert set(written_as) <= {"PAD", "SLICE", "RESHAPE", "CONCATENATION", "MUL", "FULLY_CONNECTED"}
