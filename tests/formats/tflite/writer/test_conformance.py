"""ONNX's own cases, saved as TFLite: each gives its outputs in LiteRT, or is unsupported."""

import warnings

import numpy as np
from ai_edge_litert.interpreter import OpResolverType
from onnx.backend.test.case.node import collect_testcases

import nnkit
from tests.formats.onnx.reader.test_conformance import as_array, feeds_of, is_plain, listed_refusals
from tests.support.onnx_models import load
from tests.support.tflite_exports import runs, written

# LiteRT's arithmetic ends at the largest finite float.
INFINITE = {
    "test_expm1_special_values_float32",
    "test_log1p_special_values_float16",
    "test_log1p_special_values_float32",
    "test_mod_float_edge_cases_fmod_0_float32",
}


def test_each_case_gives_its_outputs_or_is_refused(pytestconfig):
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        cases = [x for x in collect_testcases(None) if is_plain(x) and "_expanded" not in x.name]
    left_out, passed, tried = INFINITE | listed_refusals().keys(), 0, 0
    for case in cases:
        inputs, outputs = case.data_sets[0]
        expected = list(map(as_array, outputs))
        # LiteRT's Python interface cannot return an empty tensor.
        if case.name in left_out or not all(y.size for y in expected):
            continue
        tried += 1
        try:
            data = written(load(case.model))
        except nnkit.UnsupportedError:
            continue
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        [results] = runs(data, [feeds_of(case, inputs)], kernels)
        for actual, wanted in zip(results.values(), expected, strict=True):
            if wanted.dtype.kind == "f":
                atol = 1e-3 if wanted.dtype == np.float16 else 1e-5
                np.testing.assert_allclose(
                    actual, wanted, 2e-3, atol, err_msg=case.name, strict=True
                )
            else:
                np.testing.assert_array_equal(actual, wanted, case.name, strict=True)
        passed += 1
    page = (pytestconfig.rootpath / "docs/performance.md").read_text("utf-8")
    assert f"{passed:,} of {tried:,}" in page
