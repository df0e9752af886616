"""Time llama.cpp with and without Sluice, and check that the logits are the same.

The table goes to stderr row by row, and the figures go to stdout as JSON.
"""

import argparse
import hashlib
import json
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import make_model
import numpy as np
import routing
from programs import ALL_LAYERS_ON_HOST, EXPERTS_ON_HOST, Llama
from session import Session

DENSE, EXPERTS = "llama-8b", "qwen3-30b-a3b"
SOURCES = {"mapped": "--mmap", "pinned": "--no-mmap"}
# ggml's threads spin for about this many seconds after their work, which would slow the other side.
SETTLING = 0.25


@dataclass(frozen=True)
class Test:
    name: str
    step: str
    tokens: int
    # How many times a side takes the step in each of its turns. With none, it is not timed.
    repeats: int = 0
    batch: int = 512


@dataclass(frozen=True)
class Case:
    model: str
    placement: list[str]
    tests: list[Test]
    sources: tuple[str, ...] = tuple(SOURCES)
    variables: dict[str, str] = field(default_factory=dict)


LOGITS = Test("logits", "logits", 600)
PROMPT = Test("pp512", "prompt", 512, 2)
SHORT = Test("pp32", "prompt", 32, 6)
LONG = Test("pp2048", "prompt", 2048, 1, batch=2048)
RESIDENT = [Test("pp512", "prompt", 512, 5), Test("pp32", "prompt", 32, 9)]
RESIDENT += [Test("tg32", "generate", 32, 6)]
TRANSFER_QUEUE = {"GGML_VK_ASYNC_USE_TRANSFER_QUEUE": "1"}
ON_GPU = ["-ngl", "99"]
CASES = {
    "dense": Case(
        DENSE, ALL_LAYERS_ON_HOST, [LOGITS, PROMPT, SHORT, Test("tg2", "generate", 2, 6), LONG]
    ),
    "experts": Case(
        EXPERTS, EXPERTS_ON_HOST, [LOGITS, PROMPT, SHORT, Test("tg8", "generate", 8, 4)]
    ),
    "resident": Case(DENSE, ON_GPU, RESIDENT, ("mapped",)),
    "resident-experts": Case(EXPERTS, ON_GPU, RESIDENT, ("mapped",)),
    "no-layers": Case(DENSE, ["-ngl", "0"], [Test("pp512", "prompt", 512, 1)]),
    "transfer-queue": Case(DENSE, ALL_LAYERS_ON_HOST, [LOGITS], variables=TRANSFER_QUEUE),
    "transfer-queue-experts": Case(EXPERTS, EXPERTS_ON_HOST, [LOGITS], variables=TRANSFER_QUEUE),
}


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def write_models(names: set[str], folder: Path, choices: routing.Routing) -> dict[str, Path]:
    """The expert model is named after its routing, so that another routing gives another file."""
    tag = hashlib.sha256(choices.astype(np.int32).tobytes() + b"%f" % routing.FORESEEN).hexdigest()[
        :8
    ]
    paths = {DENSE: folder / f"{DENSE}.gguf", EXPERTS: folder / f"{EXPERTS}-{tag}.gguf"}

    def write(name: str) -> None:
        if not paths[name].exists():
            say(f"writing {paths[name]}")
            shape = make_model.SHAPES[name]
            make_model.write(paths[name], shape, choices if shape.experts else None)

    with ThreadPoolExecutor() as threads:
        list(threads.map(write, names))
    # Writing them back to the disk would disturb the first figures.
    os.sync()
    return paths


def compare(test: Test, sides: list[Session], rounds: int) -> dict[str, Any]:
    """The sides take turns, since a shared machine drifts by a tenth within a minute."""
    step = f"{test.step}={test.tokens}"
    with ThreadPoolExecutor() as threads:
        # The first time loads the model and compiles kernels, which both sides can do at once.
        list(threads.map(lambda side: side.time(step, test.batch), sides))
    rates: list[list[float]] = [[] for _ in sides]
    for _ in range(rounds if test.repeats else 0):
        for side, samples in zip(sides, rates, strict=True):
            time.sleep(SETTLING)
            samples += [test.tokens / side.time(step, test.batch) for _ in range(test.repeats)]
    row: dict[str, Any] = {"test": test.name}
    row["same_logits"] = sides[0].new_logits() == sides[1].new_logits()
    if test.repeats:
        row["stock"], row["sluice"] = map(statistics.median, rates)
        row["stock_samples"], row["sluice_samples"] = rates
    return row


