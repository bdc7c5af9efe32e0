"""Which of a classifier's scores each label stands for."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from nnkit.data.labelled import Label
from nnkit.errors import InputError

# ImageNet's 1,000 classes, after one for the background.
_WITH_BACKGROUND = 1001
_BACKGROUNDS = ("background", "???", "dummy", "unlabeled", "unlabelled")
# As spreadsheets and np.savetxt write them. "1.000" may be a thousand.
_NUMBER = re.compile(r"[+-]?\d{1,9}([.,]0{1,2}|([.,][0-9]+)?e[+-]?[0-9]{1,2})?", re.I)
# A class is whole, so the sign in "1,203" can only group its digits.
_GROUPED = re.compile(r"([1-9][0-9]{0,2})(?:[\s']|[.,](?!000))([0-9]{3})")
_SYNSET = re.compile(r"(n[0-9]{8})\W*(.*)")


def score_indices(
    labels: Sequence[Label], classes: Sequence[str], count: int, offset: int | None
) -> tuple[list[int], list[str]]:
    """The place of each label among `count` scores, and a name for each score, if there are any.

    `offset` is the place of the label 0, and of the first of `classes` unless they name all scores.
    """
    names = _aligned(classes, count, offset)
    distinct = list(dict.fromkeys(labels))
    index = _NameIndex(names)
    numbers = {label: number for label in distinct if (number := _number(label)) is not None}
    are_named = all(isinstance(label, str) and index.places(label) for label in distinct)
    if not names and 0 < len(numbers) < len(distinct):
        odd = next(label for label in distinct if label not in numbers)
        raise InputError(
            f"the label {odd!r} is no plain whole number, as others are; correct it, or give "
            "classes (--classes) if the labels are names"
        )
    if are_named or len(numbers) < len(distinct):
        first = sorted(distinct, key=lambda label: label in numbers)
        places = {label: index.place(str(label), count, len(distinct)) for label in first}
    else:
        _check_numbers(list(numbers.values()), names, count, offset)
        places = {label: number + (offset or 0) for label, number in numbers.items()}
    return [places[label] for label in labels], names


def _aligned(classes: Sequence[str], count: int, offset: int | None) -> list[str]:
    if len(classes) in (0, count):
        return list(classes)
    if offset is not None and len(classes) + offset == count:
        return [""] * offset + list(classes[max(-offset, 0) :])
    advice = ""
    if abs(extra := count - len(classes)) == 1:
        owner = "the model's first score" if extra > 0 else "the first name"
        advice = f"; if {owner} is for the background, give offset={extra} (--offset {extra})"
    raise InputError(f"there are {len(classes)} class names for {count} scores{advice}")


def _number(label: Label) -> int | None:
    if isinstance(label, int):
        return label
    if grouped := _GROUPED.fullmatch(label.strip()):
        return int(grouped[1] + grouped[2])
    if not _NUMBER.fullmatch(label.strip()):
        return None
    return int(number) if (number := float(label.replace(",", "."))).is_integer() else None


def _check_numbers(numbers: list[int], names: list[str], count: int, offset: int | None) -> None:
    has_background = count == _WITH_BACKGROUND or (names and _plain(names[0]) in _BACKGROUNDS)
    if offset is None and has_background:
        raise InputError(
            f"the first of the model's {count} scores seems to be for the background, so a label's "
            "number is ambiguous; give offset=1 (--offset 1) if the label 0 is the first real "
            "class, or offset=0 if the labels count the background too"
        )
    least, greatest = -(offset or 0), count - 1 - (offset or 0)
    for number in (min(numbers), max(numbers)):
        if not least <= number <= greatest:
            is_from_1 = not offset and number == count
            advice = "; if the labels count from 1, give offset=-1 (--offset -1)"
            raise InputError(
                f"the label {number} is outside the model's classes, {least} to {greatest}"
                + (advice if is_from_1 else "")
            )


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())


class _NameIndex:
    """Finds a class by its name, then regardless of case, and then by one of its synonyms."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._tiers: list[dict[str, list[int]]] = [defaultdict(list) for _ in range(3)]
        for place, name in enumerate(names):
            plain = _plain(name)
            parts = match.groups() if (match := _SYNSET.fullmatch(plain)) else (plain,)
            synonyms = {*parts, *map(str.strip, parts[-1].split(","))}
            for tier, keys in zip(self._tiers, ([name], [plain], synonyms), strict=True):
                for key in filter(None, keys):
                    tier[key].append(place)

    def places(self, label: str) -> list[int]:
        keys = label, _plain(label), _plain(label)
        return next(filter(None, map(dict.get, self._tiers, keys)), [])

    def place(self, label: str, count: int, labels: int) -> int:
        if len(places := self.places(label)) == 1:
            return places[0]
        if places:
            raise InputError(
                f"the label {label!r} is ambiguous: it names the classes {places[0]} and "
                f"{places[1]}; give classes (--classes) in which the names differ"
            )
        if not self._names:
            raise InputError(
                f"the model has no class names, so the label {label!r} could be any of its {count} "
                "scores; give classes (--classes), the names in the order of the scores"
                + (". Training often sorts them by name" if labels == count else "")
            )
        close = difflib.get_close_matches(label, self._names, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"they start with {self._names[0]!r}"
        raise InputError(f"the label {label!r} is none of the model's classes; {hint}")
