"""The types of arrays' elements. C sees only bytes, so a mismatch has to be caught here."""

import re
import struct
import sys
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Collection
from operator import itemgetter
from typing import Any, TypeAlias

# NumPy's name for a type, or None for plain bytes, which may hold anything.
ElementType: TypeAlias = str | None

FLOAT32 = "float32"
# Fields of several types, as in a quantised block.
RECORDS = "records"

_NAMES = {
    "e": "float16",
    "f": FLOAT32,
    "d": "float64",
    "g": "longdouble",
    "Zf": "complex64",
    "Zd": "complex128",
    "?": "bool",
}
_FOREIGN_MARKS, _FOREIGN = (
    (">!", "big-endian") if sys.byteorder == "little" else ("<", "little-endian")
)
# Python has no bfloat16, and without NumPy no float16, so programs keep their bits in integers.
_BITS = {"float16": ("uint16",), "bfloat16": ("uint16", "int16")}


def element_type(memory: Any, view: memoryview) -> ElementType:
    """The type of the elements of `memory`, whose bytes `view` has."""
    layout = re.sub(r":[^:]*:|T\{", "", view.format)
    names = set()
    for mark, code in re.findall(r"([@=<>!]?)[\d(),]*(Z?[A-Za-z?])", layout):
        name = _name(mark, code)
        if mark and mark in _FOREIGN_MARKS and name not in (None, "int8", "bool"):
            return f"{_FOREIGN} {name}"
        names.add(name)
    if names - {None}:
        return names.pop() if len(names) == 1 else RECORDS
    # Types such as bfloat16 have no buffer format.
    name = getattr(getattr(memory, "dtype", None), "name", "void")
    return None if re.fullmatch(r"uint8|(void|bytes|record)\d*", name) else name


def _name(mark: str, code: str) -> ElementType:
    if code in "Bcsx":
        return None
    if code in "bhilqnHILQN":
        bits = 8 * struct.calcsize(code if code in "nN" else mark + code)
        return f"{'u' if code.isupper() else ''}int{bits}"
    return _NAMES.get(code, f"elements of format {code!r}")


def blocks_of(type_name: str) -> str:
    """The elements of a model's tensor whose type NumPy has no name for."""
    return f"{type_name} blocks"


def holders_of(name: str) -> tuple[str, ...]:
    """The type itself, and those that stand in for it."""
    return (name, *_BITS.get(name, ()))


def can_receive(target: str, stored: str) -> bool:
    """Whether an array of `target` shows the values of `stored` bytes."""
    return (
        RECORDS in (target, stored) or target in holders_of(stored) or stored in holders_of(target)
    )


class Contents:
    """What the calls so far leave in each range of a buffer.

    A point can only name an earlier call, so calls that depend on each other come in their order.
    """

    def __init__(self) -> None:
        # Each typed range's start, end and type: sorted, apart, and merged where they can be.
        self._ranges: list[tuple[int, int, str]] = []
        self._lock = threading.RLock()

    def record(self, start: int, size: int, kind: ElementType) -> None:
        if not size:
            return
        end = start + size
        with self._lock:
            # Ranges that only touch this one are included, to be merged with it.
            first = bisect_left(self._ranges, start, key=itemgetter(1))
            last = bisect_right(self._ranges, end, key=itemgetter(0))
            before, after = [], []
            for low, high, other in self._ranges[first:last]:
                if other == kind:
                    start, end = min(start, low), max(end, high)
                    continue
                if low < start:
                    before.append((low, start, other))
                if high > end:
                    after.append((end, high, other))
            self._ranges[first:last] = before + ([(start, end, kind)] if kind else []) + after

    def types(self, start: int, size: int) -> Collection[str]:
        """The known types in that range, in their order."""
        with self._lock:
            first = bisect_right(self._ranges, start, key=itemgetter(1))
            last = bisect_left(self._ranges, start + size, key=itemgetter(0)) if size else first
            return [kind for _, _, kind in self._ranges[first:last]]
