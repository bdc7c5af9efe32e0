"""Options and attributes as the text of form fields, and back. Typed text is never run."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnkit.errors import InputError
from nnkit.ir import Dim
from nnkit.passes.options import parsed_value
from nnkit.render.text import TIMES, visible


def literal(value: object) -> str | None:
    """Python source that gives `value` without any import, or None if there is none."""
    if isinstance(value, np.dtype):
        value = value.name
    elif isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if type(value) is str:
        text = repr(value)
        return text if '"' in value or "'" in value else f'"{text[1:-1]}"'
    if value is None or type(value) in (bool, int, float):
        return repr(value)
    if isinstance(value, Mapping):
        pairs = [(literal(key), literal(item)) for key, item in value.items()]
        is_plain = all(key and item for key, item in pairs)
        return f"{{{', '.join(f'{key}: {item}' for key, item in pairs)}}}" if is_plain else None
    if isinstance(value, tuple | list) and all(items := [literal(item) or "" for item in value]):
        text = ", ".join(items)
        return f"[{text}]" if isinstance(value, list) else f"({text}{',' * (len(value) == 1)})"
    return None


def fields_of(values: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A flag or a text for each value that can be typed."""
    shown = {name: _shown(value) for name, value in values.items()}
    return [{"name": name, "value": value} for name, value in shown.items() if value is not None]


def _shown(value: object) -> bool | str | None:
    if isinstance(value, bool):
        return value
    if isinstance(value, str | np.dtype):
        return visible(str(value))
    if isinstance(value, float):
        return str(value)
    text = literal(value)
    return text[1:-1].rstrip(",") if text and isinstance(value, tuple | list) else text


def changed_values(
    typed: Mapping[str, bool | str], olds: Mapping[str, Any], annotations: Mapping[str, Any]
) -> dict[str, Any]:
    """The value of each field that no longer shows its old one."""
    return {
        name: text
        if isinstance(text, bool)
        else parsed_value(name, text.strip(), olds[name], annotations.get(name))
        for name, text in typed.items()
        if text != _shown(olds[name])
    }


def parsed_shape(text: str) -> tuple[Dim | None, ...]:
    """From `1, 224, 224, 3`, `[batch, 8]` or `1x8`. `?`, None and -1 stand for any size."""
    times = "" if "," in text else r"|[xX](?=\d)"
    words = re.split(rf"[\s,{TIMES}]+{times}", text.strip("()[], \t"))
    dims: list[Dim | None] = []
    for word in (word.strip("'\"") for word in words if word not in ("", "x")):
        if word in ("?", "None", "-1"):
            dims.append(None)
        elif re.fullmatch(r"[0-9]{1,18}", word):
            dims.append(int(word))
        elif re.fullmatch(r"([^\W\d]|\?)[\w.:]*", word):
            dims.append(word)
        else:
            raise InputError(f"{word!r} is no size or name; write a shape as 1, 224, 224, 3")
    return tuple(dims)
