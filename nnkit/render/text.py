"""Names, shapes and numbers as they are shown."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit.ir import Dim

TIMES = "\N{MULTIPLICATION SIGN}"
AT_LEAST = "\N{GREATER-THAN OR EQUAL TO}"

# Scripts such as Persian and Devanagari spell words with these.
_JOINERS = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"
_HIDDEN_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")
_NOT_IN_XML = "\ufffe\uffff"


def visible(text: str) -> str:
    """`text`, with Python's escapes for characters that draw nothing or that XML forbids."""
    if text.isprintable():
        return text
    return "".join(ascii(char)[1:-1] if _is_hidden(char) else char for char in text)


def _is_hidden(char: str) -> bool:
    hidden = unicodedata.category(char) in _HIDDEN_CATEGORIES or char in _NOT_IN_XML
    return hidden and char not in _JOINERS


def shortened(text: str, length: int) -> str:
    """`text` without its middle if it is too long. Scoped names differ mostly at the end."""
    if len(text) <= length:
        return text
    head = length // 4
    return f"{text[:head]}…{text[head + 1 - length :]}"


def shape_text(shape: Sequence[Dim]) -> str:
    dims = (f"({dim})" if len(shape) > 1 and re.search("[-+]", str(dim)) else dim for dim in shape)
    return visible(TIMES.join(map(str, dims))) if shape else "scalar"


@functools.cache
def dtype_text(dtype: np.dtype[Any]) -> str:
    """Short enough for an arrow: f32, i8, u8, bool."""
    if dtype.kind in "fiuc":
        return f"{dtype.kind}{8 * dtype.itemsize}"
    return "string" if dtype.kind == "O" else dtype.name


def number_text(number: float, unit: str = "") -> str:
    """Three digits: 0.0123, 1.2e-07, 456 k, 7.89 MB."""
    rounded = float(f"{number:.3g}")
    for prefix, size in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if size <= abs(rounded) < 1000 * size and unit in ("", "B"):
            return f"{rounded / size:g} {prefix}{unit}"
    return f"{rounded:g} {unit}".rstrip()


def own_part(name: str) -> str:
    """Without the names of the ops that TFLite fused into it, or the mark of an in-place blob."""
    return re.split("[;@]", name, maxsplit=1)[0]


@functools.lru_cache(4096)
def text_width(text: str, font_size: float) -> float:
    """A little more than the width in Helvetica or Arial. The viewer's font is not known here."""
    return font_size * sum(map(_ems, text))


@functools.lru_cache(4096)
def _ems(char: str) -> float:
    if char in "fijlrtI .,:;/\\|!'()[]-":
        return 0.34
    if char in "mwMW@%…" or unicodedata.east_asian_width(char) in "WF":
        return 1.0
    return 0.74 if char.isupper() or char == "&" or ord(char) > 0xFF else 0.58
