import functools
import math
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from typing import Any

import numpy as np
import sluice

F32 = sluice.WeightType.F32
# Large enough that freeing it unmaps it, so that a late access crashes.
LARGE = 40 << 20


def stall(device: sluice.Device, seconds: float = 0.5) -> sluice.Point:
    """A point that is about that far away. Closing the device cancels most of its work."""
    return _chain(device, math.ceil(seconds / _seconds_per_step()))


def _chain(device: sluice.Device, steps: int) -> sluice.Point:
    w, x, y = (sluice.Buffer(device, 1 << 20) for _ in range(3))
    zeros = bytes(1 << 20)
    point = x.upload(zeros, after=w.upload(zeros))
    for _ in range(steps):
        point = sluice.matmul(
            w, x, y, weight_type=F32, rows=512, columns=512, batch=512, after=point
        )
        point = x.upload(b"\0", after=point)
    return point


@functools.cache
def _seconds_per_step() -> float:
    with sluice.Device() as device:
        perf = sluice.Perf(events="", warm_up_runs=1)
        for _ in range(3):
            with perf:
                _chain(device, 1).wait()
        return perf.stats().min


def pattern(size: int) -> Any:
    return np.resize(np.arange(251, dtype=np.uint8), size).copy()


def integers(*shape: int) -> Any:
    """Products of these are exact in F32."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


def filled(device: sluice.Device, values: Any) -> sluice.Buffer:
    buffer = sluice.Buffer(device, values.nbytes)
    buffer.upload(values).wait()
    return buffer


def fetch(buffer: sluice.Buffer, after: sluice.Point | None = None, dtype: Any = "f4") -> Any:
    result = np.empty(buffer.size, np.uint8)
    buffer.download(result, after=after).wait()
    return result.view(dtype)


def finish_gguf(writer: Any) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def run(program: str) -> tuple[str, float]:
    """Runs it in an interpreter that must end cleanly. Gives its output, and its time to exit."""
    prelude = "import os, signal, sys, threading, time, sluice\nfrom support import *\n"
    source = f"{prelude}{textwrap.dedent(program)}\nprint(time.monotonic())"
    command = [sys.executable, "-X", "faulthandler", "-W", "ignore", "-c", source]
    ended = subprocess.run(
        command, cwd=Path(__file__).parent, capture_output=True, text=True, timeout=100
    )
    assert (ended.returncode, ended.stderr) == (0, "")
    *lines, last = ended.stdout.splitlines()
    return "\n".join(lines), time.monotonic() - float(last)


def feed_forward(x, ids, weights, gate, up, down, join=None, biases=(0, 0, 0)):
    """The block in F64. Each of `biases` is indexed by the ids already."""
    x = np.asarray(x, np.float64)
    g, u = (np.einsum("...chw,...w->...ch", matrix[ids], x) for matrix in (gate, up))
    g, u = g + biases[0], u + biases[1]
    hidden = join(g, u) if join else g / (1 + np.exp(-g)) * u
    each = np.einsum("...cwh,...ch->...cw", down[ids], hidden) + biases[2]
    return np.einsum("...cw,...c->...w", each, weights)


def eighths(*shape: int, seed: int = 0) -> Any:
    """These are exact in BF16 too."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(np.float32) / 8


def assert_close(found: Any, expected: Any) -> None:
    assert (found.shape, found.dtype) == (expected.shape, np.float32)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)