def show(row: dict[str, Any]) -> None:
    figures = ""
    if "stock" in row:
        figures = f"{row['stock']:9.1f}{row['sluice']:9.1f}{row['sluice'] / row['stock']:7.2f}x"
    logits = "same" if row["same_logits"] else "DIFFERENT"
    say(f"{row['case']:23}{row['source']:7}{row['test']:7}{figures:26}  {logits}")


def chosen_tests(name: str, options: argparse.Namespace) -> list[Test]:
    return [test for test in CASES[name].tests if not options.tests or test.name in options.tests]


def measure(
    llama: Llama, name: str, source: str, model: Path, options: argparse.Namespace
) -> list[dict[str, Any]]:
    """Each side loads the model once, for all of the case's tests."""
    case, rows = CASES[name], []
    arguments = ["-m", str(model), *case.placement, SOURCES[source], "-t", str(options.threads)]
    arguments += ["-fa", "on", "-c", "2048"]
    # With the cache, generation has the GPU's logits, not the CPU's. bench_generation.py times it.
    budget = ["--budget", options.budget, "--expert-cache", "off"]
    with (
        tempfile.TemporaryDirectory() as folder,
        Session(llama, arguments, None, case.variables, Path(folder, "stock")) as stock,
        Session(llama, arguments, budget, case.variables, Path(folder, "sluice")) as sluice,
    ):
        where = {"case": name, "model": case.model, "source": source, "device": stock.device()}
        for test in chosen_tests(name, options):
            rows.append(where | compare(test, [stock, sluice], options.rounds))
            show(rows[-1])
        with ThreadPoolExecutor() as threads:
            _, outcome = threads.map(Session.finish, (stock, sluice))
    for line in outcome.lines:
        say(f"    {line}")
    prompts = any(row["test"].startswith(("pp", "logits")) for row in rows)
    if prompts and case.placement != ON_GPU and not outcome.moved:
        raise RuntimeError("nothing went through Sluice")
    return rows


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("prefix", "sluice", "models"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--routing", type=Path, help="a .npy of experts by token, layer and choice")
    parser.add_argument("--budget", default="1G", help="for `sluice run`")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side takes")
    parser.add_argument(
        "--threads", type=int, default=max(1, len(os.sched_getaffinity(0)) * 3 // 4)
    )
    parser.add_argument("--source", choices=SOURCES, help="only this way of loading")
    tests = sorted({test.name for case in CASES.values() for test in case.tests})
    parser.add_argument("--test", dest="tests", action="append", choices=tests, help="only these")
    parser.add_argument("cases", nargs="*", default=[*CASES], help=f"some of: {', '.join(CASES)}")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)}")
    if options.rounds < 1:
        parser.error("there must be a round")
    return options


def main() -> None:
    options = parse_options()
    choices = routing.load(options.routing)
    models = write_models({CASES[name].model for name in options.cases}, options.models, choices)
    llama = Llama(options.prefix, options.sluice)
    rows, failed = [], False
    say(f"{'Median tokens/s':37}{'stock':>9}{'Sluice':>9}{'':10}logits")
    for name in options.cases:
        for source in CASES[name].sources:
            if options.source not in (None, source) or not chosen_tests(name, options):
                continue
            # The other cases are still worth their time, as when one model is too large for a GPU.
            try:
                rows += measure(llama, name, source, models[CASES[name].model], options)
            except RuntimeError as failure:
                say(f"{name} {source} failed: {failure}")
                failed = True
    print(json.dumps({"llama_bench": [row for row in rows if "stock" in row]}, indent=1))
    sys.exit(failed or not all(row["same_logits"] for row in rows))


if __name__ == "__main__":
    main()
