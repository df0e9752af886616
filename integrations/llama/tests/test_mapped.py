"""Mapped weights go through a RAM cache, with no flag."""

import os
import shutil
import time

import gguf
import pytest
from programs import ALL_LAYERS_ON_HOST, EXPERTS_ON_HOST
from session import Session
from support import EXPERT, ON_HOST, slots

STEPS = ["generate=3", "logits=12", "generate=2"]


@pytest.mark.parametrize("experts", [0, 40])
def test_ram_limits_the_cache_and_the_page_cache_serves_the_rest(as_resident, experts):
    variables = {"SLUICE_RAM": str(experts * EXPERT)}
    outcome = as_resident("many-experts", STEPS, slots(24), also=ON_HOST, variables=variables)
    in_ram, in_pages = outcome.found_in("RAM cache"), outcome.found_in("page cache")
    assert in_ram + in_pages == outcome.moved
    assert (in_ram > 0) == (experts > 0)
    assert in_pages > in_ram


def test_a_dense_models_later_passes_are_from_pinned_memory(llama, model, tmp_path):
    arguments = [*model("llama"), *ALL_LAYERS_ON_HOST, "-fa", "off"]
    with Session(llama, arguments, ["--budget", "4M"], {}, tmp_path / "run") as session:
        session.ask("logits=32")
        time.sleep(0.5)
        session.ask("logits=32")
        outcome = session.finish()
    assert outcome.pinned == outcome.found_in("RAM cache") >= outcome.moved / 2


def test_a_file_that_is_cut_short_fails_the_batch_by_name(llama, model, tmp_path):
    path = shutil.copy(model("many-experts")[1], tmp_path / "model.gguf")
    tensors = gguf.GGUFReader(path).tensors
    end = min(tensor.data_offset for tensor in tensors if "_exps" in tensor.name)
    del tensors
    # The second try must fail in the same way, and not by a signal.
    arguments = ["-m", str(path), *EXPERTS_ON_HOST, "-fa", "off", "--retry"]
    sluice = ["--budget", slots(2), "--expert-cache", "on", "--ram", "0"]
    with Session(llama, arguments, sluice, {}, tmp_path / "run") as session:
        session.ask("generate=2")
        os.truncate(path, end)
        with pytest.raises(RuntimeError, match=r"(?s)ended with 1:.*model.gguf has been cut short"):
            session.ask("generate=2")


@pytest.mark.parametrize(
    ("name", "on_host", "loses_one_byte"),
    [
        ("llama", ALL_LAYERS_ON_HOST, False),
        # The page with the cut stays in the page cache, and the mapping gives a zero there.
        ("llama", ALL_LAYERS_ON_HOST, True),
        ("many-experts", EXPERTS_ON_HOST, False),
    ],
    ids=["dense", "last-page", "experts"],
)
def test_a_cut_fails_the_batch_without_the_expert_cache_too(
    llama, model, tmp_path, name, on_host, loses_one_byte
):
    path = shutil.copy(model(name)[1], tmp_path / "model.gguf")
    tensors = gguf.GGUFReader(path).tensors
    start, size = max((it.data_offset, it.n_bytes) for it in tensors if "ffn_down" in it.name)
    del tensors
    arguments = ["-m", str(path), *on_host, "-fa", "off"]
    sluice = ["--budget", "4M", "--expert-cache", "off", "--ram", "0"]
    with Session(llama, arguments, sluice, {}, tmp_path / "run") as session:
        session.ask("logits=32")
        os.truncate(path, start + size - 1 if loses_one_byte else start)
        with pytest.raises(RuntimeError, match=r"(?s)ended with 1:.*model.gguf has been cut short"):
            session.ask("logits=32")
    assert "goes on without Sluice" not in session.log.read_text()


@pytest.mark.parametrize("is_deleted_first", [False, True])
def test_a_deleted_file_still_runs(llama, model, tmp_path, is_deleted_first):
    path = shutil.copy(model("many-experts")[1], tmp_path / "model.gguf")
    sluice = ["--budget", slots(24), "--expert-cache", "on"]
    with open(path, "rb") as file:
        if is_deleted_first:
            os.remove(path)
        arguments = [
            "-m",
            f"/proc/{os.getpid()}/fd/{file.fileno()}",
            *EXPERTS_ON_HOST,
            "-fa",
            "off",
        ]
        with Session(llama, arguments, sluice, {}, tmp_path / "run") as session:
            session.ask("batch=32")
            path.unlink(missing_ok=True)
            session.ask("generate=2")
            outcome = session.finish()
    is_named = any("model.gguf (deleted) cannot be opened" in line for line in outcome.lines)
    assert outcome.moved > 0
    assert (is_named, not outcome.tiers) == (is_deleted_first, is_deleted_first)
