"""Answering what a view asks for; requests.js is the other end."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import anywidget

from nnkit.errors import InputError, NNKitError
from nnkit.render.text import visible

Request = dict[str, Any]
Reply = dict[str, Any]
"""JSON data, except for a list of bytes under "buffers"."""


def answer_requests(
    widget: anywidget.AnyWidget, answer: Callable[[Request], Reply | None], kind: str | None = None
) -> None:
    """Every request of that `kind` gets a reply, so that no view waits for ever, or a refusal."""

    def hear(_: object, request: Request, __: Sequence[bytes]) -> None:
        # anywidget's own commands share the channel, and have no ticket.
        if "ticket" not in request or request.get("for") != kind:
            return
        if request.get("tell_start"):
            widget.send({"started": request["ticket"]})
        reply: Reply = {"refusal": "It was interrupted."}
        try:
            reply = answer(request) or {}
        except NNKitError as error:
            reply = {"refusal": visible(str(error))}
        except Exception as error:
            reply = {"refusal": visible(f"nnkit failed with {type(error).__name__}: {error}")}
            raise
        finally:
            buffers = reply.pop("buffers", None)
            widget.send({**reply, "ticket": request["ticket"]}, buffers)

    widget.on_msg(hear)


def typed_path(text: str) -> Path:
    """A path from a text field, where it may have been pasted with quotes. No shell expands ~."""
    if not (text := text.strip().strip("\"'")):
        raise InputError("type a name first")
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 - Path's raises for ~nobody
