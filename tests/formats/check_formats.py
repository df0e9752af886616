#!/usr/bin/env python3
"""Checks each weight format on each kernel path against gguf's dequantisation and an F64 product.

Prints the worst error as a share of its bound, and exits with 1 if one is over.
"""

import argparse
import ctypes
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_uint64
from dataclasses import dataclass, replace
from functools import partial
from typing import get_args

import binding
import numpy as np
from binding import Device, SluiceError
from formats import (
    FORMATS,
    Bytes,
    Floats,
    Format,
    Scales,
    Weights,
    every_mxfp4_weight,
    every_nvfp4_scale,
    random_weights,
    with_half_scales,
    without_first_block,
)
from numpy.typing import NDArray

Doubles = NDArray[np.float64]
Ids = NDArray[np.int32]
# Runs an operation, given the x and y fields of its descriptor.
Operation = Callable[..., None]

GROUPS = ("random", "one-hot", "range", "split", "experts")
MAX_VECTOR_BATCH = 8
MAX_NARROW_BATCH = 32
MARGIN = 256
# A NaN in every float type, so that a read beside W or x spoils the result.
POISON = 0xFF
# A NaN too, so that a value of y that is never written is a miss. No arithmetic gives this one.
GUARD = 0x7FA5C3E1

# Each rounds up to an odd number of blocks, so that quantised rows are aligned as little as can
# be. They span the shapes of the vector kernel. The last two allow loads of 16 bytes.
SHORT_ROW, MEDIUM_ROW, LONG_ROW = 531, 1040, 8208
# On NVIDIA's GPUs x is packed for these, which they take in steps of 64 columns and of 128.
PACKED_ROWS = 192, 384
NARROW_BATCH, WIDE_BATCH = 29, 139
# It ends among the tokens of a wide tile's last subgroups.
NEARLY_WHOLE_BATCH = 61
# With a block each, these have every point of the largest grid, but for a chance of 1 in 100,000.
ROWS_OF_EVERY_CODE = 601
# F16 rounds this to infinity.
JUST_TOO_LARGE = 65_700

# What a token's values are multiplied by, and an outlier among them.
EXTREME_TOKENS = (
    (1, 70_000),
    (1e-8, 0),
    (1e30, 0),
    (1e-25, 0),
    (1, 1e12),
    (1e-20, -1e30),
    (0, 0),
    (1, 0),
    (1e-4, 1e5),
)

EXPERT_COUNT = 8
EXPERTS_IN_BUDGET = 3
EXPERTS_PER_TOKEN = 3
# Uneven, so that one expert fills several tiles while another has a few tokens, or none.
POPULARITY = (0.55, 0, 0.2, 0.15, 0, 0.07, 0, 0.03)


@dataclass(frozen=True)
class Offsets:
    weights: int
    x: int
    y: int


AT_START = Offsets(0, 0, 0)
ALIGNED = Offsets(MARGIN + 16, MARGIN + 48, MARGIN + 80)


def least_aligned(format: Format) -> Offsets:
    return Offsets(MARGIN + format.alignment, MARGIN + 4, MARGIN + 12)


@dataclass(frozen=True)
class Path:
    name: str
    rounding: float = 0

    def bound(self, w: Doubles, x: Doubles) -> Doubles:
        w, x = np.abs(w), np.abs(x)
        bound: Doubles = (self.rounding + (w.shape[1] + 1) * 2.0**-23) * (x @ w.T)
        return bound


def choose_path(device: Device, format: Format, batch: int, full_precision: bool) -> Path:
    if batch <= MAX_VECTOR_BATCH:
        return Path("vector")
    width = "narrow" if batch <= MAX_NARROW_BATCH else "wide"
    if full_precision or not device.is_cooperative(format.sluice_type):
        return Path(f"tiled {width}")
    rounding = {"F16": 2.0**-10, "BF16": 2.0**-8}.get(format.name, 2.0**-9)
    return Path(f"cooperative {width}", rounding)


