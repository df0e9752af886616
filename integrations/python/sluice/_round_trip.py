"""Takes arrays to the GPU, through one operation, and back."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from ._arrays import floats
from ._buffer import Buffer
from ._device import Device
from ._errors import InvalidArgumentError
from ._point import Point, join


def tokens(tensor_name: str, x: object, width: int) -> Any:
    """`x` as float32, if its last length is the `width` that the tensor takes."""
    array = floats(f"x for {tensor_name}", x)
    if array.shape[-1:] != (width,):
        raise InvalidArgumentError(
            f"x for {tensor_name} has the shape {array.shape}, and must have (..., {width})"
        )
    return array


def round_trip(
    device: Device, inputs: Sequence[Any], shape: tuple[int, ...], start: Callable[..., Point]
) -> Any:
    """Gives y, of `shape`. `start` gets the point to follow, y's buffer, and those of `inputs`."""
    import numpy as np

    result = np.empty(shape, np.float32)
    with contextlib.ExitStack() as stack:
        y, *buffers = (stack.enter_context(Buffer(device, it.nbytes)) for it in (result, *inputs))
        uploads = [buffer.upload(array) for buffer, array in zip(buffers, inputs, strict=True)]
        y.download(result, after=start(join(*uploads), y, *buffers)).wait()
    return result
