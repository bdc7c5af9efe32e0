"""Arguments and options that several commands share."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from nnkit import edits, passes
from nnkit.backends import BACKENDS, DEVICES
from nnkit.cli.extensions import pass_named
from nnkit.model import Model, load

Command = Callable[..., Any]
Loader = Callable[..., Model]
"""What `loading` gives a command."""

FILE = click.Path(path_type=Path)
TARGET_NAMES = [f"litert:{name}" for name in DEVICES]
TARGET_HELP = f"{', '.join(TARGET_NAMES)}, or your own as FILE.py:NAME"
BACKEND_HELP = f"{', '.join([*BACKENDS, *TARGET_NAMES])}, or your own as FILE.py:NAME"


def _shapes(_: object, __: object, specs: Sequence[str]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for spec in specs:
        name, _, dims = spec.rpartition("=")
        sizes = re.split(r"\s*[,x]\s*", dims.strip("[](), "))
        if not name or not all(size.isdecimal() for size in sizes):
            raise click.BadParameter(f"write it as NAME=1,224,224,3, not {spec!r}")
        shapes[name] = tuple(map(int, sizes))
    return shapes


def _sizes(_: object, __: object, specs: Sequence[str]) -> dict[str, int]:
    sizes = {}
    for spec in specs:
        name, _, size = spec.rpartition("=")
        if not (name and size.isdecimal()):
            raise click.BadParameter(f"write it as length=128, not {spec!r}")
        sizes[name] = int(size)
    return sizes


def loading(command: Command) -> Command:
    """Give `command` a function `load` that heeds the options for loading."""

    @click.option(
        "--shape",
        "shapes",
        multiple=True,
        metavar="NAME=DIMS",
        callback=_shapes,
        help="Override an input's shape, as in input=1,224,224,3.",
    )
    @click.option("--signature", help="The entry point to use, if the file has several.")
    @click.option(
        "--weights", type=FILE, help="A prototxt's .caffemodel.  [default: the one of its stem]"
    )
    @click.option(
        "--seed",
        type=click.IntRange(0),
        help="Give a prototxt untrained weights, or ONNX's random ops their numbers.",
    )
    @functools.wraps(command)
    def with_load(**given: Any) -> Any:
        how = {name: given.pop(name) for name in ("shapes", "signature", "weights", "seed")}
        return command(load=functools.partial(load, **how), **given)

    return with_load


def output_option(
    suffix: str | tuple[str, ...], help_: str, required: bool = False
) -> Callable[[Command], Command]:
    suffixes = (suffix,) if isinstance(suffix, str) else suffix

    def checked(_: object, __: object, path: Path | None) -> Path | None:
        if path and path.suffix.lower() not in suffixes:
            raise click.BadParameter(f"{path} must end in {' or '.join(suffixes)}")
        return path

    return click.option(
        "-o", "--output", type=FILE, callback=checked, required=required, help=help_
    )


pass_option = click.option(
    "-p",
    "--pass",
    "transforms",
    multiple=True,
    metavar="NAME[:OPTION=VALUE,...]",
    callback=lambda _, __, specs: [pass_named(spec) for spec in specs],
    help=f"A pass to apply first; repeat it for several: {', '.join(passes.__all__)}, "
    f"your own as FILE.py:NAME, or an edit: {', '.join(edits.__all__)}.",
)
size_option = click.option(
    "--size",
    "sizes",
    multiple=True,
    metavar="DIM=SIZE",
    callback=_sizes,
    help="A named dim's size for the costs, as in length=128.  [default: as for seeded noise]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for a script.")
input_option = click.option(
    "-i",
    "--input",
    "specs",
    multiple=True,
    metavar="[NAME=]FILE",
    help="A .npy, .npz or image file. Without any, the inputs are seeded noise.",
)
range_option = click.option(
    "--range",
    "pixel_range",
    type=(float, float),
    metavar="BLACK WHITE",
    help="What an image's pixels are scaled to, unless the input is uint8.  "
    "[default: 0 1 before a mean or std; else the model's own scaling, or -1 1]",
)
backend_option = click.option(
    "-b", "--backend", default="numpy", show_default=True, help=f"{BACKEND_HELP}."
)


def _numbers(_: object, __: object, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(number) for number in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"write it as 0.5 or 0.485,0.456,0.406, not {text!r}") from None


def image_options(command: Command) -> Command:
    """Give `command` the dict `preprocess`, as `nnkit.compare` takes it."""

    @range_option
    @click.option(
        "--mean", metavar="R,G,B", callback=_numbers, help="Is subtracted from pixels next."
    )
    @click.option("--std", metavar="R,G,B", callback=_numbers, help="Divides pixels last.")
    @click.option("--bgr", is_flag=True, help="Give images as blue, green, red.")
    @click.option("--crop", is_flag=True, help="Cut out an image's middle, rather than stretch it.")
    @functools.wraps(command)
    def with_preprocess(pixel_range: object, **given: Any) -> Any:
        others = {name: given.pop(name) for name in ("mean", "std", "bgr", "crop")}
        return command(preprocess={"range": pixel_range, **others}, **given)

    return with_preprocess
