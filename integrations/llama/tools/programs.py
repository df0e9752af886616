"""Run llama.cpp's programs with and without Sluice."""

import hashlib
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ALL_LAYERS_ON_HOST = ["-ngl", "99", "-ot", "blk.*weight=CPU"]


@dataclass(frozen=True)
class Outcome:
    stdout: str
    stderr: str

    @property
    def lines(self) -> list[str]:
        """What Sluice has said."""
        return re.findall(r"sluice: (.*)", self.stderr)

    def total(self, pattern: str) -> int:
        return sum(int(number) for number in re.findall(pattern, "\n".join(self.lines)))

    @property
    def moved(self) -> int:
        return self.total(r"moved (\d+) bytes")

    @property
    def pinned(self) -> int:
        return self.total(r"(\d+) from pinned memory")


@dataclass(frozen=True)
class Llama:
    prefix: Path
    sluice: Path
    # Preloaded to hide the BLAS backend, beside which stock llama.cpp offloads no dense matmul.
    no_blas: Path

    def command(self, program: str, sluice: Sequence[str] | None) -> list[str]:
        """`sluice` has the options for `sluice run`, or is None for stock llama.cpp."""
        launcher = [] if sluice is None else [str(self.sluice), "run", "--report", *sluice, "--"]
        return [*launcher, str(self.prefix / "bin" / program)]

    def run(
        self,
        program: str,
        arguments: Sequence[str | Path],
        sluice: Sequence[str] | None = None,
        variables: Mapping[str, str] | None = None,
        timeout: float = 1200,
    ) -> Outcome:
        """`program` is one of llama.cpp's, or an absolute path."""
        done = subprocess.run(
            [*self.command(program, sluice), *arguments],
            env={**os.environ, "LD_PRELOAD": str(self.no_blas), **(variables or {})},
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
        tokens: int,
        sluice: Sequence[str] | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> tuple[str, Outcome]:
        """A digest of every logit of a prompt, for a model with one token for each byte."""
        # Four tokens go to the start of the text and to the space that is put before it.
        prompt = "".join(chr(ord("a") + at * at // 7 % 26) for at in range(tokens - 4))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "logits.gguf"
            outcome = self.run(
                "llama-results", [*arguments, "-p", prompt, "-o", path], sluice, variables
            )
            return hashlib.sha256(path.read_bytes()).hexdigest(), outcome
