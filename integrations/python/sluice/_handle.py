"""When a C handle may be used, and when it is destroyed.

KeyboardInterrupt can strike between any two lines here. So memory is held before C learns of it,
and let go only after C is done with it: an interruption can delay a release, but never hasten one.
"""

import atexit
import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

from ._errors import InvalidStateError, check
from ._native import ffi, lib

T = TypeVar("T")
Self = TypeVar("Self", bound="Resource")

# Keeps what C still uses away from the garbage collector, whatever the order of collection.
_live: dict["Handle", None] = {}
_exiting = threading.Event()


class Handle:
    """A C handle. Closing refuses new calls, and it is destroyed once it is no longer in use."""

    def __init__(self, kind: str, parent: "Handle | None" = None, holds: Any = None) -> None:
        self.kind = kind
        self.parent = parent
        # The host memory that C uses until the handle is destroyed.
        self.holds = holds
        self.refusal: str | None = None
        self.children: set[Handle] = set()
        # Unfinished work that puts off the destruction.
        self.works: set[object] = set()
        # The lock that each call under way holds, and its thread.
        self.calls: dict[threading.Lock, int] = {}
        self.on_destroyed: Callable[[], None] | None = None
        self.inherited: bool = parent is not None and parent.inherited
        self._out = ffi.new(f"sluice_{kind} *[1]")
        self._undestroyed = iter(self._out)
        self._destroying: threading.RLock = parent._destroying if parent else threading.RLock()

    @property
    def pointer(self) -> Any:
        """C may be given this only inside `using`."""
        return self._out[0]

    def create(self, owner: object, function: Callable[..., int], *arguments: object) -> None:
        """Makes the C handle, which is closed when `owner` is collected."""
        try:
            _live[self] = None
            weakref.finalize(owner, self.close).atexit = False  # type: ignore[misc]
            if _exiting.is_set():
                raise InvalidStateError("the interpreter is exiting")
            if self.parent:
                self.parent.children.add(self)
                arguments = (self.parent.pointer, *arguments)
            using([self], lambda: check(function(*arguments, self._out)))
        except BaseException:
            self.close()
            raise

    def call(self, function: Callable[..., int], *arguments: object) -> None:
        using([self], lambda: check(function(self.pointer, *arguments)))

    def query(self, function: Callable[..., int], result: T) -> T:
        self.call(function, result)
        return result

    def check_open(self) -> None:
        if self.refusal:
            raise InvalidStateError(self.refusal)

    def close(self) -> None:
        self.refusal = self.refusal or f"the {self.kind} handle is closed"
        self.destroy_if_due()

    def destroy_if_due(self) -> None:
        if not self.refusal or self.works or self.inherited:
            return
        calls, me = self.calls.copy(), threading.get_ident()
        # This thread is inside a call, as a signal handler may be. The call's end comes back here.
        if any(thread == me and lock.locked() for lock, thread in calls.items()):
            return
        for lock in calls:
            with lock:
                pass
        with self._destroying:
            # No bytecode runs between taking the pointer and destroying it, so that happens once.
            list(map(getattr(lib, f"sluice_{self.kind}_destroy"), self._undestroyed))
        if on_destroyed := self.on_destroyed:
            on_destroyed()
        for child in self.children.copy():
            child.close()
        if self.parent:
            self.parent.children.discard(self)
        self.holds = self.on_destroyed = None
        _live.pop(self, None)


def using(handles: Sequence[Handle], body: Callable[[], T]) -> T:
    """Runs `body`, during which neither the handles nor their parents are destroyed."""
    handles = [*{handle.parent for handle in handles if handle.parent}, *handles]
    # Unlike a count, a lock in a `with` is given back wherever an interruption strikes.
    lock, thread = threading.Lock(), threading.get_ident()
    try:
        with lock:
            for handle in handles:
                handle.calls[lock] = thread
                handle.check_open()
            return body()
    finally:
        for handle in handles:
            handle.calls.pop(lock, None)
        for handle in handles:
            handle.destroy_if_due()


class Owner:
    """The one object whose collection closes a handle."""

    _handle: Handle

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled")


class Resource(Owner):
    """Closed by `close`, at the end of a `with` block, when it is collected, or at exit."""

    def close(self) -> None:
        """Frees it. Pending work is not harmed, and closing twice does nothing."""
        self._handle.close()

    def __enter__(self: Self) -> Self:
        self._handle.check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _close_all() -> None:
    """Stops Sluice's threads before the interpreter frees the memory that they use."""
    _exiting.set()
    # Traces go last, to get the others' last spans.
    roots = [handle for handle in _live.copy() if not handle.parent]
    roots.sort(key=lambda handle: handle.kind != "trace")
    while roots:
        with contextlib.suppress(KeyboardInterrupt):
            roots[-1].close()
            roots.pop()


def _disown_all() -> None:
    """A forked child has none of the threads that hold these handles' locks."""
    for handle in _live.copy():
        handle.inherited = True
        handle.refusal = f"the {handle.kind} handle belongs to the parent process"


atexit.register(_close_all)
os.register_at_fork(after_in_child=_disown_all)
