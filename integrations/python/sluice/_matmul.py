"""The matmuls."""

from array import array
from collections.abc import Iterable
from typing import Any, SupportsIndex

from ._buffer import Buffer
from ._convert import instance, struct, unsigned
from ._elements import FLOAT32, RECORDS, ElementType, blocks_of, holders_of
from ._errors import InvalidArgumentError
from ._ledger import Work
from ._native import ffi, lib
from ._point import Point, start
from ._typed import FLOAT_TYPES
from ._weight_type import WeightType
from ._weights import Experts, Stream, Weight


def matmul(
    weights: Weight[Stream] | Buffer,
    x: Buffer,
    y: Buffer,
    *,
    weight_type: WeightType,
    rows: int,
    columns: int,
    batch: int,
    weights_offset: int = 0,
    x_offset: int = 0,
    y_offset: int = 0,
    full_precision: bool = False,
    after: Point | None = None,
) -> Point:
    """Starts `y = x @ W.T`. W is (rows, columns); x and y are float32, with `batch` rows."""
    desc = struct(
        "sluice_matmul_desc",
        flags=lib.SLUICE_MATMUL_FULL_PRECISION if full_precision else 0,
        **_operands(weight_type, x, y),
        **_numbers(rows=rows, columns=columns, batch=batch, weights_offset=weights_offset),
        **_numbers(x_offset=x_offset, y_offset=y_offset),
    )
    if isinstance(weights, Buffer):
        source, work = weights._handle, Work()
        desc.weights = source.pointer
        size = desc.rows * weight_type.row_size(columns)
        _check_weights(weights._types(desc.weights_offset, size), weight_type)
    elif isinstance(weights, Weight) and isinstance(weights.owner, Stream):
        if weights_offset:
            raise InvalidArgumentError("weights_offset is only for weights in a Buffer")
        source = weights.owner._handle
        work = Work(source=source)
        desc.stream, desc.weight_index = source.pointer, weights.index
        _check_weights(weights.owner._types[weights.index : weights.index + 1], weight_type)
    else:
        raise TypeError("weights must be a Buffer or stream[index]")
    x._check_operand("x", FLOAT32, desc.x_offset, desc.batch * desc.columns)
    device, handles = x._device, [source, x._handle, y._handle]
    point = start(device, work, handles, after, lib.sluice_matmul, device._handle.pointer, desc)
    y._contents.record(desc.y_offset, 4 * desc.batch * desc.rows, FLOAT32)
    return point


def expert_matmul(
    weights: Weight[Experts],
    x: Buffer,
    y: Buffer,
    *,
    ids: Iterable[Iterable[SupportsIndex]],
    weight_type: WeightType,
    rows: int,
    columns: int,
    x_per_expert: bool = False,
    x_offset: int = 0,
    y_offset: int = 0,
    full_precision: bool = False,
    after: Point | None = None,
) -> Point:
    """Starts `y[token][choice] = W[ids[token][choice]] @ x[token]`. `ids` is read at once.

    With `x_per_expert`, x has a row for each choice, as an earlier call's y does.
    """
    if not (isinstance(weights, Weight) and isinstance(weights.owner, Experts)):
        raise TypeError("weights must be experts[index]")
    source = weights.owner._handle
    flat, batch, choices = _flatten(ids)
    desc = struct(
        "sluice_expert_matmul_desc",
        flags=(lib.SLUICE_MATMUL_FULL_PRECISION if full_precision else 0)
        | (lib.SLUICE_MATMUL_X_PER_EXPERT if x_per_expert else 0),
        experts=source.pointer,
        tensor_index=weights.index,
        ids=flat,
        batch=batch,
        experts_per_token=choices,
        **_operands(weight_type, x, y),
        **_numbers(rows=rows, columns=columns, x_offset=x_offset, y_offset=y_offset),
    )
    _check_weights(weights.owner._types[weights.index : weights.index + 1], weight_type)
    lines = batch * (choices if x_per_expert else 1)
    x._check_operand("x", FLOAT32, desc.x_offset, lines * desc.columns)
    device, handles, work = x._device, [source, x._handle, y._handle], Work(source=source)
    function = lib.sluice_expert_matmul
    point = start(device, work, handles, after, function, device._handle.pointer, desc)
    y._contents.record(desc.y_offset, 4 * batch * choices * desc.rows, FLOAT32)
    return point


def _check_weights(types: Iterable[ElementType], weight_type: WeightType) -> None:
    name = FLOAT_TYPES.get(weight_type)
    suitable = holders_of(name) if name else (RECORDS, "int8", blocks_of(weight_type.name))
    for kind in types:
        if kind and kind not in suitable:
            wanted = name or "its blocks, as bytes or records"
            raise InvalidArgumentError(
                f"the array of weights holds {kind}, but {weight_type} takes {wanted}; "
                "convert the array, or correct weight_type"
            )


def _operands(weight_type: WeightType, x: Buffer, y: Buffer) -> dict[str, Any]:
    return {
        "weight_type": instance("weight_type", weight_type, WeightType).value,
        "x": instance("x", x, Buffer)._handle.pointer,
        "y": instance("y", y, Buffer)._handle.pointer,
    }


def _numbers(**values: int) -> dict[str, int]:
    return {name: unsigned(name, value) for name, value in values.items()}


def _flatten(ids: Any) -> tuple[Any, int, int]:
    """A copy as int32, the number of tokens, and the choices of each."""
    try:
        # Walking an array item by item is several times as slow.
        tokens = [list(token) for token in (ids.tolist() if hasattr(ids, "tolist") else ids)]
        listed = [choice for token in tokens for choice in token]
        flat = array("i", listed)
    except TypeError as error:
        raise TypeError(f"ids must have a row of integers for each token: {error}") from None
    except OverflowError:
        raise InvalidArgumentError("ids has a number that does not fit in 32 bits") from None
    if bool in set(map(type, listed)):
        raise TypeError("ids must have the experts' numbers, not a mask of bool")
    choices = len(tokens[0]) if tokens else 1
    if any(len(token) != choices for token in tokens):
        raise InvalidArgumentError("ids must have as many choices for each token")
    return ffi.from_buffer("int32_t[]", flat), len(tokens), choices
