"""Attention and rotary embeddings, as ONNX's opset 25 defines them."""

from __future__ import annotations

import numpy as np

from nnkit.ir import Array, Shape, TensorType, Value, size_of
from nnkit.ir.dims import dim_product, dim_sum
from nnkit.ops.base import Op, op, require
from nnkit.ops.dims import broadcast, mapped, same_dim


def _head_shape(x: Value, heads: int) -> Shape:
    """Its batch, heads, tokens and head size. At rank 3, the last axis holds all `heads`."""
    require(x.rank in (3, 4), f"{x.name!r} must have a rank of 3 or 4, not {x.rank}")
    if x.rank == 4:
        if heads:
            same_dim(x.shape[1], heads, f"the heads of {x.name!r} and their given number")
        return x.shape
    batch, length, width = x.shape
    require(heads > 0, f"it needs the number of heads in {x.type}")
    require(isinstance(width, str) or not width % heads, f"{x.type} does not hold {heads} heads")
    return batch, heads, length, mapped(width, lambda size: size // heads)


def _split_heads(x: Array, heads: int) -> Array:
    if x.ndim == 4:
        return x
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _join_heads(y: Array, rank: int) -> Array:
    batch, heads, length, size = y.shape
    return y if rank == 4 else y.swapaxes(1, 2).reshape(batch, length, heads * size)


@op
class Attention(Op):
    """softmax(scale * q @ k.T + mask) @ v for each head.

    `q`, `k` and `v` are [batch, heads, tokens, size], or [batch, tokens, heads * size]. Several
    neighbouring heads of `q` may share one of `k` and `v`. A boolean mask is true for the keys that
    a query sees. With a past, the second and third outputs are the past joined with `k` and `v`.
    """

    family = "dense"
    kinds = ""
    control_ports = {6: "i"}
    widens_float16 = True
    in_onnx = False

    scale: float | None = None
    """None stands for 1 / sqrt(head size)."""
    is_causal: bool = False
    softcap: float = 0.0
    q_num_heads: int = 0
    kv_num_heads: int = 0
    left_window_size: int = -1
    right_window_size: int = -1
    zeros_empty_rows: bool = True
    """A query that sees no key gives zeros, as in ONNX. Otherwise its result is unspecified."""
    pads_mask: bool = True
    """Keys beyond the end of the mask are hidden, as in ONNX. Otherwise the mask broadcasts."""

    @property
    def reach(self) -> tuple[int | None, int | None]:
        """How many keys before and after its own position a query sees. None is all."""
        left, right = self.left_window_size, 0 if self.is_causal else self.right_window_size
        return None if left < 0 else left, None if right < 0 else right

    def head_shapes(self, q: Value, k: Value, v: Value, past: Value | None) -> tuple[Shape, ...]:
        """The 4-D shapes of the queries, and of all keys and values, with those of the `past`."""
        batch, heads, length, size = _head_shape(q, self.q_num_heads)
        keys, values = (_head_shape(x, self.kv_num_heads) for x in (k, v))
        for other in (keys, values):
            batch = same_dim(batch, other[0], "the batches")
        groups = same_dim(keys[1], values[1], "the heads of keys and values")
        total = same_dim(keys[2], values[2], "the numbers of keys and values")
        size = same_dim(size, keys[3], "the head sizes of queries and keys")
        if isinstance(heads, int) and isinstance(groups, int):
            require(groups and not heads % groups, f"{heads} heads cannot share {groups}")
        total = dim_sum(past.shape[2], total) if past else total
        shared = batch, groups, total
        return (batch, heads, length, size), (*shared, size), (*shared, values[3])

    def infer(
        self, q: Value, k: Value, v: Value, attn_mask: Value | None = None,
        past_key: Value | None = None, past_value: Value | None = None,
        nonpad_kv_seqlen: Value | None = None,
    ) -> list[TensorType]:  # fmt: skip
        pasts = [x for x in (past_key, past_value) if x]
        require(q.dtype.kind == "f", f"{q.name!r} is {q.dtype}, not a float")
        for x in (k, v, *pasts):
            require(x.dtype == q.dtype, f"{q.name!r} is {q.dtype} but {x.name!r} is {x.dtype}")
        require(q.rank == k.rank == v.rank, "queries, keys and values must have one rank")
        require(min(self.left_window_size, self.right_window_size) >= -1, "a window is below -1")
        require(self.softcap >= 0, f"softcap must not be negative, but is {self.softcap}")
        require([x.rank for x in pasts] in ([], [4, 4]), "a past needs 4-D keys and 4-D values")
        queries, *presents = self.head_shapes(q, k, v, past_key)
        require(queries[3] != 0, "its heads are empty")
        for x, (batch, groups, _, size) in zip(pasts, presents, strict=False):
            fits = x.type.admits((batch, groups, pasts[0].shape[2], size))
            require(fits, f"the past {x.type} does not fit the new keys and values")
        if attn_mask:
            self._check_mask(attn_mask, q.type.with_shape((*queries[:3], presents[0][2])))
        if nonpad_kv_seqlen:
            require(not pasts, "it cannot have both a past and nonpad_kv_seqlen")
            fits = nonpad_kv_seqlen.type.admits(queries[:1])
            require(fits, f"{nonpad_kv_seqlen.type} is not a length for each sample")
        batch, _, length, _ = queries
        size = presents[1][3]
        width = dim_product(size, self.q_num_heads)
        shape = (*queries[:3], size) if q.rank == 4 else (batch, length, width)
        return [q.type.with_shape(dims) for dims in (shape, *presents[: len(pasts)])]

    def _check_mask(self, mask: Value, scores: TensorType) -> None:
        is_usable = mask.dtype in (np.bool_, scores.dtype)
        require(is_usable, f"the mask is {mask.dtype}, but must be bool or {scores.dtype}")
        shape, total = mask.shape, scores.shape[3]
        if self.pads_mask and shape:
            is_long = isinstance(shape[-1], int) and isinstance(total, int) and shape[-1] > total
            require(not is_long, f"the mask {mask.type} is for more than {total} keys")
            shape = (*shape[:-1], 1)
        fits = scores.admits(broadcast(scores.shape, shape))
        require(fits, f"the mask {mask.type} does not broadcast to the scores, {scores}")

    def run(
        self, q: Array, k: Array, v: Array, attn_mask: Array | None = None,
        past_key: Array | None = None, past_value: Array | None = None,
        nonpad_kv_seqlen: Array | None = None,
    ) -> list[Array]:  # fmt: skip
        rank, q = q.ndim, _split_heads(q, self.q_num_heads)
        k, v = (_split_heads(x, self.kv_num_heads) for x in (k, v))
        past = 0
        if past_key is not None and past_value is not None:
            past = past_key.shape[2]
            k, v = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)
        (batch, heads, length, size), (_, groups, total, _) = q.shape, k.shape
        grouped = batch, groups, heads // groups * length
        scaled = q * q.dtype.type(size**-0.5 if self.scale is None else self.scale)
        scores = scaled.reshape(*grouped, size) @ k.swapaxes(2, 3)
        scores = scores.reshape(batch, heads, length, total)
        if self.softcap:
            scores = np.tanh(scores / self.softcap) * self.softcap
        bias = self._bias(scores, attn_mask, past, nonpad_kv_seqlen)
        scores += bias
        scores -= scores.max(-1, keepdims=True, initial=-np.inf)
        weights = np.exp(scores, out=scores)
        weights /= weights.sum(-1, keepdims=True)
        y = (weights.reshape(*grouped, total) @ v).reshape(batch, heads, length, v.shape[3])
        if self.zeros_empty_rows:
            y = np.where(np.isneginf(bias).all(-1, keepdims=True), 0, y)
        return [_join_heads(y, rank), *([] if past_key is None else [k, v])]

    def _bias(self, scores: Array, mask: Array | None, past: int, lengths: Array | None) -> Array:
        """What is added to the scores: -inf for a hidden key."""
        length, total = scores.shape[2:]
        bias = np.zeros(1, scores.dtype)
        if mask is not None:
            bias = np.where(mask, bias, -np.inf) if mask.dtype == bool else bias + mask
            if self.pads_mask and mask.ndim:
                pads = [(0, 0)] * (mask.ndim - 1) + [(0, total - mask.shape[-1])]
                bias = np.pad(bias, pads, constant_values=-np.inf)
        keys, queries = np.arange(total), np.arange(length)[:, None] + past
        if lengths is not None:
            ends = lengths.reshape(-1, 1, 1, 1)
            bias, queries = np.where(keys < ends, bias, -np.inf), queries + ends - length
        left, right = self.reach
        if left is not None:
            bias = np.where(keys >= queries - left, bias, -np.inf)
        return bias if right is None else np.where(keys <= queries + right, bias, -np.inf)

    def macs(
        self, output: Value, q: Value, k: Value, v: Value, attn_mask: Value | None = None,
        past_key: Value | None = None, *others: Value | None,
    ) -> int | None:  # fmt: skip
        """Both products in full, whatever the mask hides."""
        queries, keys, values = self.head_shapes(q, k, v, past_key)
        return size_of((*queries[:3], keys[2], dim_sum(keys[3], values[3])))


