"""Models, and their tensors as sources of weights."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from ._arrays import widen_bfloat16
from ._convert import c_string, position, struct, text, unsigned
from ._elements import ElementType, blocks_of
from ._errors import InvalidArgumentError, UnsupportedError
from ._handle import Handle, Resource, using
from ._memory import Exported, Memory, export, span
from ._metadata import Metadata
from ._native import ffi, lib
from ._weight_type import WeightType

_NUMPY_TYPES = {
    "BOOL": "bool",
    "C64": "complex64",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_ELEMENT_TYPES: dict[str, ElementType] = {**_NUMPY_TYPES, "BF16": "bfloat16", "U8": None}


@dataclass(frozen=True, kw_only=True)
class Tensor:
    """A tensor in a model's file. Uploads, streams and experts take it in place of an array.

    `shape` has the outermost length first, as in NumPy. `weight_type` is None for a type that the
    matmuls lack. `size` and `offset` count bytes.
    """

    name: str
    type_name: str
    weight_type: WeightType | None
    shape: tuple[int, ...]
    size: int
    path: str
    offset: int
    _model: "Model" = field(repr=False)
    _index: int = field(repr=False)
    _address: Any = field(repr=False)

    def read(self) -> bytearray:
        """Its bytes, as they are in the file."""
        target = bytearray(self.size)
        self.read_into(target)
        return target

    def read_into(self, target: Memory, *, offset: int = 0) -> None:
        """Fills all of `target` with its bytes from `offset` on, and converts nothing."""
        with export("target", target, writable=True).view as view:
            arguments = (self._index, unsigned("offset", offset), *span(view))
            self._model._handle.call(lib.sluice_model_read_tensor, *arguments)

    def numpy(self) -> Any:
        """Its values, as a new array. BF16, which NumPy lacks, becomes float32."""
        import numpy as np

        is_bf16 = self.type_name == "BF16"
        if not is_bf16 and self.type_name not in _NUMPY_TYPES:
            raise UnsupportedError(
                f"{self.name} is of type {self.type_name}, which NumPy lacks; read() gives bytes"
            )
        array = np.empty(self.shape, "uint16" if is_bf16 else _NUMPY_TYPES[self.type_name])
        self.read_into(array)
        return widen_bfloat16(array) if is_bf16 else array

    def _lend(self) -> memoryview:
        """A view of its addresses, which puts off the model's destruction while it lives."""
        model, loan = self._model, object()

        def give_back(_: object) -> None:
            model._handle.works.discard(loan)
            model._handle.destroy_if_due()

        address = ffi.gc(self._address, give_back)
        using([model._handle], lambda: model._handle.works.add(loan))
        return memoryview(ffi.buffer(address, self.size)).toreadonly()


class Model(Resource):
    """The tensors and the metadata in GGUF or safetensors files. It needs no device.

    `path` is a file, any part or the index of a split one, or its folder. `model[name]` and
    `model[index]` give a `Tensor`.
    """

    def __init__(self, path: str | bytes | os.PathLike[str]) -> None:
        self._handle = Handle("model")
        self._handle.create(self, lib.sluice_model_open, c_string("path", os.fsencode(path)))
        self._info = self._handle.query(lib.sluice_model_get_info, struct("sluice_model_info"))

    @property
    def format(self) -> Literal["gguf", "safetensors"]:
        """The format of its files."""
        return "gguf" if self._info.format == lib.SLUICE_FORMAT_GGUF else "safetensors"

    @property
    def metadata(self) -> Mapping[str, Any]:
        """Each value is an int, a float, a bool, a str or a list."""
        return Metadata(self, self._info.key_count)

    def __len__(self) -> int:
        return int(self._info.tensor_count)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, name: str) -> bool:
        try:
            return self._find(name) is not None
        except KeyError:
            return False

    def __getitem__(self, key: str | int) -> Tensor:
        if isinstance(key, str):
            return self._find(key)
        return self._tensor(lib.sluice_model_get_tensor, position("tensor", key, len(self)))

    def _find(self, name: str) -> Tensor:
        try:
            return self._tensor(lib.sluice_model_find_tensor, c_string("name", name))
        except InvalidArgumentError as error:
            raise KeyError(str(error)) from None

    def _tensor(self, function: Callable[..., int], key: object) -> Tensor:
        def ask() -> Tensor:
            info = struct("sluice_tensor_info")
            self._handle.call(function, key, info)
            return Tensor(
                name=text(info.name),
                type_name=text(info.type_name),
                weight_type=WeightType(info.weight_type) if info.weight_type else None,
                shape=tuple(ffi.unpack(info.shape, info.dimension_count)),
                size=info.size,
                path=os.fsdecode(ffi.string(info.path)),
                offset=info.offset,
                _model=self,
                _index=info.index,
                _address=info.data,
            )

        return using([self._handle], ask)


Source: TypeAlias = Memory | Tensor


def export_source(name: str, source: Source) -> Exported:
    """Borrows an array or a model's tensor."""
    if isinstance(source, Tensor):
        kind = _ELEMENT_TYPES.get(source.type_name, blocks_of(source.type_name))
        return Exported(source._lend(), kind, source.shape)
    return export(name, source)
