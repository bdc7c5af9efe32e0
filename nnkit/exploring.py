"""The public `explore` and `explore_quantization`, which load the widgets only when called."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from nnkit.data.datasets import Dataset
from nnkit.model import Model
from nnkit.passes.base import Transform

if TYPE_CHECKING:
    from nnkit.quantizing import GivenRecipe
    from nnkit.widgets.quantization.widget import QuantizationWidget
    from nnkit.widgets.workbench.widget import Workbench


def explore(
    model: Model,
    passes: Iterable[Transform] = (),
    *,
    inputs: Dataset | None = None,
    preprocess: Mapping[str, Any] | None = None,
    verify: bool = True,
) -> Workbench:
    """The workbench, for a notebook: passes, edits by hand, before and after, and export.

    `passes` start its list, and may be your own. With `verify`, each stage is compared with the
    one before it, on the first of `inputs` or on seeded noise. Quantizing calibrates on all of
    them; they and `preprocess` are as for `compare`. The result's `model` is the current model.
    """
    from nnkit.widgets.workbench.widget import Workbench

    return Workbench(model, passes, inputs, verify, preprocess)


def explore_quantization(
    model: Model,
    inputs: Dataset,
    *,
    precision: str | None = None,
    io: bool | None = None,
    preprocess: Mapping[str, Any] | None = None,
    held_out: Dataset | None = None,
    recipe: GivenRecipe | None = None,
) -> QuantizationWidget:
    """For a notebook: what quantizing each layer costs, its ranges, and a click to keep it wider.

    The arguments are as for `quantize`, with a `precision` of "int8" or "int16". The result's
    `model` is the quantized model, and its `recipe` or `code` gives that again.
    """
    from nnkit.quantizing import recipe_for
    from nnkit.widgets.quantization.session import QuantizationSession
    from nnkit.widgets.quantization.widget import QuantizationWidget

    start = recipe_for(recipe, precision, io)
    return QuantizationWidget(QuantizationSession(model, inputs, start, preprocess, held_out))
