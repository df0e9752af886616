"""Time generation with a share of the experts on the GPU: resident, with Sluice, and without.

The sides of a share are loaded together, in up to 100 GB of RAM, unless `--apart` is given.
The table goes to stderr row by row, and the figures go to stdout as JSON.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import routing
from bench import EXPERTS, ON_GPU, SETTLING, SOURCES, say, write_models
from programs import EXPERTS_ON_HOST, Llama
from session import DEFAULT_BATCH, Session

# A cache is warmed up on this many tokens, and timed on the next as many.
TOKENS = 150
# A prompt is timed this often, unless that takes more than these seconds.
PROMPT, PROMPTS, PROMPT_SECONDS = DEFAULT_BATCH, 3, 1


@dataclass(frozen=True)
class Side:
    name: str
    source: str
    # Of the experts' bytes, in percent.
    share: int
    arguments: Sequence[str]
    sluice: Sequence[str] | None = None
    has_cache: bool = True


@dataclass(frozen=True)
class Sides:
    """The ways to put a share of one model's experts on the GPU."""

    expert_bytes: int
    layers: int

    @classmethod
    def of(cls, model: Path, layers: int) -> "Sides":
        tensors = gguf.GGUFReader(model).tensors
        return cls(sum(int(it.n_bytes) for it in tensors if "_exps" in it.name), layers)

    def mebibytes(self, share: int) -> int:
        return self.expert_bytes * share // 100 >> 20

    def own_cache(self, source: str, share: int) -> Side:
        arguments = [*EXPERTS_ON_HOST, "--moe-cache-mib", str(self.mebibytes(share))]
        return Side("llama.cpp's cache", source, share, arguments)

    def sluice(self, source: str, share: int, mode: str = "on") -> Side:
        flags = ["--budget", f"{self.mebibytes(share)}M", "--expert-cache", mode]
        name = "Sluice" if mode == "on" else "Sluice, auto"
        return Side(name, source, share, EXPERTS_ON_HOST, flags)

    def by_default(self, share: int) -> Side:
        """As `--fit` places a model: whole layers of experts on the GPU, the rest on the CPU."""
        on_host = "|".join(map(str, range(round(self.layers * share / 100), self.layers)))
        arguments = [*ON_GPU, "-ot", rf"blk\.({on_host})\..*_exps=CPU"]
        return Side("llama.cpp's default", "mapped", share, arguments, has_cache=False)


def groups(make: Sides, options: argparse.Namespace) -> list[list[Side]]:
    """The sides of a group are loaded together, and take turns. The first has the right logits."""
    found = [[Side("resident", "mapped", 100, ON_GPU)]]
    for share in options.shares:
        group = []
        if options.source != "mapped":
            group += [make.own_cache("pinned", share), make.sluice("pinned", share)]
        if options.source != "pinned":
            group += [make.sluice("mapped", share), make.by_default(share)]
            group += [make.sluice("mapped", share, "auto")] if options.auto else []
        found += [group] if options.together else [[side] for side in group]
    return found


@contextmanager
def started(llama: Llama, side: Side, model: Path, threads: int) -> Iterator[Session]:
    arguments = ["-m", str(model), *side.arguments, SOURCES[side.source], "-t", str(threads)]
    with tempfile.TemporaryDirectory() as folder:
        arguments += ["-fa", "on", "-c", "2048"]
        with Session(llama, arguments, side.sluice, {}, Path(folder, "side")) as session:
            yield session
            for line in session.finish().lines[-3:]:
                say(f"    {line}")


def warm_up(session: Session) -> None:
    """Loads the model, and waits while the process grows, as it does while a RAM cache fills."""
    session.ask("generate=1")
    before, status = 0, Path(f"/proc/{session.pid}/statm")
    while (pages := int(status.read_text().split()[1])) > before * 1.001:
        before = pages
        time.sleep(1)


