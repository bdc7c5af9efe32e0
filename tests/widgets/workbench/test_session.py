"""The workbench's state, fields and code, without a browser."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
from nnkit import edits, passes
from nnkit.widgets.workbench.fields import changed_values, fields_of, literal, parsed_shape
from nnkit.widgets.workbench.script import Script
from nnkit.widgets.workbench.session import Entry, Session
from nnkit.widgets.workbench.steps import WorkbenchStep
from tests.render.names import AWKWARD_NAMES, chain_named
from tests.support.oracles import assert_all_close, exported, run_onnxruntime
from tests.widgets.planted import network

X = np.arange(240, dtype="f4").reshape(1, 6, 8, 5) - 100


def session_of(*transforms, model=None, **options):
    return Session(model or network(), map(WorkbenchStep.of, transforms), **options)


def layers(model):
    return model.summary()[["layer", "op", "output_shapes"]].to_numpy().tolist()


def scaled(graph, *, by=1.0):
    return edits.insert("middle", "Mul", by)(graph)


@nnkit.rule("Mul")
def drop_mul(patch, node):
    return patch.op("Identity", patch.operands(node)[0])


def replayed(session):
    script = Script(session.source, session.steps)
    scope = dict(script.variables.needs)
    exec(str(script), scope)
    return scope["changed"]


def test_the_code_gives_the_same_model():
    session = session_of(
        partial(scaled, by=3.0),
        edits.replace_weight(network().graph.nodes[0].inputs[2], np.ones(5, "f4")),
        partial(passes.to_nchw, io=False),
        lambda graph: edits.insert("end", "Relu")(graph),
        passes.simplify(max_growth=5),
        edits.rename("x", 'a "name"\\'),
    )
    expected = {"end": np.maximum(3 * (X + 1), 0)}
    for model in (session.model, replayed(session)):
        assert_all_close(run_onnxruntime(exported(model), {'a "name"\\': X}), expected)
    code = str(Script(session.source, session.steps))
    assert "    partial(scaled, by=3.0),\n" in code
    assert "    passes.to_nchw,\n    own_pass,\n    passes.simplify(max_growth=5),\n" in code
    assert code.count("# Define") == 2


@pytest.mark.parametrize("name", AWKWARD_NAMES, ids=range(len(AWKWARD_NAMES)))
def test_names_are_text_in_the_code(name):
    session = session_of(edits.bypass(name), model=chain_named(["a", name, "b"]))
    assert list(replayed(session).summary().layer) == ["a", "b"]
    assert all(
        line.isprintable() for line in str(Script(session.source, session.steps)).split("\n")
    )


POOL = [passes.to_nchw, partial(scaled, by=2.0), drop_mul, edits.bypass("middle")]
VERBS = st.sampled_from(["insert", "insert", "remove", "tick", "move", "undo", "undo", "redo"])


@given(st.lists(st.tuples(VERBS, st.integers(0, 3), st.integers(0, 3)), max_size=12))
def test_any_changes_leave_what_the_ticked_steps_make(moves):
    session = session_of()
    past, future = [], []
    for verb, a, b in moves:
        entries, model = session.entries, session.model
        if not entries and verb in ("remove", "tick", "move"):
            continue
        at = a % (len(entries) or 1)
        try:
            match verb:
                case "insert":
                    session.insert(at, [WorkbenchStep.of(POOL[b])])
                case "tick":
                    session.put(at, Entry(entries[at].step, not entries[at].is_ticked))
                case "move":
                    session.move(at, b % len(entries))
                case _:
                    getattr(session, verb)(*[at][: verb == "remove"])
        except nnkit.NNKitError:
            assert (session.entries, session.model) == (entries, model)
        else:
            if verb in ("undo", "redo"):
                start, end = (past, future) if verb == "undo" else (future, past)
                assert session.entries == start.pop()
                end.append(entries)
            elif session.entries != entries:
                past, future = [*past, entries], []
        assert (session.can_undo, session.can_redo) == (bool(past), bool(future))
        assert layers(session.model) == layers(replayed(session))


def test_a_change_that_a_later_step_cannot_follow_is_refused():
    session = session_of(edits.rename("middle", "centre"), edits.bypass("centre"))
    with pytest.raises(nnkit.NNKitError, match=r"bypass: .* no tensor 'centre'"):
        session.remove(0)
    assert (len(session.steps), session.can_undo) == (2, False)


def test_a_users_pass_that_fails_is_refused_and_one_that_is_removed_can_be_ticked_again():
    session = session_of(drop_mul)
    with pytest.raises(nnkit.NNKitError, match="raised ZeroDivisionError"):
        session.insert(0, [WorkbenchStep.of(lambda graph: 1 / 0)])
    session.remove(0)
    assert [step.name for step in session.offered] == [*passes.__all__, "quantize", "drop_mul"]
    assert not any(map(session.is_listed, session.offered))


def test_only_the_steps_after_a_change_run_again():
    runs = []
    session = session_of(lambda graph: runs.append(1) or graph, passes.to_nchw)
    session.remove(1)
    session.undo()
    assert runs == [1]


def test_each_stage_is_checked_against_the_one_before():
    session = session_of(partial(scaled, by=2.0), passes.to_nchw, passes.cut(outputs=["start"]))
    assert session.known_check(0) is None
    checks = [session.check(number) for number in range(3)]
    assert [check.status for check in checks] == ["different", "same", "unknown"]
    assert checks[0].culprits in (("middle",), ("end",))  # the Mul lies between them


def test_a_model_that_would_fill_the_memory_is_not_run():
    session = session_of(edits.set_input_shape("x", (1, 60_000, 80_000, 5)), passes.to_nchw)
    assert "GB of tensors" in session.check(1).verdict


def test_a_check_uses_the_given_inputs_while_they_fit():
    magnitude, renaming = edits.insert("end", "Abs"), edits.rename("x", "image")
    session = session_of(magnitude, renaming, passes.to_nchw, inputs=np.abs(X))
    assert session.check(0).status == "same"
    assert session_of(magnitude, inputs=X).check(0).status == "different"
    assert "your inputs do not fit" in session.check(2).verdict


@pytest.mark.parametrize(
    ("old", "texts", "expected"),
    [
        ((1, 1), ["2, 3", " [2,3] ", "(2, 3)", "2 3", "2x3"], (2, 3)),
        ((), ["2", "2,", "[2]"], (2,)),
        ((1,), ["", "()"], ()),
        ((), ["a/b:0, c", '"a/b:0", "c"', "[a/b:0, c]"], ("a/b:0", "c")),
        ("NOTSET", ["VALID", "'VALID' "], "VALID"),
        (0.5, ["inf"], float("inf")),
        (None, ['{"x": (1, 2)}'], {"x": (1, 2)}),
    ],
)
def test_a_field_takes_what_people_type(old, texts, expected):
    for text in texts:
        assert changed_values({"a": text}, {"a": old}, {}) == {"a": expected}


@pytest.mark.parametrize("text", ["two", "1,5", "", "print(1)", "[" * 500])
def test_a_number_field_refuses_anything_else(text):
    with pytest.raises(nnkit.NNKitError, match="alpha must be a number"):
        changed_values({"alpha": text}, {"alpha": 0.5}, {})


def test_fields_that_were_left_alone_set_nothing():
    values = {"a": (), "b": (1,), "c": "x\ny", "d": np.dtype("f4"), "e": float("nan"), "f": True}
    typed = {field["name"]: field["value"] for field in fields_of(values | {"g": object()})}
    assert typed.keys() == values.keys()
    assert changed_values(typed, values, {}) == {}


PLAIN = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()


@given(st.recursive(PLAIN, lambda x: st.lists(x) | st.tuples(x) | st.dictionaries(st.text(), x)))
def test_a_literal_gives_its_value_back(value):
    assert eval(literal(value)) == value


def test_shapes_as_people_type_them():
    for text in ("1, 8, 3", "[1,8,3]", "(1, 8, 3,)", "1x8x3", "1 x 8 x 3", "1\u00d78\u00d73"):
        assert parsed_shape(text) == (1, 8, 3)
    assert parsed_shape("'batch', ?, -1, None, ?0") == ("batch", None, None, None, "?0")
    for text in ("1, 2.5", "1, -3", "1xNx3"):
        with pytest.raises(nnkit.NNKitError, match="no size or name"):
            parsed_shape(text)
