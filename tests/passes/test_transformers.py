"""`simplify` on transformers as PyTorch's two exporters write them, with their dims free."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnkit
from nnkit import edits, passes
from nnkit.ir import is_anonymous
from tests.support import corpus
from tests.support.graphs import op_counts
from tests.support.oracles import LiteRT, assert_all_close, exported, run_onnxruntime
from tests.support.tflite_exports import operators, written

WHOLE_OPS = {
    "bert_dynamo": {"Attention": 2},
    "bert_legacy": {"Attention": 2},
    "llama_dynamo": {"Attention": 2, "RotaryEmbedding": 4, "RMSNormalization": 5},
    "vit_dynamo": {"Attention": 4},
    "vit_legacy": {"Attention": 4},
}
SAMPLE = Path(__file__).parents[2] / "sample_models/digits_vit.onnx"


@pytest.fixture(scope="module", params=WHOLE_OPS)
def case(request, torch_models):
    model = nnkit.load(path := torch_models / f"{request.param}.onnx")
    return path, model, model.apply(passes.simplify)


def samples(path):
    """PyTorch's own result, and onnxruntime's at other sizes."""
    feeds, results = corpus.recorded(path.with_name(path.stem.rpartition("_")[0]))
    x = feeds["input"]
    other = {"input": np.concatenate([x, x[:, ::-1]])[:, : 7 if x.ndim == 2 else None].copy()}
    return (feeds, results), (other, run_onnxruntime(onnx.load(path), other))


def test_every_op_is_recognized_and_every_dim_known(case):
    path, _, simple = case
    counts = op_counts(simple)
    assert {op: counts[op] for op in WHOLE_OPS[path.stem]} == WHOLE_OPS[path.stem]
    assert not counts["Softmax"]
    assert not [value for value in simple.graph.values if any(map(is_anonymous, value.shape))]


def test_the_results_are_pytorchs(case, backend):
    path, _, simple = case
    runner = simple.compile(backend)
    for feeds, expected in samples(path):
        assert_all_close(runner.run(feeds), expected)


def test_the_exports_are_right_and_no_longer(case):
    path, model, simple = case
    protos, data = [exported(simple), exported(simple, opset=24)], written(simple)
    for feeds, expected in samples(path):
        assert_all_close(LiteRT(data, feeds).outputs, expected)
        for proto in protos:
            assert_all_close(run_onnxruntime(proto, feeds), expected)
    assert len(protos[0].graph.node) <= len(exported(model).graph.node)
    plain = Counter(operators(written(model)))
    for changed in data, written(simple.apply(passes.to_nhwc)):
        counts = Counter(operators(changed))
        assert counts.total() <= plain.total()
        assert counts["TRANSPOSE"] <= plain["TRANSPOSE"]


@pytest.mark.parametrize("name", ["bert", "vit"])
def test_both_exporters_end_with_the_same_ops(name, torch_models):
    first, second = (
        op_counts(nnkit.load(torch_models / f"{name}_{exporter}.onnx").apply(passes.simplify))
        for exporter in ("dynamo", "legacy")
    )
    assert (first - second).total() == (second - first).total() <= 2


@pytest.mark.parametrize("suffix", [None, ".onnx", ".tflite"])
@pytest.mark.parametrize(
    ("op", "fault"), [("Attention", {"scale": 0.9}), ("LayerNormalization", {"epsilon": 0.3})]
)
def test_a_fault_in_a_whole_op_is_found_in_its_source_layers(op, fault, suffix, tmp_path):
    model = nnkit.load(SAMPLE)
    simple = model.apply(passes.simplify)
    node = [node for node in simple.graph.nodes if node.op == op][1]
    faulty = simple.apply(edits.set_attributes(node.outputs[0], **fault))
    if suffix:
        faulty.save(path := tmp_path / f"faulty{suffix}")
        faulty = nnkit.load(path)
    images = np.load(SAMPLE.with_name("digits.npz"))["images"].transpose(0, 3, 1, 2)
    culprits = nnkit.compare(model, faulty, inputs=images).culprits
    assert culprits
    assert set(culprits) <= {source.name for source in node.sources}


@pytest.mark.skipif(not corpus.MANIFEST, reason="NNKIT_CORPUS is not set")
@pytest.mark.parametrize("name", ["lyra_quantizer", "dynamic_shapes"])
def test_tflite_layers_whose_constants_are_merged_stay_whole(name):
    model = nnkit.load(corpus.FOLDER / f"tflite/{name}.tflite")
    assert len(operators(written(model.apply(passes.simplify)))) <= len(operators(written(model)))
