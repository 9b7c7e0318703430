"""Vector operations on lanes: one term's scores for all the proteins of a tile."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from hemdag_dist.kernels.jit import step

# Casts for kernels. numba turns a mix of signed and unsigned 64-bit integers into floats.

signed = cast(Callable[[float], int], np.int64)
# An index of this type is not tested for a negative value.
unsigned = cast(Callable[[float], int], np.uint32)


# One term's scores for all the proteins of a tile, as a value that lives in vector registers.
#
# It takes + - * / > and == with its own kind or with a number; what `bfloat16` gives takes only >=.
# Left to itself the compiler keeps such running sums in memory and guards each short loop with
# overlap checks. LLVM lowers these vectors to whatever the processor has.

LANES = 16
ALL_LANES = 2**LANES - 1  # as `bits` gives them

type Lanes = Any  # such a value inside a kernel; it has no Python class
Intrinsic = tuple[Signature, Callable[..., ir.Value]]  # a signature, and what emits its code

_FLAGS = ir.VectorType(ir.IntType(1), LANES)
_INT = ir.IntType(32)


class _Lanes(types.Type):
    def __init__(self, dtype: types.Number) -> None:
        super().__init__(f"Lanes({dtype})")
        self.dtype = dtype

    @property
    def vector(self) -> ir.VectorType:
        kinds = {16: ir.IntType(16), 32: ir.FloatType(), 64: ir.DoubleType()}
        return ir.VectorType(kinds[self.dtype.bitwidth], LANES)


class _Mask(types.Type):
    pass


_MASK = _Mask("Mask")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))
register_model(_Mask)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLAGS))


def _lanes_among(*kinds: types.Type) -> types.Type:
    return next((kind for kind in kinds if isinstance(kind, _Lanes)), None)


def _declare(builder: ir.IRBuilder, name: str, result: ir.Type, *given: ir.Type) -> ir.Function:
    return cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, given), name)


def shuffle(
    builder: ir.IRBuilder, left: ir.Value, right: ir.Value, picks: Sequence[int]
) -> ir.Value:
    return builder.shuffle_vector(
        left, right, ir.Constant(ir.VectorType(_INT, len(picks)), list(picks))
    )


def _widen(
    context: BaseContext,
    builder: ir.IRBuilder,
    value: ir.Value,
    kind: types.Type,
    lanes: types.Type,
) -> ir.Value:
    """A number stands for that number in every lane."""
    if kind == lanes:
        return value
    number = context.cast(builder, value, kind, lanes.dtype)
    first = builder.insert_element(ir.Constant(lanes.vector, None), number, _INT(0))
    return shuffle(builder, first, first, [0] * LANES)


def _address(
    context: BaseContext,
    builder: ir.IRBuilder,
    kind: types.Type,
    array: ir.Value,
    at: list[ir.Value],
    vector: ir.VectorType,
) -> ir.Value:
    """Where `vector` lies if it starts at `at` in a matrix. NUMBA_BOUNDSCHECK covers it."""
    matrix = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        last = [at[0], builder.add(at[1], at[1].type(vector.count - 1))]
        cgutils.get_item_pointer(context, builder, kind, matrix, last, boundscheck=True)
    first = cgutils.get_item_pointer(context, builder, kind, matrix, at)
    return builder.bitcast(first, vector.as_pointer())


def row_address(
    context: BaseContext,
    builder: ir.IRBuilder,
    signature: Signature,
    arguments: Sequence[ir.Value],
    vector: ir.VectorType,
) -> ir.Value:
    """Where `matrix[row]` lies. That the matrix is one `vector` wide spares a multiplication."""
    kind = signature.args[0]
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        return _address(context, builder, kind, arguments[0], [row, row.type(0)], vector)
    data = context.make_array(kind)(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [row])


@intrinsic
def load(_: object, tile: types.Array, term: types.Type) -> Intrinsic:
    def emit(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        vector = signature.return_type.vector
        return builder.load(row_address(context, builder, signature, arguments, vector), align=4)

    return _Lanes(tile.dtype)(tile, term), emit


@intrinsic
def store(_: object, tile: types.Array, term: types.Type, lanes: types.Type) -> Intrinsic:
    def emit(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        value = _widen(context, builder, arguments[2], lanes, _Lanes(tile.dtype))
        # The fence costs nothing. Without it, a choice between a row and other lanes becomes a
        # masked store to that row, which takes eight times as long on AMD's AVX2.
        if tile.dtype in types.real_domain:
            name = f"llvm.arithmetic.fence.v{LANES}f{tile.dtype.bitwidth}"
            value = builder.call(_declare(builder, name, value.type, value.type), [value])
        builder.store(
            value, row_address(context, builder, signature, arguments, value.type), align=4
        )

    return types.none(tile, term, lanes), emit


@intrinsic
def prefetch(_: object, row: types.Type, at: types.Type) -> Intrinsic:
    """Start to bring `row[at]` into the processor's cache. Any index is harmless."""

    def emit(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        data = context.make_array(row)(context, builder, arguments[0]).data
        item = builder.gep(data, [context.cast(builder, arguments[1], at, types.intp)])
        fetch = _declare(builder, "llvm.prefetch.p0", ir.VoidType(), cgutils.voidptr_t, *[_INT] * 3)
        builder.call(fetch, [builder.bitcast(item, cgutils.voidptr_t), _INT(0), _INT(3), _INT(1)])

    return types.none(row, at), emit


@intrinsic
def cells(_: object, tile: types.Array) -> Intrinsic:
    """The tile as one row, by term * LANES + lane."""
    kind = tile.copy(ndim=1)

    def emit(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        matrix = context.make_array(tile)(context, builder, arguments[0])
        row, size = context.make_array(kind)(context, builder), matrix.itemsize
        context.populate_array(
            row,
            data=matrix.data,
            shape=[matrix.nitems],
            strides=[size],
            itemsize=size,
            meminfo=None,
        )
        return row._getvalue()

    return kind(tile), emit


@intrinsic
def spread(_: object, number: types.Type, tile: types.Array) -> Intrinsic:
    """The number in every lane, in the tile's precision."""
    lanes = _Lanes(tile.dtype)

    def emit(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        return _widen(context, builder, arguments[0], number, lanes)

    return lanes(number, tile), emit


@intrinsic
def bfloat16(_: object, lanes: types.Type) -> Intrinsic:
    """The upper half of each lane's bits in single precision. As int16, they keep scores' order."""
    halves, words = _Lanes(types.int16), ir.VectorType(_INT, LANES)

    def emit(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        single = builder.fptrunc(arguments[0], _Lanes(types.float32).vector)
        upper = builder.lshr(builder.bitcast(single, words), words([16] * LANES))
        return builder.trunc(upper, halves.vector)

    return halves(lanes), emit


@intrinsic
def where(_: object, mask: types.Type, yes: types.Type, no: types.Type) -> Intrinsic:
    """At least one of `yes` and `no` is lanes."""
    lanes = _lanes_among(yes, no)

    def emit(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        choices = zip(arguments[1:], (yes, no), strict=True)
        sides = [_widen(context, builder, *one, lanes) for one in choices]
        return builder.select(arguments[0], *sides)

    return lanes(mask, yes, no), emit


def _extreme(comparison: str) -> Callable[..., Lanes]:
    def pick(_: object, a: types.Type, b: types.Type) -> Intrinsic:
        lanes = _lanes_among(a, b)

        def emit(
            context: BaseContext,
            builder: ir.IRBuilder,
            signature: Signature,
            arguments: Sequence[ir.Value],
        ) -> ir.Value:
            given = zip(arguments, (a, b), strict=True)
            sides = [_widen(context, builder, *one, lanes) for one in given]
            return builder.select(builder.fcmp_ordered(comparison, *sides), *sides)

        return lanes(a, b), emit

    return intrinsic(pick)


# Lane by lane. Where the first argument is NaN, they give the second.
greater, lesser = _extreme(">"), _extreme("<")


@intrinsic
def bits(_: object, mask: types.Type) -> Intrinsic:
    """The mask as an integer whose bit i is lane i."""

    def emit(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(LANES)), ir.IntType(64))

    return types.int64(mask), emit


@intrinsic
def total(_: object, lanes: types.Type) -> Intrinsic:
    def emit(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        result = ir.DoubleType()(0)
        for lane in range(LANES):
            value = builder.extract_element(arguments[0], _INT(lane))
            result = builder.fadd(result, context.cast(builder, value, lanes.dtype, types.float64))
        return result

    return types.float64(lanes), emit


def _define(
    symbol: object, instruction: Callable[..., ir.Value], result: types.Type | None = None
) -> None:
    @type_callable(symbol)
    def typing(_: object) -> Callable[..., types.Type | None]:
        return lambda left, right: (
            _lanes_among(left, right) and (result or _lanes_among(left, right))
        )

    @lower_builtin(symbol, _Lanes, _Lanes)
    @lower_builtin(symbol, _Lanes, types.Number)
    @lower_builtin(symbol, types.Number, _Lanes)
    def emit(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        sides, lanes = zip(arguments, signature.args, strict=True), _lanes_among(*signature.args)
        return instruction(builder, *(_widen(context, builder, *side, lanes) for side in sides))


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), _MASK)
_define(operator.ge, lambda builder, a, b: builder.icmp_signed(">=", a, b), _MASK)
_define(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), _MASK)


# Between a block's rows and a tile's lanes, eight by eight in vector registers.

SIDE = 8


@step
def to_tile(block: np.ndarray, first: int, terms: np.ndarray | None, tile: np.ndarray) -> None:
    """Rows from `first` on become lanes, and each column the tile's row that `terms` gives.

    Without `terms`, columns keep their order. Lanes past the block's end hold 0.
    """
    n_lanes, n_columns = len(block) - first, block.shape[1]
    n_whole = n_columns - n_columns % SIDE if n_lanes >= LANES else 0
    for column in range(0, n_whole, SIDE):
        for lane in range(0, LANES, SIDE):
            _square_to_tile(block, first + lane, column, tile, terms, lane)
    for column in range(n_whole, n_columns):
        term = column if terms is None else terms[column]
        for lane in range(LANES):
            tile[term, lane] = block[first + lane, column] if lane < n_lanes else 0.0


@step
def from_tile(tile: np.ndarray, terms: np.ndarray | None, block: np.ndarray, first: int) -> None:
    """The reverse. Rounding to the block's precision keeps every order, and so consistency."""
    n_lanes, n_columns = len(block) - first, block.shape[1]
    n_whole = n_columns - n_columns % SIDE if n_lanes >= LANES else 0
    for column in range(0, n_whole, SIDE):
        for lane in range(0, LANES, SIDE):
            _square_from_tile(block, first + lane, column, tile, terms, lane)
    for column in range(n_whole, n_columns):
        term = column if terms is None else terms[column]
        for lane in range(n_lanes if n_lanes < LANES else LANES):
            block[first + lane, column] = tile[term, lane]


def _square(is_to_tile: bool) -> Callable[..., None]:
    """An intrinsic that copies SIDE × SIDE cells, transposed, in the narrower precision."""

    def copy(
        _: object,
        block: types.Array,
        row: types.Type,
        column: types.Type,
        tile: types.Array,
        terms: types.Type,
        lane: types.Type,
    ) -> Intrinsic:
        def emit(
            context: BaseContext,
            builder: ir.IRBuilder,
            signature: Signature,
            arguments: Sequence[ir.Value],
        ) -> ir.Value:
            def line(kind: types.Array, matrix: ir.Value, *at: ir.Value) -> ir.Value:
                vector = ir.VectorType(context.get_value_type(kind.dtype), SIDE)
                return _address(context, builder, kind, matrix, list(at), vector)

            matrix, top, left, lanes, numbers, first_lane = arguments
            in_block, in_tile = [], []
            for offset in map(top.type, range(SIDE)):
                term = builder.add(left, offset)
                if terms != types.none:
                    data = context.make_array(terms)(context, builder, numbers).data
                    term = builder.zext(builder.load(builder.gep(data, [term])), top.type)
                in_block.append(line(block, matrix, builder.add(top, offset), left))
                in_tile.append(line(tile, lanes, term, first_lane))
            sources, targets = (in_block, in_tile) if is_to_tile else (in_tile, in_block)
            source, target = (block, tile) if is_to_tile else (tile, block)
            rows = [builder.load(at, align=4) for at in sources]
            vector = ir.VectorType(context.get_value_type(target.dtype), SIDE)
            if target.dtype.bitwidth < source.dtype.bitwidth:
                rows = [builder.fptrunc(one, vector) for one in rows]
            for at, one in zip(targets, _columns(builder, rows), strict=True):
                builder.store(builder.fpext(one, vector), at, align=4)

        return types.none(block, types.intp, types.intp, tile, terms, types.intp), emit

    return intrinsic(copy)


_square_to_tile, _square_from_tile = _square(True), _square(False)


def _columns(builder: ir.IRBuilder, rows: list[ir.Value]) -> list[ir.Value]:
    """Three rounds of the shuffles that AVX has: of single cells, of pairs and of halves."""
    rounds = (
        (1, [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
        (2, [0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]),
        (4, [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]),
    )
    for gap, low, high in rounds:
        rows = [
            shuffle(builder, rows[at & ~gap], rows[at | gap], high if at & gap else low)
            for at in range(SIDE)
        ]
    return [rows[at] for at in (0, 2, 1, 3, 4, 6, 5, 7)]
