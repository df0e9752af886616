"""Fetch a model's files, or parts of them, from Hugging Face."""

import os
import shutil
import urllib.request
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPResponse
from pathlib import Path

TIMEOUT = 120


@dataclass(frozen=True)
class Repository:
    """Whole files are kept under `cache`. A refusal, like a broken link, raises an OSError."""

    name: str
    cache: Path

    @property
    def folder(self) -> Path:
        return self.cache / self.name

    def request(self, file: str, headers: dict[str, str]) -> HTTPResponse:
        endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
        request = urllib.request.Request(
            f"{endpoint}/{self.name}/resolve/main/{file}", None, headers
        )
        response: HTTPResponse = urllib.request.urlopen(request, timeout=TIMEOUT)
        return response

    def keep(self, file: str, response: HTTPResponse) -> None:
        """The file appears whole or not at all."""
        self.folder.mkdir(parents=True, exist_ok=True)
        partial = self.folder / f"{file}.{os.getpid()}.partial"
        try:
            with partial.open("wb") as out:
                shutil.copyfileobj(response, out)
            # A captive portal answers with a page of its own.
            if response.length or response.headers.get_content_type() == "text/html":
                raise OSError(f"what came is not the whole of {file}")
            partial.rename(self.folder / file)
        finally:
            partial.unlink(missing_ok=True)

    def whole(self, file: str) -> Path:
        if not (self.folder / file).exists():
            with self.request(file, {}) as response:
                self.keep(file, response)
        return self.folder / file

    def part(self, file: str, start: int, size: int) -> bytes:
        if not (self.folder / file).exists():
            with self.request(file, {"Range": f"bytes={start}-{start + size - 1}"}) as response:
                if response.status == HTTPStatus.PARTIAL_CONTENT:
                    content = response.read(size)
                    if len(content) != size:
                        raise OSError(f"a part of {file} was cut short")
                    return content
                self.keep(file, response)
        with (self.folder / file).open("rb") as kept:
            kept.seek(start)
            return kept.read(size)
