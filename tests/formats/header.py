"""Reads sluice.h as ctypes' types. Its parser is pure Python, so it needs no C compiler."""

import ctypes
import re
from pathlib import Path
from typing import Any

from pycparser import CParser, c_ast  # type: ignore[import-untyped]

PATH = Path(__file__).parents[2] / "include/sluice.h"
# What the header takes from the standard ones.
STANDARD_TYPES = {
    "size_t": ctypes.c_size_t,
    **{
        f"{sign}int{bits}_t": getattr(ctypes, f"c_{sign}int{bits}")
        for sign in ("", "u")
        for bits in (8, 16, 32, 64)
    },
}
BUILT_IN_TYPES = {
    "void": None,
    "int": ctypes.c_int,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
}


class Struct(ctypes.Structure):
    """Fills in `struct_size`, and refuses a field that the header lacks."""

    def __init__(self, *in_order: object, **by_name: object) -> None:
        unknown = [name for name in by_name if not hasattr(type(self), name)]
        if unknown:
            raise TypeError(f"{type(self).__name__} has no field {unknown[0]}")
        if hasattr(self, "struct_size"):
            by_name["struct_size"] = ctypes.sizeof(self)
        super().__init__(*in_order, **by_name)


class Header:
    """Its numbers, types and functions, by their names in C. A pointer is text or an address."""

    def __init__(self) -> None:
        code = re.sub(r"//.*", "", PATH.read_text())
        numbers = re.findall(r"^#define (\w+) (\d+)$", code, re.MULTILINE)
        self.constants = {name: int(number) for name, number in numbers}
        self.types: dict[str, Any] = {**STANDARD_TYPES, **BUILT_IN_TYPES}
        # Each function's result, and its parameters.
        self.functions: dict[str, tuple[Any, list[Any]]] = {}

        code = re.sub(r"(?s:#ifdef __cplusplus.*?#endif)|#.*", "", code)
        # The parser only has to know that these name types.
        prelude = "".join(f"typedef int {name};" for name in STANDARD_TYPES)
        for node in CParser().parse(prelude + code, str(PATH)).ext[len(STANDARD_TYPES) :]:
            if isinstance(node, c_ast.Typedef):
                self.types[node.name] = self.convert(node.type)
            else:
                parameters = [self.convert(it.type) for it in node.type.args.params]
                result = self.convert(node.type.type)
                self.functions[node.name] = result, [it for it in parameters if it]

    def convert(self, node: Any) -> Any:
        match node:
            case c_ast.PtrDecl(type=c_ast.TypeDecl(type=c_ast.IdentifierType(names=["char"]))):
                return ctypes.c_char_p
            case c_ast.PtrDecl():
                return ctypes.c_void_p
            case c_ast.TypeDecl():
                return self.convert(node.type)
            case c_ast.IdentifierType(names=[name]):
                return self.types[name]
            case c_ast.Struct():
                fields = [(field.name, self.convert(field.type)) for field in node.decls or ()]
                return type(node.name, (Struct,), {"_fields_": fields})
        raise NotImplementedError(f"{node.coord}: there is no rule for a {type(node).__name__}")

    def load(self, library_path: str) -> ctypes.CDLL:
        """The library, with every function's prototype."""
        library = ctypes.CDLL(library_path)
        for name, (result, parameters) in self.functions.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, parameters
        return library
