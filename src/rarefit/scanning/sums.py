"""Test weighted sums with kernels that take doses from 0 to 2."""

from collections.abc import Callable

import numpy as np

from rarefit._kernels.scan.variants import COLUMNS
from rarefit._types import Floats
from rarefit.scanning.calls import Calls
from rarefit.scanning.cohort import Cohort
from rarefit.scanning.result import Rows

_POWER_OF_UNIT = {"beta": -1, "se": -1, "low": -1, "high": -1, "score": 1, "score_variance": 2}


def rescale(table: Floats, unit: Floats | float) -> None:
    """Make these the rows of doses that are ``unit`` times those tested."""
    for name, power in _POWER_OF_UNIT.items():
        table[:, COLUMNS.index(name)] *= unit**power


def scan_sums(
    run: Callable[[Calls], Floats], calls: Calls, least_carried: Floats, plain: Cohort, min_count: float
) -> Rows:
    """Rows per unit of each sum, which is exact since neither Firth's fit nor the test depends on the unit."""
    n, missing = len(least_carried), np.isnan(calls.doses)
    gene = np.arange(n).repeat(np.diff(calls.starts))
    carried = calls.doses >= least_carried[gene]
    log_odds, case = plain.people[calls.people, -3:-1].T
    tallies = {
        "case_carriers": carried * case,
        "control_carriers": carried * (1 - case),
        "expected_case_carriers": carried * np.exp(-np.logaddexp(0, -log_odds)),
        "missing_cases": missing * case,
        "missing_controls": missing * (1 - case),
    }
    total = np.bincount(gene[~missing], calls.doses[~missing], n)
    skipped = (np.bincount(gene, carried, n) < min_count) & (total > 0)
    least, most = np.full(n, np.inf), np.zeros(n)
    np.fmin.at(least, gene, calls.doses)
    np.fmax.at(most, gene, calls.doses)
    unit = np.where(most > 0, np.maximum(least, most / 2), 1)
    table = run(calls._replace(doses=calls.doses / unit[gene]).without(skipped))
    rescale(table, unit)
    for name, values in tallies.items():
        table[:, COLUMNS.index(name)] = np.bincount(gene, values, n)
    return Rows(table, calls.flipped, np.column_stack([total, np.zeros(n)]), skipped)
