import numpy as np
import pytest

import nnkit
from nnkit.data.feeds import seeded_feeds
from tests.support.oracles import assert_all_close, exported, run_onnxruntime

# Parameters and MACs of Keras's networks of these names, with BatchNorm folded.
COSTS = {
    "mobilenet_v1": (4_221_032, 568_740_352),
    "mobilenet_v2": (3_487_816, 300_774_272),
    "inception_v3": (23_817_352, 5_713_216_096),
}


def costs(model):
    return tuple(model.summary()[["parameters", "macs"]].sum())


@pytest.mark.parametrize("name", COSTS)
def test_a_sample_is_the_known_network_untrained_and_calibrated(name):
    model = getattr(nnkit.samples, name)()
    assert costs(model) == COSTS[name]
    assert "untrained" in repr(model)
    assert model.description.startswith("Untrained")

    inputs = seeded_feeds(model.graph, 0)
    *hidden, scores = model.run(inputs, keep="all").values()
    assert all(0.1 < layer.std() < 5 for layer in hidden)
    assert 0.005 < scores.max() < 0.9
    other = model.run(seeded_feeds(model.graph, 1))["probabilities"]
    assert np.abs(other - scores).max() > 0.01 * scores.max()
    assert_all_close(run_onnxruntime(exported(model), inputs), {"probabilities": scores})


@pytest.mark.parametrize("name", COSTS)
def test_the_costs_are_those_of_tensorflows_files(name, keras_models):
    assert costs(nnkit.load(keras_models / f"{name}.tflite")) == COSTS[name]


def test_the_seed_decides_the_weights():
    a, b, c = (nnkit.samples.mobilenet_v2(size=32, width=0.25, seed=seed) for seed in (1, 1, 2))
    assert nnkit.compare(a, b, rtol=0, atol=0).ok
    assert not nnkit.compare(a, c).ok
