"""Reading and writing whole files, with refusals in place of OS errors."""

import os
import secrets
import shutil
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO

import platformdirs

from nnkit.errors import FileError, InputError

PathLike = str | os.PathLike[str]

CACHE_VARIABLE = "NNKIT_CACHE"
_TERMINATIONS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
_drafts: set[Path] = set()


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("nnkit"))


@contextmanager
def reading(path: PathLike) -> Iterator[BufferedReader]:
    try:
        with Path(path).open("rb") as file:
            yield file
    except OSError as error:
        # For a directory, Windows says "Permission denied".
        cause = "it is a directory" if os.path.isdir(path) else error.strerror or error  # noqa: PTH112
        raise FileError(f"cannot read {path}: {cause}") from error


def read_file(path: PathLike, most: int = -1) -> bytes:
    """All of it, or the first `most` bytes."""
    with reading(path) as file:
        data = file.read(most)
    if not data:
        raise FileError(f"cannot read {path}: the file is empty")
    return data


@contextmanager
def on_termination(handler: Callable[[int], None]) -> Iterator[None]:
    """Call `handler` for a signal that would end the process without running any `finally`.

    A program's own handlers stay. Python lets only the main thread set one.
    """
    is_main = threading.current_thread() is threading.main_thread()
    taken = [each for each in _TERMINATIONS if is_main and signal.getsignal(each) == signal.SIG_DFL]
    try:
        for each in taken:
            signal.signal(each, lambda number, _: handler(number))
        yield
    finally:
        for each in taken:
            signal.signal(each, signal.SIG_DFL)


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is completely written."""
    target = Path(os.path.realpath(path))  # write through a link, as open() does
    draft = target.parent / f".nnkit-{secrets.token_hex(8)}.tmp"
    with on_termination(_terminate):
        try:
            _drafts.add(draft)
            if target.exists() and not target.is_file():
                raise FileError(f"cannot write {path}: it is a folder or a device, not a file")
            with draft.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        except OSError as error:
            raise FileError(f"cannot write {path}: {error.strerror or error}") from error
        finally:
            _discard(draft)


def _discard(draft: Path) -> None:
    with suppress(OSError):
        draft.unlink()
    _drafts.discard(draft)


def _terminate(signal_number: int) -> None:
    for draft in list(_drafts):
        _discard(draft)
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)


def check_version(subject: str, found: object, newest: int) -> None:
    """Refuse stored data of a format version that this release does not know."""
    if found not in range(1, newest + 1):
        is_newer = isinstance(found, int) and found > newest
        cause = "upgrade nnkit to read it" if is_newer else "it is damaged"
        raise InputError(f"{subject} is of version {found!r:.40}, not {newest}; {cause}")


def write_file(path: PathLike, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)
