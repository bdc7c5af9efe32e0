"""Copying models, and sending them, passes and errors to another process."""

import copy
import multiprocessing
import pickle
import shutil
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from benchmarks.faults import SAMPLES
from nnkit import edits, passes
from nnkit.data.feeds import seeded_feeds
from nnkit.ir import nested_nodes, subgraphs_of
from tests.comparison.test_default_inputs import streaming
from tests.support.corpus import EDGE_CASES, ENTRIES, each
from tests.support.exports import parsed
from tests.support.graphs import random_network
from tests.support.oracles import LiteRT, assert_all_close, run_onnxruntime
from tests.support.tflite_files import load_bytes, noise, small_network

INPUTS = {"image": noise(1, 12, 12, 3)}


def sent(thing, protocol=None):
    return pickle.loads(pickle.dumps(thing, protocol))


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except nnkit.NNKitError as error:
        return str(error)


def saved_bytes(model, path):
    model.save(path)
    return path.read_bytes()


def output_bytes(model):
    return {name: y.tobytes() for name, y in model.run(seeded_feeds(model.graph, 0)).items()}


def constants_of(graph):
    graphs = [graph, *(inner for node in nested_nodes(graph) for inner in subgraphs_of(node))]
    return [value.data for each in graphs for value in each.values if value.data is not None]


def assert_survives(model, folder, protocol=None):
    twin = sent(model, protocol)
    for fact in "name", "description", "signatures", "labels", "metadata", "attachments":
        assert getattr(twin, fact) == getattr(model, fact)
    assert [v.origins for v in twin.graph.values] == [v.origins for v in model.graph.values]
    assert not any(data.flags.writeable for data in constants_of(twin.graph))
    assert outcome(output_bytes, twin) == outcome(output_bytes, model)
    for path in folder / "saved.onnx", folder / "saved.tflite":
        is_same = outcome(saved_bytes, twin, path) == outcome(saved_bytes, model, path)
        assert is_same, path.name


@pytest.mark.parametrize(
    "file", [f"digits_mobilenet{end}" for end in (".tflite", "_int8.tflite", ".onnx", ".prototxt")]
)
def test_a_sample_runs_and_saves_the_same_before_and_after_passes(file, tmp_path):
    model = nnkit.load(SAMPLES / file)
    assert_survives(model, tmp_path)
    assert_survives(model.apply(passes.simplify, passes.to_nchw), tmp_path, protocol=5)


@each([*ENTRIES, *EDGE_CASES])
def test_the_corpus_runs_and_saves_the_same(corpus, name, tmp_path):
    if isinstance(model := outcome(nnkit.load, corpus / name), str):
        pytest.skip(f"it does not load: {model}")
    assert_survives(model, tmp_path)


@given(seed=st.integers(0, 1000), protocol=st.integers(2, 5))
def test_a_built_model_runs_and_saves_the_same(seed, protocol, tmp_path):
    assert_survives(random_network(seed).apply(passes.to_nchw), tmp_path, protocol)


@given(st.permutations(range(3)), st.sampled_from([1, 2, -1]), st.booleans(), st.integers(2, 5))
def test_any_view_keeps_its_elements(perm, step, is_broadcast, protocol):
    owner = noise(2, 3, 4).transpose(perm) + 1
    owner.flags.writeable = False
    view = (
        np.broadcast_to(owner[::step], (2, *owner[::step].shape)) if is_broadcast else owner[::step]
    )
    b = nnkit.Builder()
    twin = sent(b.build(b.op("Add", b.input("x", ()), b.constant(view, "w"))), protocol)
    np.testing.assert_array_equal(data := twin.graph.value("w").data, view, strict=True)
    with pytest.raises(ValueError, match="WRITEABLE"):
        data.flags.writeable = True


def test_an_opaque_layer_is_saved_as_it_was(tmp_path):
    text = "(float[3, 3] x) => (float[3, 3] y) { t = com.microsoft.Inverse (x) y = Mul (t, w) }"
    onnx.save(proto := parsed(text, w=noise(3, 3)), tmp_path / "in.onnx")
    sent(nnkit.load(tmp_path / "in.onnx")).save(tmp_path / "out.onnx")
    inputs = {"x": noise(3, 3, seed=1)}
    written = onnx.load(tmp_path / "out.onnx")
    assert_all_close(run_onnxruntime(written, inputs), run_onnxruntime(proto, inputs))


