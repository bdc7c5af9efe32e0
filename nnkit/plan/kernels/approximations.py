"""The polynomials behind a CPU's exp, erf, erfc and tanh, in templates/vectors.cl.j2."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

# With t = 1 / (1 + this * x), erfc(x) is t * exp(-x * x) times a smooth function of t.
_ERFC_SCALE = 0.375
# From here on, no float is as small as erfc.
_ERFC_END = 10.2


@functools.cache
def polynomials() -> dict[str, Any]:
    """Coefficients from the lowest power on. Those for erf and tanh are of f(x) / x in x * x."""
    reach = math.log(2) / 2
    return {
        "exp": ["1.0", "1.0", *_fit(lambda r: (math.expm1(r) - r) / r**2, 4, -reach, reach * 1.01)],
        "erf": _fit(lambda s: math.erf(s**0.5) / s**0.5, 6, 0, 1),
        "tanh": _fit(lambda s: math.tanh(s**0.5) / s**0.5, 6, 0, 0.5),
        "erfc": _fit(_scaled_erfc, 8, 1 / (1 + _ERFC_SCALE * _ERFC_END), 1),
        "erfc_scale": _ERFC_SCALE,
    }


def _scaled_erfc(t: float) -> float:
    x = (1 / t - 1) / _ERFC_SCALE
    return math.erfc(x) * math.exp(x * x) / t


def _fit(function: Callable[[float], float], degree: int, start: float, stop: float) -> list[str]:
    series = Chebyshev.interpolate(np.vectorize(function), degree, [start, stop])
    return [str(np.float32(c)) for c in series.convert(kind=Polynomial).coef]
