"""Generate in llama-server under installs of Sluice, and compare with llama-server alone.

Usage: llama_server.py LLAMA_PREFIX OLD_LOADER SLUICE_PREFIX...

The last install runs once more, with the server and the plug-in started through OLD_LOADER.
"""

import os
import sys
from pathlib import Path

import make_model
from programs import EXPERTS_ON_HOST, Llama
from server import serve

LLAMA, OLD_LOADER, *INSTALLS = map(Path, sys.argv[1:])
MODEL = Path("experts.gguf").absolute()
OPTIONS = ["-m", MODEL, "-c", "256", "-fa", "off", "-t", "1", "--no-warmup", "--fit", "off"]
# With a prompt of one token, lavapipe need not compile the kernels for batches, which are slow.
REQUEST = {"prompt": [7], "temperature": 0, "n_probs": 8, "grammar": 'root ::= "okay"'}
CACHE = ["--expert-cache", "on", "--budget", "2M"]


class OnOldGlibc(Llama):
    def command(self, program, sluice):
        *launcher, path = super().command(program, sluice)
        return [*launcher, OLD_LOADER, path]


def generate(llama, placement, sluice):
    """Gives the likeliest tokens at each step, with their probabilities, and what was said."""
    (answer,), outcome = serve(llama, [*OPTIONS, *placement], sluice, [REQUEST | {"n_predict": 4}])
    return answer["completion_probabilities"], outcome


os.environ["GGML_VK_VISIBLE_DEVICES"] = "0"
for feature in ("COOPMAT", "COOPMAT2", "F16", "INTEGER_DOT_PRODUCT"):
    os.environ[f"GGML_VK_DISABLE_{feature}"] = "1"
make_model.write(MODEL, make_model.SHAPES["many-experts-tiny"])

hosts = [Llama(LLAMA, prefix / "bin/sluice") for prefix in INSTALLS]
expected, _ = generate(hosts[0], ["-ngl", "99"], None)
assert len(expected) == 4, expected
for host in [*hosts, OnOldGlibc(LLAMA, hosts[-1].sluice)]:
    chances, outcome = generate(host, EXPERTS_ON_HOST, CACHE)
    assert chances == expected, outcome.stderr[-4000:]
    served = outcome.served("generation")
    assert sum(line.tokens for line in served) >= 4, outcome.lines
    assert sum(line.moved for line in served) > 0, outcome.lines
    print(*host.command("llama-server", CACHE), "gave llama.cpp's own probabilities")
