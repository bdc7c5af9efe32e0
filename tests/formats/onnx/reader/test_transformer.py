"""A published sentence encoder from Hugging Face, against onnxruntime."""

import numpy as np
import onnx
import pooch
import pytest
import requests

import nnkit
from tests.support.onnx_models import assert_matches_onnxruntime, steps_from_onnxruntime

URL = "https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main/onnx/"
CHECKSUMS = {
    "model.onnx": "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e",
    "model_quantized.onnx": "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
}


def downloaded(name):
    try:
        return pooch.retrieve(URL + name, CHECKSUMS[name], path=pooch.os_cache("nnkit-tests"))
    except requests.RequestException as error:
        pytest.skip(f"cannot download {name}: {error}")


def tokens(*lengths):
    """A padded batch."""
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    ids = np.random.default_rng(0).integers(1000, 30000, mask.shape) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0}


def test_every_layer_agrees_at_any_batch_and_length():
    path = downloaded("model.onnx")
    for inputs in tokens(11, 7), tokens(3):
        assert_matches_onnxruntime(onnx.load(path), inputs, nnkit.load(path))


def test_every_quantized_layer_agrees_on_equal_inputs():
    path = downloaded("model_quantized.onnx")
    steps = steps_from_onnxruntime(onnx.load(path), tokens(11, 7), nnkit.load(path))
    assert "MatMulInteger" in steps and not any(steps.values())
