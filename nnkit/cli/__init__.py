"""The `nnkit` command: a thin shell over the public interface."""

from __future__ import annotations

import io
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

from nnkit.cli.commands.bench import bench
from nnkit.cli.commands.check import check
from nnkit.cli.commands.codegen import codegen
from nnkit.cli.commands.compare import compare
from nnkit.cli.commands.convert import convert
from nnkit.cli.commands.demo import demo
from nnkit.cli.commands.devices import devices
from nnkit.cli.commands.evaluate import evaluate
from nnkit.cli.commands.info import info
from nnkit.cli.commands.quantize import quantize
from nnkit.cli.commands.run import run
from nnkit.cli.commands.view import view
from nnkit.errors import NNKitError
from nnkit.files import on_termination
from nnkit.render.text import visible
from nnkit.settings import limits

# 1 is for a failed check or comparison, so nothing else may end with it, as Python and click would.
_REFUSED = 2
_INTERNAL_ERROR = 70  # EX_SOFTWARE in sysexits.h
_SIGNALLED = 128  # shells add the signal's number
_SIGPIPE = 13


class _Refusal(click.ClickException):
    exit_code = _REFUSED


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a legacy code page lacks most characters
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            # An exit, unlike the signal's default action, removes temporary files.
            with on_termination(_exit_for), warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except NNKitError as error:
            raise _Refusal("\n".join(map(visible, str(error).split("\n")))) from None
        except (click.ClickException, click.exceptions.Exit):
            raise
        except (KeyboardInterrupt, click.Abort):
            click.echo("\nInterrupted", err=True)
            _exit_for(signal.SIGINT)
        except BrokenPipeError:
            with suppress(OSError):
                sys.stdout.close()  # or Python would flush it again at its exit
            _exit_for(_SIGPIPE)
        except Exception:
            click.echo(traceback.format_exc(), nl=False, err=True)
            sys.exit(_INTERNAL_ERROR)


def _exit_for(signal_number: int) -> None:
    sys.exit(_SIGNALLED + signal_number)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    click.echo(f"Warning: {visible(str(message))}", err=True)


@click.group(
    cls=_Commands,
    commands=[
        demo,
        info,
        view,
        run,
        check,
        convert,
        quantize,
        compare,
        evaluate,
        bench,
        devices,
        codegen,
    ],
)
@click.version_option(package_name="nnkit")
@click.option(
    "--limit",
    "raised",
    multiple=True,
    metavar="NAME=NUMBER",
    help=f"Change a limit: {', '.join(vars(limits))}.",
)
def main(raised: Sequence[str]) -> None:
    """Explore, run, compare and convert neural networks. Start with: nnkit demo"""
    for setting in raised:
        name, _, number = setting.partition("=")
        setattr(limits, name, click.INT(number))
