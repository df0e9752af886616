"""Weights in host memory or in a model's files: the stream and the experts."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ._convert import instance, position, read, setting, struct, unsigned
from ._device import Device
from ._errors import InvalidArgumentError
from ._handle import Handle, Resource
from ._memory import span
from ._model import Source, export_source
from ._native import ffi, lib

Owner = TypeVar("Owner", bound="Weights", covariant=True)
Self = TypeVar("Self", bound="Weights")


@dataclass(frozen=True)
class Weight(Generic[Owner]):
    """`stream[index]` or `experts[index]`, to be given to a matmul."""

    owner: Owner
    index: int


class WeightHolder(Resource):
    """A handle that reads host memory, which `views` has, for as long as it or its work lasts."""

    def __init__(self, kind: str, device: Device, views: list[memoryview]) -> None:
        self._device = instance("device", device, Device)
        self._handle = Handle(kind, device._handle, holds=views)

    def close(self) -> None:
        """Refuses new calls. Pending ones still run, and the weights are held until they end."""
        self._handle.close()
        ledger = self._device._ledger
        for work in ledger.pending.copy():
            if work.source is self._handle and work.point.semaphore:
                ledger.has_ended(work)

    @contextlib.contextmanager
    def _closed_on_error(self) -> Iterator[None]:
        """Or the traceback would hold the weights, and their owner could not be closed."""
        try:
            yield
        except BaseException:
            self._handle.close()
            raise


class Weights(WeightHolder):
    """What a stream and experts share."""

    def __init__(self, kind: str, device: Device, name: str, sources: Iterable[Source]) -> None:
        exported = [export_source(f"{name}[{at}]", each) for at, each in enumerate(sources)]
        super().__init__(kind, device, [each.view for each in exported])
        self._types = [each.kind for each in exported]
        self._count = len(exported)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self: Self, index: int) -> Weight[Self]:
        return Weight(self, position("weight", index, self._count))

    def __iter__(self: Self) -> Iterator[Weight[Self]]:
        return (self[index] for index in range(self._count))

    def _spans(self) -> list[tuple[Any, int]]:
        return [span(view) for view in self._handle.holds]

    def _one_each(self, name: str, values: int | Iterable[int]) -> list[int]:
        listed = list(values) if isinstance(values, Iterable) else [values] * self._count
        if len(listed) != self._count:
            raise InvalidArgumentError(f"{name} has {len(listed)} items, not {self._count}")
        return [unsigned(name, value) for value in listed]


@dataclass(frozen=True, kw_only=True)
class StreamInfo:
    """What a stream has taken of its budget, and what each pass after the first sends."""

    budget: int
    ring_bytes: int
    resident_bytes: int
    bytes_per_pass: int


class Stream(Weights):
    """Passes `weights`, in their order of use, through `budget` bytes of GPU memory.

    With `row_sizes`, one for all or one each, a weight may exceed the budget. `resident=False`
    sends every weight on every pass, and `wrap=False` prefetches nothing of the next pass.
    """

    def __init__(
        self,
        device: Device,
        weights: Iterable[Source],
        *,
        budget: int | None = None,
        ring_size: int | None = None,
        row_sizes: int | Iterable[int] = 0,
        resident: bool = True,
        wrap: bool = True,
    ) -> None:
        super().__init__("stream", device, "weights", weights)
        with self._closed_on_error():
            listed = ffi.new("sluice_weight[]", self._spans())
            rows = ffi.new("uint64_t[]", self._one_each("row_sizes", row_sizes))
            desc = struct(
                "sluice_stream_desc",
                flags=(0 if resident else lib.SLUICE_STREAM_NO_RESIDENT)
                | (0 if wrap else lib.SLUICE_STREAM_NO_WRAP),
                weights=listed,
                weight_count=len(listed),
                budget=setting("budget", budget),
                ring_size=setting("ring_size", ring_size),
                row_sizes=rows,
            )
            self._handle.create(self, lib.sluice_stream_create, desc)

    def info(self) -> StreamInfo:
        """How the budget is used."""
        info = self._handle.query(lib.sluice_stream_get_info, struct("sluice_stream_info"))
        return read(StreamInfo, info)


@dataclass(frozen=True, kw_only=True)
class ExpertsStats:
    """What the expert matmuls so far have sent and saved. Each call counts an expert once."""

    gpu_bytes: int
    hits: int
    misses: int
    copies: int
    sent_bytes: int
    saved_bytes: int


class Experts(Weights):
    """Tensors of experts, of which the most used stay in `budget` bytes of GPU memory.

    `expert_counts` is one number for all tensors, or one each. `resident=False` keeps none.
    """

    def __init__(
        self,
        device: Device,
        tensors: Iterable[Source],
        *,
        expert_counts: int | Iterable[int],
        budget: int | None = None,
        resident: bool = True,
    ) -> None:
        super().__init__("experts", device, "tensors", tensors)
        with self._closed_on_error():
            counts = self._one_each("expert_counts", expert_counts)
            pairs = zip(self._spans(), counts, strict=True)
            listed = ffi.new("sluice_expert_tensor[]", [(*at, count) for at, count in pairs])
            desc = struct(
                "sluice_experts_desc",
                flags=0 if resident else lib.SLUICE_EXPERTS_NO_RESIDENT,
                tensors=listed,
                tensor_count=len(listed),
                budget=setting("budget", budget),
            )
            self._handle.create(self, lib.sluice_experts_create, desc)

    def stats(self) -> ExpertsStats:
        """The hits, and the bytes sent and saved."""
        stats = self._handle.query(lib.sluice_experts_get_stats, struct("sluice_experts_stats"))
        return read(ExpertsStats, stats)
