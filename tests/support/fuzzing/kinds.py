"""Which kind of file a seed damages."""

import random

from tests.support.fuzzing import models, stored
from tests.support.fuzzing.trials import Trial

# Of every 1,000 cases.
SHARES = {
    models.sample_model: 20,
    models.random_onnx: 10,
    models.tiny_tflite: 220,
    models.tiny_onnx: 220,
    models.tiny_caffe: 100,
    models.provenance: 10,
    stored.class_names: 100,
    stored.label_table: 100,
    stored.recipe: 60,
    stored.tuning_cache: 50,
    stored.kernel_record: 10,
    stored.dump: 40,
    stored.photo: 20,
    stored.widget_state: 40,
}
_TURNS = [kind for kind, share in SHARES.items() for _ in range(share)]
random.Random(0).shuffle(_TURNS)


def kind_of(seed):
    return _TURNS[seed % len(_TURNS)]


def tried(seed, folder):
    kind_of(seed)(trial := Trial(seed, folder))
    return trial
