"""The class that a user's backend extends, and the further members that nnkit's own have."""

from __future__ import annotations

import timeit
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from nnkit.errors import InputError
from nnkit.ir import Array
from nnkit.ops import Visitor

if TYPE_CHECKING:
    import pandas as pd

    from nnkit.model import Model

_TIMED_BATCHES, _BATCH_SECONDS, _MOST_SECONDS = 15, 0.01, 1.0


class Backend:
    """A way to run a model, such as your own board or runtime. Subclass it and write `run`.

    nnkit calls the class with the model and any options, and `self.model` is then that model.

    >>> class Board(nnkit.Backend):
    ...     def run(self, inputs):
    ...         return np.maximum(inputs["x"], 0)
    >>> b = nnkit.Builder()
    >>> nnkit.compare(b.build(b.op("Relu", b.input("x", (1, 8)))), Board).result
    'equal'
    """

    description = ""
    """What reports call it. The default is the name of the class."""
    suffix: str | None = None
    """The format that it reads, ".onnx" or ".tflite", in which a reproducer is then written."""
    stores_float16 = False
    """Whether it keeps float32 tensors as float16. It then gets the tolerances of float16."""
    may_quantize = False
    """Whether it may quantize the float inputs of layers whose weights are quantized."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Mapping[str, Array], /) -> Any:
        """Return the outputs for a dict of inputs: by name, in a list, or as the only array.

        A dict may also hold inner tensors, by which a comparison finds the layers that differ.
        """
        raise NotImplementedError("a subclass of nnkit.Backend must define run")

    def reset(self) -> None:
        """Give the model's variables their initial values. Only a model with state needs it."""


class Caveat(NamedTuple):
    """A setting without which a runtime gives other outputs."""

    text: str
    outputs: Mapping[str, Array]
    """What the runtime gives without the setting."""


class GraphBackend(Backend):
    """A backend as nnkit drives it: compiled for a graph, with state among inputs and outputs."""

    is_reference = False
    """Whether it is the NumPy reference, whose results need not be computed a second time."""
    can_inject = False
    """Whether it continues a run with the arrays that a visitor returns."""
    can_override_constants = False
    """Whether `feeds` may give a constant other elements."""
    may_hide_layers = False
    """Whether it may show only its outputs, which must then decide the result alone."""
    may_skip_rounding = False
    """Whether it computes quantized layers in floats, and may hand one an unrounded input."""
    sums_in_float16 = False
    """Whether it rounds the partial sums of a layer to float16 too."""
    is_unchanged_by_visits = False
    """Whether a run that shows its tensors is the same as one that does not."""

    def run(
        self, feeds: Mapping[str, Array], keep: Collection[str] = (), visit: Visitor | None = None
    ) -> dict[str, Array]:
        """The graph's outputs and the values in `keep`, for inputs that have been checked.

        `visit` sees each value that the backend's own kernels store, and no other: keeping a
        value may undo a fusion, and so hide the fault that is being looked for.
        """
        raise NotImplementedError

    def host_layers(self) -> Collection[str]:
        """The source layers that the last run left, wholly or in part, to the NumPy reference."""
        return ()

    def caveat(self, feeds: Mapping[str, Array]) -> Caveat | None:
        """What a user must set in the runtime to get the outputs that `run` gives, if anything."""
        return None

    def close(self) -> None:
        """End any processes of its own now, and not when it is collected."""

    def seconds(self, feeds: Mapping[str, Array]) -> float:
        """The time of a run. Other programs can only add to it, so the fastest batch counts."""
        self.run(feeds)
        first = self._time(feeds, 1)
        runs = max(int(_BATCH_SECONDS / max(first, 1e-6)), 1)
        batches = min(int(_MOST_SECONDS / max(first, 1e-6)), _TIMED_BATCHES)
        return min([first, *(self._time(feeds, runs) / runs for _ in range(batches))])

    def _time(self, feeds: Mapping[str, Array], runs: int) -> float:
        """Of `runs` further runs on the inputs of the last."""
        return timeit.timeit(lambda: self.run(feeds), number=runs)

    def profile(self, feeds: Mapping[str, Array], runs: int) -> pd.DataFrame:
        """A row for each layer, with its median time over `runs`."""
        raise InputError("only OpenCL has a profile: use model.compile('opencl').profile()")
