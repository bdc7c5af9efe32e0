"""One layer's disagreement as a few small files, ready for a bug report."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path

from nnkit import formats
from nnkit.comparison.blame import LayerVerdict
from nnkit.data.array_files import write_arrays
from nnkit.errors import FileError
from nnkit.files import write_file
from nnkit.formats.options import WriteOptions
from nnkit.ir import Module
from nnkit.render.text import visible


def save_reproducer(
    verdict: LayerVerdict, sides: Sequence[str], suffixes: Sequence[str], folder: Path
) -> None:
    """The folder appears whole or not at all."""
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise FileError(f"cannot write {folder}: it exists; choose a new or an empty folder")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".nnkit-") as scratch:
            (staged := Path(scratch, "staged")).mkdir()
            _write(verdict, sides, suffixes, staged)
            folder.mkdir(exist_ok=True)
            for file in staged.iterdir():
                file.replace(folder / file.name)
    except OSError as error:
        raise FileError(f"cannot write {folder}: {error.strerror}") from error


def _write(
    verdict: LayerVerdict, sides: Sequence[str], suffixes: Sequence[str], folder: Path
) -> None:
    assert verdict.evidence
    reading, regions = verdict.evidence.isolated, verdict.evidence.regions
    lines = [f"Layer: {verdict.name} ({verdict.layer.op})", f"Finding: {verdict.note or 'none'}"]
    source = verdict.layer.source
    lines += [
        f"{k}: {name}" for k, name in (("Module", source.module), ("Node", source.node)) if name
    ]
    if error := verdict.isolated:
        lines.append(f"Largest difference: {error.largest:.6g}, at {list(error.index)}")
    parts = zip(("first", "second"), regions, reading[1:], sides, suffixes, strict=True)
    for stem, region, result, side, suffix in parts:
        model = folder / f"{stem}{suffix}"
        formats.write(Module.of(region.graph()), model, WriteOptions())
        write_arrays(folder / f"{stem}_inputs.npz", region.inputs)
        write_arrays(folder / f"{stem}_outputs.npz", {region.output: result})
        lines += [
            "",
            f"{model.name} is cut from {side}.",
            f"There, {stem}_inputs.npz gave {stem}_outputs.npz. To run it again:",
            f"    nnkit run {model.name} -i {stem}_inputs.npz",
        ]
    write_file(folder / "README.txt", "".join(f"{visible(line)}\n" for line in lines).encode())