def generate(session: Session, has_cache: bool) -> tuple[float, str]:
    """Tokens a second in a new context, and so with a new cache, and a digest of their logits."""
    session.ask(f"batch={PROMPT}")
    time.sleep(SETTLING)
    # With no cache to warm up, a tenth of the tokens is enough to reach a steady rate.
    counts = [TOKENS, TOKENS] if has_cache else [TOKENS // 10 + 1, TOKENS // 2]
    seconds = [float(session.ask(f"generate={count}")[-1].split()[-1]) for count in counts]
    return counts[-1] / seconds[-1], session.new_logits()


def read_prompts(session: Session) -> float:
    """Tokens a second, with the cache as generation has left it. The first compiles kernels."""
    time.sleep(SETTLING)
    session.time(f"prompt={PROMPT}", PROMPT)
    seconds: list[float] = []
    while len(seconds) < PROMPTS and sum(seconds) < PROMPT_SECONDS:
        seconds.append(session.time(f"prompt={PROMPT}", PROMPT))
    return PROMPT / statistics.median(seconds)


def measure(
    llama: Llama, group: list[Side], model: Path, options: argparse.Namespace
) -> list[dict[str, Any]]:
    with ExitStack() as stack:
        sessions = [stack.enter_context(started(llama, it, model, options.threads)) for it in group]
        with ThreadPoolExecutor() as threads:
            list(threads.map(warm_up, sessions))
        has_cache = [side.has_cache for side in group]
        rounds = [list(map(generate, sessions, has_cache)) for _ in range(options.rounds)]
        rows = []
        for side, session, turns in zip(group, sessions, zip(*rounds, strict=True), strict=True):
            samples, digests = zip(*turns, strict=True)
            row = {"side": side.name, "source": side.source, "share": side.share}
            row |= {"generation": statistics.median(samples), "samples": samples, "logits": digests}
            rows.append(row | {"prompt": read_prompts(session), "device": session.device()})
        return rows


def common_options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    for name in ("prefix", "sluice", "models"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--routing", type=Path, help="a .npy of experts by token, layer and choice")
    parser.add_argument(
        "--threads", type=int, default=max(1, len(os.sched_getaffinity(0)) * 3 // 4)
    )
    return parser


def parse_options() -> argparse.Namespace:
    parser = common_options(__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side takes")
    parser.add_argument("--auto", action="store_true", help="also `--expert-cache auto`, mapped")
    parser.add_argument(
        "--apart", dest="together", action="store_false", help="load one side at a time"
    )
    parser.add_argument("--source", choices=SOURCES, help="only this way of loading")
    parser.add_argument("shares", nargs="*", type=int, default=[10, 25, 50], help="in percent")
    options = parser.parse_args()
    if options.rounds < 1 or not all(0 < share < 100 for share in options.shares):
        parser.error("there must be a round, and each share must be from 1 to 99")
    return options


def main() -> None:
    options = parse_options()
    choices = routing.load(options.routing)[: 2 * TOKENS]
    model = write_models({EXPERTS}, options.models, choices)[EXPERTS]
    llama = Llama(options.prefix, options.sluice)
    rows: list[dict[str, Any]] = []
    say(f"{'Median tokens/s':34}{'generation':>11}{'prompt':>9}  logits")
    for group in groups(Sides.of(model, choices.shape[1]), options):
        for row in measure(llama, group, model, options):
            rows.append(row)
            row["same_logits"] = row["logits"] == rows[0]["logits"]
            figures = f"{row['generation']:11.1f}{row['prompt']:9.0f}"
            logits = "the resident model's" if row["same_logits"] else "others"
            say(f"{row['side']:21}{row['source']:7}{row['share']:4}% {figures}  {logits}")
    print(json.dumps({"generation": rows}, indent=1))
    sys.exit(not all(row["same_logits"] for row in rows if row["side"] == "Sluice"))


if __name__ == "__main__":
    main()
