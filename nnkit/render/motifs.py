"""An attention with its projections, and an MLP, found by their structure alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from nnkit.render.diagram import main_node
from nnkit.render.ordering import cycle_numbers
from nnkit.render.structure import AUXILIARY, SMALLEST_AUXILIARY, Stretch, Wiring

ATTENTION, MLP = "attention", "MLP"

# No search goes further than this, so that all of them take linear time.
_MOST_LAYERS = 100
_ENDS = ("convolution", "recurrent", "pooling", "control", "opaque")


def motifs_of(wiring: Wiring) -> list[Stretch]:
    """No layer is in two of them."""
    finder = _Finder(wiring)
    for title, find in ((ATTENTION, finder.attention), (MLP, finder.mlp)):
        for n in wiring.order:
            if n not in finder.taken and (layers := find(n)):
                finder.add(title, layers)
    if not any(motif.title == ATTENTION for motif in finder.motifs):
        return finder.motifs
    motifs = _with_detours(wiring, finder.motifs)
    taken = {n for motif in motifs for n in motif.layers}
    early: set[int] = set()
    for n in wiring.order:
        inner = (p for p in wiring.producers[n] if wiring.boxes[p].layer)
        if n not in wiring.main and n not in taken and early.issuperset(inner):
            early.add(n)
    if len(early) >= SMALLEST_AUXILIARY:
        motifs.append(Stretch(sorted(early), title=AUXILIARY))
    return motifs


def _with_detours(wiring: Wiring, motifs: list[Stretch]) -> list[Stretch]:
    """Each with the layers on paths that leave it and come back, as shared shape code does."""
    firsts = {n: motif.layers[0] for motif in motifs for n in motif.layers}
    cycles = cycle_numbers(wiring, {n: firsts.get(n, n) for n in wiring.order})
    grown = {cycles[motif.layers[0]]: motif for motif in motifs}
    for n in wiring.order:
        if n not in firsts and cycles[n] in grown:
            grown[cycles[n]].layers.append(n)
    return motifs


class _Finder:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self.taken: set[int] = set()
        self.motifs: list[Stretch] = []

    def add(self, title: str, layers: set[int]) -> None:
        """With the shape code and the masks that only these layers use."""
        wiring, pending = self._wiring, list(layers)
        for n in pending:
            for p in wiring.producers[n]:
                is_free = wiring.boxes[p].layer and not (p in wiring.main or p in self.taken)
                if is_free and p not in layers and layers.issuperset(wiring.users[p]):
                    layers.add(p)
                    pending.append(p)
        self.taken |= layers
        self.motifs.append(Stretch(sorted(layers), title=title))

    def attention(self, n: int) -> set[int] | None:
        last, core = n, {n}
        if self._op(n) == "Softmax":
            weighting = self._chain(n)
            scores = self._back_to(self._inputs(n), self._multiplies)
            if not (scores and weighting and self._multiplies(weighting[-1])):
                return None
            last, core = weighting[-1], {n, *scores, *weighting}
        elif self._op(n) != "Attention":
            return None
        layers = set(core)
        for operand in {p for member in core for p in self._inputs(member)} - core:
            layers |= self._back_to([operand], self._projects) or set()
        after = self._chain(last)
        if after and self._projects(after[-1]):
            layers.update(after, self._bias_of(after[-1]))
        return layers

    def mlp(self, n: int) -> set[int] | None:
        """That which ends in the dense layer `n`, or in a later one."""
        if not self._is_dense(n):
            return None
        hidden = self._back_to(self._inputs(n), self._is_dense)
        if not hidden or not any(map(self._activates, hidden)):
            return None
        layers = hidden | {n}
        # A gate and its operand come from the same tensor, and nothing else reads what is between.
        sources = {p for member in hidden if self._is_dense(member) for p in self._inputs(member)}
        if len(sources) > 1 or not all(layers.issuperset(self._outputs(x)) for x in hidden):
            return None
        while (after := self._chain(n)) and self._is_dense(after[-1]):
            if not any(map(self._activates, [n, *after[:-1]])):
                break
            layers.update(after)
            n = after[-1]
        return layers.union(self._bias_of(n))

    def _back_to(self, starts: Iterable[int], is_end: Callable[[int], bool]) -> set[int] | None:
        """The layers from `starts` back to ends, if every way leads to one."""
        pending = list(dict.fromkeys(starts))
        for n in pending:
            box = self._wiring.boxes[n]
            if n in self.taken or len(pending) > _MOST_LAYERS or not box.layer:
                return None
            if not is_end(n):
                if box.family in _ENDS or self._wiring.is_product(n) or self._is_residual(n):
                    return None
                inner = (p for p in self._inputs(n) if self._is_computed(p, n))
                pending += [p for p in inner if p not in pending]
        return set(pending) if any(map(is_end, pending)) else None

    def _is_computed(self, operand: int, user: int) -> bool:
        """False for a mask, a cache or a table of angles that joins from the side."""
        operands = self._inputs(user)
        return len(operands) == 1 or operand in self._wiring.after_weights

    def _chain(self, n: int) -> list[int]:
        """The layers after `n`, one after the other, up to a product."""
        chain: list[int] = []
        while len(chain) < _MOST_LAYERS:
            users = [user for user in self._outputs(n) if self._op(user) != "IsNaN"]
            if len(users) != 1 or users[0] in self.taken or not self._wiring.boxes[users[0]].layer:
                break
            n = users[0]
            chain.append(n)
            if (
                self._wiring.is_product(n)
                or self._wiring.boxes[n].family in _ENDS
                or self._is_residual(n)
            ):
                break
        return chain

    def _is_residual(self, n: int) -> bool:
        """Whether it adds the result of an earlier motif to that one's input."""
        return self._op(n) == "Add" and not self.taken.isdisjoint(self._inputs(n))

    def _bias_of(self, n: int) -> list[int]:
        users = self._outputs(n)
        is_bias = len(users) == 1 and self._op(users[0]) == "Add" and self._inputs(users[0]) == [n]
        return users if is_bias and users[0] not in self.taken else []

    def _inputs(self, n: int) -> list[int]:
        return [p for p in dict.fromkeys(self._wiring.producers[n]) if p in self._wiring.main]

    def _outputs(self, n: int) -> list[int]:
        return [user for user in dict.fromkeys(self._wiring.users[n]) if user in self._wiring.main]

    def _op(self, n: int) -> str:
        layer = self._wiring.boxes[n].layer
        return main_node(layer).op if layer else ""

    def _multiplies(self, n: int) -> bool:
        return (
            self._op(n) in ("MatMul", "Einsum")
            and len(self._wiring.producers[n]) > 1
            and not self._projects(n)
        )

    def _projects(self, n: int) -> bool:
        is_weighted = self._wiring.is_product(n) and self._op(n) != "Attention"
        operands = [p for p in self._wiring.producers[n] if p in self._wiring.main]
        return is_weighted and len(operands) == 1

    def _is_dense(self, n: int) -> bool:
        return self._projects(n) and self._wiring.boxes[n].family == "dense"

    def _activates(self, n: int) -> bool:
        box = self._wiring.boxes[n]
        is_activation = box.family == "activation" and "Softmax" not in self._op(n)
        return is_activation or bool(box.footer) or self._op(n) in ("Erf", "Tanh")
