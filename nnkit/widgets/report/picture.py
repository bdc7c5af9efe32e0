"""The chart of a saved notebook, where the widget cannot run."""

from __future__ import annotations

import base64
import io

from nnkit.report import Report

# On a clear ground this grey can be read in a light theme and in a dark one.
_STYLE = dict.fromkeys(
    ("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), "#7b8494"
)


def picture_of(report: Report, by_effect: bool) -> str:
    """A PNG in base64. It has no names, as Matplotlib's font lacks many scripts."""
    from matplotlib import style
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    from nnkit.comparison.export.plotting import plot_errors

    with style.context(_STYLE):
        figure = Figure(figsize=(9, 3), layout="constrained")
        axes = figure.add_subplot()
        if by_effect:
            effects = report.details.ranking()["effect"].dropna()
            most = effects[effects < float("inf")].max()
            axes.bar(effects.index, effects.clip(upper=most), edgecolor="tab:blue", linewidth=1)
            axes.set(xlabel="layer (row of the table)", ylabel="effect on the outputs")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        else:
            plot_errors(report.details.in_fractions().assign(layer="", module=""), "", axes)
        figure.savefig(png := io.BytesIO(), format="png", dpi=80, transparent=True)
    return base64.b64encode(png.getvalue()).decode()
