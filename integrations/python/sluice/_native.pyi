# maturin makes this module from src/ffi, with cbindgen and cffi.
from typing import Any

ffi: Any
lib: Any
