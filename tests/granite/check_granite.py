"""Checks the examples in examples/granite against NumPy, on two layers of the real model."""

import argparse
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import gguf
import make_model
import numpy as np
from convert_model import convert
from gguf_file import GgufFile
from hub import Repository
from numpy.typing import NDArray

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
EXAMPLES = Path(__file__).parents[2] / "examples/granite"
MOST_LINES = 80
LAYERS, WIDTH, HIDDEN, EXPERTS, CHOICES = 2, 1024, 512, 32, 8
# Together they choose more experts than the budget holds.
TOKENS = 6
# Of a row's largest value. So few tokens take the kernels that stay in F32.
TOLERANCE = 1e-4

Array = NDArray[Any]


def granite(cache: Path, work: Path) -> Path:
    """The file that the llama.cpp plug-in's tests use too, or else one of its shape."""
    source = Repository(GRANITE, cache)
    path = source.folder / f"{LAYERS}-layers.gguf"
    try:
        if not path.exists():
            convert(source, path, LAYERS)
    except OSError as failure:
        print(f"a generated model stands in for {GRANITE}: {failure}")
        halves = (gguf.GGMLQuantizationType.F16,) * 2
        shape = make_model.Shape(
            "granitemoe", LAYERS, WIDTH, 16, 8, 64, HIDDEN, 512, EXPERTS, CHOICES, halves
        )
        make_model.write(path := work / "generated.gguf", shape)
    return path


def layer_output(tensors: dict[str, Array], layer: int, x: Array) -> Array:
    """As the model defines it, in F64."""
    router, gate, up, down = (
        tensors[f"blk.{layer}.ffn_{part}.weight"]
        for part in ("gate_inp", "gate_exps", "up_exps", "down_exps")
    )
    scores = x @ router.T
    odds = np.exp(scores) * (scores >= np.sort(scores)[:, [-CHOICES]])
    y = np.zeros_like(x)
    for expert, weights in enumerate((odds / odds.sum(axis=1, keepdims=True)).T):
        g, u = x @ gate[expert].T, x @ up[expert].T
        y += weights[:, None] * ((g / (1 + np.exp(-g)) * u) @ down[expert].T)
    return y


def run(command: list[str], model: Path, x: Array) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run([*command, model], input=x.tobytes(), capture_output=True, timeout=300)


def check_results(commands: dict[str, list[str]], model: Path, x: Array) -> None:
    tensors = {tensor.name: tensor.data for tensor in gguf.GGUFReader(model).tensors}
    size = sum(data.nbytes for name, data in tensors.items() if "_exps" in name)
    outputs = [layer_output(tensors, layer, x.astype(np.float64)) for layer in range(LAYERS)]
    expected = np.stack(outputs, axis=1)
    for name, command in commands.items():
        ended = run(command, model, x)
        said = re.search(rb"the experts took (\d+) bytes", ended.stderr)
        if ended.returncode or not said:
            sys.exit(f"{name} ended with {ended.returncode}: {ended.stderr.decode()}")
        found = np.frombuffer(ended.stdout, np.float32).reshape(expected.shape)
        error = (np.abs(found - expected) / np.abs(expected).max(axis=2, keepdims=True)).max()
        print(f"{name}: {size} bytes of experts in {int(said[1])}, with an error of {error:.1e}")
        if not error < TOLERANCE or not 0 < int(said[1]) <= size / 4:
            sys.exit(f"{name} is wrong, or took more than a quarter")


def check_refusals(commands: dict[str, list[str]], path: Path, x: Array) -> None:
    """Each example names a tensor that is missing, or has the wrong shape or type."""
    sound = np.zeros((EXPERTS, 32, 32), np.float32)
    for fault in None, sound[:, :16], sound.astype(np.float64):
        file = GgufFile("granitemoe")
        file.settings.add_block_count(1)
        parts = {"gate_inp": sound[0], "gate_exps": sound, "down_exps": sound, "up_exps": fault}
        for part, values in parts.items():
            if values is not None:
                file.add(f"blk.0.ffn_{part}.weight", values)
        file.write(path)
        for name, command in commands.items():
            ended = run(command, path, x)
            if ended.returncode != 1 or b"blk.0.ffn_up_exps.weight" not in ended.stderr:
                sys.exit(f"{name} did not name the faulty tensor: {ended.stderr.decode()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--c", required=True, help="the program made from granite.c")
    parser.add_argument("--rust", required=True, help="the program made from granite.rs")
    parser.add_argument("--cache", type=Path, required=True, help="a folder for the downloads")
    parser.add_argument("--work", type=Path, required=True, help="a folder for generated models")
    options = parser.parse_args()
    commands = {
        "granite.c": [options.c],
        "granite.py": [sys.executable, str(EXAMPLES / "granite.py")],
        "granite.rs": [options.rust],
    }
    for name in commands:
        if len((EXAMPLES / name).read_text().splitlines()) > MOST_LINES:
            sys.exit(f"{name} has more than {MOST_LINES} lines")
    x = np.random.default_rng(0).standard_normal((TOKENS, WIDTH), np.float32)
    check_refusals(commands, options.work / "faulty.gguf", x)
    check_results(commands, granite(options.cache, options.work), x)


if __name__ == "__main__":
    main()
