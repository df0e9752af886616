"""Compare the header and the library with the ABI that has been recorded, or vary the header.

A fact is one line: a symbol, a prototype, a type, a constant, a field's place, or a struct's size.
Facts may be added, and never changed or removed. But a struct with `struct_size` may grow beyond
its recorded size, and a `reserved` field may get a name.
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
SIZE = re.compile(r"struct (\w+) size (\d+)")
FIELD = re.compile(r"struct (\w+): (.*?)\w* at (\d+)")


def code_of(header: Path) -> str:
    return re.sub(r"//.*", "", header.read_text())


def declarations(text: str) -> list[str]:
    return [" ".join(part.split()) for part in text.split(";") if part.strip()]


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
        yield f"struct {struct} size", f"sizeof({struct})"
        for field in declarations(body):
            (name,) = filter(None, re.findall(r"\(\*(\w+)\)|(\w+)$", field)[0])
            yield f"struct {struct}: {field} at", f"offsetof({struct}, {name})"


def facts(header: Path, library: Path) -> set[str]:
    code = code_of(header)
    prints = [f'printf("{text} %llu\\n", 0ull + {value});' for text, value in measurements(code)]
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder) / "measure.c", Path(folder) / "measure"
        source.write_text("\n".join(["#include <stdio.h>", "int main(void) {", *prints, "}"]))
        output_of("cc", "-include", header, source, "-o", program)
        measured = output_of(program)
    rest = declarations(re.sub(r'#.*|extern "C" \{|\n\}\n', "", STRUCT.sub("", code)))
    symbols = output_of("nm", "--dynamic", "--defined-only", "--just-symbols", library)
    declared = re.findall(r"(sluice_\w+)\(", " ".join(rest))
    if unmatched := set(symbols) ^ set(declared):
        sys.exit(f"only one of the header and the library has: {', '.join(sorted(unmatched))}")
    return {*measured, *rest, *(f"symbol {name}" for name in symbols)}


def breaks(recorded: set[str], now: set[str]) -> Iterator[str]:
    old_sizes, new_sizes = (
        {match[1]: int(match[2]) for match in map(SIZE.fullmatch, side) if match}
        for side in (recorded, now)
    )
    allowed = {
        f"struct {struct} size {size}"
        for struct, size in old_sizes.items()
        if f"struct {struct}: uint32_t struct_size at 0" in now and new_sizes[struct] > size
    }
    for field in filter(None, map(FIELD.fullmatch, now - recorded)):
        struct, kind, offset = field.groups()
        if (reserved := f"struct {struct}: {kind}reserved at {offset}") in recorded:
            allowed.add(reserved)
        elif int(offset) < old_sizes.get(struct, 0):
            yield f"inside the recorded size: {field[0]}"
    yield from (f"lost: {fact}" for fact in recorded - now - allowed)


def compare(header: Path, library: Path, *, records: bool) -> None:
    now, recorded = facts(header, library), set(BASELINE.read_text().splitlines())
    if found := sorted(breaks(recorded, now)):
        sys.exit("\n".join(["the ABI is broken:", *found]))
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
    parser.add_argument("--header", type=Path, default=HEADER, help="the header to compare")
    options = parser.parse_args()
    if options.action in ("compare", "record"):
        compare(options.header, options.path, records=options.action == "record")
    else:
        options.path.write_text(varied(is_larger=options.action == "larger"))


if __name__ == "__main__":
    main()
