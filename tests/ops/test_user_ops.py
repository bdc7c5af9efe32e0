"""Ops that are defined outside the package, here without `from __future__ import annotations`."""

from dataclasses import dataclass

import numpy as np
import pytest

import nnkit
from nnkit import edits, passes
from nnkit.ir import Ints
from nnkit.ops import OPS, Op, given_attributes
from nnkit.ops.axis_roles import axis_roles, channel_places
from nnkit.ops.base import make_op, op
from nnkit.ops.math.elementwise import Unary
from tests.support.graphs import mixing_conv, one_op, op_counts
from tests.support.tflite_files import noise

X = noise(1, 4, 4, 4)


@pytest.fixture(autouse=True)
def _forget_user_ops():
    before = dict(OPS)
    yield
    OPS.clear()
    OPS.update(before)


def define_hypot(**facts):
    class Hypot(Op):
        def infer(self, a, b):
            return a.type.with_shape(np.broadcast_shapes(a.shape, b.shape))

        def run(self, a, b):
            return np.hypot(a, b)

    return op(type("Hypot", (Hypot,), facts))


def between_convs(name, *operands):
    b = nnkit.Builder()
    x = mixing_conv(b, b.input("x", X.shape))
    return b.build(mixing_conv(b, b.op(name, x, *operands), seed=1, name="y"))


@pytest.mark.parametrize("shape", [(), (4,), (4, 1), (1, 4, 1, 4)])
@pytest.mark.parametrize(("facts", "transposes"), [({"elementwise": True}, 2), ({}, 4)])
def test_an_op_follows_a_layout_only_if_it_says_that_it_is_elementwise(facts, transposes, shape):
    define_hypot(**facts)
    model = between_convs("Hypot", noise(*shape))
    changed = model.apply(passes.to_nchw)
    assert op_counts(changed)["Transpose"] == transposes
    np.testing.assert_allclose(changed.run(X)["y"], model.run(X)["y"], 1e-5, 1e-6)
    assert nnkit.compare(model, changed).result == "equal"


def test_the_broadcasts_of_an_elementwise_op_are_expanded():
    define_hypot(elementwise=True)
    expanded = one_op("Hypot", X, noise(4)).apply(passes.expand_broadcasts).graph
    assert [value.shape for value in expanded.inputs_of(expanded.producer("y"))] == [X.shape] * 2


def test_a_wrong_constant_of_an_op_that_states_nothing_is_found():
    define_hypot()
    report = nnkit.compare(*(between_convs("Hypot", c) for c in (1.0, 1.01)))
    assert (report.result, len(report.culprits)) == ("different", 1)
    assert "hypot" in report.culprits[0].lower()


def test_an_op_that_states_nothing_may_be_an_activation():
    @op
    class Ramp(Op):
        def infer(self, x):
            return x.type

        def run(self, x):
            return np.maximum(x, 0)

    assert nnkit.compare(between_convs("Ramp"), between_convs("Relu")).result == "equal"


def test_an_op_that_states_nothing_is_not_trusted_with_other_sizes():
    @op
    class Head(Op):
        control_ports = {1: "i"}

        def infer(self, x, count):
            return x.type.with_shape((*x.shape[:-1], int(count.known)))

    with pytest.raises(nnkit.NNKitError, match="made for the old sizes"):
        one_op("Head", X, 2).apply(edits.set_input_shape("x", (1, 4, 4, 8)))


def test_attributes_are_coerced_by_their_types():
    @op
    class Typed(Op):
        count: int
        factor: float = 1.0
        flag: bool = False
        axes: Ints = ()
        sizes: tuple[int, ...] = ()
        to: np.dtype = np.dtype("f")

    made = make_op("Typed", {"count": 2, "factor": 2, "axes": [1], "sizes": [2], "to": "int8"})
    assert (repr(made.factor), made.axes, made.sizes) == ("2.0", (1,), (2,))
    assert isinstance(made.to, np.dtype)
    for attrs, complaint in (({"count": 1.5}, "an integer"), ({"count": 1, "flag": 2}, "or false")):
        with pytest.raises(nnkit.NNKitError, match=complaint):
            make_op("Typed", attrs)


def test_an_op_without_attributes_of_its_own_is_a_dataclass_too():
    @op
    class Checked(Unary):
        def __post_init__(self):
            raise ValueError("checked")

    with pytest.raises(ValueError, match="checked"):
        make_op("Checked", {})


def test_an_op_inherits_the_attributes_of_a_plain_base_class():
    class Family(Unary):
        factor: float = 1.0

    op(type("Member", (Family,), {}))
    assert make_op("Member", {"factor": 3}).factor == 3


def test_an_op_may_be_a_dataclass_already():
    @op
    @dataclass(frozen=True, kw_only=True)
    class Scaled(Unary):
        factor: float

    assert make_op("Scaled", {"factor": 3}).factor == 3


def test_a_fact_with_an_annotation_is_refused():
    with pytest.raises(nnkit.NNKitError, match="state that fact with no annotation"):

        @op
        class Annotated(Op):
            elementwise: bool = True


def test_a_built_in_op_cannot_be_replaced():
    relu = OPS["Relu"]
    with pytest.raises(nnkit.NNKitError, match="nnkit has an op named Relu"):
        op(type("Relu", (Unary,), {}))
    assert OPS["Relu"] is relu


def test_an_op_can_be_defined_again_with_other_ports_and_attributes():
    define_hypot()
    one_op("Hypot", X, X).summary()

    @op
    class Hypot(Unary):
        side: float

        def run(self, x):
            return np.hypot(x, np.float32(self.side))

    model = one_op("Hypot", X, side=2)
    np.testing.assert_array_equal(model.run(X)["y"], np.hypot(X, 2))


@pytest.mark.parametrize(("facts", "is_known"), [({"elementwise": True}, True), ({}, False)])
def test_channels_are_not_traced_through_an_op_that_states_nothing(facts, is_known):
    define_hypot(**facts)
    b = nnkit.Builder()
    graph = b.build(b.op("Hypot", mixing_conv(b, b.input("x", X.shape)), 1.0, name="y")).graph
    assert ("y" in channel_places(graph, axis_roles(graph))) == is_known


def test_an_array_attribute_counts_as_given():
    @op
    class Offset(Unary):
        amounts: np.ndarray
        gain: float = 1.0

    amounts = np.array([1.0, 2.0])
    given = given_attributes(Offset(amounts=amounts))
    assert list(given) == ["amounts"] and given["amounts"] is amounts
