"""Taking the steps away: as code, and as the data that a notebook keeps."""

import json
from functools import partial
from types import SimpleNamespace

import IPython
import numpy as np
import pytest

import nnkit
from nnkit import edits, passes
from tests.edits.test_subgraphs import branch_results, branching
from tests.support.saved import SAMPLES
from tests.widgets.digits import digits
from tests.widgets.planted import network
from tests.widgets.workbench.test_session import scaled


@pytest.fixture
def notebook(monkeypatch):
    """A notebook's variables."""
    shell = SimpleNamespace(user_ns={})
    monkeypatch.setattr(IPython, "get_ipython", lambda: shell)
    return shell.user_ns


def test_the_code_names_the_notebooks_own_variables(notebook):
    net, images = digits()
    notebook.update(net=net, model=network(), images=images, inputs=images[:1] * 0)
    for widget, result in (
        (nnkit.explore(net, [passes.simplify, nnkit.quantize], inputs=images), "changed"),
        (nnkit.explore_quantization(net, images), "small"),
    ):
        exec(code := widget.code, notebook)
        assert notebook[result].fingerprint == widget.model.fingerprint
        with pytest.raises(AssertionError, match="net is another model"):
            exec(code, {**notebook, "net": net.apply(passes.to_nhwc)})


def test_the_code_loads_a_model_that_no_variable_holds(notebook):
    notebook["model"] = other = network()
    bench = nnkit.explore(nnkit.load(SAMPLES / "digits_mobilenet.tflite"), [passes.to_nchw])
    exec(bench.code, notebook)
    assert (notebook["changed"].fingerprint, notebook["model"]) == (bench.model.fingerprint, other)


def test_what_no_variable_or_file_holds_gets_a_name_that_is_free(notebook):
    notebook.update(model=network(), data=np.zeros(5))
    model = nnkit.load(SAMPLES / "digits_mobilenet.tflite").apply(passes.to_nchw)
    code = nnkit.explore(
        model, [edits.insert(model.outputs[0].name, "Add", np.ones(10, "f4"))]
    ).code
    assert "# Define model_2" in code and "# Define data_2" in code
    with pytest.raises(NameError, match="model_2"):
        exec(code, notebook)


def test_outside_a_notebook_the_code_refuses_other_weights():
    with pytest.raises(AssertionError, match="model is another model"):
        exec(nnkit.explore(network(), [passes.to_nchw]).code, {"model": network(fault=1)})


def kept(bench):
    return json.loads(bench._kept["state"])


def own_steps():
    return [partial(scaled, by=2.0), edits.insert("start", "Add", np.ones(5, "f4"))]


def test_steps_are_restored_with_their_options_and_ticks():
    bench = nnkit.explore(network(), own_steps())
    bench.apply(edits.insert("end", "Clip", float("-inf"), 9.0), passes.to_nchw(io=["x"]))
    bench.apply(passes.simplify, partial(nnkit.quantize, precision="int4_weights"))
    bench._answer({"action": "tick", "key": 4, "ticked": False})
    bench._answer({"action": "configure", "key": 0, "fields": {"by": "3"}})
    later = nnkit.explore(network(), own_steps())
    later._restore(kept(bench))
    assert (later.model.fingerprint, later.code) == (bench.model.fingerprint, bench.code)
    assert kept(later) == kept(bench)
    later.undo()
    assert len(later.passes) == 2
    with pytest.raises(nnkit.InputError, match="need your pass scaled"):
        nnkit.explore(network())._restore(kept(bench))


def test_an_edit_inside_a_subgraph_is_restored(tmp_path):
    bench = nnkit.explore(
        branching(tmp_path), [edits.inside("z", "else_branch", edits.bypass("n"))]
    )
    (later := nnkit.explore(branching(tmp_path)))._restore(kept(bench))
    assert branch_results(later.model) == [[2, 1], [4, 5]]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (network(fault=1), "another model, sound"),
        (network().apply(edits.bypass("start")), "another version of sound"),
    ],
)
def test_steps_are_not_restored_on_another_model(model, message):
    later = nnkit.explore(model)
    with pytest.raises(nnkit.InputError, match=message):
        later._restore(kept(nnkit.explore(network(), [passes.to_nchw])))
    assert later.model is model


@pytest.mark.parametrize(
    "damage",
    [
        {"args": ["print('ran')"]},
        {"args": ["'a"]},
        {"args": []},
        {"name": "print"},
        {"kwargs": "x"},
    ],
    ids=str,
)
def test_a_damaged_record_is_refused_and_never_run(damage, capsys):
    state = kept(nnkit.explore(network(), [edits.bypass("middle")]))
    state["steps"][0] |= damage
    later = nnkit.explore(network())
    with pytest.raises(nnkit.InputError):
        later._answer_host({"want": "restore", "state": json.dumps(state)})
    assert (later.passes, capsys.readouterr().out) == ([], "")
