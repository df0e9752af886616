import json
import mmap

import pytest
import sluice

BRIEF = {"events": "page-faults", "seconds": 0.02}


def touch(pages):
    def touch_pages():
        with mmap.mmap(-1, pages * mmap.PAGESIZE) as memory:
            for page in range(pages):
                memory[page * mmap.PAGESIZE] = 1

    return touch_pages


def test_the_figures_are_for_one_call():
    perf = sluice.bench(sluice.Variant(touch(3), bytes=64), **BRIEF)
    faults = perf.stats("page-faults")
    assert (faults.median, perf.stats("bytes").p99) == (3, 64)
    assert faults.calls_per_run > 1
    assert sluice.report(perf).startswith("touch_pages: ")
    with pytest.raises(sluice.InvalidStateError, match="only be read"), perf:
        pass


def test_variants_are_compared_with_each_other_and_with_a_saved_report(tmp_path):
    four, five = sluice.bench_variants(touch(4), sluice.Variant(touch(5), "five"), **BRIEF)
    found = sluice.compare(four, five, "page-faults")
    assert (found.verdict, found.ratio, found.tolerance) == ("higher", 1.25, 0.01)
    report = json.loads(sluice.report_comparison(four, five, tolerance=0.3, format="json"))
    assert report["comparisons"][0]["counters"][1]["verdict"] == "no difference"

    path = tmp_path / "before.json"
    path.write_text(sluice.report(four, five, format="json"))
    now = sluice.bench(touch(4), **BRIEF)
    assert sluice.compare(sluice.Perf.load(path, "five"), now, "faults").verdict == "lower"
    with pytest.raises(sluice.FileError, match="absent"):
        sluice.Perf.load(tmp_path / "absent.json")


@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyboardInterrupt, SystemExit])
def test_what_a_function_raises_reaches_the_caller(kind, capfd):
    def fail():
        raise kind

    with pytest.raises(kind):
        sluice.bench_variants(touch(1), fail, **BRIEF)
    assert capfd.readouterr().err == ""


def test_lambdas_can_be_told_apart_in_a_saved_report(tmp_path):
    one, two = touch(1), touch(2)
    path = tmp_path / "lambdas.json"
    perfs = sluice.bench_variants(lambda: one(), lambda: two(), **BRIEF)
    path.write_text(sluice.report(*perfs, format="json"))
    assert sluice.Perf.load(path, "<lambda> #2").stats("page-faults").median == 2


def test_a_function_whose_call_does_not_run_it_is_refused():
    def generator():
        yield

    async def coroutine():
        pass

    for function in generator, coroutine:
        with pytest.raises(TypeError, match="none of its body"):
            sluice.bench(function, **BRIEF)


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="callable"):
        sluice.bench(3)
    with pytest.raises(sluice.InvalidArgumentError, match="one variant"):
        sluice.bench_variants()
    with pytest.raises(sluice.InvalidArgumentError, match="seconds is 0"):
        sluice.bench(int, seconds=0)
