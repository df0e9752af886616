#!/usr/bin/env python3
"""Checks the model reader and `sluice bench`'s reference on every type, in a file that gguf writes.

The benchmark compares its reference with the kernels, which check_formats.py compares with gguf.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from formats import FORMATS, every_nvfp4_scale, random_weights
from gguf.constants import GGMLQuantizationType
from gguf.gguf_writer import GGUFWriter

ROOT = Path(__file__).parents[2]
# Enough for every code of every table, with several blocks in a row.
SHAPE = 257, 768


def check_numbers() -> None:
    """No format goes untested, or has the number of another whose blocks have its size."""
    header = (ROOT / "include/sluice.h").read_text()
    in_header = dict(re.findall(r"#define SLUICE_TYPE_(\w+) (\d+)", header))
    assert in_header == {format.name: str(format.sluice_type) for format in FORMATS}
    files = {file.stem.upper(): file for file in (ROOT / "shaders/formats").glob("*.glsl")}
    assert files.keys() == in_header.keys()
    for name, file in files.items():
        stated = dict(re.findall(r"#define (\w+) (\d+)", file.read_text()))
        assert stated["SLUICE_TYPE"] == in_header[name], name
        assert int(stated["GGML_TYPE"]) == GGMLQuantizationType[name], name


def write_model(path: Path) -> None:
    writer, rng = GGUFWriter(path, "test"), np.random.default_rng(0)
    for format in FORMATS:
        weights = random_weights(rng, format, SHAPE)
        if format.name == "NVFP4":
            weights = every_nvfp4_scale(weights)
        writer.add_tensor(format.name, weights.encoded, raw_dtype=GGMLQuantizationType[format.name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main(program: str) -> None:
    check_numbers()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "types.gguf")
        write_model(path)
        command = [program, "bench", str(path), "--batch", "1", "--passes", "1", "--json"]
        report = json.loads(subprocess.check_output(command, timeout=300))
    assert report["verified"], report
    assert report["matrices"] == len(FORMATS), report
    print(f"sluice bench verified {len(FORMATS)} types")


if __name__ == "__main__":
    main(sys.argv[1])
