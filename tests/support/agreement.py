"""Holding `Model.check` to what XNNPACK and TFLite Micro really do with a file."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from nnkit import passes
from tests.support.devices import run_on
from tests.support.operator_files import reference
from tests.support.tflite_files import load_bytes


def is_right(outcome, expected, tolerance=1e-4, steps=2):
    """Floats are within `tolerance` of the largest, and integers within `steps`."""

    def is_close(actual, wanted):
        if actual.shape != wanted.shape:
            return False
        largest = float(np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0))
        allowed = tolerance * largest + 1e-6 if wanted.dtype.kind == "f" else steps
        return np.allclose(actual.astype(float), wanted.astype(float), rtol=0, atol=allowed)

    return outcome.outputs is not None and all(map(is_close, outcome.outputs, expected))


def assert_verdict(target, case, reason):
    """Both `check` and the runtime take the case if `reason` is None, and otherwise neither."""
    data, feeds, expected = case.built()
    reasons = " ".join(load_bytes(data).check(target).reason)
    assert reason in reasons if reason else not reasons
    # Kernels for float16 and for int8 weights each round in their own way.
    is_coarse = any(x and (x.parameters or x.kind == "float16") for x in case.inputs)
    steps = {"qint16": 64, "qint8": 2, "quint8": 2}.get(case.y.kind, 0)
    outcome = run_on(target, data, feeds)
    works = outcome.is_whole and is_right(outcome, expected, 0.03 if is_coarse else 1e-4, steps)
    assert works == (reason is None), outcome.note


def feeds_for(data):
    """For the sizes that the file declares. Tokens and counts are 0 or 1."""
    random = np.random.default_rng(0)
    largest = {np.float32: 1, np.int8: 100, np.uint8: 255, np.int16: 1000}
    return [
        random.uniform(0, largest.get(x["dtype"], 2), x["shape"]).astype(x["dtype"])
        for x in Interpreter(model_content=data).get_input_details()
    ]


def runs_on_micro(data):
    feeds = feeds_for(data)
    outcome = run_on("micro", data, feeds)
    return outcome.outputs is not None and is_right(outcome, reference(data, feeds))


def plain_export(model, folder):
    model.apply(passes.fix_input_shapes, passes.simplify).save(path := folder / "plain.tflite")
    return path.read_bytes()
