"""Compile every C and C++ sample in the given Markdown files."""

import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
COMPILERS = {"c": ["cc", "-xc", "-std=c99"], "cpp": ["c++", "-xc++", "-std=c++17"]}
# A sample may leave a result unused, and C++ ones leave fields zero after the first.
FLAGS = ["-fsyntax-only", "-Wall", "-pedantic", "-Werror", "-Wno-unused", f"-I{HERE}/../../include"]


def program(language: str, code: str, place: str) -> str:
    """A sample that is not whole goes where `context.h` gives it the variables that it names."""
    if "int main(" in code:
        return f"{place}\n{code}"
    context = f'#include "{HERE}/context.h"'
    if code.startswith("static "):
        return f"{context}\n{place}\n{code}"
    # Some samples are parts of a method, and use `this`.
    opening, closing = ("struct Sample {", "};") if language == "cpp" else ("", "")
    return f"{context}\n{opening} void sample(void) {{\n{place}\n{code}}} {closing}\n"


def main() -> None:
    count = 0
    for page in map(Path, sys.argv[1:]):
        text = page.read_text()
        for match in re.finditer(r"^```(c|cpp)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            line = text.count("\n", 0, match.start(2)) + 1
            source = program(match[1], match[2], f'#line {line} "{page}"')
            command = [*COMPILERS[match[1]], *FLAGS, "-"]
            if subprocess.run(command, input=source, text=True, check=False).returncode != 0:
                sys.exit(f"the sample at {page}:{line} does not compile")
            count += 1
    if count == 0:
        sys.exit("there is no sample in those files")
    print(f"{count} samples compile")


if __name__ == "__main__":
    main()