def test_state_starts_fresh_and_is_carried():
    runner, x = sent(streaming("y")).compile(), np.ones((1, 4), np.float32)
    assert [runner.run(x)["y"][0, 0] for _ in range(3)] == [1, 2, 3]


def test_shared_weights_are_stored_once():
    path = SAMPLES / "digits_inception.tflite"
    model = nnkit.load(path)
    weights = sum(data.nbytes for data in constants_of(model.graph))
    alone, both = (len(pickle.dumps(x)) for x in ([model], [model, model.apply(passes.simplify)]))
    assert both - alone < alone - weights < weights
    first, second = sent([model, model.apply(passes.simplify)])
    largest = [max(constants_of(x.graph), key=np.size) for x in (first, second)]
    assert np.shares_memory(*largest)


def test_the_rest_of_a_larger_array_is_not_sent():
    owner = noise(100_000)
    owner.flags.writeable = False
    b = nnkit.Builder()
    assert len(pickle.dumps(b.build(b.op("Add", b.input("x", (4,)), owner[:4])))) < 10_000


def test_a_copy_needs_no_file_except_external_data_for_onnxruntime(tmp_path):
    (folder := tmp_path / "source").mkdir()
    (folder / "net.tflite").write_bytes(small_network())
    nnkit.load(folder / "net.tflite").save(folder / "net.onnx")
    onnx.save(
        onnx.load(folder / "net.onnx"),
        folder / "net.onnx",
        save_as_external_data=True,
        size_threshold=0,
    )
    packed = pickle.dumps([nnkit.load(folder / name) for name in ("net.tflite", "net.onnx")])
    assert pickle.loads(packed)[1].compile("onnxruntime").backend.description == "onnxruntime"
    shutil.rmtree(folder)
    from_tflite, from_onnx = pickle.loads(packed)
    expected = LiteRT(small_network(), INPUTS).outputs
    assert_all_close(from_onnx.run(INPUTS), expected)
    assert_all_close(from_tflite.run(INPUTS, "litert"), expected)
    assert "exported" not in from_tflite.compile("litert").backend.description
    with pytest.raises(nnkit.FileError, match="has changed since"):
        from_onnx.run(INPUTS, "onnxruntime")


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy, sent])
def test_a_model_that_has_run_can_be_copied_and_stays_read_only(copied, backend):
    model = load_bytes(small_network())
    model.compile(backend).run(INPUTS)
    twin = copied(model)
    assert_all_close(twin.run(INPUTS, backend), LiteRT(small_network(), INPUTS).outputs)
    with pytest.raises(nnkit.GraphError, match="read-only"):
        twin.graph.outputs = ()
    with pytest.raises(TypeError):
        twin.graph.nodes[0].attrs["group"] = 2


def test_a_spawned_process_takes_and_returns_models_passes_and_errors():
    model = load_bytes(small_network())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        changed = pool.submit(model.apply, passes.fold_scales, passes.to_nchw(io=True)).result()
        with pytest.raises(nnkit.InputError, match="nowhere"):
            pool.submit(model.apply, passes.cut(outputs=["nowhere"])).result()
    outputs = changed.run(INPUTS["image"].transpose(0, 3, 1, 2))
    assert_all_close(outputs, LiteRT(small_network(), INPUTS).outputs)


@pytest.mark.parametrize(
    "transform",
    [
        *(getattr(passes, name) for name in passes.__all__),
        passes.cut(outputs=["add"])(inputs=["stem"]),
        edits.insert("stem", "Mul", np.float32(2)),
        passes.fold_scales.rules[0],
    ],
    ids=repr,
)
def test_a_pass_does_the_same_afterwards(transform):
    model, twin = load_bytes(small_network()), sent(transform)
    assert repr(twin) == repr(transform)
    assert nnkit.diff(model.apply(twin), model.apply(transform)).empty


def subclasses(cls):
    return [cls, *(x for child in cls.__subclasses__() for x in subclasses(child))]


def test_every_error_keeps_its_class_and_message(tmp_path):
    for suffix in "onnx", "tflite":  # the writers define errors of their own
        load_bytes(small_network()).save(tmp_path / f"net.{suffix}")
    for cls in subclasses(nnkit.NNKitError):
        twin = sent(cls("the cause"))
        assert (type(twin), str(twin)) == (cls, "the cause")