@op
class RotaryEmbedding(Op):
    """Rotates pairs of each head's features by angles that depend on the token's position.

    `x` is laid out as for Attention. The caches have a row for each position if there are
    `position_ids`, and are otherwise [batch, tokens, pairs]. Their batch, or the ids', may be 1.
    """

    family = "arithmetic"
    control_ports = {3: "i"}
    widens_float16 = True
    in_onnx = False

    interleaved: bool = False
    """Neighbours are pairs. Otherwise the first half is paired with the second."""
    num_heads: int = 0
    rotary_embedding_dim: int = 0
    """How many of a head's first features are rotated. 0 is all."""

    def head_shape(self, x: Value) -> Shape:
        return _head_shape(x, self.num_heads if x.rank == 3 else 0)

    def infer(
        self, x: Value, cos_cache: Value, sin_cache: Value, position_ids: Value | None = None
    ) -> TensorType:
        batch, _, length, size = self.head_shape(x)
        rank = 2 if position_ids else 3
        are_alike = cos_cache.rank == rank and cos_cache.type.admits(sin_cache.shape)
        require(are_alike, f"{cos_cache.type} and {sin_cache.type} need one shape of rank {rank}")
        rotated = self.rotary_embedding_dim or size
        is_long = isinstance(rotated, int) and isinstance(size, int) and rotated > size
        require(not is_long, f"it cannot rotate {rotated} of {size} features")
        paired = mapped(cos_cache.shape[-1], lambda pairs: 2 * pairs)
        same_dim(rotated, paired, "the features to rotate and those that the caches cover")
        tokens = position_ids.shape if position_ids else cos_cache.shape[:2]
        given = x.type.with_shape(tokens)
        fits = given.admits((batch, length)) or given.admits((1, length))
        require(fits, f"it has angles for {list(tokens)} tokens, but {x.name!r} is {x.type}")
        return x.type

    def run(
        self, x: Array, cos_cache: Array, sin_cache: Array, position_ids: Array | None = None
    ) -> Array:
        if position_ids is not None:
            outside = position_ids[(position_ids < 0) | (position_ids >= len(cos_cache))]
            require(not outside.size, f"the caches lack the position {outside[:1].sum()}")
            cos_cache, sin_cache = cos_cache[position_ids], sin_cache[position_ids]
        cos, sin, pairs = cos_cache[:, None], sin_cache[:, None], cos_cache.shape[-1]
        if self.interleaved:
            first, second = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
        else:
            first, second = slice(0, pairs, 1), slice(pairs, 2 * pairs, 1)
        heads = _split_heads(x, self.num_heads)
        y = heads.copy()
        y[..., first] = heads[..., first] * cos - heads[..., second] * sin
        y[..., second] = heads[..., second] * cos + heads[..., first] * sin
        return _join_heads(y, x.ndim)
