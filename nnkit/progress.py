"""A progress bar for a wait that may be long."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

from tqdm import tqdm

# A shorter wait needs no bar.
_DELAY = 1.0
_has_bar = ContextVar("has_bar", default=False)


def text_bar(description: str, total: int | None, **options: Any) -> tqdm[NoReturn]:
    """Text also in a notebook, where a closed widget is saved as "Error displaying widget"."""
    in_notebook = "ipykernel" in sys.modules
    return tqdm(
        desc=description,
        total=total,
        delay=_DELAY,
        leave=False,
        position=0 if in_notebook else None,
        disable=False if in_notebook else None,
        file=sys.stdout if in_notebook else sys.stderr,  # there, stderr leaves a red strip behind
        **options,
    )


@contextmanager
def progress(description: str, steps: int) -> Iterator[Callable[[], object]]:
    """Yields what to call after each step. A step after the last fills the bar anew.

    A terminal or notebook shows it, a log does not.
    """
    if _has_bar.get():  # a notebook has one line to redraw
        yield lambda: None
        return
    bar = text_bar(description, steps, miniters=0, bar_format="{desc} {bar} {elapsed}")
    done = threading.Event()

    def keep_time() -> None:  # one step may take most of the time
        while not done.wait(_DELAY / 4):
            bar.update(0)

    clock = threading.Thread(target=keep_time, daemon=True)
    clock.start()
    token = _has_bar.set(True)
    try:
        yield lambda: bar.update(1 if bar.n < steps else 1 - steps)
    finally:
        _has_bar.reset(token)
        done.set()
        clock.join()
        bar.close()
