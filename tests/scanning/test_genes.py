"""Weighted sums and frequency masks."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats

import rarefit as rf

nan = np.nan


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    counts = rng.binomial(2, rng.permutation(np.geomspace(0.0005, 0.03, 600)), (1500, 600))
    X = rng.standard_normal((1500, 2))
    y = rng.random(1500) < special.expit(X[:, 0] / 2 - 2.5 + 0.3 * counts[:, :100].sum(axis=1))
    return y, counts, X, np.arange(600) // 100, rng.uniform(0.1, 3, 600)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame, lambda G: iter(np.hsplit(G, 8))])
def test_a_sum_weighs_the_rarer_alleles_within_the_mask(study, form):
    _, counts, _, genes, weights = study
    given = np.where(np.arange(600) % 7, counts, 2 - counts)
    frequency = counts.mean(axis=0) / 2
    members = (genes[:, None] == np.arange(6)) * (frequency <= 0.01)[:, None]
    assert (frequency == 0.01).any()
    sums = rf.collapse_variants(form(given), genes, how="sum", weights=weights, max_frequency=0.01)
    assert_allclose(sums.toarray(), counts * weights @ members)
    assert_array_equal(rf.collapse_variants(form(given), genes, max_frequency=0.01).toarray(), counts @ members > 0)


def test_weights_may_follow_the_frequency(study):
    _, counts, _, genes, _ = study
    frequency = counts.mean(axis=0) / 2
    assert (frequency == 0).any()
    sums = rf.collapse_variants(counts, genes, how="sum", weights=lambda f: f**-0.5)
    assert_allclose(sums.toarray(), (counts / np.maximum(frequency, 1e-9) ** 0.5).reshape(-1, 6, 100).sum(axis=2))


@pytest.mark.parametrize("scale", [None, 1e-3, 1, 40])
def test_a_scan_of_sums_is_per_unit_of_the_sum(study, scale):
    y, counts, X, genes, weights = study
    genes = np.where(genes < 3, genes, np.arange(600) // 3)
    sums = rf.collapse_variants(counts, genes, how="sum", weights=scale and scale * weights)[:, [0, 1, 4, 9]]
    found, risk = rf.scan(y, sums, X, confidence_level=0.95), rf.logistic(y, X).predict().probability
    assert sums.max() > 4 * (scale or 1)
    assert not found.flipped.any()
    for j, total in enumerate(sums.toarray().T):
        fit = rf.logistic(y, np.c_[total, X], penalty="firth")
        assert_allclose(found.beta[j], fit.params[1], atol=2e-3 * found.se[j])
        assert_allclose(found.se[j], fit.se[1], rtol=1e-3)
        assert found.low[j] < found.beta[j] - found.se[j] < found.beta[j] + found.se[j] < found.high[j]
        assert_allclose((found.high - found.low)[j], 3.92 * found.se[j], rtol=0.3)
        assert_allclose(found.score[j], total @ (y - risk), rtol=1e-4)
        assert_allclose(found.score_variance[j] ** -0.5, found.se[j], rtol=0.6)
        assert (found.case_carriers[j], found.control_carriers[j]) == ((total[y] > 0).sum(), (total[~y] > 0).sum())
        assert_allclose(found.expected_case_carriers[j], risk[total > 0].sum(), rtol=1e-5)
        table = [[(total[y] > 0).sum(), (total[y] == 0).sum()], [(total[~y] > 0).sum(), (total[~y] == 0).sum()]]
        assert_allclose(found.fisher_pvalue[j], stats.fisher_exact(table).pvalue)


def test_a_sum_that_most_people_have_is_not_flipped():
    people = np.arange(300)
    sums = rf.collapse_variants(np.c_[people % 3 == 0, people % 3 == 1], ["A", "A"], how="sum", weights=[2, 1.9])
    found = rf.scan(people % 5 == 0, sums)
    assert (found.flipped[0], found.case_carriers[0]) == (False, 40)


def test_only_a_person_with_no_call_in_the_mask_is_missing():
    calls = np.zeros((200, 600))
    calls[:3, 0], calls[:3, 599], calls[:3, 300] = [nan, nan, 1], [nan, 2, nan], [0, 1, 1]
    calls[100:, 300] = 1
    for how, second in ("sum", 2), ("carrier", 1):
        genes = rf.collapse_variants(calls, {"A": [0, 300, 599]}, how=how, max_frequency=0.01)
        assert_array_equal(genes.toarray()[:4, 0], [nan, second, 1, 0])


def test_missing_calls_among_cases_do_not_lower_their_sums():
    rng = np.random.default_rng(1)
    calls, y = rng.binomial(2, 0.2, (2000, 30)).astype(float), np.arange(2000) < 1000
    calls[y[:, None] & (rng.random(calls.shape) < 0.1)] = nan
    sums = rf.collapse_variants(calls, ["A"] * 30, how="sum")
    assert_allclose(sums.toarray()[:, 0], np.where(np.isnan(calls), np.nanmean(calls, axis=0), calls).sum(axis=1))
    assert rf.scan(y, sums).pvalue[0] > 0.01


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("how must be", {"how": "mean"}),
        ('how="sum"', {"weights": [1, 1]}),
        ("3 numbers for 2 variants", {"how": "sum", "weights": [1, 1, 1]}),
        ("0 or more", {"how": "sum", "weights": [1, -1]}),
        ("0 or more", {"how": "sum", "weights": np.log}),
        ("weights", {"how": "sum", "weights": [1, nan]}),
        ("weights", {"how": "sum", "weights": pd.Series([1, 2], ["b", "a"])}),
        ("0.01 is for 1%", {"max_frequency": 1}),
        ("0.01 is for 1%", {"max_frequency": 0}),
    ],
)
def test_bad_options_are_named(message, options):
    with pytest.raises(ValueError, match=message):
        rf.collapse_variants(pd.DataFrame(np.eye(5, 2), columns=["a", "b"]), ["A", "A"], **options)


def test_sums_are_not_collapsed_again():
    with pytest.raises(ValueError, match="sums already"):
        rf.collapse_variants(rf.collapse_variants(np.eye(5, 2), ["A", "A"], how="sum"), ["P"])


def test_min_count_counts_a_sums_carriers_whatever_the_weights():
    sums = rf.collapse_variants(np.eye(50, 5), list("AAABB"), how="sum", weights=[0.01, 0.02, 0.01, 30, 20])
    found = rf.scan(np.arange(50) % 2, sums, min_count=3)
    assert list(found.status == "below_min_count") == [False, True]
    assert_array_equal(found.case_carriers + found.control_carriers, [3, 2])
    assert_allclose(found.allele_count, [0.04, 50])


@pytest.mark.parametrize("how", ["carrier", "sum"])
def test_genes_from_a_file_keep_their_people_and_places(study, tmp_path, how):
    y, counts, X, genes, _ = study
    ids, chromosome = [f"s{i}" for i in range(len(y))], np.where(genes < 4, "1", "2")
    about = {
        "iid": ids,
        "chromosome": chromosome,
        "bp_position": 10 + np.arange(600),
        "sid": [f"v{j}" for j in range(600)],
    }
    to_bed(tmp_path / "study.bed", counts.astype(np.int8), about)
    listed = {"C": range(550, 560), "A": range(8, 0, -1), "empty": [], "B": [20, 30]}
    named = {gene: [f"v{j}" for j in variants] for gene, variants in listed.items()}
    saved = pickle.dumps(rf.collapse_variants(rf.read_plink(tmp_path / "study"), named, how=how))
    (tmp_path / "study.bim").unlink()
    collapsed = pickle.loads(saved)
    data = pd.DataFrame({"IID": ids, "y": y, "one": X[:, 0], "two": X[:, 1]}).iloc[:100:-1]
    found = rf.formula.scan("y ~ 1", data, collapsed, id="IID", offset={"chr1": "one", "chr2": "two"})
    assert found.names == ("C", "A", "empty", "B")
    assert (list(found.chromosome), list(found.position)) == (["2", "1", "", "1"], [560, 11, 0, 30])
    in_memory = rf.collapse_variants(counts, {gene: list(variants) for gene, variants in listed.items()}, how=how)
    for j, offset in enumerate(X.T[[1, 0, 0, 0]]):
        expected = rf.scan(y[101:], in_memory[101:, [j]], offset=offset[101:])
        assert_allclose([found.beta[j], found.pvalue[j]], [expected.beta[0], expected.pvalue[0]], rtol=1e-6)
    assert list(rf.combine_scans(found).to_frame()["position"]) == [560, 11, 0, 30]


def test_memory_does_not_grow_with_the_missing_calls():
    calls, peaks = np.where(np.random.default_rng(0).random((1000, 4096)) < 0.2, -127, 0).astype(np.int8), []
    for n in 512, 4096:
        tracemalloc.start()
        rf.collapse_variants(calls[:, :n], np.arange(n) // 32, how="sum")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]
