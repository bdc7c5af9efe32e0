"""Passes, backends and targets as a command line names them: `[FILE.py:]NAME[:OPTIONS]`."""

from __future__ import annotations

import functools
import re
import runpy
import sys
from pathlib import Path
from typing import Any

from nnkit import edits, passes
from nnkit.edits.typed import edit_from_options
from nnkit.errors import FileError, InputError
from nnkit.lowering import Target
from nnkit.passes.base import Transform, with_options
from nnkit.passes.options import parsed_options

_IN_FILE = re.compile(r"(.+?\.py)(?::(.*))?", re.DOTALL)


def pass_named(spec: str) -> Transform:
    name, _, text = spec.partition(":")
    if name in passes.__all__:
        built_in = getattr(passes, name)
        transform: Transform = with_options(built_in, parsed_options(name, built_in, text))
    elif name in edits.__all__:
        transform = edit_from_options(name, text)
    elif callable(found := _from_file(spec)):
        transform = found
    else:
        known = ", ".join([*passes.__all__, *edits.__all__])
        raise InputError(f"there is no pass {name!r}; write FILE.py:NAME, or choose one of {known}")
    return transform


def backend_named(spec: str) -> Any:
    """A built-in backend's name and a dump's path stay as they are."""
    return spec if (found := _from_file(spec)) is None else found


def target_named(spec: str) -> Target:
    from nnkit.targets import resolved  # slow to load

    return resolved(backend_named(spec))


def _from_file(spec: str) -> Any:
    if not (match := _IN_FILE.fullmatch(spec)):
        return None
    name, _, text = (match[2] or "").partition(":")
    if (found := _names_in(Path(match[1]).resolve()).get(name)) is None:
        raise InputError(f"{match[1]} defines no {name!r}; write it as FILE.py:NAME")
    if isinstance(found, type) and issubclass(found, Target):
        return found(**parsed_options(name, found.__init__, text))
    if text and not callable(found):
        raise InputError(f"{name} is no function or class, so it takes no options")
    return with_options(found, parsed_options(name, found, text)) if callable(found) else found


@functools.cache
def _names_in(path: Path) -> dict[str, Any]:
    """Run the file once. It can import its neighbours, as it could if Python ran it."""
    sys.path.append(str(path.parent))
    try:
        return runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        raise FileError(f"cannot run {path}: {type(error).__name__}: {error}") from error
