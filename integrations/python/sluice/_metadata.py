"""A model's metadata as Python's values."""

from collections.abc import Iterator, Mapping
from typing import Any

from ._convert import struct, text
from ._errors import check
from ._handle import Owner, using
from ._native import ffi, lib


class Metadata(Mapping[str, Any]):
    """Converts a value when it is asked for, since a vocabulary is long."""

    def __init__(self, model: Owner, key_count: int) -> None:
        self._model = model
        self._indices = using(
            [model._handle], lambda: {text(self._get(at).key): at for at in range(key_count)}
        )

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[str]:
        return iter(self._indices)

    def __contains__(self, key: object) -> bool:
        return key in self._indices

    def __getitem__(self, key: str) -> Any:
        return using([self._model._handle], lambda: _convert(self._get(self._indices[key])))

    def _get(self, index: int) -> Any:
        value = struct("sluice_value")
        self._model._handle.call(lib.sluice_model_get_value, index, value)
        return value


def _convert(value: Any) -> Any:
    match value.kind:
        case lib.SLUICE_VALUE_TEXT:
            return str(ffi.unpack(value.text, value.length), errors="surrogateescape")
        case lib.SLUICE_VALUE_FLOAT:
            return value.real
        case lib.SLUICE_VALUE_BOOL:
            return bool(value.integer)
        case lib.SLUICE_VALUE_LARGE_INTEGER:
            return value.integer % (1 << 64)
        case lib.SLUICE_VALUE_ARRAY:
            item, items = struct("sluice_value"), []
            for index in range(value.length):
                check(lib.sluice_array_get(value.array, index, item))
                items.append(_convert(item))
            return items
        case _:
            return value.integer
