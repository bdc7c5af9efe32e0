"""Direct edits. Each returns a pass, for `Model.apply` or a pipeline, which gives a new model.

A layer or a tensor is named as `model.summary()` and `model.nx` name it, or by its ONNX node or its
module. An edit may change types, which are then inferred again; if a later layer no longer fits,
the edit is refused.
"""

from nnkit.edits.base import EditPass as EditPass
from nnkit.edits.batch import set_batch
from nnkit.edits.chaining import chain
from nnkit.edits.dtypes import set_dtype
from nnkit.edits.interface import add_input, append, freeze_input
from nnkit.edits.layers import (
    add_output,
    bypass,
    insert,
    rename,
    replace,
    replace_weight,
    set_attributes,
    set_input_shape,
)
from nnkit.edits.metadata import set_metadata
from nnkit.edits.preprocessing import add_preprocessing
from nnkit.edits.subgraphs import inside

__all__ = [
    "add_input",
    "add_output",
    "add_preprocessing",
    "append",
    "bypass",
    "chain",
    "freeze_input",
    "insert",
    "inside",
    "rename",
    "replace",
    "replace_weight",
    "set_attributes",
    "set_batch",
    "set_dtype",
    "set_input_shape",
    "set_metadata",
]
