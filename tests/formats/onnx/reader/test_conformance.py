"""ONNX's own cases: each passes at its own tolerance, or is refused as refusals.txt says."""

import contextlib
import random
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import settings
from onnx.backend.test.case.node import collect_testcases

import nnkit
from tests.support.onnx_damage import damaged
from tests.support.onnx_models import load

REFUSALS = Path(__file__).with_name("refusals.txt")
PAGE = Path(__file__).parents[4] / "docs" / "performance.md"
PLAIN = {
    onnx.helper.np_dtype_to_tensor_dtype(np.dtype(code))
    for code in ["?", "f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
}


def is_plain(case):
    graph = case.model.graph
    ports = [*graph.input, *graph.output]
    in_default_domain = all(node.domain == "" for node in graph.node)
    return in_default_domain and all(port.type.tensor_type.elem_type in PLAIN for port in ports)


def as_array(data):
    is_proto = isinstance(data, onnx.TensorProto)
    return onnx.numpy_helper.to_array(data) if is_proto else np.asarray(data)


def feeds_of(case, inputs):
    ports = case.model.graph.input
    return {port.name: as_array(data) for port, data in zip(ports, inputs, strict=True)}


def check_case(case, folder):
    """Load the case's file as it is, and feed every input at run time."""
    path, graph = folder / "case.onnx", case.model.graph
    path.write_bytes(case.model.SerializeToString())
    model = nnkit.load(path)
    for inputs, outputs in case.data_sets:
        results = model.run(feeds_of(case, inputs))
        for port, expected in zip(graph.output, map(as_array, outputs), strict=True):
            actual, inferred = results[port.name], model.graph.value(port.name).type
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), port.name
            assert inferred.dtype == actual.dtype, port.name
            assert inferred.admits(actual.shape), port.name
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, case.rtol, case.atol)
            else:
                np.testing.assert_array_equal(actual, expected)


def listed_refusals():
    """Each case's name, with the words that its refusal must contain."""
    _, *groups = (text.splitlines() for text in REFUSALS.read_text().split("\n\n"))
    return {name.strip(): reason for reason, *names in groups for name in names}


@pytest.fixture(scope="module")
def all_cases():
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return collect_testcases(None)


@pytest.fixture(scope="module")
def cases(all_cases):
    return list(filter(is_plain, all_cases))


def test_each_case_passes_or_is_refused_as_listed(cases, tmp_path):
    listed, surprises = listed_refusals(), {}
    for case in cases:
        reason = listed.pop(case.name, None)
        try:
            check_case(case, tmp_path)
        except nnkit.NNKitError as error:
            if reason is None or reason not in str(error):
                surprises[case.name] = f"refused: {error}"
        except Exception as error:
            surprises[case.name] = f"wrong: {error!r}"
        else:
            if reason:
                surprises[case.name] = "passes, but is listed as refused"
    surprises |= dict.fromkeys(listed, "is listed, but is no case")
    assert not surprises, "\n".join(f"{name} {what}" for name, what in surprises.items())


def test_the_manual_gives_the_share_that_passes(cases, all_cases):
    passing = len(cases) - len(listed_refusals())
    assert passing >= 0.85 * len(cases)
    page = re.sub(r"\s+", " ", PAGE.read_text(encoding="utf-8"))
    assert f"{passing:,} of the {len(cases):,} plain cases ({passing / len(cases):.1%})" in page
    assert f"{len(all_cases):,} node test cases" in page


def test_a_damaged_case_gives_the_inferred_types_or_a_refusal(cases):
    by_op = {}
    for case in cases:
        if len(case.model.graph.node) == 1:
            by_op.setdefault(case.model.graph.node[0].op_type, []).append(case)
    examples, runs = 20 * settings().max_examples, 0
    for seed in range(examples):
        rng = random.Random(seed)
        case = rng.choice(rng.choice(list(by_op.values())))
        proto, feeds = damaged(rng, case.model, feeds_of(case, case.data_sets[0][0]))
        with contextlib.suppress(nnkit.NNKitError):
            model = load(proto)
            for port, array in zip(model.outputs, model.run(feeds).values(), strict=True):
                assert port.dtype == array.dtype and port.type.admits(array.shape), seed
            runs += 1
    assert 0.2 < runs / examples < 0.8
