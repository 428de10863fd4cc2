"""A scan equals a Firth fit to each variant, has exact tails, and reads genotypes however they are held."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats

import rarefit as rf


def cohort(people=2000, intercept=-2.5, slopes=(0.5, -0.3), seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((people, len(slopes)))
    return (rng.random(people) < special.expit(intercept + X @ slopes)).astype(int), X


def carriers(rng, pull, size):
    doses = np.zeros(len(pull))
    doses[np.argsort(pull + rng.gumbel(size=len(pull)))[-size:]] = 1
    return doses


def variants(y, X):
    """Null, associated and confounded flags; then counts, their other allele, and dosages."""
    rng, n = np.random.default_rng(1), len(y)
    columns = [carriers(rng, pull, size) for pull in (0 * y, 2 * y, X.sum(axis=1)) for size in (1, 7, n // 30)]
    counts = rng.binomial(2, 0.3, n)
    return np.column_stack([*columns, counts, 2 - columns[4], columns[5] * rng.uniform(0.1, 2, n), rng.beta(0.2, 9, n)])


def assert_firth(found, j, y, doses, X):
    fit = rf.logistic(y, np.c_[doses, X], penalty="firth")
    statistic = fit.lr_test("x0").statistic
    assert found.beta[j] == pytest.approx(fit.params[1], abs=1e-3)
    assert found.se[j] == pytest.approx(fit.se[1], rel=1e-3)
    assert found.firth_statistic[j] == pytest.approx(statistic, rel=1e-3, abs=1e-3)
    if found.low is not None:
        limits = np.ravel(fit.confidence_interval(names=["x0"], method="profile"))
        assert [found.low[j], found.high[j]] == pytest.approx(limits, rel=1e-3, abs=1e-3)


def assert_same(found, expected):
    frames = (scan.to_frame().reset_index(drop=True) for scan in (found, expected))
    pd.testing.assert_frame_equal(*frames, check_exact=True)


@pytest.fixture(scope="module")
def study():
    y, X = cohort()
    counts = np.random.default_rng(2).binomial(2, [0.001, 0.01, 0.05, 0.4, 0.99, 0], (len(y), 6))
    return y, counts, X, rf.scan(y, counts, X)


@pytest.mark.parametrize(
    "setting", [(500, -2, (0.5, 0.3)), (10_000, -4.3, (0.5, 0.3, 0.1)), (3000, -4, ()), (2000, -4, (3, 2))], ids=str
)
@pytest.mark.parametrize("confidence_level", [None, 0.95])
def test_each_row_is_a_firth_fit(setting, confidence_level):
    y, X = cohort(*setting)
    genotypes = np.c_[variants(y, X), 1 + 0.02 * np.random.default_rng(3).standard_normal(len(y))]
    found = rf.scan(y, genotypes, X, confidence_level=confidence_level)
    assert {"expansion", "full_fit"} <= set(found.status)
    for j, doses in enumerate(genotypes.T):
        assert_firth(found, j, y, doses, X)


def test_highest_of_several_maxima():
    y, X = cohort(500, -3, (3, 3))
    rng = np.random.default_rng(8)
    genotypes = np.column_stack([carriers(rng, np.abs(X[:, 0]), 3) for _ in range(12)])
    found = rf.scan(y, genotypes, X)
    for doses, statistic in zip(genotypes.T, found.firth_statistic, strict=True):
        fit = rf.logistic(y, np.c_[doses, X], penalty="firth")
        assert statistic >= fit.lr_test("x0").statistic - 1e-3


def test_carrier_with_next_to_no_information():
    _, X = cohort(500)
    y, doses = X[:, 0] > 1, X[:, 0] == X[:, 0].min()
    assert_firth(rf.scan(y, doses, X), 0, y, doses, X)


@pytest.mark.parametrize("complete", [False, True])
def test_separated_covariates(complete):
    y, X = cohort(300)
    y = (X[:, 0] > 1).astype(int) if complete else y * (np.arange(300) >= 30)
    X = np.c_[X, np.arange(300) < 30]
    genotypes = variants(y, X)[:, [1, 5, 9]]
    found = rf.scan(y, genotypes, X)
    for j, doses in enumerate(genotypes.T):
        assert_firth(found, j, y, doses, X)
    # The people whom the covariates predict perfectly say nothing about a variant.
    expected = 1 if complete else rf.scan(y[30:], genotypes[30:], X[30:, :2]).pvalue
    assert_allclose(found.pvalue, expected, rtol=0.01)


@pytest.mark.parametrize("gap", ["few", "most", "a level", "a level's cases"])
def test_missing_calls_leave_people_out(gap):
    y, X = cohort()
    level, luck = np.arange(len(y)) < 60, np.random.default_rng(3).random(len(y))
    called = {"few": luck > 0.01, "most": luck > 0.7, "a level": ~level, "a level's cases": ~level | (y == 0)}[gap]
    genotypes, X = variants(y, X)[:, [1, 2, 5, 8, 9, 10, 11]], np.c_[X, level]
    found = rf.scan(y, np.where(called[:, None], genotypes, np.nan), X)
    y, genotypes, X = y[called], genotypes[called], X[called][:, X[called].any(axis=0)]
    expected = rf.scan(y, genotypes, X)
    assert_array_equal(found.n_missing, (~called).sum())
    for name in "case_carriers", "control_carriers", "fisher_pvalue", "flipped", "direction":
        assert_array_equal(getattr(found, name), getattr(expected, name))
    assert_allclose(found.expected_case_carriers, expected.expected_case_carriers, rtol=1e-3)
    assert_allclose(found.logpvalue, expected.logpvalue, rtol=0.01, atol=0.01)
    for j, doses in enumerate(genotypes.T):
        assert_firth(found, j, y, doses, X)


def test_untestable_variants_get_a_status():
    y, X = cohort()
    flag, n = np.arange(len(y)) < 40.0, len(y)
    columns = [
        ("monomorphic", np.zeros(n)),
        ("monomorphic", np.ones(n)),
        ("monomorphic", np.full(n, 2)),
        ("monomorphic", np.full(n, 0.3)),
        ("monomorphic", np.full(n, np.nan)),
        ("monomorphic", np.where(flag, np.nan, 1)),
        ("collinear", flag),
        ("collinear", 2 - 2.0 * flag),
        ("one_outcome", np.where(y, np.nan, X[:, 0] > 1)),
        ("cases_only", y * (y.cumsum() <= 5)),
    ]
    statuses, genotypes = zip(*columns, strict=True)
    found = rf.scan(y, np.column_stack(genotypes), np.c_[X, flag])
    assert_array_equal(found.status, statuses)
    for values in found.beta, found.se, found.pvalue, found.firth_pvalue, found.adjusted_pvalues():
        assert np.isnan(values[:-1]).all()
        assert values[-1] > 0
    assert "monomorphic" in str(found)


def test_either_allele_may_be_the_rarer(study):
    y, counts, X, _ = study
    found, other = (rf.scan(y, doses, X, confidence_level=0.9) for doses in (counts[:, :5], 2 - counts[:, :5]))
    assert_array_equal([other.beta, other.low, other.direction], [-found.beta, -found.high, -found.direction])
    assert_array_equal([other.pvalue, other.case_carriers], [found.pvalue, found.case_carriers])
    assert_array_equal(other.evidence, found.evidence)


def test_direction_is_plain_when_the_odds_ratio_misleads():
    people = np.arange(10_000)
    found = rf.scan(people < 20, people >= 9_997)
    assert found.beta[0] > 0
    assert found.firth_pvalue[0] < 0.2
    assert (found.pvalue[0], found.direction[0], found.evidence[0]) == (1, -1, "fewer cases")


def test_few_carriers_have_the_enumerated_pvalue():
    y, X = cohort()
    risk = special.expit(np.c_[np.ones(len(y)), X] @ rf.logistic(y, X).params)
    rng, outcomes = np.random.default_rng(4), np.array(list(product([0, 1], repeat=10)))
    for pull in -3, 0, 2, 4, 20:
        doses = carriers(rng, pull * y, 10) * rng.choice([1, 2], len(y))
        held = doses > 0
        chances = np.where(outcomes, risk[held], 1 - risk[held]).prod(axis=1)
        gaps = outcomes @ doses[held] - y @ doses
        found = rf.scan(y, doses, X, two_sided="central")
        assert found.pvalue[0] == pytest.approx(
            min(1, 2 * chances[gaps >= 0].sum(), 2 * chances[gaps <= 0].sum()), 1e-6
        )
        assert found.expected_case_carriers[0] == pytest.approx(risk[held].sum())
        table = [[y[held].sum(), y[~held].sum()], [(1 - y[held]).sum(), (1 - y[~held]).sum()]]
        assert found.fisher_pvalue[0] == pytest.approx(stats.fisher_exact(table).pvalue, rel=1e-9)


@pytest.mark.parametrize("n_cases", [400, 10_000])
def test_pvalues_follow_the_hypergeometric_across_both_methods(n_cases):
    people, rate = np.arange(20_000), n_cases / 20_000
    sizes = np.array([100, 200, 330, 360, 590, 610, 2000]).repeat(4)
    counts = np.round(sizes * rate + np.tile([-1.2, 0.7, 2, 5], 7) * np.sqrt(sizes * rate * (1 - rate)))
    genotypes = (people[:, None] >= n_cases - counts) & (people[:, None] < n_cases - counts + sizes)
    found = rf.scan(people < n_cases, genotypes, two_sided="central")
    exact = stats.hypergeom(20_000, n_cases, sizes)
    assert set(found.pvalue_method) == {"convolution", "saddlepoint"}
    assert_allclose(found.logpvalue, np.log(2 * np.minimum(exact.cdf(counts), exact.sf(counts - 1))), 0.035, 0.02)


@pytest.mark.parametrize("case_carriers", [250, 300])
def test_pvalue_too_small_for_a_double(case_carriers):
    people = np.arange(100_000)
    found = rf.scan(people < 1000, (people >= 1000 - case_carriers) & (people < 1300 - case_carriers))
    choose = mpmath.binomial
    tail = sum(choose(1000, k) * choose(99_000, 300 - k) for k in range(case_carriers, 301)) / choose(100_000, 300)
    assert found.logpvalue[0] == pytest.approx(float(mpmath.log(tail)), rel=0.04)
    assert min(found.pvalue[0], found.firth_pvalue[0], found.fisher_pvalue[0]) > 0


def reused_buffer(counts):
    buffer = np.empty((len(counts), 2))
    for j in range(0, counts.shape[1], 2):
        buffer[:] = counts[:, j : j + 2]
        yield buffer


def arrow_table(calls):
    return pa.table({f"v{j}": pa.array(column, from_pandas=True).cast(pa.int8()) for j, column in enumerate(calls.T)})


VECTORS = sparse.coo_array, sparse.csr_array, sparse.dok_array
FORMS = {
    **{kind: lambda counts, kind=kind: counts.astype(kind) for kind in ("i1", "u1", ">i4", "f2", "f4", "O")},
    **{kind.__name__: kind for kind in (sparse.csc_array, sparse.csr_matrix, sparse.coo_array, sparse.lil_array)},
    **{kind.__name__: kind for kind in (sparse.dok_array, sparse.dok_matrix, sparse.bsr_array)},
    "sparse vectors": lambda counts: (kind(column) for kind, column in zip(VECTORS * 2, counts.T, strict=True)),
    "arrow": arrow_table,
    "arrow batches": lambda counts: (arrow_table(half).to_batches()[0] for half in np.hsplit(counts, 2)),
    "arrow columns": lambda counts: iter(arrow_table(counts).columns),
    "by columns": np.asfortranarray,
    "strided": lambda counts: counts.repeat(2, axis=1)[:, ::2],
    "lists": np.ndarray.tolist,
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "reused buffer": reused_buffer,
    "one at a time": lambda counts: iter(counts.T),
    "mixed blocks": lambda counts: [counts[:, :1], counts[:, :0], sparse.csr_array(counts[:, 1:])],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_bits(study, form):
    y, counts, X, expected = study
    assert_same(rf.scan(y, FORMS[form](counts), X, workers=2), expected)


def test_every_mark_of_a_missing_call(study, tmp_path):
    y, counts, X, _ = study
    gaps = np.random.default_rng(5).random(counts.shape) < 0.02
    floats = np.where(gaps, np.nan, counts)
    np.save(tmp_path / "calls.npy", np.where(gaps, -127, counts).astype(np.int8))
    expected = rf.scan(y, floats, X)
    for genotypes in (
        np.load(tmp_path / "calls.npy", mmap_mode="r"),
        np.ma.array(counts, mask=gaps),
        sparse.csr_array(floats),
        pd.DataFrame(floats).astype("Int8"),
        pl.DataFrame(floats).fill_nan(None).cast(pl.Int8),
        arrow_table(floats),
    ):
        assert_same(rf.scan(y, genotypes, X), expected)
    assert_same(rf.scan(y, np.where(gaps, 9, counts), X, missing_code=9), expected)


def test_a_row_depends_on_no_other_variant_or_worker():
    y, X = cohort(600, slopes=(1.5, 1))
    rng = np.random.default_rng(6)
    genotypes = np.tile(variants(y, X), 21)
    genotypes[:, ::2][rng.random((600, 137)) < 0.02] = np.nan
    expected = rf.scan(y, genotypes, X, confidence_level=0.95)
    with ThreadPoolExecutor(2) as executor:
        assert_same(rf.scan(y, genotypes, X, confidence_level=0.95, workers=executor), expected)
    backwards = rf.scan(y, iter(genotypes.T[::-1]), X, confidence_level=0.95, workers=3)
    pd.testing.assert_frame_equal(
        backwards.to_frame()[::-1].reset_index(drop=True), expected.to_frame().reset_index(drop=True), check_exact=True
    )


@pytest.mark.parametrize("genotypes", [np.empty((2000, 0)), sparse.csc_array((2000, 0)), iter([])])
def test_no_variants(study, genotypes):
    found = rf.scan(study[0], genotypes)
    assert len(found) == len(found.to_frame()) == len(found.adjusted_pvalues()) == 0
    assert "0 variants" in str(found)


def test_names_and_adjustment(study):
    y, counts, X, found = study
    names = list("abcde<")
    named = rf.scan(y, pd.DataFrame(counts, columns=names), X)
    assert list(named.to_frame().index) == list(rf.scan(y, counts, X, names=np.array(names)).names) == names
    assert rf.scan(y, arrow_table(counts), X).names == tuple(f"v{j}" for j in range(6))
    assert "&lt;" in named._repr_html_()
    assert_array_equal(found.adjusted_pvalues("by")[:5], stats.false_discovery_control(found.pvalue[:5], method="by"))
    assert_same(pickle.loads(pickle.dumps(found)), found)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("person 0 has -1 for variant 0.*missing_code", lambda y, G, X: rf.scan(y, G - 1)),
        ("Transpose", lambda y, G, X: rf.scan(y, G.T)),
        ("Read the file", lambda y, G, X: rf.scan(y, "calls.bed")),
        ("genotypes must be numeric.*'AA'", lambda y, G, X: rf.scan(y, np.where(G, "AB", "AA"))),
        ("no cases", lambda y, G, X: rf.scan(0 * y, G)),
        ("missing_code must lie outside", lambda y, G, X: rf.scan(y, G, missing_code=0)),
        ("missing_code must be a number", lambda y, G, X: rf.scan(y, G, missing_code="NA")),
        ("names has 2 names", lambda y, G, X: rf.scan(y, G, names=["a", "b"])),
        ("covariates has 1,999 rows", lambda y, G, X: rf.scan(y, G, X[1:])),
        ("covariates column 'x1' has", lambda y, G, X: rf.scan(y, G, np.where(X > 3, np.nan, X))),
        ("covariates.*'x2'.*'Intercept'", lambda y, G, X: rf.scan(y, G, np.c_[X, np.ones(len(y))])),
        ("'batch'.*its own 0/1 column: ", lambda y, G, X: rf.scan(y, G, {"batch": np.resize(list("abc"), len(y))})),
        ("genes has 2 labels", lambda y, G, X: rf.collapse_variants(G, ["A", "B"])),
        (r"genes\['A'\] lists 6", lambda y, G, X: rf.collapse_variants(G, {"A": [5, 6]})),
        ("lists 'rs1'.*column names", lambda y, G, X: rf.collapse_variants(pd.DataFrame(G), {"A": "rs1"})),
        (
            "different pandas indexes",
            lambda y, G, X: rf.collapse_variants(pd.DataFrame(G), pd.Series(list("AABBCC"))[::-1]),
        ),
        ("nothing to draw", lambda y, G, X: rf.plot.qq(rf.scan(y, 0 * G))),
        ("scan must be", lambda y, G, X: rf.plot.qq(y)),
    ],
)
def test_bad_input_is_named(study, message, call):
    with pytest.raises((ValueError, TypeError), match=message):
        call(*study[:3])


def test_errors_recommend_only_what_a_scan_has(study):
    y, counts, X, _ = study
    gap, text = np.where(X[:, 0] > 2, np.nan, y), np.resize(list("abc"), len(y))
    outcomes = [(outcome, X) for outcome in (gap, text, counts[:, 3], y / 2, y + 1, np.c_[y, y][:, :, None])]
    covariates = [(y, each) for each in (gap, text, {"Intercept": X[:, 0]}, np.ones((len(y), 1001)), X[1:], 0 * y)]
    for outcome, adjusted in outcomes + covariates:
        with pytest.raises(ValueError, match=r"^(y|covariates)\b") as caught:
            rf.scan(outcome, counts, adjusted)
        assert not re.search(r"\bX\b|formula|(trials|weights|intercept|missing)=|random intercept", str(caught.value))


def test_collapsing_flags_carriers_of_the_rarer_allele():
    nan = np.nan
    calls = np.array([[1, 2, 0, 0], [0, 1, 0, 1], [nan, 2, 0.7, 0], [nan, nan, 0.2, 0], [2, nan, nan, 0], [0, 2, 0, 0]])
    expected = np.array([[1, 1, 0, nan, 1, 0], [0, 1, 1, 0, nan, 0]]).T
    for genotypes, genes in (
        (calls, ["A", ("A", "B"), "B", None]),
        (iter(calls.T), pl.Series([["A"], ["A", "B"], ["B"], []])),
        (sparse.csr_array(calls), {"A": [0, 1, 1], "B": np.array([2, 1])}),
        (pd.DataFrame(calls, columns=list("wxyz")), {"A": ["w", "x"], "B": {"x", "y"}}),
    ):
        flags = rf.collapse_variants(genotypes, genes)
        assert_array_equal(flags.toarray(), expected)
        assert flags.columns == ("A", "B")


def test_gene_names_reach_the_scan(study):
    y, counts, X, _ = study
    flags = pickle.loads(pickle.dumps(rf.collapse_variants(counts, {"G1": [0, 1, 4], "empty": []})))
    found = rf.scan(y, flags, X)
    assert found.names == ("G1", "empty")
    assert_same(found, rf.scan(y, np.c_[(counts[:, [0, 1, 4]] != [0, 0, 2]).any(axis=1), 0 * y], X))
    assert rf.scan(y, flags[:, ::-1], X).names is None


def test_a_flag_that_most_people_have_is_not_flipped():
    rng = np.random.default_rng(0)
    genotypes = rng.binomial(2, 0.01, (3000, 50))
    carrier = genotypes.any(axis=1)
    y = rng.random(3000) < special.expit(carrier - 3.0)
    flags = rf.collapse_variants(genotypes, ["G"] * 50)
    pathway = rf.collapse_variants(flags[:, :1], ["P"])
    assert carrier.mean() > 0.6
    for held in flags, flags[:, :1], flags.tocsr(), flags.toarray(), carrier, pathway:
        found = rf.scan(y, held)
        assert (found.case_carriers[0], found.evidence[0], found.flipped[0]) == ((y & carrier).sum(), "more cases", 0)
    assert_array_equal(rf.collapse_variants(carrier, ["haploid"]).toarray()[:, 0], ~carrier)


@pytest.fixture(scope="module")
def labelled(study):
    people = [f"p{i}" for i in range(len(study[0]))]
    return pd.Series(study[0], people), pd.DataFrame(study[1], people, list("abcdef")), pd.DataFrame(study[2], people)


GENES = pd.Series(list("AABBCC"), list("abcdef"))
PAIRINGS = {
    "frame": lambda y, G, X, order: rf.scan(y, G.iloc[order]),
    "covariates": lambda y, G, X, order: rf.scan(y, G.to_numpy(), X.iloc[order]),
    "dict of covariates": lambda y, G, X, order: rf.scan(y.to_numpy(), G, {"x": X[0].iloc[order]}),
    "later block": lambda y, G, X, order: rf.scan(y, iter([G.to_numpy(), G.a.iloc[order]])),
    "two blocks": lambda y, G, X, order: rf.scan(y.to_numpy(), iter([G, G.to_numpy(), G.iloc[order]])),
    "collapsed blocks": lambda y, G, X, order: rf.collapse_variants([G, G.iloc[order]], ["A"] * 12),
    "genes": lambda y, G, X, order: rf.scan(y, rf.collapse_variants(G.iloc[order], GENES)),
    "some genes": lambda y, G, X, order: rf.scan(y, rf.collapse_variants(G.iloc[order], GENES)[:, [0, 2]]),
    "some people": lambda y, G, X, order: rf.scan(y[500:1500], rf.collapse_variants(G, GENES)[500:1500][order]),
    "gene labels": lambda y, G, X, order: rf.collapse_variants(G, GENES.iloc[order]),
    "names": lambda y, G, X, order: rf.scan(y, G, names=GENES.iloc[order]),
}


@pytest.mark.parametrize("call", PAIRINGS.values(), ids=PAIRINGS)
def test_labelled_arguments_must_be_in_one_order(labelled, call):
    call(*labelled, np.s_[:])
    with pytest.raises(ValueError, match="different pandas indexes"):
        call(*labelled, np.s_[::-1])


def test_gene_labels_are_checked_unless_their_index_is_row_numbers(labelled):
    assert rf.collapse_variants(labelled[1], GENES.set_axis(range(10, 16))).columns == ("A", "B", "C")
    with pytest.raises(ValueError, match="different pandas indexes"):
        rf.collapse_variants(labelled[1], GENES.set_axis(list("bcdefg")))


def test_the_event_is_named(study):
    y, counts, X, _ = study
    assert "y = relapsed" in str(rf.scan(np.where(y, "relapsed", "well"), counts, X, event="relapsed"))
    assert "y = 0" in str(rf.scan(y, counts, X, event=0))


def test_qq_plot_thins_only_the_dull_points():
    rng = np.random.default_rng(7)
    found = rf.scan(np.arange(400) % 2, rng.random((400, 5000)) < 0.05)
    expected, observed = rf.plot.qq(found, ax=Figure().subplots()).lines[-1].get_data()
    assert len(expected) <= 2000
    assert_allclose(10 ** -expected[[0, -1]], [1 / 5001, 5000 / 5001])
    assert (10 ** -observed[:1000] <= np.sort(found.pvalue)[:1000]).all()
    assert (10 ** -observed[:1000] >= np.sort(np.exp(found.log_chance_farther))[:1000]).all()
