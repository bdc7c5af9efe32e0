"""In Caffe, a layer that only regroups its bottom shares that blob's data."""

import numpy as np
import pytest

from tests.support.caffe_files import declared, layer, load_caffe

X = np.float32([[[-1, 1]]])
DOUBLED = declared(data=X.shape) + layer("Power", "power_param { scale: 2 }", tops="a")
RELU = layer("ReLU", bottoms="f", tops="f", name="relu")
PLUS_ONE = layer("Power", "power_param { shift: 1 }", "a")


def outputs(text, **options):
    return {name: y.ravel().tolist() for name, y in load_caffe(text, **options).run(X).items()}


@pytest.mark.parametrize("shapes", [None, {"data": (None, 1, None)}])
@pytest.mark.parametrize(
    "view",
    [
        layer("Flatten", "", "a", "f"),
        layer("Reshape", "reshape_param { shape { dim: -1 } }", "a", "f"),
        layer("Split", "", "a", "f"),
        layer("Concat", "", "a", "f"),
        layer("Slice", "", "a", "f"),
        layer("Permute", "permute_param { order: 0 order: 1 }", "a", "f"),
        layer("Split", "", "a", "g") + layer("Flatten", "", "g", "f"),
    ],
)
def test_a_later_layer_sees_a_change_in_place(view, shapes):
    assert outputs(DOUBLED + view + RELU + PLUS_ONE, shapes=shapes) == {"f": [0, 2], "y": [1, 3]}


def test_an_earlier_layer_does_not():
    text = DOUBLED + layer("Flatten", "", "a", "f") + PLUS_ONE + RELU
    assert outputs(text) == {"y": [-1, 3], "f": [0, 2]}


def test_a_copy_is_changed_alone():
    text = DOUBLED + layer("Permute", "permute_param { order: 1 }", "a", "f") + RELU + PLUS_ONE
    assert outputs(text) == {"f": [0, 2], "y": [-1, 3]}


def test_outputs_and_inputs_are_changed_too():
    text = declared(data=X.shape) + layer("Split", tops="f a") + RELU
    text += layer("Power", "power_param { shift: 1 }", "a", "a", "more") + layer("AbsVal")
    assert outputs(text) == {"f": [1, 2], "a": [1, 2], "y": [1, 2]}
