"""The programs and bindings that people run today work under `sluice run`, with no change."""

import json
import os
from pathlib import Path
from shutil import copy, which

import pytest
from server import serve
from support import streamed

SCRIPTS = Path(__file__).with_name("hosts")
pytestmark = pytest.mark.parametrize("name", ["llama", "many-experts"])


def same_numbers(llama, program, arguments, variables=None):
    """Runs a script that prints a list, and gives the bytes that Sluice has moved."""
    expected = llama.run(program, arguments, None, variables).stdout
    assert len({str(item) for item in json.loads(expected)}) > 1
    outcome = llama.run(program, arguments, [], variables)
    assert outcome.stdout == expected
    return streamed(outcome)


def test_the_newest_server(llama, model, name):
    arguments = [*model(name), "-ngl", "1", "-c", "256", "-fa", "off", "-t", "1"]
    request = {"prompt": list(range(3, 43)), "n_predict": 2, "temperature": 0, "n_probs": 8}
    requests = [request | {"grammar": 'root ::= "ok"', "cache_prompt": False}] * 2

    def chances(answers):
        return [answer["completion_probabilities"] for answer in answers]

    answers, outcome = serve(llama, arguments, [], requests)
    assert chances(answers) == chances(serve(llama, arguments, None, requests)[0])
    assert [answer["content"] for answer in answers] == ["ok", "ok"]
    assert streamed(outcome) > 0


def test_node(llama, model, name, tmp_path):
    # Node looks for packages beside the script.
    (tmp_path / "node_modules").symlink_to(Path(os.environ["NODE_BINDING"], "node_modules"))
    script = copy(SCRIPTS / "prompt.mjs", tmp_path)
    assert same_numbers(llama, which("node"), [script, model(name)[1]]) > 0


def test_python(llama, model, name):
    folder = Path(os.environ["PYTHON_BINDING"])
    arguments = [SCRIPTS / "prompt.py", model(name)[1]]
    variables = {"LLAMA_CPP_LIB_PATH": str(folder / "build/bin")}
    assert same_numbers(llama, folder / "venv/bin/python", arguments, variables) > 0
