"""Lowerings: rewrites of one node that a target has refused, and the tables that hold them."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

from nnkit.errors import UnsupportedError
from nnkit.ir import Node, Value
from nnkit.lowering import decompositions
from nnkit.lowering.patch import NodePatch
from nnkit.ops.interpreter import is_out_of_memory
from nnkit.rewrite import NoMatch, Patch, Rule

Function = Callable[..., Value | Sequence[Value] | None]
"""Takes a NodePatch, the op and its operands, and returns the new outputs.

Where it is not meant for the node, it returns None. Where it is but cannot help, it raises
UnsupportedError with the cause, which a refusal quotes. A GraphError means that it has
built an ill-typed node, which is a fault and reaches the user.
"""
Types = Literal["any", "plain", "float", "float32"]
"""The tensors that a lowering is right for. "plain" is neither quantized nor float16, which would
round after each node, and "float" is float32 or float64. The legalizer converts the others."""

_Function = TypeVar("_Function", bound=Function)


class Unmet(NoMatch):
    """A lowering is meant for the node, but lacks something. A refusal quotes its reason."""


class Lowering(Rule):
    """With `before_layout`, it is tried before the layout changes, so that its result follows."""

    patch_type = NodePatch

    def __init__(
        self, function: Function, *ops: str, on: Types = "any", before_layout: bool = False
    ) -> None:
        def rewrite(at: Patch, node: Node) -> Value | Sequence[Value] | NoMatch | None:
            assert isinstance(at, NodePatch)
            if on != "any" and not getattr(at, f"is_{on}"):
                is_final = at.is_plain  # the legalizer converts the others
                return (Unmet if is_final else NoMatch)(f"its tensors are {at.dtype}")
            try:
                return function(at, at.instance, *at.graph.inputs_of(node))
            except UnsupportedError as error:
                return Unmet(str(error))
            except (MemoryError, ValueError) as error:
                if not is_out_of_memory(error):
                    raise
                return Unmet("its constants would not fit into memory")

        rewrite.__name__ = function.__name__
        super().__init__(rewrite, ops, quantized=True)
        self.before_layout = before_layout


def lowering(*ops: str) -> Callable[[Function], Lowering]:
    """Make a function one of a target's `rules`, which decide by themselves where they apply."""
    return lambda function: Lowering(function, *ops)


class Lowerings:
    """Each op's lowerings, in the order in which they are tried."""

    def __init__(self) -> None:
        self._by_op: dict[str, list[Lowering]] = defaultdict(list)

    def __getitem__(self, op: str) -> Sequence[Lowering]:
        return self._by_op.get(op, ())

    def only_if(self, is_useful: Callable[[NodePatch], bool]) -> Lowerings:
        """The same lowerings, each of which gives up if `is_useful` is false of its patch."""

        def checked(each: Lowering) -> Lowering:
            @functools.wraps(each.rewrite)
            def function(at: NodePatch, *_: object) -> Value | Sequence[Value] | None:
                result = each.rewrite(at, at.node)
                if isinstance(result, NoMatch):
                    raise UnsupportedError(result.reason)
                return result if result and is_useful(at) else None

            return Lowering(function, *each.roots, before_layout=each.before_layout)

        table, once = Lowerings(), functools.cache(checked)
        table._by_op.update({op: list(map(once, listed)) for op, listed in self._by_op.items()})
        return table

    def register(
        self, *ops: str, on: Types = "any", before_layout: bool = False
    ) -> Callable[[_Function], _Function]:
        def add(function: _Function) -> _Function:
            entry = Lowering(function, *ops, on=on, before_layout=before_layout)
            for op in ops:
                self._by_op[op].append(entry)
            return function

        return add


_DECOMPOSITIONS = Lowerings()
decomposes = _DECOMPOSITIONS.register


@functools.cache
def all_decompositions() -> Lowerings:
    """Importing a family registers it, which loading and running a model need not wait for."""
    for family in pkgutil.iter_modules(decompositions.__path__):
        importlib.import_module(f"{decompositions.__name__}.{family.name}")
    return _DECOMPOSITIONS
