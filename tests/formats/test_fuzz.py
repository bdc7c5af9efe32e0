"""Seeded damage to the sample models: each loads and runs, or is refused, and nothing else."""

import os
import random
import re
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import nnkit
from nnkit.data.feeds import seeded_feeds

SAMPLES = Path(__file__).parents[2] / "sample_models"
NAMES = [
    "digits_mobilenet.tflite",
    "digits_inception_int8.tflite",
    "digits_mobilenet.onnx",
    "digits_inception.prototxt",
    "digits_mobilenet.caffemodel",
]
CASES = int(os.environ.get("NNKIT_EXAMPLES", 80))
NUMBERS = [0, 1, 2, 3, 7, 127, 128, 255, 65536, 2**31 - 1, -1, -2, -(2**31)]


def structure_of(path):
    """The offsets of all bytes but those of weights, to which damage does little."""
    data = path.read_bytes()
    is_structure = np.ones(len(data), bool)
    for value in nnkit.load(path).graph.values:
        if value.data is not None and value.data.nbytes > 32:
            weights = value.data.ravel("K").tobytes()
            if (start := data.find(weights)) >= 0:
                is_structure[start : start + len(weights)] = False
    return np.flatnonzero(is_structure).tolist()


def damaged_bytes(data, offsets, rng):
    data = bytearray(data)
    for at in rng.choices(offsets, k=rng.choice([1, 1, 2, 4, 16])):
        kind, word = rng.randrange(20), at - at % 4
        if kind < 7:
            data[at : at + 1] = bytes([rng.choice(NUMBERS) % 256])
        elif kind < 13:
            data[at : at + 1] = rng.randbytes(1)
        elif kind < 17:
            data[word : word + 4] = rng.choice(NUMBERS).to_bytes(4, "little", signed=True)
        elif kind < 19:
            other = rng.choice(offsets)
            data[word : word + 4] = data[other - other % 4 :][:4]
        else:
            del data[at : rng.choice([at + 1, len(data)])]
    return data


def damaged_text(data, _, rng):
    lines = data.decode().split("\n")
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, other, kind = rng.randrange(len(lines)), rng.choice(lines), rng.randrange(4)
        if kind == 0:
            lines[at] = other
        elif kind == 1:
            lines[at] = lines[at].partition(":")[0] + ":" + other.partition(":")[2]
        elif kind == 2:
            del lines[at]
        else:
            at = rng.choice([i for i, line in enumerate(lines) if re.search(r": \d", line)])
            lines[at] = re.sub(r"\d+", str(rng.choice(NUMBERS)), lines[at], count=1)
    return "\n".join(lines).encode()


def outcomes(name, seeds):
    """For each seed, whether the damaged file still ran."""
    source = SAMPLES / name
    data, offsets, is_text = source.read_bytes(), structure_of(source), name.endswith("txt")
    options = {"weights": source.with_suffix(".caffemodel")} if is_text else {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        for seed in seeds:
            damage, has_run = damaged_text if is_text else damaged_bytes, False
            path.write_bytes(damage(data, offsets, random.Random(seed)))
            with suppress(nnkit.NNKitError):
                model = nnkit.load(path, **options)
                if all((x.type.one_batch.size or 0) <= 1 << 16 for x in model.inputs):
                    for y, array in model.run(seeded_feeds(model.graph, 0)).items():
                        assert model.graph.value(y).type.admits(array.shape), seed
                    has_run = True
            yield has_run


@pytest.mark.parametrize("name", NAMES)
def test_damage_ends_in_a_refusal_at_worst(name, monkeypatch):
    monkeypatch.setattr(nnkit.limits, "tensor_bytes", 1 << 26)
    assert set(outcomes(name, range(CASES))) == {True, False}
