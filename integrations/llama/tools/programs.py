"""Run the programs of a build of llama.cpp, with and without Sluice."""

import hashlib
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ALL_LAYERS_ON_HOST = ["-ngl", "99", "-ot", "blk.*weight=CPU"]
EXPERTS_ON_HOST = ["-ngl", "99", "-ot", "_exps=CPU"]


@dataclass(frozen=True)
class Served:
    """One of the expert cache's lines in a report."""

    device: str
    tokens: int
    moved: int
    pinned: int
    cached_percent: float


@dataclass(frozen=True)
class Outcome:
    stdout: str
    stderr: str

    @property
    def lines(self) -> list[str]:
        """What Sluice has said."""
        return re.findall(r"sluice: (.*)", self.stderr)

    @property
    def reports(self) -> list[str]:
        """The lines that `--report` adds for each context, and for what its caches have served."""
        return [line for line in self.lines if re.search(r"moved \d+ bytes", line)]

    @property
    def tiers(self) -> list[str]:
        """The report's lines on where the bytes of mapped weights were found."""
        return [line for line in self.lines if re.search(r"RAM cache \d+ hits", line)]

    def found_in(self, tier: str) -> int:
        return sum(map(int, re.findall(rf"{tier} \d+ hits, (\d+) bytes", "\n".join(self.tiers))))

    def total(self, pattern: str) -> int:
        return sum(int(number) for number in re.findall(pattern, "\n".join(self.reports)))

    @property
    def moved(self) -> int:
        return self.total(r"moved (\d+) bytes")

    @property
    def pinned(self) -> int:
        return self.total(r"(\d+) from pinned memory")

    def served(self, kind: str) -> list[Served]:
        """`kind` is the line's name, such as "prompts" or "generation"."""
        pattern = rf"(\w+): {kind}: (\d+) tokens .* moved (\d+) bytes \((\d+) .*; ([\d.]+)% of the"
        return [
            Served(device, int(tokens), int(moved), int(pinned), float(cached))
            for device, tokens, moved, pinned, cached in re.findall(pattern, self.stderr)
        ]


def digest_of_logits(path: Path, start: int = 0) -> str:
    """Two broken runs would agree too, so the logits must be finite and not all alike."""
    logits = np.fromfile(path, np.float32, offset=start)
    if logits.size == 0 or not np.isfinite(logits).all() or logits.min() == logits.max():
        raise RuntimeError(f"these are no logits of a working model: {logits}")
    return hashlib.sha256(logits.data).hexdigest()


@dataclass(frozen=True)
class Llama:
    """A build, with `bin`, `lib` and `include` under its prefix, and drive.c in `bin`."""

    prefix: Path
    sluice: Path
    # Preloaded to hide the BLAS backend, beside which stock llama.cpp offloads no dense matmul.
    no_blas: Path | None = None

    @property
    def lib(self) -> Path:
        return self.prefix / "lib"

    @property
    def include(self) -> Path:
        return self.prefix / "include"

    @property
    def ggml(self) -> Path:
        """The library with the registry of backends. Its name differs from build to build."""
        return min(self.lib.glob("libggml.*"))

    def command(self, program: str, sluice: Sequence[str | Path] | None) -> list[str | Path]:
        """`sluice` has the options for `sluice run`, or is None for stock llama.cpp."""
        path = self.prefix / "bin" / program
        return [path] if sluice is None else [self.sluice, "run", "--report", *sluice, "--", path]

    def environment(self, variables: Mapping[str, str] | None = None) -> dict[str, str]:
        preloaded = {"LD_PRELOAD": str(self.no_blas)} if self.no_blas else {}
        return {**os.environ, **preloaded, **(variables or {})}

    def run(
        self,
        program: str,
        arguments: Sequence[str | Path],
        sluice: Sequence[str | Path] | None = None,
        variables: Mapping[str, str] | None = None,
        timeout: float = 600,
    ) -> Outcome:
        """`program` is one of the build's, or an absolute path."""
        done = subprocess.run(
            [*self.command(program, sluice), *arguments],
            env=self.environment(variables),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=timeout,
            check=False,
        )
        if done.returncode != 0:
            raise RuntimeError(f"{done.args} ended with {done.returncode}:\n{done.stderr[-4000:]}")
        return Outcome(done.stdout, done.stderr)

    def logits(
        self,
        arguments: Sequence[str | Path],
        sluice: Sequence[str | Path] | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> tuple[str, Outcome]:
        """Runs drive.c with these options and steps, and gives a digest of its logits."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "logits"
            outcome = self.run("drive", ["--logits", path, *arguments], sluice, variables)
            return digest_of_logits(path), outcome
