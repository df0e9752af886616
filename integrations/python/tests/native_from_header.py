"""Stands in for the `sluice._native` that maturin makes, so that a stage needs no build of its own.

`use_python_package` in scripts/python.sh puts it beside a copy of the header and the library.
"""

import re
from pathlib import Path

from cffi import FFI

_folder = Path(__file__).parent
_header = (_folder / "sluice.h").read_text()
ffi = FFI()
# cffi has no preprocessor, and takes only those macros that are plain numbers.
ffi.cdef(re.sub(r"(?ms:^#ifdef.*?^#endif)|(?m:^#(?!define \w+ \d+$).*)", "", _header))
lib = ffi.dlopen(str(_folder / "libsluice.so"))
