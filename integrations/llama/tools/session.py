"""Keep drive.c running with its model loaded, and give it one step at a time."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from programs import Llama, Outcome, digest_of_logits

DEFAULT_BATCH = 512


class Session(subprocess.Popen[str]):
    def __init__(
        self,
        llama: Llama,
        arguments: Sequence[str],
        sluice: Sequence[str] | None,
        variables: Mapping[str, str],
        folder: Path,
    ) -> None:
        """`folder` is made for the logits and the log."""
        folder.mkdir()
        self.logits, self.log = folder / "logits", folder / "log"
        self.logits_read = 0
        self.batch = DEFAULT_BATCH
        command = [*llama.command("drive", sluice), *arguments, "-ub", str(self.batch)]
        with self.log.open("w") as log:
            super().__init__(
                [*command, "--logits", self.logits, "-"],
                env=llama.environment(variables),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def ask(self, step: str) -> list[str]:
        """Takes a step, and gives the lines that it has printed."""
        assert self.stdin
        assert self.stdout
        # A program that has ended is reported below, with its log.
        with suppress(BrokenPipeError):
            os.write(self.stdin.fileno(), f"{step}\n".encode())
        lines = []
        for line in self.stdout:
            lines.append(line.strip())
            if line.startswith("step "):
                return lines
        raise self.failure()

    def failure(self) -> RuntimeError:
        status, log = self.wait(), self.log.read_text(errors="replace")
        return RuntimeError(f"{self.args!r} ended with {status}:\n{log[-2000:]}")

    def device(self) -> str:
        return self.ask("devices")[0].split(maxsplit=3)[-1]

    def time(self, step: str, batch: int) -> float:
        """The seconds that a step takes in an empty context."""
        self.ask("clear" if batch == self.batch else f"batch={batch}")
        self.batch = batch
        return float(self.ask(step)[-1].split()[-1])

    def new_logits(self) -> str:
        """A digest of the logits since the last call."""
        start, self.logits_read = self.logits_read, self.logits.stat().st_size
        return digest_of_logits(self.logits, start)

    def finish(self) -> Outcome:
        stdout, _ = self.communicate()
        if self.returncode != 0:
            raise self.failure()
        return Outcome(stdout, self.log.read_text(errors="replace"))
