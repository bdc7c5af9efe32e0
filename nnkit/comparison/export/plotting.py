"""A comparison's errors from the first layer to the last."""

from __future__ import annotations

import io

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nnkit.render.short_names import short_names
from nnkit.render.text import visible

_MAX_LABELS = 6
_LABEL_LENGTH = 28


class _Figure(Figure):
    """Shows in a notebook without pyplot, whose figures live on until they are closed."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def plot_errors(table: pd.DataFrame, title: str, axes: Axes | None) -> Figure:
    """`table` has its errors as fractions of each tensor's largest magnitude."""
    axes = axes or _Figure(figsize=(9, 3.8), layout="constrained").add_subplot()
    columns = ["accumulated", "isolated", "tolerance"]
    errors = table[columns].to_numpy()
    shown = errors[np.isfinite(errors) & (errors > 0)]
    floor, ceiling = (shown.min() / 10, shown.max() * 10) if shown.size else (1e-9, 1)
    drawn = table[columns].clip(floor, ceiling).dropna(subset="isolated")
    axes.plot(drawn["tolerance"], drawstyle="steps-mid", color="0.55", ls=":", label="tolerance")
    axes.plot(drawn["accumulated"], color="tab:orange", label="accumulated")
    axes.plot(drawn["isolated"], ".", color="tab:blue", label="isolated")
    culprits = drawn["isolated"].reindex(table.index[table["status"] == "culprit"]).fillna(ceiling)
    if len(culprits):
        axes.plot(culprits, "o", color="tab:red", fillstyle="none", ms=10, label="culprit")
    names = {row: str(table["module"][row] or table["layer"][row]) for row in table.index}
    labels = short_names(names.values(), _LABEL_LENGTH)
    labelled = zip(culprits.index[:_MAX_LABELS], culprits, strict=False)
    for turn, (row, height) in enumerate(labelled):
        axes.annotate(
            labels[names[row]],
            (row, height),
            xytext=(0, -16 if turn % 2 else 9),
            textcoords="offset points",
            ha="left" if row < len(table) / 2 else "right",
            fontsize="small",
            color="tab:red",
            parse_math=False,
        )
    axes.set(xlabel="layer (row of the table)", ylabel="error / largest value", yscale="log")
    axes.set_ylim(floor / 2, ceiling * 2)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_title(visible(title), fontsize="medium", parse_math=False, wrap=True)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    figure = axes.get_figure(root=True)
    assert figure
    return figure
