"""Long names, cut down to the parts that tell them apart."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from nnkit.render.text import own_part, shortened, visible

# A step of a path keeps its separator, and a list's index stays with the list, as in "layer.3.".
_STEP = re.compile(r".+?(?:/|\.(?!\d)|(?=(?:_output_|;)\d+$)|$)", re.DOTALL)
_WORD = re.compile(r".+?(?:_(?!\d)|$)", re.DOTALL)
# LiteRT's converter for PyTorch names a layer by the classes around it, and numbers repeats.
_PACKAGE = re.compile(r"(?<![^/])(?:[a-z]\w*\.){2,}(?=_?[A-Z])")
_REPEAT = re.compile(r";\d+$")
_MOST_STEPS = 24
_SHORTEST_STEP = 8

Steps = tuple[str, ...]


def short_names(names: Iterable[str], length: int) -> dict[str, str]:
    """For each name, a text of at most `length` characters that no other of them has."""
    paths = {name: _steps(name, length) for name in dict.fromkeys(names)}
    if all(len(visible(name)) <= length for name in paths):
        return {name: visible(name) for name in paths}
    worth = _Worth(set(paths.values()))
    texts = {name: text for name in paths if len(text := visible(name)) <= length}
    taken, repeats = set(texts.values()), Counter[str]()
    for name, steps in paths.items():
        if name in texts:
            continue
        text = stem = _cut(steps, worth.least_first(steps), length)
        while text in taken:
            repeats[stem] += 1
            number = f" ({repeats[stem] + 1})"
            text = _cut(steps, worth.least_first(steps), length - len(number)) + number
        texts[name] = text
        taken.add(text)
    return texts


def without_packages(name: str) -> str:
    return _PACKAGE.sub("", name)


def _steps(name: str, length: int) -> Steps:
    if len(name) > length:
        # Caffe's reader puts a layer's name after that of the blob that it overwrites.
        own = name.partition("@")[2] or own_part(name) or name
        if ";" in name:
            own = without_packages(own) + "".join(_REPEAT.findall(name))
        name = own
    steps = [
        part
        for step in _STEP.findall(visible(name))
        for part in (_WORD.findall(step) if len(step) >= length else [step])
    ]
    if len(steps) > _MOST_STEPS:
        steps[:-_MOST_STEPS] = ["".join(steps[:-_MOST_STEPS])]
    return tuple(steps)


class _Worth:
    """How much each step of a path does to tell that path from the others."""

    def __init__(self, paths: set[Steps]) -> None:
        self._count = len(paths)
        self._uses = Counter(step for steps in paths for step in set(steps))
        self._twins: Counter[tuple[Steps, Steps]] = Counter()
        self._choices: dict[Steps, set[str]] = defaultdict(set)
        for steps in paths:
            for at, step in enumerate(steps):
                self._twins[steps[:at], steps[at + 1 :]] += 1
                self._choices[steps[:at]].add(step)

    def least_first(self, steps: Steps) -> list[tuple[int, bool]]:
        """The place of each step, and whether another path differs from this one only there."""

        def worth(at: int) -> tuple[bool, bool, bool, bool, int]:
            has_twin = self._twins[steps[:at], steps[at + 1 :]] > 1
            is_last = at == len(steps) - 1 and not steps[at].startswith("_output_")
            uses, is_fork = self._uses[steps[at]], len(self._choices[steps[:at]]) > 1
            return has_twin, is_fork and 2 * uses <= self._count, is_last, is_fork, -uses

        return [(at, worth(at)[0]) for at in sorted(range(len(steps)), key=worth)]


def _cut(steps: Steps, order: list[tuple[int, bool]], length: int) -> str:
    kept: list[str | None] = list(steps)
    needed = [at for at, has_twin in order if has_twin] or [at for at, _ in order[-1:]]
    for at in (at for at, _ in order if at not in needed):
        if len(_joined(steps, kept)) > length:
            kept[at] = None
    # What is left shares the room. The ends of a step tell most, as in "expan…nv_12".
    while (excess := len(text := _joined(steps, kept)) - length) > 0:
        sizes = {at: len(kept[at] or "") for at in needed}
        at = max(sizes, key=sizes.__getitem__)
        if sizes[at] <= _SHORTEST_STEP:
            return shortened(text, length)
        room = max(sizes[at] - excess, sizes[at] // 2 if len(needed) > 1 else 0, _SHORTEST_STEP)
        kept[at] = shortened(steps[at], room)
    return text


def _joined(steps: Steps, kept: list[str | None]) -> str:
    """An ellipsis stands for each run of steps that is left out."""
    text = ""
    for at, step in enumerate(kept):
        if step is not None:
            text += step
        elif at + 1 == len(kept) or kept[at + 1] is not None:
            is_inner = text and at + 1 < len(kept) and steps[at].endswith("/")
            text += "…/" if is_inner else "…"
    return text.replace(".…", "…")