def surround(contents: Bytes, offset: int) -> Bytes:
    """At offset 0 there is no margin, so that the operand also ends where its buffer does."""
    return np.pad(contents.ravel(), (offset, MARGIN if offset else 0), constant_values=POISON)


class Checker:
    def __init__(self, device: Device, format: Format, seed: int) -> None:
        self.device = device
        self.format = format
        self.rng = np.random.default_rng([seed, format.sluice_type])
        self.worst: dict[tuple[str, str], float] = defaultdict(float)
        self.misses = 0
        self.kinds_of_x: list[Callable[[int, int], Floats]] = [self.random_x, self.extreme_x]

    def require(self, holds: bool, message: str) -> None:
        if not holds:
            self.misses += 1
            print(f"MISS {self.format.name}: {message}", flush=True)

    def random_weights(self, *shape: int, scales: Scales = "usual") -> Weights:
        columns = self.format.whole_blocks(shape[-1])
        return random_weights(self.rng, self.format, (*shape[:-1], columns), scales)

    def random_x(self, *shape: int) -> Floats:
        return self.rng.standard_normal(shape, dtype=np.float32)

    def extreme_x(self, batch: int, columns: int) -> Floats:
        """Tokens far above and below the range of F16, and ones that span more than it has.

        Their largest value is in the first block, whose weights `without_first_block` makes zero.
        """
        x = self.random_x(batch, columns)
        x += np.copysign(np.float32(0.01), x)
        for token, values in enumerate(x):
            scale, first = EXTREME_TOKENS[token % len(EXTREME_TOKENS)]
            values *= scale
            if first:
                values[token % self.format.block_values] = first
        return x

    def paths(self, batch: int) -> Iterator[tuple[Path, int]]:
        """Each path that this batch can take, and the flags that select it."""
        default = choose_path(self.device, self.format, batch, full_precision=False)
        yield default, 0
        if default.rounding:
            full_precision = choose_path(self.device, self.format, batch, full_precision=True)
            yield full_precision, binding.MATMUL_FULL_PRECISION

    def run(
        self, case: str, operation: Operation, x: Floats, y_shape: tuple[int, ...], offsets: Offsets
    ) -> Floats:
        first, count = offsets.y // 4, int(np.prod(y_shape))
        words = np.full(first + count + MARGIN, GUARD, np.uint32)
        with (
            self.device.buffer(surround(x.view(np.uint8), offsets.x)) as x_buffer,
            self.device.buffer(words) as y_buffer,
        ):
            operation(x=x_buffer, x_offset=offsets.x, y=y_buffer, y_offset=offsets.y)
            self.device.transfer("download", y_buffer, words)
        guards = np.concatenate([words[:first], words[first + count :]])
        self.require(bool((guards == GUARD).all()), f"{case}: it wrote outside y")
        return words[first : first + count].view(np.float32).reshape(y_shape)

    def compare(self, group: str, path: Path, case: str, w: Floats, x: Floats, y: Floats) -> None:
        wide_w, wide_x = w.astype(np.float64), x.astype(np.float64)
        expected = wide_x @ wide_w.T
        with np.errstate(divide="ignore", invalid="ignore"):
            shares = np.abs(y - expected) / path.bound(wide_w, wide_x)
        shares[np.isnan(shares)] = np.inf
        shares[y == expected] = 0
        token, row = np.unravel_index(shares.argmax(), shares.shape)
        self.worst[group, path.name] = max(self.worst[group, path.name], shares[token, row])
        self.require(
            shares[token, row] <= 1,
            f"{case}: {(shares > 1).sum()} of {y.size} values are over the bound; "
            f"y[{token}][{row}] is {y[token, row]:.9g}, not {expected[token, row]:.9g}",
        )

    def matmul(self, matrix: Weights, batch: int, flags: int, **operands: object) -> None:
        rows, columns = matrix.values.shape
        desc = binding.MatmulDesc(
            flags=flags,
            weight_type=self.format.sluice_type,
            rows=rows,
            columns=columns,
            batch=batch,
            **operands,
        )
        self.device.finish("matmul", self.device.handle, byref(desc))

    @contextmanager
    def resident(self, weights: Weights, offsets: Offsets) -> Iterator[Operation]:
        with self.device.buffer(surround(weights.encoded, offsets.weights)) as buffer:
            yield partial(self.matmul, weights, weights=buffer, weights_offset=offsets.weights)

    def check_batches(
        self, group: str, matmul: Operation, weights: Weights, batches: list[int], offsets: Offsets
    ) -> None:
        rows, columns = weights.values.shape
        for batch in batches:
            x = self.random_x(batch, columns)
            for path, flags in self.paths(batch):
                case = f"{group}, {path.name}, {rows}x{columns}, batch {batch}, {offsets}"
                y = self.run(case, partial(matmul, batch, flags), x, (batch, rows), offsets)
                self.compare(group, path, case, weights.values, x, y)

    def check_random(self, weights: Weights, batches: list[int], offsets: Offsets) -> None:
        columns = weights.values.shape[1]
        row_size = self.device.row_size(self.format.sluice_type, columns)
        self.require(row_size == weights.encoded.shape[1], f"{columns} columns take {row_size} B")
        with self.resident(weights, offsets) as matmul:
            self.check_batches("random", matmul, weights, batches, offsets)

    def check_one_hot(self, weights: Weights, batch: int, offsets: Offsets) -> None:
        """Reads each weight back alone, so that no error can hide in a sum."""
        rows, columns = weights.values.shape
        hot = np.arange(-(-columns // batch) * batch) % columns
        x = np.eye(columns, dtype=np.float32)[hot]

        def in_batches(
            matmul: Operation, flags: int, x_offset: int, y_offset: int, **buffers: object
        ) -> None:
            for token in range(0, len(hot), batch):
                x_at, y_at = x_offset + 4 * token * columns, y_offset + 4 * token * rows
                matmul(batch, flags, x_offset=x_at, y_offset=y_at, **buffers)

        with self.resident(weights, offsets) as matmul:
            for path, flags in self.paths(batch):
                case = f"one-hot, {path.name}, {rows}x{columns}, batch {batch}, {offsets}"
                operation = partial(in_batches, matmul, flags)
                y = self.run(case, operation, x, (len(hot), rows), offsets)
                self.compare("one-hot", path, case, weights.values, x, y)
                if not path.rounding:
                    inexact = (y != weights.values.T[hot]).sum()
                    self.require(inexact == 0, f"{case}: {inexact} weights are not exact")

    def check_range(self, rows: int, columns: int, batches: list[int], offsets: Offsets) -> None:
        """The bound holds whatever the magnitudes of x and of the weights."""
        for scales in get_args(Scales):
            weights = self.random_weights(rows, columns, scales=scales)
            if scales == "usual":
                weights = without_first_block(weights)
            with self.resident(weights, offsets) as matmul:
                for batch in batches:
                    shape = batch, weights.values.shape[1]
                    x = self.extreme_x(*shape) if scales == "usual" else self.random_x(*shape)
                    # Keeps the sums well inside F32.
                    x *= {"huge": 2.0**-40, "least": 2.0**40}.get(scales, 1)
                    for path, flags in self.paths(batch):
                        case = f"range, {path.name}, {scales} scales, x {shape}, {offsets}"
                        y = self.run(case, partial(matmul, batch, flags), x, (batch, rows), offsets)
                        self.compare("range", path, case, weights.values, x, y)

    def check_edges_of_halves(self, columns: int, offsets: Offsets) -> None:
        """Weights at both ends of F16, where a limit or a gain that is a little off shows."""
        if not self.format.half_scales:
            return
        weights = self.random_weights(ROWS_OF_EVERY_CODE, columns)
        largest = np.abs(with_half_scales(weights, 1).values).max()
        # A format may multiply its weights by 8 before they are rounded.
        for size in JUST_TOO_LARGE / largest, JUST_TOO_LARGE / 8 / largest, 2.0**-24:
            self.check_one_hot(with_half_scales(weights, size), WIDE_BATCH, offsets)

    def check_split(self, weights: Weights, batches: list[int]) -> None:
        """Streams a matrix through a budget of less than half of it."""
        budget = weights.encoded.nbytes * 2 // 5
        weight = binding.Weight(weights.encoded.ctypes.data, weights.encoded.nbytes)
        row_size = c_uint64(weights.encoded.shape[1])
        desc = binding.StreamDesc(
            weights=ctypes.addressof(weight),
            weight_count=1,
            budget=budget,
            row_sizes=ctypes.addressof(row_size),
        )
        with self.device.create("stream", byref(desc)) as stream:
            matmul = partial(self.matmul, weights, stream=stream)
            self.check_batches("split", matmul, weights, batches, least_aligned(self.format))
            info = binding.StreamInfo()
            self.device.call("stream_get_info", stream, byref(info))
        taken = info.ring_bytes + info.resident_bytes
        self.require(taken <= budget, f"split: the stream took {taken} B of a budget of {budget}")

    def expert_matmul(self, tensor: Weights, ids: Ids, flags: int, **operands: object) -> None:
        _, rows, columns = tensor.values.shape
        desc = binding.ExpertMatmulDesc(
            flags=flags,
            weight_type=self.format.sluice_type,
            experts_per_token=ids.shape[1],
            rows=rows,
            columns=columns,
            batch=ids.shape[0],
            ids=ids.ctypes.data,
            **operands,
        )
        self.device.finish("expert_matmul", self.device.handle, byref(desc))

    def check_routing(self, matmul: Operation, tensor: Weights, ids: Ids, offsets: Offsets) -> None:
        _, rows, columns = tensor.values.shape
        used = np.unique(ids)
        layouts = (0, 1), (binding.MATMUL_X_PER_EXPERT, ids.shape[1])
        for (layout_flag, x_per_token), make_x in zip(layouts, self.kinds_of_x, strict=True):
            x = make_x(len(ids) * x_per_token, columns).reshape(len(ids), x_per_token, columns)
            x_of_choice = np.broadcast_to(x, (*ids.shape, columns))
            # The mean number of tokens of an expert in use chooses the kernel.
            for path, flags in self.paths(-(-ids.size // len(used))):
                case = f"experts, {path.name}, {rows}x{columns}, x {x.shape}, {offsets}"
                operation = partial(matmul, ids, flags | layout_flag)
                y = self.run(case, operation, x, (*ids.shape, rows), offsets)
                for expert in used:
                    w, chosen = tensor.values[expert], ids == expert
                    self.compare(
                        "experts",
                        path,
                        f"{case}, expert {expert}",
                        w,
                        x_of_choice[chosen],
                        y[chosen],
                    )

    def random_ids(self, batch: int) -> Ids:
        popularity = self.rng.permutation(POPULARITY)
        ids = self.rng.choice(EXPERT_COUNT, (batch, EXPERTS_PER_TOKEN), p=popularity)
        # The first token names an expert twice. A fixed number in use fixes the kernel.
        in_use = np.flatnonzero(popularity)
        ids.flat[: 1 + len(in_use)] = [in_use[0], *in_use]
        return ids.astype(np.int32)

    def check_experts(self, rows: int, columns: int, calls: list[tuple[int, Offsets]]) -> None:
        """Two tensors take turns in a budget that holds fewer experts than one call uses."""
        tensors = [
            without_first_block(self.random_weights(EXPERT_COUNT, rows, columns)) for _ in range(2)
        ]
        listed = (binding.ExpertTensor * len(tensors))()
        for index, tensor in enumerate(tensors):
            listed[index] = binding.ExpertTensor(
                tensor.encoded.ctypes.data, tensor.encoded.nbytes, EXPERT_COUNT
            )
        budget = EXPERTS_IN_BUDGET * (tensors[0].encoded[0].nbytes + MARGIN)
        desc = binding.ExpertsDesc(
            tensors=ctypes.addressof(listed), tensor_count=len(listed), budget=budget
        )
        with self.device.create("experts", byref(desc)) as experts:
            for batch, offsets in calls:
                for index, tensor in enumerate(tensors):
                    matmul = partial(
                        self.expert_matmul, tensor, experts=experts, tensor_index=index
                    )
                    self.check_routing(matmul, tensor, self.random_ids(batch), offsets)
                    self.kinds_of_x.reverse()
            stats = binding.ExpertsStats()
            self.device.call("experts_get_stats", experts, byref(stats))
        self.require(stats.gpu_bytes <= budget, f"experts took {stats.gpu_bytes} B of {budget}")
        self.require(stats.hits > 0, "no expert was ever resident, so none was checked as such")

    def check_small_shapes(self) -> None:
        """Cases share their pipelines where they can, since compiling takes most of the time."""
        shifted = least_aligned(self.format)
        weights = self.random_weights(131, SHORT_ROW)
        self.check_random(weights, [*range(1, 10), 32, 33, WIDE_BATCH], shifted)
        self.check_random(weights, [WIDE_BATCH], AT_START)
        self.check_random(self.random_weights(1, 1), [1, NARROW_BATCH, WIDE_BATCH], shifted)
        # With a multiple of 4 rows, cooperative matrices are stored straight into y.
        weights = self.random_weights(140, MEDIUM_ROW)
        batches = [1, NARROW_BATCH, MAX_NARROW_BATCH, NEARLY_WHOLE_BATCH, WIDE_BATCH]
        self.check_random(weights, batches, ALIGNED)
        self.check_random(weights, [WIDE_BATCH], replace(ALIGNED, weights=shifted.weights))
        self.check_random(self.random_weights(11, 2 * MEDIUM_ROW), [2], ALIGNED)
        self.check_random(self.random_weights(7, LONG_ROW), [3], AT_START)

        for batch in MAX_VECTOR_BATCH, NARROW_BATCH, WIDE_BATCH:
            self.check_one_hot(self.random_weights(19, SHORT_ROW), batch, shifted)
        for batch in 1, WIDE_BATCH:
            self.check_one_hot(self.random_weights(5, MEDIUM_ROW), batch, ALIGNED)
        for batch in MAX_VECTOR_BATCH, WIDE_BATCH:
            self.check_one_hot(self.random_weights(5, SHORT_ROW, scales="tiny"), batch, shifted)
        huge = self.random_weights(5, SHORT_ROW, scales="huge")
        self.check_one_hot(huge, MAX_VECTOR_BATCH, shifted)
        if self.format.name == "MXFP4":
            for batch in MAX_VECTOR_BATCH, WIDE_BATCH:
                self.check_one_hot(every_mxfp4_weight(SHORT_ROW), batch, shifted)

        self.check_range(131, SHORT_ROW, [MAX_VECTOR_BATCH, NARROW_BATCH, WIDE_BATCH], shifted)
        self.check_range(140, MEDIUM_ROW, [WIDE_BATCH], ALIGNED)
        self.check_split(self.random_weights(301, SHORT_ROW), [2, NARROW_BATCH, 37])
        self.check_experts(131, SHORT_ROW, [(5, shifted), (23, shifted), (91, ALIGNED)])

    def check_packed_shapes(self) -> None:
        shifted = least_aligned(self.format)
        for columns in PACKED_ROWS:
            weights = self.random_weights(131, columns)
            self.check_random(weights, [9, NARROW_BATCH, 64, WIDE_BATCH], shifted)
            self.check_one_hot(self.random_weights(5, columns), WIDE_BATCH, shifted)
            self.check_range(131, columns, [NARROW_BATCH, WIDE_BATCH], shifted)
        self.check_split(self.random_weights(301, PACKED_ROWS[0]), [WIDE_BATCH])
        # These have just enough rows for lavapipe's three larger tiles.
        self.check_random(self.random_weights(2052, PACKED_ROWS[1]), [NEARLY_WHOLE_BATCH], AT_START)
        self.check_random(self.random_weights(4100, PACKED_ROWS[0]), [64, 70], ALIGNED)

    def check_decoding(self) -> None:
        """What differs from type to type, on as few pipelines as can show it."""
        shifted, columns = least_aligned(self.format), PACKED_ROWS[0]
        for batch in MAX_VECTOR_BATCH, WIDE_BATCH:
            weights = self.random_weights(ROWS_OF_EVERY_CODE, columns)
            if self.format.name == "NVFP4":
                weights = every_nvfp4_scale(weights)
            self.check_one_hot(weights, batch, shifted)
            self.check_one_hot(self.random_weights(5, columns, scales="tiny"), batch, shifted)
        self.check_range(131, columns, [MAX_VECTOR_BATCH, WIDE_BATCH], shifted)
        self.check_edges_of_halves(columns, shifted)

    def check_large_shapes(self) -> None:
        batches = [1, 2, 3, 7, NARROW_BATCH, 515]
        for rows, columns in (4100, 4096), (1027, 14336), (2051, 576):
            weights = self.random_weights(rows, columns)
            for offsets in ALIGNED, least_aligned(self.format):
                self.check_random(weights, batches, offsets)
        self.check_range(8209, 2048, [515], ALIGNED)
        self.check_split(self.random_weights(8209, 2048), batches)
        # Its x is more than the packed kernel takes at once.
        self.check_random(self.random_weights(2051, 14336), [1300], ALIGNED)
        calls = [(batch, ALIGNED) for batch in (2, 5, 11, 23, 515)]
        self.check_experts(772, 2048, calls)


def report(checker: Checker) -> None:
    for path in sorted({path for _, path in checker.worst}):
        shares = (checker.worst.get((group, path)) for group in GROUPS)
        cells = "".join(f"{'-':>10}" if share is None else f"{share:10.4f}" for share in shares)
        print(f"{checker.format.name:8}{path:19}{cells}", flush=True)


def parse_arguments() -> argparse.Namespace:
    names = [format.name for format in FORMATS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="the path of libsluice.so")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--types", nargs="+", choices=names, default=names, metavar="TYPE")
    parser.add_argument(
        "--except", nargs="+", choices=names, default=[], metavar="TYPE", dest="left_out"
    )
    parser.add_argument("--one-shape", action="store_true", help="compile few pipelines")
    parser.add_argument("--large", action="store_true", help="add shapes of real models, for a GPU")
    parser.add_argument(
        "--require-cooperative",
        action="store_true",
        help="fail if F16 or a quantised type has no cooperative path on this device",
    )
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    device = Device(os.path.abspath(arguments.path))
    print(f"{device.name}, seed {arguments.seed}: the worst error over its bound")
    print(f"{'type':8}{'path':19}" + "".join(f"{group:>10}" for group in GROUPS))
    misses = 0
    for format in FORMATS:
        if format.name not in arguments.types or format.name in arguments.left_out:
            continue
        checker = Checker(device, format, arguments.seed)
        if arguments.require_cooperative and format.name not in ("F32", "BF16"):
            checker.require(device.is_cooperative(format.sluice_type), "it has no cooperative path")
        checker.check_decoding()
        if not arguments.one_shape:
            checker.check_small_shapes()
            checker.check_packed_shapes()
        if arguments.large:
            checker.check_large_shapes()
        report(checker)
        misses += checker.misses
    device.close()
    print(f"{misses} misses")
    return 1 if misses else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, SluiceError) as error:
        sys.exit(f"check_formats: {error}")
