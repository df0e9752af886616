"""Weights that state their own type and shape: a model's tensors, and arrays of floats."""

from typing import NamedTuple

from ._elements import FLOAT32
from ._errors import InvalidArgumentError, UnsupportedError
from ._model import Source, Tensor, export_source
from ._weight_type import WeightType

FLOAT_TYPES = {WeightType.F32: FLOAT32, WeightType.F16: "float16", WeightType.BF16: "bfloat16"}


class Typed(NamedTuple):
    name: str
    view: memoryview
    weight_type: WeightType
    shape: tuple[int, ...]


def typed(name: str, source: Source) -> Typed:
    """Borrows `source`. A model's tensor goes by its own name."""
    view, kind, shape = export_source(name, source)
    if isinstance(source, Tensor):
        if source.weight_type:
            return Typed(source.name, view, source.weight_type, shape)
        view.release()
        raise UnsupportedError(f"{source.name} has the type {source.type_name}, which Sluice lacks")
    for weight_type, elements in FLOAT_TYPES.items():
        if kind == elements:
            return Typed(name, view, weight_type, shape)
    view.release()
    raise InvalidArgumentError(
        f"{name} holds {kind or 'plain bytes'}; a layer takes float32, float16 or bfloat16, "
        "or a model's tensor"
    )
