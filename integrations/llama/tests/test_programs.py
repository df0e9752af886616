"""llama.cpp's programs under `sluice run`."""

import json
import re
from dataclasses import replace
from shutil import copy

from programs import ALL_LAYERS_ON_HOST
from server import serve
from support import WRAPPING, complaints, layered, streamed

GREEDY = ["--temp", "0", "-n", "4", "-c", "512", "-fa", "off", "-ngl", "1", "-t", "1"]
PROMPT = (
    "The capital of Germany is Berlin. The capital of Italy is Rome. The capital of Spain is "
    "Madrid. The capital of Japan is Tokyo. The capital of Egypt is Cairo. The capital of France is"
)
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_a_real_model_gives_the_same_text(reference, real_model):
    path = real_model(SMOLLM, otherwise="llama-f16")
    arguments = ["-m", path, *GREEDY, "-no-cnv", "--no-display-prompt", "-p", PROMPT]
    outcome = reference.run("llama-completion", arguments, ["--budget", "16M"])
    assert outcome.stdout == reference.run("llama-completion", arguments).stdout
    assert outcome.stdout.startswith(" Paris.") or SMOLLM not in str(path)
    assert streamed(outcome) > path.stat().st_size / 2


def test_chat(reference, model):
    arguments = [*model("llama"), *GREEDY, "-st", "--chat-template", "chatml", "-p", "Hello " * 8]
    arguments += ["-l", "0-inf", "--grammar", 'root ::= "ok"']
    assert streamed(reference.run("llama-cli", arguments, [])) > 0


def test_each_of_a_benchmarks_contexts_streams(reference, model):
    arguments = [*model("llama"), *ALL_LAYERS_ON_HOST, "-p", "32,40", "-n", "0", "-mmp", "0,1"]
    outcome = reference.run("llama-bench", [*arguments, "-r", "1", "-dev", "Vulkan0"], [])
    assert [bool(re.match("Vulkan0: moved [1-9]", line)) for line in outcome.reports] == [True] * 4


def test_the_server_answers_and_ends_on_a_signal(reference, model):
    body = {"prompt": "x" * 40, "n_predict": 2, "grammar": 'root ::= "ok"', "cache_prompt": False}
    answers, outcome = serve(reference, [*model("llama"), *GREEDY], [], [body, body])
    assert [answer["content"] for answer in answers] == ["ok", "ok"]
    assert streamed(outcome) > 0


def test_a_callback_on_each_node_sees_the_same_values(reference, model):
    arguments = [*model("llama"), *ALL_LAYERS_ON_HOST, "-fa", "off", "-p", "x" * 28]

    def sums(outcome):
        return re.findall(r"sum = (\S+)", outcome.stdout + outcome.stderr)

    outcome = reference.run("llama-eval-callback", arguments, [], layered("starve=compute"))
    assert sums(outcome) == sums(reference.run("llama-eval-callback", arguments)) != []
    assert outcome.moved > 0


def test_an_install_works_from_anywhere(same_logits, llama, tmp_path):
    prefix = tmp_path / "an install"
    for folder, name in (("bin", "sluice"), ("lib/sluice", "libsluice_llama.so")):
        (prefix / folder).mkdir(parents=True)
        copy(llama.sluice.with_name(name), prefix / folder)
    installed = replace(llama, sluice=prefix / "bin/sluice")
    outcome = same_logits("llama", ALL_LAYERS_ON_HOST, "4M", {"VK_LAYER_PATH": ""}, installed)
    assert streamed(outcome) > 0


def test_the_users_own_plug_in_is_loaded_too(same_logits):
    outcome = same_logits("llama", ALL_LAYERS_ON_HOST, "4M", {"GGML_BACKEND_PATH": "/no/such.so"})
    assert "failed to load /no/such.so" in outcome.stderr
    assert streamed(outcome) > 0


def test_a_trace_shows_each_split_after_its_upload(each_build, model, tmp_path):
    path = tmp_path / "trace.json"
    arguments = [*model("llama"), *ALL_LAYERS_ON_HOST, "-ub", "32", "-fa", "off", "logits=64"]
    options = ["--budget", WRAPPING, "--trace", path]
    digest, outcome = each_build.logits(arguments, options, layered("starve=transfer"))
    assert digest == each_build.logits(arguments)[0]
    assert complaints(outcome) == []
    spans = [event for event in json.loads(path.read_text()) if event.get("cat") == "gpu"]
    uploads, splits = ([s for s in spans if s["name"] == name] for name in ("upload", "split"))
    # The proof's uploads come first, and the report does not count them.
    uploads.sort(key=lambda upload: upload["ts"])
    sizes = [upload["args"]["bytes"] for upload in uploads]
    first = [sum(sizes[start:]) for start in range(len(sizes))].index(outcome.moved)
    assert sum(sizes[:first]) < outcome.moved / 10
    uploads = uploads[first:]
    assert uploads[0]["tid"] != splits[0]["tid"]
    # The first split is a norm that reads no weight.
    assert uploads[0]["ts"] + uploads[0]["dur"] <= splits[1]["ts"]
    assert uploads[-1]["ts"] < splits[-1]["ts"]
