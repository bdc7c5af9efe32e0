"""Arrays in .npy and .npz files."""

from __future__ import annotations

import io
import os
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from nnkit.errors import FileError
from nnkit.files import read_file, replacing
from nnkit.ir import Array

DAMAGE = (
    *(ValueError, EOFError, MemoryError, OverflowError),
    *(SyntaxError, TypeError, tokenize.TokenError),  # from the header, which is Python text
    *(zipfile.BadZipFile, RuntimeError, OSError, zlib.error),  # from an archive
)
"""What NumPy raises for a damaged file."""


def read_arrays(path: Path) -> Array | dict[str, Array]:
    data = read_file(path)
    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except DAMAGE as error:
        raise FileError(f"cannot read {path}: it is not a whole NumPy file of numbers") from error


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    # np.savez takes names as keywords, so it cannot store a tensor called "file".
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def all_files_in(folder: Path) -> list[Path]:
    """Also those in subfolders, with 2 before 10. Hidden files, as macOS leaves them, are not."""

    def natural(path: Path) -> list[str]:
        return [part.zfill(20) for part in re.split(r"(\d+)", path.as_posix())]

    try:
        return sorted(_walk(folder, ()), key=natural)
    except OSError as error:
        raise FileError(f"cannot read {error.filename}: {error.strerror}") from error


def _walk(folder: Path, parents: tuple[str, ...]) -> Iterator[Path]:
    """Unlike `Path.rglob`, it follows links to folders, and fails on one that it may not read."""
    if (real := os.path.realpath(folder)) in parents:
        return
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _walk(path, (*parents, real))
        elif path.is_file() or not path.exists():  # a broken link is refused when it is read
            yield path


def files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    if files := [path for path in all_files_in(folder) if path.suffix.lower() in suffixes]:
        return files
    raise FileError(f"{folder} holds no {', '.join(suffixes)} files")


def mapped_arrays(path: Path) -> Array | dict[str, Array]:
    """A .npy file is mapped, so that it may be larger than the memory."""
    if path.suffix.lower() == ".npz":
        return read_arrays(path)
    try:
        return np.lib.format.open_memmap(path, "r")
    except DAMAGE as error:
        cause = getattr(error, "strerror", None) or "it is not a whole NumPy file of numbers"
        raise FileError(f"cannot read {path}: {cause}") from error
