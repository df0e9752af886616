"""Write a GGUF file from several threads, without holding its tensors in memory."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Content:
    """`size` bytes of `pattern`, which is read from `start` on and repeats."""

    pattern: NDArray[np.uint8]
    size: int
    start: int = 0

    def pieces(self) -> Iterator[NDArray[np.uint8]]:
        left, start = self.size, self.start
        while left:
            piece = self.pattern[start : start + left]
            yield piece
            left, start = left - piece.size, 0


class GgufFile:
    """Takes settings through `settings`, and tensors through the `add` methods."""

    def __init__(self, architecture: str) -> None:
        self.settings = gguf.GGUFWriter(None, architecture)
        self.contents: list[Content] = []

    def add(self, name: str, values: NDArray[Any]) -> None:
        kind = gguf.GGMLQuantizationType[f"F{8 * values.itemsize}"]
        self.add_repeating(name, kind, values.shape, values)

    def add_repeating(
        self,
        name: str,
        kind: gguf.GGMLQuantizationType,
        shape: tuple[int, ...],
        blocks: NDArray[Any],
        first_block: int = 0,
    ) -> None:
        """Fills a tensor with `blocks`, over and over."""
        block_length, block_size = gguf.GGML_QUANT_SIZES[kind]
        size = int(np.prod(shape)) // block_length * block_size
        self.settings.add_tensor_info(name, shape, np.dtype(np.float32), size, raw_dtype=kind)
        pattern = np.ascontiguousarray(blocks).reshape(-1).view(np.uint8)
        self.contents.append(Content(pattern, size, first_block * block_size))

    def write(self, path: Path) -> None:
        """The file appears whole or not at all."""
        partial = path.with_suffix(f".{os.getpid()}.partial")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self.settings.write_header_to_file(partial)
            self.settings.write_kv_data_to_file()
            self.settings.write_ti_data_to_file()
            self.settings.close()
            self.write_tensors(partial)
            partial.rename(path)
        finally:
            partial.unlink(missing_ok=True)

    def write_tensors(self, path: Path) -> None:
        sizes = [path.stat().st_size, *(content.size for content in self.contents)]
        alignment = self.settings.data_alignment
        offsets = np.cumsum([size + -size % alignment for size in sizes]).tolist()
        os.truncate(path, offsets[-1])

        def write_one(content: Content, offset: int) -> None:
            with path.open("r+b") as file:
                file.seek(offset)
                file.writelines(piece.data for piece in content.pieces())

        with ThreadPoolExecutor(os.cpu_count()) as threads:
            list(threads.map(write_one, self.contents, offsets))
