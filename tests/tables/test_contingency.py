import itertools
import math
import pickle
from fractions import Fraction

import numpy as np
import pytest

import rarefit as rf
from rarefit.tables import network


def weights(rows, columns):
    """The number of arrangements behind each table with these margins."""
    if len(rows) == 1:
        yield 1
        return
    for head in itertools.product(*(range(min(rows[0], total) + 1) for total in columns[:-1])):
        line = (*head, rows[0] - sum(head))
        if 0 <= line[-1] <= columns[-1]:
            ways = math.prod(map(math.comb, columns, line))
            yield from (ways * rest for rest in weights(rows[1:], [c - x for c, x in zip(columns, line, strict=True)]))


def by_fractions(table, midp=False):
    table = np.array(table)
    own = math.prod(map(math.comb, table[::-1].cumsum(axis=0)[::-1].ravel().tolist(), table.ravel().tolist()))
    every = list(weights(table.sum(axis=1).tolist(), table.sum(axis=0).tolist()))
    extreme = 2 * sum(w for w in every if w <= own) - midp * own * every.count(own)
    return Fraction(own, sum(every)), Fraction(extreme, 2 * sum(every))


@pytest.mark.parametrize("shape", [(2, 3), (2, 7), (3, 3), (3, 4), (4, 4)])
@pytest.mark.parametrize("midp", [False, True])
def test_agrees_with_fractions_in_any_arrangement(shape, midp):
    rng = np.random.default_rng(shape)
    for _ in range(8):
        table = rng.poisson(14 / math.prod(shape), shape)
        want = pytest.approx([float(x) for x in by_fractions(table, midp)], rel=1e-12, abs=0)
        for same in (table, table.T, rng.permutation(rng.permutation(table), axis=1)):
            assert list(rf.fisher_exact(same, midp=midp)) == want


@pytest.mark.parametrize(
    "table", [[[3, 0, 5], [2**32 - 1, 2**31, 10**9]], [[1, 2, 3], [10**9, 10**9 + 1, 10**9 + 2]], [[2, 1, 3], [9] * 3]]
)
def test_rare_outcomes_with_ties_and_near_ties(table):
    want = float(by_fractions(table)[1])
    assert rf.fisher_exact(table).pvalue == pytest.approx(want, rel=1e-11, abs=0)
    estimate = rf.fisher_exact(table, n_resamples=20_000, rng=1)
    assert abs(estimate.pvalue - want) < 4 * estimate.mc_error


def test_logpvalue_past_underflow():
    want = math.log(6) + 3 * math.lgamma(301) - math.lgamma(901)
    assert rf.fisher_exact(300 * np.eye(3)).logpvalue == pytest.approx(want, rel=1e-13)


def test_more_tables_than_a_double_can_count():
    assert rf.fisher_exact(np.tile(np.eye(2), 600)).pvalue == pytest.approx(1, rel=1e-10)


def test_empty_lines_are_ignored():
    assert rf.fisher_exact([[3, 0, 1], [1, 0, 7]]).pvalue == pytest.approx(rf.fisher_exact([[3, 1], [1, 7]]).pvalue)
    for table in ([[1, 2, 3]], np.zeros((3, 3))):
        assert tuple(rf.fisher_exact(table)) == tuple(rf.fisher_exact(table, n_resamples=9)) == (1, 1)


def test_refusal_names_the_way_out():
    with pytest.raises(ValueError, match=r"n_resamples=.*rng="):
        rf.fisher_exact(np.full((3, 3), 10**6))


@pytest.fixture
def networks(monkeypatch):
    made, kernel = [], network.Network
    monkeypatch.setattr(network, "Network", lambda *arguments: made.append(kernel(*arguments)) or made[-1])
    return made


@pytest.mark.parametrize(("shape", "mean"), [((2, 15), 70), ((3, 3), 2000), ((5, 5), 12), ((10, 10), 10)])
def test_a_hopeless_table_is_refused_early(shape, mean, networks):
    with pytest.raises(ValueError, match="too large"):
        rf.fisher_exact(np.random.default_rng(0).poisson(mean, shape))
    assert networks[0].steps < network.MAX_STEPS / 10


@pytest.mark.parametrize(("shape", "mean"), [((2, 9), 25), ((2, 30), 2), ((3, 3), 100), ((4, 5), 4)])
def test_forecasts_refuse_no_table_that_just_fits(shape, mean, networks, monkeypatch):
    table = np.random.default_rng(0).poisson(mean, shape)
    pvalue = rf.fisher_exact(table).pvalue
    monkeypatch.setattr(network, "MAX_STEPS", networks[0].steps + 1)
    monkeypatch.setattr(network, "_WORTH_FORECAST", networks[0].steps / 100)
    assert rf.fisher_exact(table).pvalue == pvalue


def test_random_tables_repeat_for_any_workers():
    table = [[3, 1, 4], [1, 5, 9], [2, 6, 5]]
    one = rf.fisher_exact(table, n_resamples=5000)
    two = rf.fisher_exact(table, n_resamples=5000, rng=one.seed, workers=2)
    assert one.pvalue == two.pvalue == pickle.loads(pickle.dumps(one)).pvalue
    assert "5,000" in repr(one)
    assert rf.fisher_exact(50 * np.eye(3), n_resamples=99, rng=0).pvalue == 0.01
