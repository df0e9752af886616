"""Streams weights from host memory to a Vulkan GPU while it computes, and measures regions."""

from ._bench import Variant, bench, bench_variants
from ._buffer import Buffer
from ._compare import Comparison, compare, report_comparison
from ._device import Device, DeviceStats, RamInfo
from ._errors import (
    CancelledError,
    DeviceFailedError,
    Error,
    FileError,
    InternalError,
    InvalidArgumentError,
    InvalidStateError,
    NoDeviceError,
    NotEnabledError,
    OutOfMemoryError,
    TimeoutError,
    UnavailableError,
    UnsupportedError,
)
from ._feed_forward import FeedForward, FeedForwardLayer, FeedForwardTensors
from ._linear import Linear, LinearLayer
from ._matmul import expert_matmul, matmul
from ._model import Model, Tensor
from ._native import lib as _lib
from ._perf import Perf, PerfStats, report
from ._pinned import Pinned
from ._point import Point, join
from ._trace import Trace
from ._weight_type import WeightType
from ._weights import Experts, ExpertsStats, Stream, StreamInfo, Weight

__all__ = [
    "Buffer",
    "CancelledError",
    "Comparison",
    "Device",
    "DeviceFailedError",
    "DeviceStats",
    "Error",
    "Experts",
    "ExpertsStats",
    "FeedForward",
    "FeedForwardLayer",
    "FeedForwardTensors",
    "FileError",
    "InternalError",
    "InvalidArgumentError",
    "InvalidStateError",
    "Linear",
    "LinearLayer",
    "Model",
    "NoDeviceError",
    "NotEnabledError",
    "OutOfMemoryError",
    "Perf",
    "PerfStats",
    "Pinned",
    "Point",
    "RamInfo",
    "Stream",
    "StreamInfo",
    "Tensor",
    "TimeoutError",
    "Trace",
    "UnavailableError",
    "UnsupportedError",
    "Variant",
    "Weight",
    "WeightType",
    "bench",
    "bench_variants",
    "compare",
    "expert_matmul",
    "join",
    "matmul",
    "report",
    "report_comparison",
]

_number = _lib.sluice_version()
__version__: str = f"{_number // 1_000_000}.{_number // 1000 % 1000}.{_number % 1000}"
