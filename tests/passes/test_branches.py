import numpy as np
import pytest

from nnkit import passes
from tests.support.exports import parsed
from tests.support.graphs import op_counts
from tests.support.onnx_models import load
from tests.support.oracles import assert_all_close, run_onnxruntime
from tests.support.tflite_files import noise


@pytest.mark.parametrize(("rows", "op"), [(2, "Relu"), (3, "Neg")])
def test_an_if_on_a_size_is_inlined_once_that_is_fixed(rows, op):
    source = parsed(
        """(float[n,4] x) => (y) { size = Shape <end = 1> (x)  c = Equal(size, two)  y = If(c) <
            then_branch = a () => (float[n,4] t) { t = Relu(x) },
            else_branch = b () => (float[n,4] e) { e = Neg(x) }> }""",
        two=np.array([2]),
    )
    x = noise(rows, 4)
    model = load(source).apply(passes.fix_input_shapes(shapes={"x": x.shape}), passes.simplify)
    assert op_counts(model) == {op: 1}
    assert_all_close(model.run(x), run_onnxruntime(source, {"x": x}))
