"""The expert cache in llama-server.

The `llama_hosts` stage builds the newest server, and runs the tests with that in their names.
"""

import time

import gguf
import numpy as np
import pytest
from programs import EXPERTS_ON_HOST
from server import serve
from support import MAIN_BUILDS, slots, streamed, tokens_served

pytestmark = pytest.mark.slow
COMMON = ["-c", "1024", "-ub", "32", "-fa", "off", "-t", "1", "--no-warmup", "--fit", "off"]
CACHE = ["--expert-cache", "on", "--budget", slots(80)]
REQUEST = {"n_predict": 4, "temperature": 0, "n_probs": 8, "grammar": 'root ::= "okay"'}


@pytest.fixture(params=MAIN_BUILDS, ids=lambda name: f"{name}_server")
def served(request, build, model):
    """Checks the chances of each token against the resident model's, and gives the outcome."""
    llama = build(request.param)

    def chances(answer):
        each = answer if isinstance(answer, list) else [answer]
        return [one["completion_probabilities"] for one in sorted(each, key=lambda it: it["index"])]

    def run(options, requests, sluice=()):
        arguments = [*model("many-experts"), *COMMON, *options]
        expected, _ = serve(llama, [*arguments, "-ngl", "99"], None, requests())
        answers, outcome = serve(
            llama, [*arguments, *EXPERTS_ON_HOST], [*CACHE, *sluice], requests()
        )
        assert list(map(chances, answers)) == list(map(chances, expected))
        assert streamed(outcome) > 0
        return outcome

    return run


def test_several_slots_and_a_report_while_it_runs(served):
    def requests():
        # The prompts of one request start together, so the batches are the same in each run.
        yield REQUEST | {"prompt": [list(range(first, first + 12)) for first in (3, 50, 90)]}
        time.sleep(1)
        yield REQUEST | {"prompt": [7, 8]}
        yield REQUEST | {"prompt": [9]}

    outcome = served(["-np", "3", "-kvu"], requests, ["--report-every", "1"])
    prompts, generation = tokens_served(outcome)
    assert prompts == 32
    # Each answer's last token is not read.
    assert generation >= (4 + 2 + 1) + 5 * 3
    assert len(outcome.served("generation")) > 1


def write_adapter(path):
    """A LoRA adapter for one of a tiny model's tensors of experts."""
    out, random = gguf.GGUFWriter(path, "qwen3moe"), np.random.default_rng(0)
    out.add_type(gguf.GGUFType.ADAPTER)
    out.add_string(gguf.Keys.Adapter.TYPE, "lora")
    out.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 32)
    for part, size in {"a": (64, 32, 128), "b": (64, 64, 32)}.items():
        values = random.normal(0, 0.05, size).astype(np.float32)
        out.add_tensor(f"blk.1.ffn_up_exps.weight.lora_{part}", values)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def test_an_adapter_on_cached_experts(served, tmp_path):
    write_adapter(tmp_path / "adapter.gguf")
    # The adapter is in host memory too, so only a prompt's batch applies it on the GPU.
    request = REQUEST | {"prompt": list(range(3, 35)), "n_predict": 1}
    outcome = served(["-np", "1", "--lora", tmp_path / "adapter.gguf"], lambda: [request])
    assert tokens_served(outcome)[0] == 32
