"""What is public stays. A line may be added to interface.txt, and none may leave it."""

import doctest
import inspect
import re
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pytest

import nnkit
from nnkit.cli import main

PINNED = Path(__file__).with_name("interface.txt")


# These classes are also used inside nnkit. Their other members are not public.
PUBLIC_MEMBERS = {
    "Graph": "name inputs outputs nodes values value producer consumers inputs_of outputs_of copy",
    "Node": "op inputs outputs attrs",
    "Value": "name type data shape rank dtype quant",
    "TensorType": "dtype shape quant size",
    "Patch": "__init__ graph operands producer op ops fuse constant replace commit",
    "Pass": "name options",
}

# Likewise for the base classes of docs/extending.md.
OVERRIDABLE = {
    "Op": "infer run decompose kinds control_ports elementwise moves_data quantizable weight_ports "
    "channel_axis macs",
    "Target": "why_not channels_last rules",
}


def members_of(cls):
    if members := (PUBLIC_MEMBERS | OVERRIDABLE | {"Pattern": "named where"}).get(cls.__name__):
        return members.split()
    return [key for key in vars(cls) if not key.startswith("_")]


def public_objects():
    for module in nnkit, nnkit.passes, nnkit.edits, nnkit.patterns, nnkit.samples:
        for name in module.__all__:
            yield f"{module.__name__}.{name}", (member := getattr(module, name))
            for key in members_of(member) if inspect.isclass(member) else ():
                yield f"nnkit.{name}.{key}", inspect.getattr_static(member, key, None)


def interface():
    for name, member in public_objects():
        yield name
        if inspect.isfunction(function := inspect.unwrap(member)):
            for place, x in enumerate(inspect.signature(function).parameters.values()):
                is_positional = x.kind <= x.POSITIONAL_OR_KEYWORD
                yield f"{name}({x.name})" + f" at {place}" * is_positional
    yield from (f"nnkit.limits.{name}" for name in vars(nnkit.limits))
    for name, command in {
        "nnkit": main,
        **{f"nnkit {k}": v for k, v in main.commands.items()},
    }.items():
        yield name
        for option in command.params:
            if isinstance(option, click.Option):
                yield from (f"{name} {flag}" for flag in option.opts)


def test_the_interface_is_the_pinned_one():
    assert set(interface()) == set(PINNED.read_text().splitlines())


def test_every_public_name_has_a_docstring():
    documented = (x for x in public_objects() if callable(x[1]) or isinstance(x[1], property))
    assert [name for name, member in documented if not inspect.getdoc(member)] == []


@pytest.mark.parametrize("name", PUBLIC_MEMBERS)
def test_the_public_members_exist_and_are_in_the_manual(name):
    b = nnkit.Builder()
    graph = b.build(y := b.op("Relu", b.input("x", (4,)))).graph
    patch = nnkit.Patch(graph.copy(), graph.nodes[0], "example")
    examples = graph, graph.nodes[0], y, y.type, patch, nnkit.passes.simplify
    [example] = (each for each in examples if type(each) is getattr(nnkit, name))
    manual = (PINNED.parents[2] / "docs/interface.md").read_text("utf-8")
    [row] = (line for line in manual.splitlines() if line.startswith(f"| `nnkit.{name}` |"))
    members = set(PUBLIC_MEMBERS[name].split()) - {"__init__"}
    assert members == set(re.findall(r"`(\w+)[`(]", row.split("|")[-2]))
    assert all(hasattr(example, member) for member in members)


@pytest.mark.parametrize("name", OVERRIDABLE)
def test_the_members_to_override_exist_and_are_in_the_manual(name):
    manual = (PINNED.parents[2] / "docs/extending.md").read_text("utf-8")
    for member in OVERRIDABLE[name].split():
        assert hasattr(getattr(nnkit, name), member)
        assert re.search(rf"`{member}[`(]", manual), member


@pytest.mark.parametrize(
    "name", ["Backend", "Builder", "Graph", "Pass", "Patch", "TensorType", "evaluate"]
)
def test_the_example_in_a_docstring_runs(name):
    names = {"nnkit": nnkit, "np": np, "Builder": nnkit.Builder}
    example = doctest.DocTestParser().get_doctest(getattr(nnkit, name).__doc__, names, name, "", 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed


@pytest.mark.parametrize(
    "name", ["Backend", "Builder", "Model", "Pass", "Patch", "Report", "compare"]
)
def test_a_name_can_be_the_first_in_use(name):
    """Their modules may import each other, so only a new process shows a cycle."""
    script = f"import sys, nnkit; print('numpy' in sys.modules, nnkit.{name}.__name__)"
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [
        b"False",
        name.encode(),
    ]
