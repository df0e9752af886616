"""Streams 32 layers through a quarter of their size, and checks the result against NumPy."""

import sys

import numpy as np
import sluice

LAYERS, WIDTH, BATCH, PASSES = 32, 256, 16, 2


def main() -> None:
    random = np.random.default_rng(0)
    shape = (LAYERS, WIDTH, WIDTH)
    weights = (random.standard_normal(shape) / np.sqrt(WIDTH)).astype(np.float16)
    tokens = random.standard_normal((BATCH, WIDTH), dtype=np.float32)
    result = np.empty_like(tokens)

    with sluice.Device() as device:
        stream = sluice.Stream(device, weights, budget=weights.nbytes // 4)
        x, y = sluice.Buffer(device, tokens.nbytes), sluice.Buffer(device, tokens.nbytes)
        perf = sluice.Perf("pass", events="uploaded-bytes")
        for _ in range(PASSES):
            with perf:
                point = x.upload(tokens)
                for weight in stream:
                    point = sluice.matmul(
                        weight,
                        x,
                        y,
                        weight_type=sluice.WeightType.F16,
                        rows=WIDTH,
                        columns=WIDTH,
                        batch=BATCH,
                        full_precision=True,
                        after=point,
                    )
                    x, y = y, x
                x.download(result, after=point).wait()
        name, info = device.name, stream.info()

    expected = tokens.astype(np.float64)
    for matrix in weights:
        expected = expected @ matrix.T
    error = np.abs(result - expected).max() / np.abs(expected).max()
    taken = info.ring_bytes + info.resident_bytes
    print(f"{name}: {weights.nbytes} bytes of weights through {taken}, error {error:.1e}")
    print(sluice.report(perf))
    if not error < 1e-4:
        sys.exit("the result is wrong")
    if taken > weights.nbytes // 4:
        sys.exit("the budget was exceeded")


if __name__ == "__main__":
    main()
