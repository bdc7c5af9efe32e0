"""Reports whose faults are known. The notebook tests' kernel imports them too."""

import functools

import numpy as np

import nnkit


def network(fault=0.0):
    """NHWC, 6 by 8 with 5 channels. `fault` is added to channel 3 of the layer "middle"."""
    b = nnkit.Builder("faulty" if fault else "sound")
    x = b.input("x", (1, 6, 8, 5))
    identity = np.eye(5, dtype="f4").reshape(5, 1, 1, 5)
    for name in ("start", "middle", "end"):
        bias = np.float32([0, 0, 0, fault * (name == "middle"), 0])
        x = b.op("Conv", x, identity, bias, name=name, channels_last=True)
    return b.build(x)


def planted_report():
    """Every tensor of the first side counts up from 0, so a value tells its place."""
    x = np.arange(240, dtype="f4").reshape(1, 6, 8, 5)
    return nnkit.compare(network(), network(fault=100), inputs={"x": x})


@functools.cache
def digits_report(int8_first):
    models = [nnkit.load(f"sample_models/digits_mobilenet{x}.tflite") for x in ("", "_int8")]
    images = np.load("sample_models/digits.npz")["images"][:4, None]
    return nnkit.compare(*(models[::-1] if int8_first else models), inputs=list(images))
