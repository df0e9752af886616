"""Compare the header and the library with the ABI that has been recorded, or vary the header.

A fact is one line: a symbol, a prototype, a type, a constant, a field's place, or the size of a
struct that cannot grow. Facts may be added, and never changed or removed.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

BASELINE = Path(__file__).with_name("abi.txt")
HEADER = Path(__file__).parents[2] / "include/sluice.h"
STRUCT = re.compile(r"typedef struct (\w+) \{(.*?)\} \1;", re.DOTALL)


def code_of(header: Path) -> str:
    return re.sub(r"//.*", "", header.read_text())


def declarations(text: str) -> list[str]:
    return [" ".join(part.split()) for part in text.split(";") if part.strip()]


def without_parameter_names(declaration: str) -> str:
    return re.sub(r"(?<=[\w*] |\w\*| \*|\*\*)\w+(?=[,)](?!\())", "", declaration).replace(" ,", ",")


def output_of(*command: str | Path) -> list[str]:
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True
    ).stdout.splitlines()


def measurements(code: str) -> Iterator[tuple[str, str]]:
    """Each fact's start, and the C expression for its number."""
    for name in re.findall(r"#define (SLUICE_\w+) \S", code):
        if not name.startswith("SLUICE_VERSION"):
            yield f"constant {name} =", name
    for struct, body in STRUCT.findall(code):
        if "struct_size" not in body:
            yield f"struct {struct} size", f"sizeof({struct})"
        for field in declarations(body):
            (name,) = filter(None, re.findall(r"\(\*(\w+)\)|(\w+)$", field)[0])
            yield f"struct {struct}: {field} at", f"offsetof({struct}, {name})"


def facts(library: Path) -> set[str]:
    code = code_of(HEADER)
    prints = [f'printf("{text} %llu\\n", 0ull + {value});' for text, value in measurements(code)]
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder) / "measure.c", Path(folder) / "measure"
        source.write_text("\n".join(["#include <stdio.h>", "int main(void) {", *prints, "}"]))
        output_of("cc", "-include", HEADER, source, "-o", program)
        measured = output_of(program)
    rest = declarations(re.sub(r'#.*|extern "C" \{|\n\}\n', "", STRUCT.sub("", code)))
    symbols = output_of("nm", "--dynamic", "--defined-only", "--just-symbols", library)
    declared = re.findall(r"(sluice_\w+)\(", " ".join(rest))
    if unmatched := set(symbols) ^ set(declared):
        sys.exit(f"only one of the header and the library has: {', '.join(sorted(unmatched))}")
    return {*measured, *map(without_parameter_names, rest), *(f"symbol {name}" for name in symbols)}


def compare(library: Path, *, records: bool) -> None:
    now, recorded = facts(library), set(BASELINE.read_text().splitlines())
    if lost := recorded - now:
        sys.exit("\n".join(["the ABI has lost or changed:", *sorted(lost)]))
    if records:
        BASELINE.write_text("".join(f"{fact}\n" for fact in sorted(now)))
    elif added := now - recorded:
        sys.exit("\n".join(["the ABI has grown; `./dev header` records:", *sorted(added)]))


def varied(*, is_larger: bool) -> str:
    """The header of a later or an earlier release: a field more, or less, in each struct."""

    def vary(match: re.Match[str]) -> str:
        name, fields = match[1], declarations(match[2])
        if "struct_size" in fields[0]:
            fields = [*fields, "uint64_t later"] if is_larger else fields[:-1]
        return f"typedef struct {name} {{ {'; '.join(fields)}; }} {name};"

    return STRUCT.sub(vary, code_of(HEADER))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["compare", "record", "smaller", "larger"])
    parser.add_argument("path", type=Path, help="the library to read, or the header to write")
    options = parser.parse_args()
    if options.action in ("compare", "record"):
        compare(options.path, records=options.action == "record")
    else:
        options.path.write_text(varied(is_larger=options.action == "larger"))


if __name__ == "__main__":
    main()
