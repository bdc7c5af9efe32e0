"""Convolutions, their transposes and matrix products, each brought to sums over windows."""

from __future__ import annotations

import math

import numpy as np

from nnkit.ir import Array, Value
from nnkit.ops.nn.window import Sweep
from nnkit.plan.kernels import dense_cpu, dense_gpu, dense_integer
from nnkit.plan.kernels.arithmetic import Arithmetic, Factor, arithmetic_of
from nnkit.plan.kernels.base import MAX_ELEMENTS, Job, generates, need, sizes
from nnkit.plan.kernels.dense import EXACT_IN_FLOATS, Filters, Product
from nnkit.plan.kernels.formula import DTYPES, Formula, IndexMap, Operand, Term, strides_of
from nnkit.plan.kernels.mapping import broadcast, computed, finish
from nnkit.plan.kernels.storing import Store, storing
from nnkit.plan.kernels.windows import Accumulation, Windows, slide, still
from nnkit.plan.kernels.winograd import cheapest_scheme, multiply_transformed


@generates("Conv", "ConvInteger", "QLinearConv", tail=True, integers=True)
def convolution(job: Job, *operands: Value | None) -> None:
    how = arithmetic_of(job, operands, 0, tuple(range(1, job.y.rank)))
    (batch, *spatial, _), (count, *kernel, depth) = sizes(how.x.value), sizes(how.weights.value)
    windows, groups = Windows(batch, job.op.sweeps(spatial, tuple(kernel))), job.op.group
    shape, data = (groups, count // groups, windows.taps * depth), how.weights.value.data
    source = IndexMap(how.weights.value, strides_of(shape)) if data is None else data.reshape(shape)
    product = _product(how, windows, Filters(source, shape, how.weights.zero))
    is_exact = product.reach is None or product.reach[1] <= EXACT_IN_FLOATS
    if data is None or depth > 1 or count > groups or groups == 1 or not is_exact:
        _finished(job, how, product, count)
        return
    taps, sums = data.reshape(count, -1).T, Accumulation("float", "ALL(0)", "{0} + {1}")
    if product.reach and product.x.dtype.itemsize == 1 and job.tiling.dots in ("pairs", "quads"):
        # As pairs of shorts whose second weight is zero.
        sums = Accumulation("int", "SPLAT(int, 0)", "{0} + {1}", weighted="DOT_PAIRS({}, {}, {})")
        taps = taps.astype(np.int32) & 0xFFFF
    else:
        with np.errstate(over="ignore"):
            taps = taps.astype(np.float32 if product.reach else job.weight_dtype)
    formula, pointers = Formula(), dict[str, Operand](x=product.x, taps=taps)
    result = how.finish(formula, formula.converted(product.kind, Term("v", sums.kind)))
    if product.zero is not None:
        pointers["zero"] = product.zero
    with storing(job, sums.kind, formula, result, count) as store:
        slide(job, windows, pointers, sums, store)


@generates("ConvTranspose", tail=True, integers=True)
def transposed_convolution(job: Job, *operands: Value | None) -> None:
    """A convolution with filters for each place within a stride, whose results are interleaved."""
    groups, rank = job.op.group, job.y.rank
    how = arithmetic_of(job, operands, rank - 1 if groups == 1 else -1, tuple(range(1, rank)))
    need((weights := how.weights.value.data) is not None)
    assert weights is not None
    (batch, *spatial, channels), (_, *kernel, depth) = sizes(how.x.value), weights.shape
    outward = [job.op.sweep(axis, size, tuple(kernel)) for axis, size in enumerate(spatial)]
    inward, phases, taps = zip(*map(_by_phase, outward), strict=True)
    strides, windows = [s.stride for s in outward], Windows(batch, inward)
    shape = (groups, math.prod(strides) * depth, windows.taps * channels // groups)
    need(math.prod(shape) <= MAX_ELEMENTS)
    window = [s.kernel for s in inward]
    spread = np.zeros((*strides, *window, channels, depth), weights.dtype)
    spread[(*np.ix_(*phases), *np.ix_(*taps))] = np.moveaxis(weights, 0, -2)
    grouped = spread.reshape(math.prod(strides), windows.taps, groups, -1, depth)
    product = _product(
        how, windows, Filters(grouped.transpose(2, 0, 4, 1, 3).reshape(shape), shape)
    )
    positions = (batch, *(s.positions for s in inward), groups * shape[1])
    sums = job.scratch(positions, DTYPES[product.kind])
    _multiply(job, product, Store.plain(sums, product.kind))

    steps, phase_steps = strides_of(positions), strides_of((*strides, depth))
    tables = []
    for axis, s in enumerate(outward):
        position, phase = np.divmod(np.arange(s.size) + s.before % s.stride, s.stride)
        tables.append(position * steps[axis + 1] + phase * phase_steps[axis])
    tables.append(np.add.outer(np.arange(groups) * shape[1], np.arange(depth)).ravel())
    formula = Formula()
    term = formula.read(IndexMap(sums, (steps[0], *(table.astype(np.int32) for table in tables))))
    finish(job, formula, how.finish(formula, term))


def _by_phase(s: Sweep) -> tuple[Sweep, Array, Array]:
    """How that convolution moves over the input, and each weight's phase and tap in it."""
    shifts, phases = np.divmod(np.arange(s.kernel) * s.dilation, s.stride)
    reach, dilation = int(shifts[-1]), int(np.gcd.reduce(shifts)) or 1
    first, last = s.before // s.stride, (s.before + s.size - 1) // s.stride
    sweep = Sweep(
        s.positions, reach // dilation + 1, 1, dilation, reach - first, 0, last - first + 1
    )
    return sweep, phases, (reach - shifts) // dilation


@generates("Gemm", tail=True, integers=True)
def gemm(job: Job, a: Value, b: Value, c: Value | None = None) -> None:
    op, (rows, columns) = job.op, sizes(job.y)
    how = arithmetic_of(job, (a, b, c), int(not op.transB), (int(not op.transA),))
    if op.transA:
        need(op.dynamic_range == "none")
        how.x = _copied(
            job, how.x, IndexMap(how.x.value, strides_of(sizes(a))[::-1]), sizes(a)[::-1]
        )
    b, shape = how.weights.value, (1, columns, sizes(b)[op.transB])
    step = 1 if op.transB else -1
    source = (
        IndexMap(b, (0, *strides_of(sizes(b))[::step]))
        if b.data is None
        else (b.data if op.transB else b.data.T)[None]
    )
    filters = Filters(source, shape, how.weights.zero)
    _finished(job, how, _product(how, Windows(1, [still(rows)]), filters), columns)


@generates("MatMul", "MatMulInteger", "QLinearMatMul", tail=True, integers=True)
def matmul(job: Job, *operands: Value | None) -> None:
    second = operands[3 if job.node.op == "QLinearMatMul" else 1]
    assert second
    how = arithmetic_of(job, operands, second.rank - 1, (-1,))
    a, b = how.x.value, how.weights.value
    *outer, rows, depth = sizes(a) if a.rank > 1 else (1, *sizes(a))
    *stack, _, columns = sizes(b) if b.rank > 1 else (*sizes(b), 1)
    batch, step = np.broadcast_shapes(outer, stack), None
    if math.prod(stack) == 1:
        rows, batch = rows * math.prod(outer), tuple(stack)
    elif 1 < math.prod(outer) < math.prod(batch):
        how.x = _copied(job, how.x, broadcast(a, len(batch) + 2), (*batch, rows, depth))
    if math.prod(stack) > 1:
        step = rows * depth * (math.prod(outer) > 1)
    matrices = np.broadcast_to(np.arange(math.prod(stack)).reshape(stack), batch).ravel()
    source: Array | IndexMap = IndexMap(
        b, ((matrices * depth * columns).astype(np.int32), 1, columns)
    )
    if b.data is not None:
        source = b.data.reshape(-1, depth, columns).swapaxes(1, 2)
        source = source if len(source) == len(matrices) else source[matrices]
    filters = Filters(source, (len(matrices), columns, depth), how.weights.zero)
    _finished(job, how, _product(how, Windows(1, [still(rows)]), filters, step), columns)


def _copied(job: Job, x: Factor, source: IndexMap, shape: tuple[int, ...]) -> Factor:
    formula, data = Formula(), x.value.data
    dtype = x.value.dtype if data is None else data.dtype
    return x._replace(value=computed(job, formula, formula.read(source), shape, dtype))


def _product(
    how: Arithmetic, windows: Windows, filters: Filters, step: int | None = None
) -> Product:
    x, reach = how.x, None
    if x.reach is not None and how.weights.reach is not None:
        total = how.weights.reach * filters.shape[2]
        if not isinstance(filters.source, IndexMap):
            total = int(np.abs(filters.source, dtype=np.int32).sum(-1, np.int64).max())
        reach = x.reach * how.weights.reach, x.reach * total
    return Product(x.value, windows, filters, x.zero, reach, step)


def _multiply(job: Job, product: Product, store: Store) -> None:
    if not job.tiling.for_cpu:
        dense_gpu.multiply(job, product, store)
    elif form := dense_integer.form_for(job.tiling, product):
        dense_integer.multiply(job, product, form, store)
    else:
        dense_cpu.multiply(job, product, store)


def _finished(job: Job, how: Arithmetic, product: Product, channels: int) -> None:
    formula = Formula()
    result = how.finish(formula, Term("v", product.kind))
    with storing(job, product.kind, formula, result, channels) as store:
        if job.node.op == "Conv" and (scheme := cheapest_scheme(job, product)):
            multiply_transformed(job, product, scheme, store)
        else:
            _multiply(job, product, store)
