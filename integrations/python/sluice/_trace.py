"""Trace files."""

import contextlib
import os

from ._convert import c_string
from ._errors import InvalidStateError
from ._handle import Handle, Resource
from ._native import lib


class Trace(Resource):
    """Writes the process's regions, transfers and GPU work to a file that Perfetto opens.

    It replaces an earlier trace or an empty file, and raises `FileError` for any other.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._handle = Handle("trace")
        self._handle.create(self, lib.sluice_trace_create_file, c_string("path", os.fsencode(path)))

    def flush(self) -> None:
        """Writes out what is buffered. Raises `FileError` if any of the trace has been lost."""
        self._handle.call(lib.sluice_trace_flush)

    def close(self) -> None:
        """Flushes and ends the trace."""
        try:
            with contextlib.suppress(InvalidStateError):
                self.flush()
        finally:
            self._handle.close()
