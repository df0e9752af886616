"""Matrices that are applied to arrays."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ._arrays import like
from ._buffer import Buffer
from ._convert import position, setting
from ._device import Device
from ._errors import InvalidArgumentError
from ._handle import Resource
from ._matmul import matmul
from ._model import Source
from ._point import Point
from ._round_trip import round_trip, tokens
from ._typed import Typed, typed
from ._weight_type import WeightType
from ._weights import Stream, StreamInfo, Weight


@dataclass(frozen=True)
class LinearLayer:
    """One matrix of a `Linear`. Call it on an array."""

    name: str
    weight_type: WeightType
    rows: int
    columns: int
    _weight: Weight[Stream] = field(repr=False)

    def __call__(self, x: Any, *, full_precision: bool = False) -> Any:
        """`x @ W.T` as float32, for an `x` of the shape (..., columns)."""
        array = tokens(self.name, x, self.columns)
        batch = math.prod(array.shape[:-1])

        def start(after: Point, y: Buffer, x: Buffer) -> Point:
            return self.start(x, y, batch=batch, full_precision=full_precision, after=after)

        shape = (*array.shape[:-1], self.rows)
        return like(x, round_trip(self._weight.owner._device, [array], shape, start))

    def start(
        self,
        x: Buffer,
        y: Buffer,
        *,
        batch: int,
        full_precision: bool = False,
        after: Point | None = None,
    ) -> Point:
        """Starts the same on `batch` rows of float32 that stay on the GPU."""
        try:
            return matmul(
                self._weight,
                x,
                y,
                weight_type=self.weight_type,
                rows=self.rows,
                columns=self.columns,
                batch=batch,
                full_precision=full_precision,
                after=after,
            )
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{self.name}: {error}") from None


class Linear(Resource):
    """Streams `matrices`, in their order of use, through `budget` bytes of GPU memory.

    Each is a model's tensor or an array of floats, of the shape (rows, columns), and may exceed the
    budget. A mapping gives arrays their names. `linear[index]` and `linear[name]` give a layer.
    """

    def __init__(
        self,
        device: Device,
        matrices: Iterable[Source] | Mapping[str, Source],
        *,
        budget: int | None = None,
    ) -> None:
        if len(getattr(matrices, "shape", ())) == 2:
            raise TypeError("matrices must be a list or a mapping; for one, pass [matrix]")
        if not isinstance(matrices, Mapping):
            matrices = {f"matrices[{at}]": matrix for at, matrix in enumerate(matrices)}
        found = [_matrix(name, source) for name, source in matrices.items()]
        row_sizes = [it.weight_type.row_size(it.shape[1]) for it in found]
        for matrix, size in zip(found, row_sizes, strict=True):
            # The stream knows no names, and would ask for a row size.
            if 0 < setting("budget", budget) < size:
                raise InvalidArgumentError(
                    f"a row of {matrix.name} takes {size} bytes, more than the budget of {budget}"
                )
        self._stream = Stream(device, matrices.values(), budget=budget, row_sizes=row_sizes)
        self._handle = self._stream._handle
        self._layers = [
            LinearLayer(it.name, it.weight_type, it.shape[0], it.shape[1], weight)
            for it, weight in zip(found, self._stream, strict=True)
        ]
        self._by_name = {layer.name: layer for layer in self._layers}
        self._by_name |= zip(matrices, self._layers, strict=True)

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[LinearLayer]:
        return iter(self._layers)

    def __getitem__(self, key: int | str) -> LinearLayer:
        if isinstance(key, str):
            return self._by_name[key]
        return self._layers[position("matrix", key, len(self))]

    def info(self) -> StreamInfo:
        """How the budget is used."""
        return self._stream.info()

    def close(self) -> None:
        """Refuses new calls. Pending ones still run, and the matrices are held until they end."""
        self._stream.close()


def _matrix(name: str, source: Source) -> Typed:
    """Only describes it: the stream borrows the bytes."""
    matrix = typed(name, source)
    matrix.view.release()
    if len(matrix.shape) != 2:
        raise InvalidArgumentError(
            f"{matrix.name} has the shape {matrix.shape}, and must have (rows, columns)"
        )
    return matrix
