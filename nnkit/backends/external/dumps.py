"""Reading the tensors that a device has dumped."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from nnkit.data.array_files import files_in, read_arrays
from nnkit.errors import FileError, InputError
from nnkit.files import PathLike, read_file
from nnkit.ir import Array

Dump = PathLike | Mapping[str, ArrayLike]
_RAW = (".bin", ".raw")


def is_dump(source: object) -> TypeGuard[Dump]:
    if isinstance(source, str | Path):
        return Path(source).suffix.lower() == ".npz" or Path(source).is_dir()
    return isinstance(source, Mapping)


def read_dump(source: Dump) -> dict[str, Array | bytes]:
    """By name, in the dump's order. A raw file is bytes, since it does not tell its dtype."""
    entries: dict[str, Array | bytes] = {}
    if isinstance(source, Mapping):
        entries = {str(name): np.array(array) for name, array in source.items()}
    elif (folder := Path(source)).is_dir():
        for path, name in _named_files(folder).items():
            if name in entries:
                raise FileError(f"{folder} holds {name!r} twice")
            is_raw = path.suffix.lower() in _RAW
            entries[name] = read_file(path) if is_raw else np.asarray(read_arrays(path))
    elif isinstance(arrays := read_arrays(folder), dict):
        entries = dict(arrays)
    for name, entry in entries.items():
        if not isinstance(entry, bytes) and entry.dtype.kind not in "fiubc":
            raise InputError(f"the dump's {name!r} is not an array of numbers")
    if not entries:
        raise InputError("the dump holds no named tensors")
    return entries


def _named_files(folder: Path) -> dict[Path, str]:
    """A file holds the tensor that names.json says, if there is one, or else that of its stem."""
    files = {x.relative_to(folder).as_posix(): x for x in files_in(folder, (".npy", *_RAW))}
    if not (index := folder / "names.json").exists():
        return {path: file.removesuffix(path.suffix) for file, path in files.items()}
    try:
        names = json.loads(read_file(index))
    except (ValueError, RecursionError) as error:
        raise FileError(f"cannot read {index}: {error}") from error
    if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
        raise FileError(f"{index} must give each file's name the name of its tensor")
    if missing := [file for file in names if file not in files]:
        raise FileError(f"{index} lists {missing[0]!r}, which {folder} lacks")
    return {files[file]: name for file, name in names.items()}


def by_tensor(keys: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    """Each tensor's key: its name, or that name with other punctuation, as a file's must be."""
    keys, names = list(keys), list(names)
    found = {name: name for name in set(names).intersection(keys)}
    spelled: dict[str, tuple[list[str], list[str]]] = {}
    for side, items in enumerate((names, keys)):
        for item in (item for item in items if item not in found):
            plain = re.sub(r"[\W_]+", "_", item).strip("_")
            spelled.setdefault(plain, ([], []))[side].append(item)
    return found | {x[0]: y[0] for x, y in spelled.values() if len(x) == len(y) == 1}
