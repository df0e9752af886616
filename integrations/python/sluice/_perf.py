"""Measuring a region."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from ._convert import c_string, instance, read, struct, text, unsigned
from ._errors import InvalidArgumentError, InvalidStateError, check
from ._handle import Handle, Owner, using
from ._native import ffi, lib

T = TypeVar("T")

SCOPES = {"thread": lib.SLUICE_SCOPE_THREAD, "process": lib.SLUICE_SCOPE_PROCESS}
FORMATS = {
    "table": lib.SLUICE_REPORT_TABLE,
    "csv": lib.SLUICE_REPORT_CSV,
    "json": lib.SLUICE_REPORT_JSON,
}

# C lets one thread use a handle at a time, and a report takes many handles.
_turn = threading.RLock()


@dataclass(frozen=True, kw_only=True)
class PerfStats:
    """A counter's statistics over the runs in which it had a value."""

    count: int
    mean: float
    stdev: float
    min: float
    median: float
    p90: float
    p99: float
    max: float
    counted_share: float
    user_only: bool
    # The calls in each run of a benchmark, whose figures are for one call. Else 0.
    calls_per_run: int


class Perf(Owner):
    """Times a region and counts events in it. Each `with` block is one run.

    `events` are spelt as for `perf stat`. The timer, `duration_time`, is always on.
    """

    def __init__(
        self,
        name: str = "region",
        *,
        events: str | Iterable[str] | None = None,
        scope: Literal["thread", "process"] = "thread",
        warm_up_runs: int = 0,
    ) -> None:
        c_name, c_events = c_string("name", name), event_list(events)
        desc = struct(
            "sluice_perf_desc",
            name=c_name,
            events=c_events,
            scope=choose("scope", scope, SCOPES),
            warm_up_runs=unsigned("warm_up_runs", warm_up_runs, 32),
        )
        self._handle = Handle("perf")
        self._handle.create(self, lib.sluice_perf_create, desc)

    @classmethod
    def load(cls, path: str | os.PathLike[str], region: str | None = None) -> "Perf":
        """One region of a saved JSON report, to read and compare. One of several needs its name."""
        c_path = c_string("path", os.fsencode(path))
        c_region = ffi.NULL if region is None else c_string("region", region)
        return cls._made_by(lib.sluice_perf_load, c_path, c_region)

    @classmethod
    def _made_by(cls, function: Callable[..., int], *arguments: object) -> "Perf":
        perf = cls.__new__(cls)
        perf._handle = Handle("perf")
        perf._handle.create(perf, function, *arguments)
        return perf

    def __enter__(self) -> "Perf":
        def start(pointer: object) -> int:
            if (status := int(lib.sluice_perf_start(pointer))) == lib.SLUICE_ERROR_INVALID_STATE:
                cause = text(lib.sluice_last_error())
                if "started already" in cause:
                    cause = "a run is under way; if Ctrl-C cut it short, call reset()"
                raise InvalidStateError(cause)
            return status

        self._call(start)
        return self

    def __exit__(self, *exception: object) -> None:
        self._call(lib.sluice_perf_stop)

    def add(self, name: str, amount: float) -> None:
        """Adds to a value of your own in this run. `bytes` gives GB/s, and `flops` GFLOP/s."""
        self._call(lib.sluice_perf_add, c_string("name", name), amount)

    def define_rate(self, name: str, numerator: str, denominator: str, scale: float = 1) -> None:
        """Derives `numerator / denominator * scale` in each later run."""
        terms = c_string("numerator", numerator), c_string("denominator", denominator)
        self._call(lib.sluice_perf_define_rate, c_string("name", name), *terms, scale)

    def stats(self, name: str = "duration_time") -> PerfStats:
        """The statistics of an event, a value or a rate. By default, of the seconds."""
        stats = struct("sluice_perf_stats")
        self._call(lib.sluice_perf_get_stats, c_string("name", name), stats)
        return read(PerfStats, stats, user_only=bool(stats.flags & lib.SLUICE_PERF_USER_ONLY))

    def values(self, name: str = "duration_time") -> list[float]:
        """A counter's value in each of the first 65,536 runs."""
        values, count = ffi.new("const double **"), ffi.new("size_t *")

        def copy() -> list[float]:
            self._handle.call(lib.sluice_perf_values, c_string("name", name), values, count)
            return list(values[0][0 : count[0]]) if count[0] else []

        return alone([self], copy)

    def reset(self) -> None:
        """Forgets all runs, and one that Ctrl-C has left under way."""
        with contextlib.suppress(InvalidStateError):
            self._call(lib.sluice_perf_stop)
        self._call(lib.sluice_perf_reset)

    def close(self) -> None:
        """Closes the counters, as collection does."""
        self._handle.close()

    def _call(self, function: Callable[..., int], *arguments: object) -> None:
        alone([self], lambda: check(function(self._handle.pointer, *arguments)))


def report(*perfs: Perf, format: Literal["table", "csv", "json"] = "table") -> str:
    """Every counter of these regions. One without a value has the reason instead."""
    return report_with(lib.sluice_perf_report, perfs, format)


def report_with(
    function: Callable[..., int], perfs: Sequence[Perf], format: str, *arguments: object
) -> str:
    number, result = choose("format", format, FORMATS), ffi.new("const char **")
    pointers = [instance("a region", perf, Perf)._handle.pointer for perf in perfs]

    def write() -> str:
        check(function(pointers, len(pointers), *arguments, number, result))
        return text(result[0])

    return alone(perfs, write)


def event_list(events: str | Iterable[str] | None) -> Any:
    if events is None:
        return ffi.NULL
    return c_string("events", events if isinstance(events, str) else ",".join(events))


def alone(perfs: Sequence[Perf], body: Callable[[], T]) -> T:
    """Runs `body` while no other thread uses or closes these."""
    with _turn:
        return using([perf._handle for perf in perfs], body)


def _renew_turn() -> None:
    """A forked child lacks the thread that may hold it."""
    global _turn
    _turn = threading.RLock()


os.register_at_fork(after_in_child=_renew_turn)


def choose(name: str, value: str, choices: dict[str, int]) -> int:
    if value not in choices:
        raise InvalidArgumentError(f"{name} is {value!r}; it must be one of {', '.join(choices)}")
    return choices[value]
