"""Errors as the view shows them, and as JSON carries them."""

from __future__ import annotations

import math


def error_text(error: float, in_steps: bool = False) -> str:
    if not math.isfinite(error):
        return "" if math.isnan(error) else "∞"
    if in_steps and error:
        count = f"{error:.0f}" if 100 <= error < 1e6 else f"{error:.{2 if error < 1 else 3}g}"
        return f"{count} step{'s' * (count != '1')}"
    return f"{error:.1e}" if error else "0"


def for_json(number: float) -> float | str | None:
    """JSON has no infinities, but JavaScript's Number reads these words."""
    if math.isnan(number):
        return None
    rounded = float(f"{number:.4g}")
    return rounded if math.isfinite(rounded) else f"{'-' * (number < 0)}Infinity"
