import json
import statistics
import time

import pytest
import sluice


def test_each_with_block_is_a_run():
    perf = sluice.Perf("nap", events=["page-faults"], warm_up_runs=1)
    perf.define_rate("half", "items", "items", 0.5)
    for items in (9, 1, 2, 6):
        with perf:
            time.sleep(0.01)
            perf.add("items", items)
    stats = perf.stats("items")
    assert perf.values("items") == [1, 2, 6]
    assert (stats.count, stats.mean, stats.min, stats.median, stats.max) == (3, 3, 1, 2, 6)
    assert stats.stdev == pytest.approx(statistics.stdev([1, 2, 6]))
    assert perf.stats().min >= 0.01
    assert perf.stats("half").mean == 0.5
    perf.reset()
    with pytest.raises(sluice.InvalidStateError):
        perf.stats()


def test_an_exception_ends_the_run():
    perf = sluice.Perf()
    with pytest.raises(ZeroDivisionError), perf:
        raise ZeroDivisionError
    assert perf.stats().count == 1


def test_reset_drops_a_run_that_was_cut_short():
    perf = sluice.Perf().__enter__()
    with pytest.raises(sluice.InvalidStateError, match="reset"), perf:
        pass
    perf.reset()
    with perf:
        pass
    assert perf.stats().count == 1


def test_reports():
    outer, inner = sluice.Perf("äußere", scope="process"), sluice.Perf("inner")
    with outer, inner:
        pass
    regions = json.loads(sluice.report(outer, inner, format="json"))["regions"]
    assert [(region["name"], region["runs"]) for region in regions] == [("äußere", 1), ("inner", 1)]
    assert sluice.report(inner, format="csv").startswith("region,counter,")
    assert "inner" in sluice.report(inner, inner)


def test_errors_have_their_class_and_the_librarys_text(tmp_path):
    perf = sluice.Perf(events="page-faults")
    with perf, pytest.raises(sluice.InvalidStateError):
        perf.__enter__()
    with pytest.raises(sluice.NotEnabledError, match="cycles"):
        perf.stats("cycles")
    with pytest.raises(sluice.InvalidArgumentError, match="cycles"):
        sluice.Perf(events="cylces")
    with pytest.raises(sluice.InvalidArgumentError, match="NUL"):
        sluice.Perf("a\0b")
    with pytest.raises(sluice.NoDeviceError, match="nonesuch"):
        sluice.Device("nonesuch")
    with pytest.raises(sluice.FileError, match="missing"):
        sluice.Trace(tmp_path / "missing" / "trace.json")
    perf.close()
    for call in (perf.values, perf.__enter__, lambda: sluice.report(perf)):
        with pytest.raises(sluice.InvalidStateError, match="closed"):
            call()


def test_a_trace_has_the_regions_inside_it(tmp_path):
    with sluice.Trace(tmp_path / "trace.json"), sluice.Perf("inside"):
        pass
    with sluice.Perf("outside"):
        pass
    text = json.dumps(json.loads((tmp_path / "trace.json").read_text()))
    assert "inside" in text
    assert "outside" not in text


def test_a_trace_replaces_no_other_file(tmp_path):
    notes = tmp_path / "notes.json"
    notes.write_text("[1, 2]")
    with pytest.raises(sluice.FileError, match="not a trace"):
        sluice.Trace(notes)
    assert notes.read_text() == "[1, 2]"
