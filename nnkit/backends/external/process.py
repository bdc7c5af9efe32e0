"""A worker process for a runtime that may abort or hang."""

from __future__ import annotations

import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from nnkit.errors import DeviceError, UnsupportedError
from nnkit.settings import beyond, limits

WORKER = Path(__file__).with_name("worker.py")
_LOG_LINES, _LONGEST_LINE = 4, 300
_CHATTER = re.compile(r"INFO|WARNING|VERBOSE|Warning|[IW]\d{4} |.*LiteRtCompilerPlugin")


class MissingRuntime(UnsupportedError):
    """A runtime or its driver is not installed."""


class Process:
    """It ends when it is no longer referred to, after any failure, and with its parent."""

    def __init__(self, subject: str) -> None:
        """`subject` starts each error, as in "litert (micro) cannot run net.tflite"."""
        self._subject, self._owner, self._lock = subject, os.getpid(), threading.Lock()
        resources = ExitStack()
        self.close = weakref.finalize(self, resources.close)
        self._log = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        theirs, ours = os.pipe()
        resources.callback(os.close, ours)
        try:
            # multiprocessing would import the user's script again.
            self._child = subprocess.Popen(
                [sys.executable, "-P", WORKER, str(theirs)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                pass_fds=[theirs] if sys.platform == "linux" else [],
                # Ctrl-C in a notebook must not end an idle worker, on POSIX or on Windows.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError as error:
            raise DeviceError(f"{subject}: its process does not start: {error}") from None
        finally:
            os.close(theirs)
        resources.callback(_stop, self._child)

    @property
    def is_alive(self) -> bool:
        """False also in a fork, which must not share the pipes."""
        return self.close.alive and self._owner == os.getpid() and self._child.poll() is None

    def ask(self, action: str, *arguments: object) -> Any:
        with self._lock:
            try:
                return self._exchange(action, arguments)
            except BaseException:  # after Ctrl-C, the next request would get this one's reply
                self.close()
                raise

    def _exchange(self, *request: object) -> Any:
        child, is_late = self._child, threading.Event()
        assert child.stdin and child.stdout

        def give_up() -> None:
            is_late.set()
            child.kill()

        timer = threading.Timer(min(limits.runtime_seconds, threading.TIMEOUT_MAX), give_up)
        timer.daemon = True
        timer.start()
        try:
            pickle.dump(request, child.stdin)
            child.stdin.flush()
            outcome, content = pickle.load(child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = child.wait()
            if is_late.is_set():
                cause = f"its seconds without an answer are {beyond('runtime_seconds')}"
            else:
                how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
                cause = f"the runtime ended its process ({how}){self._complaints()}"
            raise DeviceError(f"{self._subject}: {cause}") from None
        finally:
            timer.cancel()
        if outcome == "missing":
            raise MissingRuntime(f"{self._subject}: {content}")
        if outcome == "refused":
            raise UnsupportedError(f"{self._subject}: {content}{self._complaints()}")
        return content

    def _complaints(self) -> str:
        """The last lines that the runtime printed, which often name the operator."""
        self._log.seek(0)
        lines = map(str.strip, self._log.read().decode(errors="replace").splitlines())
        kept = dict.fromkeys(x[:_LONGEST_LINE] for x in lines if x and not _CHATTER.match(x))
        return "".join(f"\n  {line}" for line in list(kept)[-_LOG_LINES:])


def _stop(child: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), child:  # leaving it closes the pipes, and waits
        child.kill()
