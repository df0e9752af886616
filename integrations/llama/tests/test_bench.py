"""The benchmark on tiny models, and the routing that its expert model rests on."""

import json
from collections import OrderedDict
from dataclasses import replace

import bench
import bench_generation
import bench_paging
import make_model
import numpy as np
import pytest
import routing


@pytest.mark.parametrize(("share", "recorded"), [(0.1, 0.52), (0.25, 0.73), (0.5, 0.9)])
def test_generated_routing_hits_a_cache_as_a_real_models_does(share, recorded):
    choices = routing.generate()
    slots, cache, hits = share * choices.shape[1] * (choices.max() + 1), OrderedDict(), []
    for (_, layer, _), expert in np.ndenumerate(choices):
        hits.append(cache.pop((layer, expert), False))
        cache[layer, expert] = True
        if len(cache) > slots:
            cache.popitem(last=False)
    assert np.mean(hits[len(hits) // 2 :]) == pytest.approx(recorded, abs=0.03)


def test_routers_replay_the_routing():
    choices = routing.generate(layers=3)
    routers, embeddings = routing.replay(choices, 240, 256)
    scores = np.einsum("lew,tw->tle", routers, embeddings.astype(np.float32))
    assert (np.sort(np.argsort(scores)[..., -8:]) == np.sort(choices)).all()


def test_blurred_norms_foretell_as_much_as_a_real_models_and_route_alike():
    choices = routing.generate(layers=3)
    routers, embeddings = routing.replay(choices, 240, 256)
    inputs = (
        embeddings.astype(np.float32)
        * routing.blurring_norms(choices, routers, embeddings)[:, None]
    )

    def recall(layer, input_layer):
        best = np.argsort(inputs[input_layer] @ routers[layer].T)[:, -8:]
        return (best[:, :, None] == choices[:, layer, None, :]).any(axis=2).mean()

    assert [recall(layer, layer) for layer in range(3)] == [1] * 3
    assert [recall(1, 0), recall(2, 1)] == pytest.approx([routing.FORESEEN] * 2, abs=0.01)


@pytest.fixture
def tiny_generation(llama, tmp_path, monkeypatch):
    """The options for a benchmark of generation, on a tiny model."""
    monkeypatch.setitem(make_model.SHAPES, bench.EXPERTS, make_model.SHAPES["many-experts-tiny"])
    for name, value in {"TOKENS": 4, "PROMPT": 32, "PROMPTS": 1, "SETTLING": 0}.items():
        monkeypatch.setattr(bench_generation, name, value)
    np.save(tmp_path / "routing.npy", routing.generate(8, layers=3, experts=64, used=2))
    options = [f"--prefix={llama.prefix}", f"--sluice={llama.sluice}", f"--models={tmp_path}"]
    return [*options, f"--routing={tmp_path}/routing.npy", "--threads=1"]


@pytest.mark.slow
def test_the_paging_benchmark_runs_each_side(tiny_generation, monkeypatch, capsys):
    for name, value in {"TOKENS": 4, "PROMPT": 32, "STEP": 2}.items():
        monkeypatch.setattr(bench_paging, name, value)
    monkeypatch.setattr(bench_paging, "kibibytes", lambda _: 0)
    monkeypatch.setattr("sys.argv", ["bench_paging", *tiny_generation, "--share=50", "--pause=0"])
    bench_paging.main()
    rows = json.loads(capsys.readouterr().out)["paging"]
    assert [row["tokens"] for row in rows] == [8] * 3
    assert all(row["generation"] > 0 < row["prompt"] for row in rows)


@pytest.mark.slow
def test_the_generation_benchmark_compares_all_sides(tiny_generation, monkeypatch, capsys):
    options = [*tiny_generation, "--rounds=1", "50"]
    monkeypatch.setattr("sys.argv", ["bench_generation", *options])
    with pytest.raises(SystemExit) as ended:
        bench_generation.main()
    assert not ended.value.code
    rows = json.loads(capsys.readouterr().out)["generation"]
    cached = [(row["source"], row["same_logits"]) for row in rows if row["side"] == "Sluice"]
    assert cached == [("pinned", True), ("mapped", True)]
    assert all(row["generation"] > 0 < row["prompt"] for row in rows)


def test_the_benchmark_compares_both_sides(llama, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(make_model.SHAPES, bench.DENSE, make_model.SHAPES["llama-tiny"])
    tests = [bench.Test("short", "logits", 32, repeats=2)]
    monkeypatch.setitem(bench.CASES, "dense", replace(bench.CASES["dense"], tests=tests))
    paths = [f"--prefix={llama.prefix}", f"--sluice={llama.sluice}", f"--models={tmp_path}"]
    monkeypatch.setattr("sys.argv", ["bench", *paths, "--rounds=1", "--source=pinned", "dense"])
    with pytest.raises(SystemExit) as ended:
        bench.main()
    assert not ended.value.code
    [row] = json.loads(capsys.readouterr().out)["llama_bench"]
    assert (row["case"], row["source"], row["same_logits"]) == ("dense", "pinned", True)
    assert len(row["stock_samples"]) == len(row["sluice_samples"]) == 2


def test_the_feed_forward_block_agrees_with_ggmls_ops(llama):
    rows = llama.run("bench_feed_forward", ["--tiny", "q8_0"]).stdout.splitlines()[4:]
    cells = [row.strip("| ").split(" | ") for row in rows]
    assert [row[:2] for row in cells] == [["Q8_0", "1"], ["Q8_0", "16"]]
    assert all(float(row[-1]) < 0.02 for row in cells)
