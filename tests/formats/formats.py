"""Random weights in each format, and their values according to the gguf package."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from gguf.constants import GGML_QUANT_SIZES, GGMLQuantizationType
from gguf.quants import dequantize
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]
# Tiny F16 scales are often subnormal, as they are in real models. Huge ones have exponents
# near the top of their range, and the least near its bottom.
Scales = Literal["usual", "tiny", "huge", "least"]


@dataclass(frozen=True)
class Exponent:
    """The exponent field of a number in a block. The sign and the mantissa stay random."""

    first_bit: int
    width: int
    # The unbiased exponent that brings the block's values near 1.
    usual: int = 0


def half_at(byte: int, usual: int = 0) -> Exponent:
    return Exponent(first_bit=8 * byte + 10, width=5, usual=usual)


@dataclass(frozen=True)
class Format:
    name: str
    sluice_type: int
    # The least alignment that Sluice asks of an offset.
    alignment: int
    exponents: tuple[Exponent, ...]

    @property
    def block_values(self) -> int:
        return GGML_QUANT_SIZES[GGMLQuantizationType[self.name]][0]

    @property
    def block_bytes(self) -> int:
        return GGML_QUANT_SIZES[GGMLQuantizationType[self.name]][1]

    @property
    def half_scales(self) -> list[int]:
        """The bytes of a quantised block at which F16 values begin."""
        halves = [exponent.first_bit // 8 - 1 for exponent in self.exponents if exponent.width == 5]
        return halves if self.block_values > 1 else []

    def whole_blocks(self, columns: int) -> int:
        return -(-columns // self.block_values) * self.block_values


FORMATS = (
    Format("F32", 1, 4, (Exponent(first_bit=23, width=8),)),
    Format("F16", 2, 2, (half_at(0),)),
    Format("BF16", 3, 2, (Exponent(first_bit=7, width=8),)),
    Format("Q8_0", 4, 2, (half_at(0, -6),)),
    Format("Q4_0", 5, 2, (half_at(0, -2),)),
    Format("Q4_K", 6, 2, (half_at(0, -8), half_at(2, -5))),
    Format("Q5_K", 7, 2, (half_at(0, -9), half_at(2, -5))),
    Format("Q6_K", 8, 2, (half_at(208, -10),)),
    Format("MXFP4", 9, 1, (Exponent(first_bit=0, width=8, usual=-1),)),
    Format("Q2_K", 10, 4, (half_at(80, -4), half_at(82, -3))),
    Format("Q3_K", 11, 2, (half_at(108, -5),)),
    Format("Q4_1", 12, 4, (half_at(0, -3), half_at(2))),
    Format("Q5_0", 13, 2, (half_at(0, -3),)),
    Format("Q5_1", 14, 4, (half_at(0, -4), half_at(2))),
    Format("IQ4_NL", 15, 2, (half_at(0, -6),)),
    Format("IQ4_XS", 16, 4, (half_at(0, -10),)),
    Format("IQ3_XXS", 17, 2, (half_at(0, -7),)),
    Format("IQ3_S", 18, 2, (half_at(0, -7),)),
    Format("IQ2_XXS", 19, 2, (half_at(0, -5),)),
    Format("IQ2_XS", 20, 2, (half_at(0, -5),)),
    Format("IQ2_S", 21, 2, (half_at(0, -5),)),
    Format("NVFP4", 22, 4, tuple(Exponent(8 * run + 3, width=4, usual=-1) for run in range(4))),
)


@dataclass(frozen=True)
class Weights:
    format: Format
    encoded: Bytes
    values: Floats


def set_field(blocks: Bytes, exponent: Exponent, fields: NDArray[np.int64]) -> None:
    mask = ((1 << exponent.width) - 1) << exponent.first_bit % 8
    bits = fields << exponent.first_bit % 8
    for step in range((mask.bit_length() + 7) // 8):
        column = blocks[:, exponent.first_bit // 8 + step]
        column[:] = column & (~mask >> 8 * step & 0xFF) | bits >> 8 * step & 0xFF


def random_weights(
    rng: np.random.Generator, format: Format, shape: tuple[int, ...], scales: Scales = "usual"
) -> Weights:
    count = int(np.prod(shape)) // format.block_values
    blocks = rng.integers(0, 256, (count, format.block_bytes), dtype=np.uint8)
    for exponent in format.exponents:
        bias = (1 << exponent.width - 1) - 1
        middle = {"usual": exponent.usual, "tiny": -15, "huge": bias - 5, "least": 4 - bias}[scales]
        # A narrow range, or the largest blocks would hide a fault in the others.
        unbiased = middle + rng.integers(-2, 3, count)
        set_field(blocks, exponent, np.maximum(unbiased + bias, 0))
    encoded = blocks.reshape(*shape[:-1], -1)
    values = dequantize(encoded, GGMLQuantizationType[format.name])
    assert values.shape == shape
    assert np.isfinite(values).all()
    return Weights(format, encoded, values)


def every_mxfp4_weight(columns: int) -> Weights:
    """A row for each exponent, with every code whose value is a normal F32."""
    format = next(format for format in FORMATS if format.name == "MXFP4")
    sizes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6] * 2) * 2.0 ** np.arange(-127, 129)[:, None]
    codes = np.where((sizes >= 2.0**-126) & (sizes < 2.0**128), np.arange(16), 0)
    blocks = np.column_stack([np.arange(256), codes | codes[:, ::-1] << 4]).astype(np.uint8)
    encoded = np.tile(blocks, -(-columns // format.block_values))
    return Weights(format, encoded, dequantize(encoded, GGMLQuantizationType[format.name]))


def every_nvfp4_scale(weights: Weights) -> Weights:
    """The rows have each byte in turn as their first scale."""
    encoded, format = weights.encoded.copy(), weights.format
    encoded[:, 0] = np.arange(len(encoded)) % 256
    return Weights(format, encoded, dequantize(encoded, GGMLQuantizationType[format.name]))


def with_half_scales(weights: Weights, size: float) -> Weights:
    """Every F16 scale has this size, and keeps its sign."""
    encoded, format = weights.encoded.copy(), weights.format
    scales = encoded.view(np.float16).reshape(-1, format.block_bytes // 2)
    for byte in format.half_scales:
        scales[:, byte // 2] = np.copysign(size, scales[:, byte // 2])
    return Weights(format, encoded, dequantize(encoded, GGMLQuantizationType[format.name]))


def without_first_block(weights: Weights) -> Weights:
    """Every other row begins with a block of zeros, so that an outlier of x there adds nothing."""
    encoded, format = weights.encoded.copy(), weights.format
    encoded[..., ::2, : format.block_bytes] = 0
    return Weights(format, encoded, dequantize(encoded, GGMLQuantizationType[format.name]))
