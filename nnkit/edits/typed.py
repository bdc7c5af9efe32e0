"""Edits from typed text, for the command line and the workbench. The text is never run."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from inspect import Parameter
from typing import Any

from nnkit.edits.base import EDITS, EditPass
from nnkit.errors import InputError
from nnkit.passes.base import Pass
from nnkit.passes.options import items_of, option_texts, parsed_literal, parsed_value


def parameters_of_edit(name: str) -> Mapping[str, Parameter]:
    return inspect.signature(EDITS[name]).parameters


def arguments_of_edit(edit: EditPass) -> dict[str, Any]:
    """By parameter. `operands` has all further operands, and `attrs` all attributes."""
    return dict(inspect.signature(EDITS[edit.maker]).bind(*edit.args, **edit.kwargs).arguments)


def edit_from_options(name: str, text: str) -> Pass:
    """From text such as `after=y,op=TopK,operands=5,axis=1`."""
    parameters = parameters_of_edit(name)
    texts = option_texts(name, text, None if "attrs" in parameters else parameters)
    attrs = {key: texts.pop(key) for key in list(texts) if key not in parameters}
    given = {"attrs": {key: _literals(text) for key, text in attrs.items()}} if attrs else {}
    return edit_from_fields(name, texts, given)


def edit_from_fields(name: str, typed: Mapping[str, bool | str], given: Mapping[str, Any]) -> Pass:
    """`typed` overrides the arguments that are `given`. An empty text stands for the default."""
    parameters, arguments = parameters_of_edit(name), dict(given)
    for key, text in typed.items():
        if isinstance(text, bool):
            arguments[key] = text
        elif text.strip():
            arguments[key] = _parsed(parameters[key], text.strip())
        else:
            arguments.pop(key, None)
    args, kwargs = [], dict(arguments.get("attrs", {}))
    for key, parameter in parameters.items():
        if parameter.kind is Parameter.VAR_POSITIONAL:
            args += arguments.get(key, ())
        elif parameter.default is not Parameter.empty:
            kwargs |= {key: arguments[key]} if key in arguments else {}
        elif parameter.kind is not Parameter.VAR_KEYWORD:
            if key not in arguments:
                raise InputError(f"{name} needs the option {key!r}")
            args.append(arguments[key])
    return EDITS[name](*args, **kwargs)


def _parsed(parameter: Parameter, text: str) -> object:
    name, annotation = parameter.name, str(parameter.annotation)
    if parameter.kind is Parameter.VAR_POSITIONAL:
        return tuple(map(parsed_literal, items_of(text)))
    if parameter.kind is Parameter.VAR_KEYWORD:
        return {key: _literals(each) for key, each in option_texts(name, text, None).items()}
    if text[0] == "{" and "Mapping" in annotation:
        return parsed_literal(text)
    if text[0] == "[" and "Sequence[str]" in annotation:
        return parsed_value(name, text, None, "Sequence[str]")
    if (
        annotation.startswith(("str", "bool", "int | None", "float"))
        or "Sequence[str]" in annotation
    ):
        return parsed_value(name, text, None, annotation)
    return _literals(text)


def _literals(text: str) -> object:
    """One value, or several between commas, of which some may be bare words."""
    values = [
        {"true": True, "false": False}.get(item.lower(), parsed_literal(item))
        for item in items_of(text)
    ]
    return values[0] if len(values) == 1 else tuple(values)
