"""Time a model that is larger than RAM, with Sluice and with each of llama.cpp's own ways.

This process takes all of the machine's memory but `--ram-left`, so run it on an idle machine with
no swap. The sides run one after another, each from a cold page cache. The table goes to stderr,
and the figures go to stdout as JSON.
"""

import argparse
import json
import mmap
import os
import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import routing
from bench import EXPERTS, say, write_models
from bench_generation import PROMPT, TOKENS, Side, Sides, common_options, started
from programs import Llama
from session import Session

STEP = 10
BLOCK = 256 << 20


def kibibytes(field: str) -> int:
    return int(re.findall(rf"{field}: *(\d+)", Path("/proc/meminfo").read_text())[0])


def take_memory(to_leave: int) -> list[mmap.mmap]:
    def touched(_: int) -> mmap.mmap:
        block = mmap.mmap(-1, BLOCK, mmap.MAP_PRIVATE)
        block.madvise(mmap.MADV_HUGEPAGE)
        np.frombuffer(block, np.uint8)[:: mmap.PAGESIZE] = 1
        return block

    blocks: list[mmap.mmap] = []
    with ThreadPoolExecutor() as threads:
        # Page tables take memory too, so the target is approached in steps.
        while (count := ((kibibytes("MemAvailable") << 10) - to_leave) // BLOCK) > 0:
            blocks += threads.map(touched, range((count * 7 + 7) // 8))
    return blocks


def drop_from_page_cache(model: Path) -> None:
    with model.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def bytes_from_disk(session: Session) -> int:
    return int(re.findall(r"read_bytes: (\d+)", Path(f"/proc/{session.pid}/io").read_text())[0])


def measure(llama: Llama, side: Side, model: Path, options: argparse.Namespace) -> dict[str, Any]:
    """Generation is timed on the later half of the tokens that the side reaches in its time."""
    drop_from_page_cache(model)
    begin = time.monotonic()
    with started(llama, side, model, options.threads) as session:
        session.ask("generate=1")
        row = {"side": side.name, "first_token": time.monotonic() - begin}
        time.sleep(options.pause)
        steps: list[tuple[float, int]] = []
        while len(steps) * STEP < 2 * TOKENS and sum(it for it, _ in steps) < options.seconds:
            before = bytes_from_disk(session)
            seconds = float(session.ask(f"generate={STEP}")[-1].split()[-1])
            steps.append((seconds, bytes_from_disk(session) - before))
        times, reads = zip(*steps[len(steps) // 2 :], strict=True)
        row |= {"tokens": len(steps) * STEP, "generation": STEP / statistics.mean(times)}
        row["bytes_per_token"] = statistics.mean(reads) / STEP
        # The first prompt compiles kernels.
        fastest = min(session.time(f"prompt={PROMPT}", PROMPT) for _ in range(2))
        return row | {"prompt": PROMPT / fastest}


def main() -> None:
    parser = common_options(__doc__)
    parser.add_argument("--ram-left", type=float, default=10, help="in GiB")
    parser.add_argument("--share", type=int, default=25, help="of the experts on the GPU, in %%")
    parser.add_argument("--seconds", type=float, default=60, help="for each side's generation")
    parser.add_argument("--pause", type=float, default=5, help="seconds after the first token")
    parser.add_argument("sides", nargs="*", default=["sluice", "default", "cache"])
    options = parser.parse_args()
    choices = routing.load(options.routing)[: 2 * TOKENS]
    model = write_models({EXPERTS}, options.models, choices)[EXPERTS]
    make, llama = Sides.of(model, choices.shape[1]), Llama(options.prefix, options.sluice)
    sides = {
        "sluice": make.sluice("mapped", options.share, "auto"),
        "default": make.by_default(options.share),
        "cache": make.own_cache("mapped", options.share),
    }
    if unknown := set(options.sides) - set(sides):
        parser.error(f"there is no side {min(unknown)}, only {', '.join(sides)}")
    if kibibytes("SwapTotal"):
        parser.error("the memory that this takes would be swapped out; turn swap off")
    drop_from_page_cache(model)
    taken, rows = take_memory(int(options.ram_left * 2**30)), []
    say(f"took {len(taken) * BLOCK >> 20} MiB, and left {kibibytes('MemAvailable') >> 10}")
    say(f"{'':21}first token  tokens  tokens/s  MB/token  prompt tokens/s")
    for name in options.sides:
        rows.append(measure(llama, sides[name], model, options))
        figures = "{side:21}{first_token:9.1f} s{tokens:8}{generation:10.1f}".format(**rows[-1])
        say(f"{figures}{rows[-1]['bytes_per_token'] / 1e6:10.1f}{rows[-1]['prompt']:17.1f}")
    print(json.dumps({"paging": rows}, indent=1))


if __name__ == "__main__":
    main()
