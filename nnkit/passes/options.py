"""Reading the options of a pass from typed text, which is parsed and never run."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from nnkit.errors import InputError
from nnkit.rewrite import Rule

_TOKEN = re.compile(r"""(?<!\w)(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|.""", re.DOTALL)
_OPTION = re.compile(r"([A-Za-z_]\w*)\s*=(.+)", re.DOTALL)
_NAMES = re.compile(r"(Sequence|list|tuple)\[str\b")
_INTEGERS = re.compile(r"-?\d+([\sx\N{MULTIPLICATION SIGN},]+-?\d+)*")
_FLAGS = {"true": True, "false": False}


def parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Those that take a keyword, after the first, which is for a graph, a model or inputs."""
    if isinstance(function, Rule):
        return {}
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return {p.name: p for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}


def option_texts(name: str, text: str, known: Collection[str] | None) -> dict[str, str]:
    """From text such as `inputs=a,outputs=b,c`, where `c` continues the list before it."""
    texts, key = dict[str, str](), None
    for item in items_of(text):
        if match := _OPTION.fullmatch(item):
            key = match[1]
            if known is not None and key not in known:
                listed = ", ".join(known) or "none"
                raise InputError(f"{name} has no option {key!r}; it has {listed}")
            if key in texts:
                raise InputError(f"{key} is given twice; write a list as {key}=first,second")
            texts[key] = match[2].strip()
        elif key is None or item.endswith("="):
            raise InputError(f"write an option as {name}:OPTION=VALUE, not {item!r}")
        else:
            texts[key] += f",{item}"
    return texts


def parsed_options(name: str, function: Callable[..., Any], text: str) -> dict[str, Any]:
    parameters = parameters_of(function)
    texts = option_texts(name, text, parameters)
    if missing := [x for x, p in parameters.items() if p.default is p.empty and x not in texts]:
        raise InputError(f"{name} needs the option {missing[0]!r}")
    given = ((parameters[key], text) for key, text in texts.items())
    return {p.name: parsed_value(p.name, text, p.default, p.annotation) for p, text in given}


def parsed_value(name: str, text: str, like: object, annotation: object = None) -> object:
    """The value of an option, whose kind is that of its annotation, or else that of `like`."""
    kind = annotation.__name__ if type(annotation) is type else str(annotation)
    if isinstance(like, str | np.dtype) or re.match(r"str\b", kind):
        return _unquoted(text)
    takes_flag = isinstance(like, bool) or "bool" in kind or (like is None and "str" not in kind)
    if text.lower() in _FLAGS and takes_flag:
        return _FLAGS[text.lower()]
    if _NAMES.search(kind):  # a tensor's name may look like a number
        is_enclosed = text[:1] + text[-1:] in ("[]", "()") and len(list(items_of(text))) == 1
        return tuple(map(_unquoted, items_of(text[1:-1] if is_enclosed else text)))
    if isinstance(like, bool) or kind == "bool":
        raise InputError(f"{name} must be true or false, not {text!r}")
    if isinstance(value := parsed_literal(text), tuple | list) and isinstance(like, tuple | list):
        return tuple(value)
    if isinstance(like, tuple | list):
        text = text.strip("()[] ")
        words = re.findall(r"-?\d+", text) if _INTEGERS.fullmatch(text) else items_of(text)
        return tuple(map(parsed_literal, words))
    if kind == "int" and type(value) is not int:
        raise InputError(f"{name} must be a whole number, not {text!r}")
    is_number = isinstance(like, int | float) or re.match(r"(int|float)( \| None)?$", kind)
    if is_number and not (isinstance(value, int | float) or text == "None"):
        raise InputError(f"{name} must be a number, not {text!r}")
    return value


def items_of(text: str) -> Iterator[str]:
    """Split at the commas outside quotes and brackets."""
    depth, items = 0, [""]
    for token in _TOKEN.findall(text):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token == "," and depth <= 0:
            items.append("")
        else:
            items[-1] += token
    return filter(None, map(str.strip, items))


def parsed_literal(text: str) -> object:
    """A Python literal, a float such as inf, None for no text, or else the text itself."""
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text or "None")
    with suppress(ValueError):
        return float(text)
    return text


def _unquoted(text: str) -> str:
    return value if isinstance(value := parsed_literal(text), str) else text
