"""A tour of the array interface that reads every lazy result. It needs only NumPy and SciPy."""

import numpy as np

import datasets
import rarefit as rf


def read(result):
    """Everything that a result can show without arguments, as text."""
    if isinstance(result, np.ndarray | str):
        return [str(result)]
    names = [name for name in dir(result) if not name.startswith("_")]
    values = [getattr(result, name) for name in names if name != "probability" or "relative_odds" not in names]
    calls = [getattr(result, name)() for name in ("confidence_interval", "_repr_html_") if hasattr(result, name)]
    return [
        str(result),
        *(str(value) for value in values + calls if isinstance(value, float | np.ndarray | tuple | str)),
    ]


def any_fit(fit, workers):
    yield from (fit, fit.summary(), fit.diagnose(), fit.profile("x0"), fit.predict(), fit.methods())
    yield from (fit.lr_test("x0"), fit.simulate(2, rng=0), fit.test("x0", n_resamples=49, rng=0, workers=workers))
    yield from (fit.contrast("x0", alternative="less", n_resamples=40, workers=workers), fit.anova())
    yield fit.refit(fit.simulate(5, rng=0), "x0", workers=workers)
    yield fit.calibration("x0", n_simulations=20, n_resamples=19, rng=0, workers=workers)
    if fit.tau is not None:
        yield from (fit.random_effects(), fit.influence("x0", workers=workers))
        yield from (fit.predict(kind="cluster"), fit.predict(kind="population"))


def independent_rows(workers):
    data = datasets.regression(0)
    fit, firth = data.fit(), data.fit(penalty="firth")
    yield from (fit.wald_test("x0"), fit.score_test("x0"), rf.diagnose(data.y, data.X))
    yield fit.confidence_interval(method="bootstrap", names="x0", n_resamples=99, rng=0, workers=workers)
    yield from (firth.predict(correction="flic"), firth.predict(correction="flac"))
    yield from (rf.wald_test(fit.params, fit.cov), rf.lr_test(-10.0, -3000.0, 1))
    separated = datasets.often_separated(1)
    huge = datasets.Data(np.array([3, 900_000]), np.array([[0.0], [1.0]]), trials=np.full(2, 10**6))
    for each in (fit, firth, separated.fit(), separated.fit(penalty="firth"), huge.fit()):
        yield from any_fit(each, workers)
    yield fit.effect("x0", values=(0, 1), n_resamples=40)
    yield firth.effect("x0", scale="ratio", values=(0, 1), margin=2, method="profile")
    yield rf.logistic([1, 0, 1, 0], [1, 1, 0, 0], weights=[3, 0, 5, 9]).remedies("x0")


def clusters(workers):
    for data in (datasets.sparse_trial(), datasets.event_free_arm(), datasets.all_or_none_trial()):
        yield from any_fit(data.fit(), workers)
    yield from any_fit(datasets.many_trials(0).fit(), workers)
    yield from any_fit(datasets.event_free_arm().fit(penalty="soft"), workers)


def several_effects(workers):
    rng = np.random.default_rng(0)
    x, sites, wards = np.arange(32) % 2, np.arange(32) // 4, np.arange(32) // 2
    y = rng.binomial(10, 1 / (1 + np.exp(1 - rng.normal(size=8)[sites] - rng.normal(size=16)[wards])))
    for options in {"groups": sites, "slopes": "x0"}, {"groups": {"site": sites, "ward": wards}}:
        fit = rf.logistic(y, x, trials=10, **options)
        yield from (fit, fit.random_effects(), fit.bootstrap_test("x0", n_resamples=9, rng=0, workers=workers))


def ordinal(workers):
    rng = np.random.default_rng(0)
    x, groups = np.arange(60) % 2, np.arange(60) // 10
    y = np.digitize(x + rng.normal(size=6)[groups] + rng.logistic(size=60), [0, 2])
    for options in ({"groups": groups, "link": "cloglog"}, {"family": "adjacent", "penalty": "firth"}, {}):
        fit = rf.ordinal(y, x, **options)
        yield from any_fit(fit, workers)
    yield from (fit.level_counts(), fit.compare_families(), fit.common_slope_test(n_resamples=49, rng=0))
    yield from any_fit(rf.ordinal(y, np.c_[x, rng.random(60) < 0.5], nominal="x1"), workers)


def matched_sets(workers):
    rng = np.random.default_rng(0)
    y, X, sets = rng.random(48) < 0.4, rng.integers(0, 2, (48, 2)), np.arange(48) // 4
    for penalty in None, "firth":
        yield from any_fit(rf.logistic(y, X, strata=sets, penalty=penalty), workers)
    for fit in rf.logistic(y, X), rf.logistic(y, X, strata=sets):
        yield from (fit.exact_test("x0"), fit.exact_test("x0", "less", midp=True, n_resamples=2000, rng=0))


def tables(workers):
    batch = [[[1, 19], [0, 20]], [[9000, 10], [10, 9000]], [[3, 7], [5, 2]]]
    yield from (rf.fisher_exact(batch, two_sided=rule) for rule in ("minlike", "central", "blaker"))
    yield from (rf.odds_ratio(batch, kind=kind) for kind in ("conditional", "sample", "firth"))
    for compare in rf.risk_difference, rf.risk_ratio:
        risks = compare([0, 3, 0], 20, [0, 1, 7], 25, labels=["rash", "cough", "fever"], workers=workers)
        yield from (risks, risks.adjusted_pvalues("bh"), risks.methods(), compare(0, 20, 4, 25))
    yield from (
        rf.stratified_exact(batch),
        rf.stratified_exact([[[900, 5], [7, 800]]] * 3),
        rf.fisher_exact([[3, 1, 0], [1, 4, 2], [0, 1, 5]]),
        rf.fisher_exact([[3, 1, 0], [1, 4, 2], [0, 1, 5]], n_resamples=999, rng=0),
    )


def scans(workers):
    rng = np.random.default_rng(0)
    y, genotypes = rng.random(2000) < 0.3, rng.binomial(2, 0.02, (2000, 20))
    genotypes[:, 0], genotypes[:, 1] = y, 0
    yield rf.scan(y, genotypes, rng.normal(size=2000), confidence_level=0.95, workers=workers)
    dosages = np.c_[rng.binomial(2, 0.3, (2000, 3)), rng.beta(0.2, 2, (2000, 3))]
    yield from rf.scan(np.c_[y, rng.random(2000) < 0.02], dosages, offset=genotypes[:, 2], workers=workers).values()
    genes = np.arange(20) // 5
    masks = rf.scan(y, rf.collapse_variants(genotypes, genes), workers=workers)
    yield rf.combine_scans(masks, rf.scan(y, genotypes), genes)


STOPS = (independent_rows, clusters, several_effects, ordinal, matched_sets, tables, scans)


def visit(stop, workers=1):
    return [text for result in stop(workers) for text in read(result)]
