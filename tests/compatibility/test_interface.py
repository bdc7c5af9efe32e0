"""What is public stays. A line may be added to interface.txt, and none may leave it."""

import inspect
import subprocess
import sys
from pathlib import Path

import click
import pytest

import nnkit
from nnkit.cli import main

PINNED = Path(__file__).with_name("interface.txt")


def public_objects():
    for module in nnkit, nnkit.passes, nnkit.edits, nnkit.samples:
        for name in module.__all__:
            yield f"{module.__name__}.{name}", (member := getattr(module, name))
            if inspect.isclass(member):
                for key, attribute in vars(member).items():
                    if not key.startswith("_"):
                        yield f"nnkit.{name}.{key}", attribute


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
    assert [name for name, member in documented if not member.__doc__] == []


@pytest.mark.parametrize("name", ["Builder", "Model", "Report", "compare"])
def test_a_name_can_be_the_first_in_use(name):
    """Their modules may import each other, so only a new process shows a cycle."""
    script = f"import sys, nnkit; print('numpy' in sys.modules, nnkit.{name}.__name__)"
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [
        b"False",
        name.encode(),
    ]
