"""Integer weights and a bias with which a layer best repeats its float results on rounded inputs.

The weights are first fitted to those inputs by ridge regression. They are then rounded one input
at a time, and those not yet rounded make up for each error, as in GPTQ.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nnkit.ir import Array

_LEVELS = 127
# Inputs are treated in blocks of this many, which bounds the time and the memory.
_BLOCK = 1024
_LAZY = 64
_DAMPING = 0.01
# More damping where there are few rows for many inputs, against fitting their noise.
_DAMPING_FOR_FEW = 5
_CLIPS = 1.0, 0.9, 0.8, 0.7, 0.5, 0.25
# An input that hardly varied may do so on others.
_LEAST_IMPORTANCE = 1e-3


class Rounded(NamedTuple):
    """Each has the axes [groups, outputs of a group], and the weights the inputs too."""

    steps: Array
    scale: Array
    bias: Array
    error: Array
    """The weights less those that were fitted, which is what rounding alone has changed."""


def fitted(rows: Array, wanted: Array, weights: Array, least_scale: Array) -> Rounded:
    """`rows` are [groups, places, inputs], and `wanted` their float results. It changes both."""
    mean, goal = rows.mean(1, np.float64, keepdims=True), wanted.mean(1, np.float64, keepdims=True)
    rows -= mean.astype(np.float32)
    wanted -= goal.astype(np.float32)
    energy = np.einsum("gri,gri->gi", rows, rows)[:, None]
    scale = np.maximum(_scales(weights, energy), least_scale).astype(np.float32)
    limit = _LEVELS * scale[..., None]
    weights = weights.clip(-limit, limit)
    wanted -= rows @ weights.mT
    steps, error = np.empty(weights.shape, np.int8), np.empty_like(weights)
    count = -(-weights.shape[2] // _BLOCK)
    for part in np.array_split(np.arange(weights.shape[2]), count):
        block = slice(part[0], part[-1] + 1)
        x, old = rows[..., block], weights[..., block]
        moments = _damped(x.mT @ x, x.shape[1])
        best = old + np.linalg.solve(moments, x.mT @ wanted).mT
        steps[..., block] = _compensated(best, scale, moments)
        new = steps[..., block] * scale[..., None]
        wanted -= x @ (new - old).mT
        error[..., block] = new - best
    bias = goal[:, 0] - np.einsum("gi,goi->go", mean[:, 0], steps) * scale
    return Rounded(steps, scale, bias.astype(np.float32), error)


def _scales(weights: Array, energy: Array) -> Array:
    """A weight whose input never changed belongs to the bias, and must not set the scale."""
    is_live = (energy > 0) | ~energy.any(2, keepdims=True)
    peaks = (np.abs(weights) * is_live).max(2, keepdims=True)
    importance = (energy + _LEAST_IMPORTANCE * energy.mean(2, keepdims=True)) * is_live
    errors = [
        (np.square(np.maximum(np.abs(weights) - peaks * clip, 0)) * importance).sum(2)
        + np.square(peaks[..., 0] * clip / _LEVELS) / 12 * importance.sum(2)
        for clip in _CLIPS
    ]
    return np.asarray(peaks[..., 0] * np.take(_CLIPS, np.argmin(errors, 0)) / _LEVELS)


def _damped(moments: Array, rows: int) -> Array:
    size = moments.shape[1]
    level = np.einsum("gii->g", moments).astype(float) / size
    added = np.where(level > 0, level * (_DAMPING + _DAMPING_FOR_FEW * size / rows), 1)
    return np.asarray(moments + added[:, None, None] * np.eye(size))


def _compensated(weights: Array, scale: Array, moments: Array) -> Array:
    """The inputs that vary most are rounded first, while most others can still follow."""
    order = np.argsort(-np.einsum("gii->i", moments), kind="stable")
    upper = np.linalg.cholesky(np.linalg.inv(moments[:, order][:, :, order])).mT
    shares = upper / np.einsum("gii->gi", upper)[..., None]
    pending = np.ascontiguousarray((weights[..., order] / scale[..., None]).mT)
    steps = np.empty_like(pending)
    for start in range(0, len(order), _LAZY):
        end = min(start + _LAZY, len(order))
        for i in range(start, end):
            steps[:, i] = np.rint(pending[:, i]).clip(-_LEVELS, _LEVELS)
            pending[:, i] -= steps[:, i]
            pending[:, i + 1 : end] -= shares[:, i, i + 1 : end, None] * pending[:, i, None]
        pending[:, end:] -= shares[:, start:end, end:].mT @ pending[:, start:end]
    return np.asarray(steps.mT[..., np.argsort(order)])
