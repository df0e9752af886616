"""llama.cpp's programs under `sluice run`."""

import json
import os
import re
import signal
import socket
import subprocess
import time
import urllib.request
from dataclasses import replace
from pathlib import Path
from shutil import copy

import convert_smollm
import pytest
from programs import ALL_LAYERS_ON_HOST, Outcome
from support import layered

# With no `-ot`, llama.cpp does not load plug-ins by itself.
GREEDY = ["--temp", "0", "-n", "8", "-c", "256", "-fa", "off", "-ngl", "1"]
PROMPT = (
    "The capital of Germany is Berlin. The capital of Italy is Rome. The capital of Spain is "
    "Madrid. The capital of Japan is Tokyo. The capital of Egypt is Cairo. The capital of France is"
)


@pytest.fixture(scope="module")
def smollm(tmp_path_factory):
    path = tmp_path_factory.mktemp("smollm") / "model.gguf"
    convert_smollm.convert(Path(os.environ["SMOLLM"]), path)
    return ["-m", str(path)]


def test_a_real_model_gives_the_same_text(llama, smollm):
    arguments = [*smollm, *GREEDY, "-no-cnv", "--no-display-prompt", "-p", PROMPT]
    outcome = llama.run("llama-completion", arguments, ["--budget", "16M"])
    assert outcome.stdout.startswith(" Paris.")
    assert outcome.stdout == llama.run("llama-completion", arguments).stdout
    assert outcome.moved > 200e6


def test_chat(llama, model):
    arguments = [*model("llama"), *GREEDY, "-st", "--chat-template", "chatml", "-p", "Hello " * 8]
    assert (
        llama.run("llama-cli", [*arguments, "-l", "0-inf", "--grammar", 'root ::= "ok"'], []).moved
        > 0
    )


def test_each_of_a_benchmarks_contexts_streams(llama, model):
    arguments = [*model("llama"), *ALL_LAYERS_ON_HOST, "-p", "32,40", "-n", "2", "-mmp", "0,1"]
    outcome = llama.run("llama-bench", [*arguments, "-r", "1", "-dev", "Sluice0"], [])
    assert [bool(re.match(r"Sluice0: moved [1-9]", line)) for line in outcome.lines] == [True] * 4


def test_the_server_answers_and_ends_on_a_signal(llama, model, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*llama.command("llama-server", []), *model("llama"), *GREEDY, "--port", str(port)]
    body = {"prompt": "x" * 40, "n_predict": 2, "grammar": 'root ::= "ok"', "cache_prompt": False}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with (tmp_path / "log").open("w") as log, subprocess.Popen(command, stderr=log) as server:
        try:
            answers = []
            while len(answers) < 2 and server.poll() is None:
                try:
                    url = f"http://127.0.0.1:{port}/completion"
                    answers.append(json.load(opener.open(url, json.dumps(body).encode(), 600)))
                except OSError as failure:
                    if getattr(failure, "code", 503) != 503:
                        raise
                    time.sleep(0.2)
        finally:
            server.send_signal(signal.SIGTERM)
        assert server.wait(60) == 0
    assert [answer["content"] for answer in answers] == ["ok", "ok"]
    assert Outcome("", (tmp_path / "log").read_text(errors="replace")).moved > 0


def test_a_callback_on_each_node_sees_the_same_values(llama, model):
    arguments = [*model("llama"), *ALL_LAYERS_ON_HOST, "-fa", "off", "-p", "x" * 28]

    def sums(outcome):
        return re.findall(r"sum = (\S+)", outcome.stdout + outcome.stderr)

    outcome = llama.run("llama-eval-callback", arguments, [], layered("starve=compute"))
    assert sums(outcome) == sums(llama.run("llama-eval-callback", arguments)) != []
    assert outcome.moved > 0


def test_the_ring_is_kept_from_the_free_memory(llama):
    def free(options):
        listing = llama.run("llama-bench", ["--list-devices"], options, layered("")).stdout
        [(name, size)] = re.findall(r"(\w+0): .*, (\d+) MiB free", listing)
        return name, int(size)

    stock = free(None)[1]
    assert free([]) == ("Sluice0", stock - 512)
    assert free(["--budget", "1g"]) == ("Sluice0", stock - 1024)


def test_an_install_works_from_anywhere(llama, tmp_path):
    prefix = tmp_path / "an install"
    for folder, name in (("bin", "sluice"), ("lib/sluice", "libsluice_llama.so")):
        (prefix / folder).mkdir(parents=True)
        copy(llama.sluice.with_name(name), prefix / folder)
    installed = replace(llama, sluice=prefix / "bin/sluice")
    outcome = installed.run("llama-bench", ["--list-devices"], [], {"VK_LAYER_PATH": ""})
    assert "Sluice0:" in outcome.stdout


def test_the_users_own_plug_in_is_loaded_too(llama):
    outcome = llama.run("llama-bench", ["--list-devices"], [], {"GGML_BACKEND_PATH": "/no/such.so"})
    assert "failed to load /no/such.so" in outcome.stderr
    assert "Sluice0:" in outcome.stdout


def test_a_trace_shows_each_split_after_its_upload(llama, model, tmp_path):
    path = tmp_path / "trace.json"
    arguments = [*model("llama"), *ALL_LAYERS_ON_HOST, "-ub", "32", "-fa", "off"]
    variables = layered("starve=transfer")
    digest, outcome = llama.logits(arguments, 64, ["--budget", "640K", "--trace", path], variables)
    assert digest == llama.logits(arguments, 64)[0]
    assert "Validation Error" not in outcome.stdout + outcome.stderr
    spans = [event for event in json.loads(path.read_text()) if event.get("cat") == "gpu"]
    uploads, splits = ([s for s in spans if s["name"] == name] for name in ("upload", "split"))
    assert sum(upload["args"]["bytes"] for upload in uploads) == outcome.moved
    assert uploads[0]["tid"] != splits[0]["tid"]
    assert uploads[0]["ts"] < splits[0]["ts"]
    assert uploads[-1]["ts"] < splits[-1]["ts"]
