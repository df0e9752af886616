"""Comparing two sets of runs."""

from dataclasses import dataclass
from typing import Literal

from ._convert import c_string, instance, read, struct
from ._errors import InvalidArgumentError, check
from ._native import lib
from ._perf import Perf, alone, report_with

VERDICTS = {
    lib.SLUICE_VERDICT_NO_DIFFERENCE: "no difference",
    lib.SLUICE_VERDICT_LOWER: "lower",
    lib.SLUICE_VERDICT_HIGHER: "higher",
}


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Two medians, the candidate's ratio to the baseline, and its 99% confidence interval."""

    baseline: float
    candidate: float
    ratio: float
    low: float
    high: float
    tolerance: float
    verdict: Literal["no difference", "lower", "higher"]


def compare(
    baseline: Perf, candidate: Perf, name: str = "duration_time", *, tolerance: float | None = None
) -> Comparison:
    """How a counter differs. `tolerance` is the relative difference that does not count."""
    perfs = [instance("baseline", baseline, Perf), instance("candidate", candidate, Perf)]
    found = struct("sluice_perf_comparison")
    rest = c_string("name", name), _tolerance(tolerance), found
    alone(perfs, lambda: check(lib.sluice_perf_compare(*(p._handle.pointer for p in perfs), *rest)))
    return read(Comparison, found, verdict=VERDICTS[found.verdict])


def report_comparison(
    *perfs: Perf,
    tolerance: float | None = None,
    format: Literal["table", "csv", "json"] = "table",
) -> str:
    """How each later region differs from the first, or why a counter cannot be compared."""
    return report_with(lib.sluice_perf_report_comparison, perfs, format, _tolerance(tolerance))


def _tolerance(tolerance: float | None) -> float:
    """C takes 0 for the default."""
    if tolerance == 0:
        raise InvalidArgumentError("tolerance is 0; give a small one, or leave it out")
    return tolerance or 0
