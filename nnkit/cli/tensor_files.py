"""One run's inputs, from the .npy, .npz and image files that a command line names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nnkit.data.array_files import read_arrays
from nnkit.data.images import read_image
from nnkit.errors import InputError
from nnkit.formats import preprocessing_for
from nnkit.ir import Array
from nnkit.model import Model


def read_inputs(
    model: Model, specs: Sequence[str], preprocess: Mapping[str, Any]
) -> dict[str, Array]:
    """Each spec is NAME=FILE, a .npz of named arrays, or a FILE for the next input in order."""
    by_name = {value.name: value for value in model.inputs}
    inputs: dict[str, Array] = {}
    for spec in specs:
        name = max((n for n in by_name if spec.startswith(f"{n}=")), key=len, default=None)
        path = Path(spec if name is None else spec[len(name) + 1 :])
        if name is None and "=" in spec and not path.exists():
            known = ", ".join(map(repr, by_name))
            raise InputError(f"{spec!r} is no file, and names none of the inputs {known}")
        loaded = read_arrays(path) if path.suffix.lower() in (".npy", ".npz") else None
        if not isinstance(loaded, dict):
            name = name or next((free for free in by_name if free not in inputs), None)
            if name is None:
                raise InputError(f"{model.name} has no input left for {path}")
            if loaded is None:
                options = preprocessing_for(model.module, preprocess)
                loaded = read_image(path, model.graph, name, options)
            loaded = {name: loaded}
        elif name is not None:
            raise InputError(f"{path} names its arrays itself: give it without '{name}='")
        for twice in inputs.keys() & loaded.keys():
            raise InputError(f"the input {twice!r} is given twice")
        inputs |= loaded
    return inputs
