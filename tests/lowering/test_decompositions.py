"""Each decomposition, for a target that lacks its op, on ONNX's own cases."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import nnkit
from nnkit.lowering import Target, legalize, refusals
from nnkit.lowering.registry import all_decompositions
from nnkit.ops import OPS
from tests.formats.onnx.reader.test_conformance import as_array, feeds_of, is_plain
from tests.support.onnx_models import load

# These only get another form, are not ONNX's, or keep their op in a case with run-time operands.
NOT_REMOVED_HERE = {
    *("Abs", "Sign", "Gather", "GatherND", "MatMul", "Pow", "Cast", "Reinterpret"),
    *("Atan2", "Rsqrt", "SquaredDifference", "ScaledSoftmax", "Composite", "BasicLSTM", "SVDF"),
    *("SequenceRNN", "BidirectionalRNN", "SequenceLSTM", "BidirectionalLSTM", "SqueezeAll"),
    *("DetectionOutput", "DetectionPostProcess", "DynamicRangeLSTM"),
}


class Without(Target):
    def __init__(self, op):
        self.op = op
        self.channels_last = True if op in ("ConvTranspose", "MaxPoolIndices") else None

    def why_not(self, graph, node):
        return "it has no kernel" if node.op == self.op else None


@pytest.fixture(scope="module")
def cases():
    """By op: the models, with integer operands as constants, and their inputs and outputs."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        found = [x for x in collect_testcases(None) if is_plain(x) and "expanded" not in x.name]
    by_op = {}
    for case in found:
        proto = onnx.ModelProto.FromString(case.model.SerializeToString())
        inputs, outputs = case.data_sets[0]
        feeds = feeds_of(case, inputs)
        for port in list(proto.graph.input)[1:]:
            if feeds[port.name].dtype.kind != "f" or "resize" in case.name:
                constant = onnx.numpy_helper.from_array(feeds.pop(port.name), port.name)
                proto.graph.initializer.append(constant)
                proto.graph.input.remove(port)
        try:
            model = load(proto)
        except nnkit.NNKitError:
            continue
        ops = {node.op for node in model.graph.nodes}
        for op in ops if "Opaque" not in ops else ():
            by_op.setdefault(op, []).append((case.name, model, feeds, list(map(as_array, outputs))))
    return by_op


@pytest.mark.parametrize("op", sorted(name for name in OPS if all_decompositions()[name]))
def test_a_decomposition_gives_the_expected_outputs(op, cases):
    target, removed = Without(op), 0
    for name, model, feeds, expected in cases.get(op, [])[:25]:
        graph = legalize(model.graph, target)
        removed += not list(refusals(graph, target))
        outputs = model.apply(lambda _, graph=graph: graph).run(feeds)
        for actual, wanted in zip(outputs.values(), expected, strict=True):
            assert actual.dtype == wanted.dtype, name
            atol = 1e-3 if wanted.dtype == np.float16 else 1e-5
            np.testing.assert_allclose(actual, wanted, 1e-3, atol, err_msg=name, strict=True)
    assert removed or op in NOT_REMOVED_HERE
