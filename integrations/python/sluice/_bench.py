"""Benchmarking functions."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from itertools import repeat
from typing import Any, Literal

from ._convert import c_string, instance, struct
from ._errors import InvalidArgumentError, check
from ._native import ffi, lib
from ._perf import SCOPES, Perf, choose, event_list


@dataclass(frozen=True)
class Variant:
    """A function to benchmark. `bytes` and `flops` are for one call, and give GB/s and GFLOP/s."""

    function: Callable[[], object]
    name: str | None = None
    _: KW_ONLY
    bytes: float = 0
    flops: float = 0


def bench(
    function: Callable[[], object] | Variant,
    *,
    events: str | Iterable[str] | None = None,
    scope: Literal["thread", "process"] = "thread",
    seconds: float | None = None,
) -> Perf:
    """Warms up `function`, and repeats it for about `seconds`. The figures are for one call."""
    return bench_variants(function, events=events, scope=scope, seconds=seconds)[0]


def bench_variants(
    *functions: Callable[[], object] | Variant,
    events: str | Iterable[str] | None = None,
    scope: Literal["thread", "process"] = "thread",
    seconds: float | None = None,
) -> list[Perf]:
    """As `bench`, in alternating rounds, so that `compare` can tell small differences."""
    if seconds == 0:
        raise InvalidArgumentError("seconds is 0; leave it out for the default")
    variants = [each if isinstance(each, Variant) else Variant(each) for each in functions]
    raised: list[BaseException] = []

    def callback(loop: Callable[[object, int], int]) -> Any:
        # No exception can pass through C, so it waits here. That includes KeyboardInterrupt.
        return ffi.callback(
            "sluice_bench_fn", loop, error=1, onerror=lambda _, error, __: raised.append(error)
        )

    # C's structs do not keep these alive.
    names = [c_string("name", _name_of(variant)) for variant in variants]
    loops = [callback(_loop_of(variant.function)) for variant in variants]
    c_events, empty_loop = event_list(events), callback(_empty_loop)
    desc = struct(
        "sluice_bench_desc",
        scope=choose("scope", scope, SCOPES),
        events=c_events,
        seconds=seconds or 0,
        empty_loop=empty_loop,
    )
    described = [
        {"name": name, "function": loop, "bytes": variant.bytes, "flops": variant.flops}
        for variant, name, loop in zip(variants, names, loops, strict=True)
    ]
    results = ffi.new("sluice_perf *[]", len(variants))

    def take(index: int, out: Any) -> int:
        results[index], out[0] = ffi.NULL, results[index]
        return int(lib.SLUICE_OK)

    try:
        status = lib.sluice_bench(desc, described, len(described), results)
        if raised:
            raise raised.pop()
        check(status)
        return [Perf._made_by(take, index) for index in range(len(variants))]
    finally:
        for untaken in results:
            lib.sluice_perf_destroy(untaken)


def _name_of(variant: Variant) -> str:
    if variant.name is not None:
        return instance("name", variant.name, str)
    return str(getattr(variant.function, "__name__", type(variant.function).__name__))


def _loop_of(function: Callable[[], object]) -> Callable[[object, int], int]:
    if not callable(function):
        raise TypeError(f"a variant must be callable, not {type(function).__name__}")
    lazy = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    if any(is_lazy(function) for is_lazy in lazy):
        raise TypeError(
            "calling a generator or an async function runs none of its body; "
            "give a function that runs it to its end"
        )

    def loop(_user: object, calls: int) -> int:
        for _ in repeat(None, calls):
            function()
        return 0

    return loop


def _empty_loop(_user: object, calls: int) -> int:
    for _ in repeat(None, calls):
        pass
    return 0
