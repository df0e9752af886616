"""Time llama-bench with and without Sluice, and check that the logits are the same.

The table goes to stderr, and the figures go to stdout as JSON.
"""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import make_model
from programs import ALL_LAYERS_ON_HOST, Llama

BUDGET = ["--budget", "1G"]
DENSE, EXPERTS = "llama-8b", "qwen3-30b-a3b"
MODELS = {
    DENSE: make_model.SHAPES[DENSE],
    EXPERTS: replace(make_model.SHAPES[EXPERTS], layers=16),
}
OFFLOADED = {DENSE: ALL_LAYERS_ON_HOST, EXPERTS: ["-ngl", "99", "-ncmoe", "16"]}


@dataclass(frozen=True)
class Case:
    model: str
    placement: list[str]
    tests: str
    # A shared machine drifts by a tenth between two runs, which would hide a ratio near 1.
    rounds: int = 1


CASES = {
    "dense": Case(DENSE, OFFLOADED[DENSE], "-p 512 -n 0 -mmp 1,0 -r 7"),
    "experts": Case(EXPERTS, OFFLOADED[EXPERTS], "-p 512 -n 0 -mmp 1,0 -r 7"),
    "short": Case(DENSE, OFFLOADED[DENSE], "-p 32 -n 0 -mmp 1,0 -r 3"),
    "short-experts": Case(EXPERTS, OFFLOADED[EXPERTS], "-p 32 -n 0 -mmp 1,0 -r 9", rounds=3),
    "generation": Case(DENSE, OFFLOADED[DENSE], "-p 0 -n 1 -r 5", rounds=4),
    "generation-experts": Case(EXPERTS, OFFLOADED[EXPERTS], "-p 0 -n 8 -r 7"),
    "resident": Case(DENSE, ["-ngl", "99"], "-p 512 -n 32 -r 7"),
    "no-layers": Case(DENSE, ["-ngl", "0"], "-p 512 -n 0 -mmp 1,0 -r 3"),
    "large-batch": Case(DENSE, OFFLOADED[DENSE], "-p 2048 -ub 2048 -n 0 -mmp 1,0 -r 3"),
}


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def model_in(folder: Path, name: str) -> Path:
    path = folder / f"{name}.gguf"
    if not path.exists():
        say(f"writing {path}")
        folder.mkdir(parents=True, exist_ok=True)
        make_model.write(path.with_suffix(".partial"), MODELS[name])
        path.with_suffix(".partial").rename(path)
    return path


def check_logits(llama: Llama, folder: Path) -> None:
    for name, placement in OFFLOADED.items():
        arguments = ["-m", str(model_in(folder, name)), *placement, "-fa", "on", "-c", "1024"]
        expected, _ = llama.logits(arguments, 600)
        for source in ("--mmap", "--no-mmap"):
            digest, outcome = llama.logits([*arguments, source], 600, BUDGET)
            if digest != expected or outcome.moved == 0:
                sys.exit(f"{name} {source}: the logits differ, or nothing moved: {outcome.lines}")
            say(f"{name} {source}: the logits are stock llama.cpp's, bit for bit")


def measure(llama: Llama, folder: Path, name: str, rounds: int | None) -> list[dict[str, Any]]:
    case = CASES[name]
    arguments = ["-m", str(model_in(folder, case.model)), *case.placement, *case.tests.split()]
    samples: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    device = ""
    for _ in range(rounds or case.rounds):
        for side, options in (("stock", None), ("sluice", BUDGET)):
            outcome = llama.run("llama-bench", [*arguments, "-fa", "1", "-o", "json"], options)
            for test in json.loads(outcome.stdout):
                kind = f"pp{test['n_prompt']}" if test["n_prompt"] else f"tg{test['n_gen']}"
                source = "mapped" if test["use_mmap"] else "pinned"
                samples[kind, source][side] += test["samples_ts"]
                device = test["gpu_info"]
            for line in outcome.lines:
                say(f"    {line}")
    rows = []
    for (kind, source), sides in samples.items():
        stock, sluice = (statistics.median(sides[side]) for side in ("stock", "sluice"))
        say(f"{name:19}{kind:7}{source:7}{stock:9.1f}{sluice:9.1f}{sluice / stock:7.2f}x")
        where = {"case": name, "model": case.model, "device": device}
        rows.append({**where, "test": kind, "source": source, "stock": stock, "sluice": sluice})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("prefix", "sluice", "no-blas", "models"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--rounds", type=int, help="times that each side runs, in turn")
    names = ["logits", *CASES]
    parser.add_argument("cases", nargs="*", default=names, help=f"some of: {', '.join(names)}")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(names):
        parser.error(f"there is no case {min(unknown)}")
    llama = Llama(options.prefix, options.sluice, options.no_blas)
    rows = []
    say(f"{'Median tokens/s':33}{'stock':>9}{'Sluice':>9}")
    for name in options.cases:
        if name == "logits":
            check_logits(llama, options.models)
        else:
            rows += measure(llama, options.models, name, options.rounds)
    print(json.dumps({"llama_bench": rows}, indent=1))


if __name__ == "__main__":
    main()
