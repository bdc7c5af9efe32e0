"""What `color=` accepts, turned into overlays."""

from __future__ import annotations

import difflib
import numbers
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nnkit.errors import InputError
from nnkit.ir import layers_of
from nnkit.ops.costs import Cost
from nnkit.render.atlas import Atlas
from nnkit.render.overlay import Overlay, category_overlay, grade_overlay, numeric_overlay
from nnkit.render.text import visible
from nnkit.report import Report

if TYPE_CHECKING:
    import pandas as pd

Colouring: TypeAlias = "str | pd.Series[Any] | pd.DataFrame | Mapping[str, Any] | Report | None"

_COSTS: dict[str, Callable[[Cost], int | None]] = {
    "macs": lambda cost: cost.macs,
    "parameters": lambda cost: cost.parameters,
    "memory": lambda c: None if c.output_bytes is None else c.weight_bytes + c.output_bytes,
    "weight_bytes": lambda cost: cost.weight_bytes,
    "output_bytes": lambda cost: cost.output_bytes,
}
# The columns of nnkit's own tables that add up over a block, each with its unit.
_ADDITIVE = {
    **dict.fromkeys(("macs", "parameters", "launches"), ""),
    **dict.fromkeys(("memory", "weight_bytes", "output_bytes", "bytes"), "B"),
    **dict.fromkeys(("time", "ms"), "ms"),
}
LABELS = {
    "macs": "MACs",
    "weight_bytes": "weight bytes",
    "output_bytes": "output bytes",
    "time": "time on NumPy",
    "time:opencl": "time on OpenCL",
    "ms": "time",
    "isolated": "isolated error",
    "accumulated": "accumulated error",
}


def cost_overlays(atlas: Atlas) -> dict[str, Overlay]:
    costs = [(n, box.cost) for n, box in enumerate(atlas.boxes) if box.layer and box.cost]
    return {
        column: column_overlay(
            atlas, column, [(n, np.nan if (x := read(cost)) is None else x) for n, cost in costs]
        )
        for column, read in _COSTS.items()
    }


def column_overlay(atlas: Atlas, column: str, values: Iterable[tuple[int, float]]) -> Overlay:
    return numeric_overlay(
        atlas.children,
        values,
        LABELS.get(column, column),
        is_additive=column in _ADDITIVE,
        unit=_ADDITIVE.get(column, ""),
    )


def profile_overlay(atlas: Atlas, profile: pd.DataFrame) -> Overlay:
    """`profile` is that of a Runner on OpenCL."""
    overlay = overlays_of(atlas, profile[["layer", "ms"]])["ms"]
    return overlay._replace(label=LABELS["time:opencl"])


def target_overlay(atlas: Atlas, target: str, refusals: pd.DataFrame) -> Overlay:
    """`refusals` are those of `Model.check`."""
    grades = {n: 0 for n, box in enumerate(atlas.boxes) if box.layer}
    by_source = {
        source.name: n
        for n, box in reversed(list(enumerate(atlas.boxes)))
        for layer in filter(None, (box.layer, *box.unpacking))
        for node in layer.nodes
        for source in node.sources
    }
    reasons: dict[int, list[str]] = {}
    unplaced = set()
    for name, reason, can_lower in refusals[["layer", "reason", "can_lower"]].to_numpy():
        if (number := atlas.number_of(name)) not in grades:
            number = by_source.get(name)
        if number is None:
            unplaced.add(name)
        else:
            grades[number] = max(grades[number], 1 if can_lower else 2)
            reasons.setdefault(number, []).append(visible(reason))
    overlay = grade_overlay(atlas.children, grades, ["taken", "needs a rewrite", "refused"], target)
    note = f"{len(unplaced)} more are listed by check" if unplaced else ""
    return overlay._replace(remarks=reasons, note="; ".join(filter(None, (overlay.note, note))))


def overlays_of(atlas: Atlas, source: object) -> dict[str, Overlay]:
    """One for each column of a user's data, by the column's name. The first is to be shown."""
    import pandas as pd  # slow to load, and a plain view needs none

    if isinstance(source, Report):
        source = source.table[["layer", "isolated", "accumulated", "status"]]
    elif isinstance(source, Mapping):
        source = pd.Series(dict(source), dtype=object)
    if isinstance(source, pd.Series):
        source = source.to_frame("value" if source.name is None else str(source.name))
    if not isinstance(source, pd.DataFrame):
        raise InputError(
            "color takes a column's name, a Series or dict by layer name, a DataFrame or a report, "
            f"not a {type(source).__name__}"
        )
    table = source.set_index("layer") if "layer" in source.columns else source
    boxes, note = _boxes(atlas, list(table.index))
    overlays = {}
    for name, column in table.items():
        cells = zip(boxes, column, column.notna(), strict=True)
        values = [(n, value) for n, value, is_given in cells if is_given and n is not None]
        gaps = zip(boxes, column.isna(), strict=True)
        unknown = [(n, np.nan) for n, is_missing in gaps if is_missing and n is not None]
        if all(_is_number(value) for _, value in values):
            known = [(n, float(value)) for n, value in values]
            overlay = column_overlay(atlas, str(name), known + unknown)
        elif len(table.columns) == 1 or name == "status":
            overlay = category_overlay(atlas.children, {n: str(v) for n, v in values}, str(name))
        else:
            continue
        key = "given family" if name == "family" else str(name)  # that name means no overlay
        overlays[key] = overlay._replace(note="; ".join(filter(None, (overlay.note, note))))
    if not overlays:
        raise InputError("the table has no column of numbers to colour by")
    return overlays


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool | np.bool_)


def _boxes(atlas: Atlas, index: list[Hashable]) -> tuple[list[int | None], str]:
    """The box of each row, and what the legend should say of how they were found."""
    graph = atlas.scenes[0].graph
    if index and all(isinstance(key, numbers.Integral) for key in index):
        names = dict(enumerate(layer.name for layer in layers_of(graph)))
        if len(index) != len(names) or set(index) != set(names):
            raise InputError(
                f"the values are numbered, but not as the {len(names)} rows of {graph.name}'s "
                "summary() are; index them by layer name, as with table.set_index('layer')"
            )
        return [atlas.number_of(names[key]) for key in index], "by row of summary()"  # type: ignore[index]
    boxes = [atlas.number_of(str(key)) for key in index]
    if (unknown := boxes.count(None)) == len(boxes):
        example = f", such as {index[0]!r}," if index else ""
        raise InputError(
            f"none of the names to colour{example} is a layer of {graph.name}; "
            "its summary() lists them"
        )
    return boxes, f"{unknown} of the names given are not in the graph" if unknown else ""


def known_column(name: str, columns: Iterable[str]) -> str:
    """`name` as `columns` spells it."""
    listed = list(columns)
    for column in sorted(listed, key=lambda column: column != name):
        if column.lower() == name.lower():
            return column
    close = difflib.get_close_matches(name, listed, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"choose one of {', '.join(listed)}"
    if name in ("error", "isolated", "accumulated"):
        hint = "give the report of nnkit.compare itself"
    raise InputError(f"there is no column {name!r} to colour by; {hint}")
