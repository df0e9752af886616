"""The types of weights that the matmuls take."""

import enum

from ._convert import unsigned
from ._errors import check
from ._native import ffi, lib


class WeightType(enum.Enum):
    """How weights are stored. Quantised blocks are GGUF's."""

    F32 = lib.SLUICE_TYPE_F32
    F16 = lib.SLUICE_TYPE_F16
    BF16 = lib.SLUICE_TYPE_BF16
    Q8_0 = lib.SLUICE_TYPE_Q8_0
    Q4_0 = lib.SLUICE_TYPE_Q4_0
    Q4_K = lib.SLUICE_TYPE_Q4_K
    Q5_K = lib.SLUICE_TYPE_Q5_K
    Q6_K = lib.SLUICE_TYPE_Q6_K
    MXFP4 = lib.SLUICE_TYPE_MXFP4
    Q2_K = lib.SLUICE_TYPE_Q2_K
    Q3_K = lib.SLUICE_TYPE_Q3_K
    Q4_1 = lib.SLUICE_TYPE_Q4_1
    Q5_0 = lib.SLUICE_TYPE_Q5_0
    Q5_1 = lib.SLUICE_TYPE_Q5_1
    IQ4_NL = lib.SLUICE_TYPE_IQ4_NL
    IQ4_XS = lib.SLUICE_TYPE_IQ4_XS
    IQ3_XXS = lib.SLUICE_TYPE_IQ3_XXS
    IQ3_S = lib.SLUICE_TYPE_IQ3_S
    IQ2_XXS = lib.SLUICE_TYPE_IQ2_XXS
    IQ2_XS = lib.SLUICE_TYPE_IQ2_XS
    IQ2_S = lib.SLUICE_TYPE_IQ2_S
    NVFP4 = lib.SLUICE_TYPE_NVFP4

    def row_size(self, columns: int) -> int:
        """The bytes of a row, which must have whole blocks."""
        size = ffi.new("uint64_t *")
        check(lib.sluice_row_size(self.value, unsigned("columns", columns), size))
        return int(size[0])
