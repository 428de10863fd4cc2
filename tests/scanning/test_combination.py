"""The Cauchy combination of a gene's tests, and the Manhattan plot."""

import io
import pickle
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import rarefit as rf
from rarefit.scanning.combination import half_cauchy

GENES = [f"G{j // 20}" for j in range(200)]


def combined(pvalues):
    n, size = np.shape(pvalues)
    return np.exp(half_cauchy(np.log(pvalues).ravel(), np.full(n * size, 1 / size), np.arange(n).repeat(size), n))


@pytest.fixture(scope="module")
def scans():
    rng = np.random.default_rng(0)
    counts = rng.binomial(2, np.tile(np.geomspace(0.0002, 0.02, 20), 10), (3000, 200))
    y = rng.random(3000) < special.expit(-3 + 2.5 * counts[:, 78] + 2.5 * counts[:, 120:134].sum(axis=1))
    masks = {name: rf.collapse_variants(counts, GENES, max_frequency=f) for name, f in [("rare", 0.005), ("all", 0.5)]}
    return {name: rf.scan(y, mask) for name, mask in masks.items()}, rf.scan(y, counts)


def test_one_test_keeps_its_pvalue():
    pvalues = np.array([1, 0.9, 0.05, 1e-8, 1e-14, 1e-16, 1e-300])
    assert_allclose(combined(pvalues[:, None]), pvalues, rtol=1e-9)


def test_pvalues_of_one_only_take_their_weight():
    assert_allclose(combined([[1e-8] + [1] * 99, [1e-8] + [0.999999] * 99]), 1e-6, rtol=1e-4)
    assert combined([[1, 1, 1]]) == 1
    assert_allclose(half_cauchy(np.array([-5000, 0]), np.full(2, 0.5), np.zeros(2, int), 1), -5000 + np.log(2))


@pytest.mark.parametrize("size", [2, 5, 30])
@pytest.mark.parametrize("correlation", [0, 0.5, 0.95])
def test_the_level_holds_even_for_continuous_tests(size, correlation):
    rng, n = np.random.default_rng(size), 40_000
    z = correlation**0.5 * rng.standard_normal((n, 1)) + (1 - correlation) ** 0.5 * rng.standard_normal((n, size))
    pvalues = combined(2 * special.ndtr(-abs(z)))
    for level in 0.2, 0.05, 0.005:
        assert 0.4 * level < np.mean(pvalues <= level) < level + 3 * (level / n) ** 0.5


def test_masks_and_variants_within_reach_share_the_weight(scans):
    masks, variants = scans
    found = rf.combine_scans(masks, variants, GENES)
    reach = (variants.least_logpvalue <= np.log(1e-3)).reshape(10, 20)
    assert 0 < reach.sum() < np.isfinite(variants.pvalue).sum()
    assert_array_equal(found.n_variants, reach.sum(axis=1))
    inverse = np.where(reach, 1 / variants.pvalue.reshape(10, 20), 0).sum(axis=1) / reach.sum(axis=1)
    harmonic = 1 / (inverse / 2 + sum(1 / mask.pvalue for mask in masks.values()) / 4)
    assert_allclose(found.pvalue[[3, 6]], harmonic[[3, 6]], rtol=1e-3)
    assert list(found.best[[3, 6]]) == ["variant 78", "rare"]
    assert set(np.flatnonzero(found.pvalue < 1e-5)) == {3, 6}
    assert found.to_frame().loc["G6", "evidence"] == "more cases"
    assert "variant 78" in str(pickle.loads(pickle.dumps(found)))


def test_masks_are_matched_by_name_and_untested_genes_have_no_pvalue():
    y, calls = np.arange(100) < 10, np.eye(100, 3) * [1, 1, 0]
    first, second = rf.scan(y, calls, names=["A", "B", "C"]), rf.scan(y, calls[:, :2], names=["D", "A"])
    found = rf.combine_scans([first, second], first, {"E": ["A"], "F": []})
    assert found.names == tuple("ABCDEF")
    assert_array_equal(found.n_masks, [2, 1, 0, 1, 0, 0])
    assert_allclose(found.pvalue[1:], first.pvalue[[1, 2, 0, 0, 2]])
    assert "4 genes" in found.report()


def test_bad_arguments_are_named(scans):
    masks, variants = scans
    for message, arguments in [
        ("go together", (masks, variants)),
        ("needs a different name", (variants,)),
        ("results of rarefit.scan", ([0.1, 0.2],)),
        ("variants must be", (masks, GENES, GENES)),
        ("199 labels", (masks, variants, GENES[1:])),
        ("no genes", ({},)),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            rf.combine_scans(*arguments)


def draw(scan, **options):
    ax = rf.plot.manhattan(scan, ax=Figure().subplots(), **options)
    return ax, np.concatenate([line.get_xydata() for line in ax.lines[:2]])


def test_manhattan_names_the_hits_above_its_line(scans):
    found = rf.combine_scans(*scans, GENES)
    ax, points = draw(replace(found, names=tuple(rf"$\bad{{{name}$" for name in found.names)))
    assert_allclose(points, np.c_[np.arange(10), -np.log10(found.pvalue)], atol=1e-12)
    assert_allclose(ax.lines[2].get_ydata(), -np.log10(0.005))
    assert {text.get_text() for text in ax.texts} == {r"\$\bad{G3\$", r"\$\bad{G6\$"}
    ax.figure.savefig(io.BytesIO())
    assert len(draw(found, n_labels=1)[0].texts) == 1
    assert not draw(found, threshold=1e-200)[0].texts
    with pytest.raises(ValueError, match="threshold must be a p-value"):
        draw(found, threshold=7.3)


def test_manhattan_orders_the_chromosomes_and_thins_only_hidden_points(scans):
    rng, n = np.random.default_rng(0), 300_000
    chromosome, position = rng.choice(["chrX", "chr10", "chr2", "chrMT"], n), rng.integers(1, 10**8, n)
    logpvalue = np.log(rng.random(n))
    logpvalue[:3], chromosome[:2] = [-3000, -900, np.nan], ["chr10", "chr2"]
    ax, points = draw(replace(scans[1], logpvalue=logpvalue, chromosome=chromosome, position=position))
    assert [label.get_text() for label in ax.get_xticklabels()] == ["2", "10", "X", "MT"]
    assert len(points) < 5000
    top = points[np.argsort(-points[:, 1])[:2]]
    assert_allclose(top[:, 1] * np.log(10), [3000, 900])
    assert_allclose(top[:, 0] - ax.get_xticks()[[1, 0]], position[:2] - 5e7, atol=1e4)
