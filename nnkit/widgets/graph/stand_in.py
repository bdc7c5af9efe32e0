"""The graph for where no widget can run."""

from __future__ import annotations

import base64
from collections.abc import Collection
from contextlib import suppress

from nnkit.model import Model
from nnkit.render.atlas import Atlas
from nnkit.render.dot import TooLargeError
from nnkit.render.overlay import Overlay
from nnkit.render.short_names import short_names
from nnkit.render.svg import picture_of
from nnkit.render.text import shape_text
from nnkit.widgets.common import assets
from nnkit.widgets.graph.content import atlas_of, description_of


def static_html(model: Model, overlay: Overlay | None = None) -> str:
    """A picture and a table, for where widgets cannot run."""
    atlas = atlas_of(model)
    return picture_and_table(model, atlas, atlas.open_at_first, overlay)


def picture_and_table(
    model: Model, atlas: Atlas, open_blocks: Collection[int], overlay: Overlay | None
) -> str:
    picture = ""
    for blocks in (open_blocks, ()):
        with suppress(TooLargeError):
            picture = picture_of(atlas.diagram(blocks, overlay), overlay, is_themed=True).svg
            break
    boxes = [box for n in atlas.scenes[0].numbers if (box := atlas.boxes[n]).layer]
    has_modules = any(box.module for box in boxes)
    names = short_names((box.name for box in boxes), 60)
    rows = [
        [
            names[box.name],
            *([box.module] if has_modules else []),
            box.layer.op,
            shape_text(box.layer.outputs[0].shape),
            *("not known" if count is None else f"{count:,}" for count in box.cost[:2]),
        ]
        for box in boxes[: assets.STATIC_ROWS]
        if box.layer and box.cost
    ]
    return assets.html(
        "graph/templates/model_picture.html",
        model=model,
        description=description_of(model),
        # An image, since notebook viewers strip inline SVG from output that they do not trust.
        picture=base64.b64encode(picture.encode()).decode(),
        columns=[
            "layer",
            *(["module"] if has_modules else []),
            "op",
            "output",
            "parameters",
            "MACs",
        ],
        rows=rows,
        sizes=atlas.scenes[0].sized.note,
        total=len(boxes),
    )
