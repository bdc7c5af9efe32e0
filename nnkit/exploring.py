"""The public `explore`, which loads the widgets only when it is called."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from nnkit.data.feeds import Inputs
from nnkit.model import Model
from nnkit.passes.base import Transform

if TYPE_CHECKING:
    from nnkit.widgets.workbench.widget import Workbench


def explore(
    model: Model,
    passes: Iterable[Transform] = (),
    *,
    inputs: Inputs | None = None,
    verify: bool = True,
) -> Workbench:
    """The workbench, for a notebook: passes, edits by hand, before and after, and export.

    `passes` start its list, and may be your own. With `verify`, each stage is compared with the
    one before it, on `inputs` or on seeded noise. The result's `model` is the current model.
    """
    from nnkit.widgets.workbench.widget import Workbench

    return Workbench(model, passes, inputs, verify)
