"""The arrays that layers take and give. NumPy is imported only once one is used."""

import sys
from typing import Any

from ._dlpack import Borrowed
from ._errors import InvalidArgumentError

_FLOATS = ("float32", "float16", "bfloat16")


def floats(name: str, value: Any) -> Any:
    """`value` as contiguous float32, from a type that this holds exactly, or from lists."""
    import numpy as np

    array, kind = _elements(name, value)
    is_list_of_numbers = isinstance(value, list | tuple) and array.dtype.kind in "fiu"
    if kind not in _FLOATS and not is_list_of_numbers:
        raise InvalidArgumentError(f"{name} holds {kind}; convert it to float32")
    if kind == "bfloat16":
        array = widen_bfloat16(array.view(np.uint16))
    return np.asarray(array, np.float32, order="C")


def integers(name: str, value: Any) -> Any:
    """`value` as an array of whichever integers it holds."""
    array, kind = _elements(name, value)
    if array.dtype.kind not in "iu":
        raise InvalidArgumentError(f"{name} holds {kind}, and not integers")
    return array


def widen_bfloat16(bits: Any) -> Any:
    """A bfloat16 is the upper half of a float32."""
    wide = bits.astype("uint32")
    wide <<= 16
    return wide.view("float32")


def like(x: object, result: Any) -> Any:
    """NumPy's `result`, as a tensor of PyTorch if `x` is one."""
    torch = sys.modules.get("torch")
    return torch.from_numpy(result) if torch and isinstance(x, torch.Tensor) else result


def _elements(name: str, value: Any) -> tuple[Any, str]:
    """An array over `value`, and the name of its type, which NumPy need not have."""
    import numpy as np

    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        tensor = Borrowed(name, value)
        array, kind = np.asarray(tensor), tensor.type_name
        return (array.view(kind) if kind in np.sctypeDict else array), kind
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InvalidArgumentError(f"{name}: {error}") from None
    return array, array.dtype.name
