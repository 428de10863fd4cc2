"""Each safeguard of the solver and the searches, on data where the answer is wrong without it."""

import numpy as np
import pytest
from scipy import optimize, special

import datasets
import hard_searches
import oracles
import ordinal_oracles
import penalty_oracles
import rarefit as rf
from rarefit._kernels.solve.newton import Newton
from rarefit._kernels.solve.search import Search


def ratings(trial):
    X = np.column_stack(list(trial["X"].values())) * 1.0
    return ordinal_oracles.Ratings(trial["y"], X, len(trial["levels"]), trial["family"], trial["link"], trial["groups"])


def without_arm(data):
    return data.replace(X=data.X[:, 1:])


def replicate(data, index):
    """The bootstrap's statistic for the first predictor, and the data that it came from."""
    fit = data.fit()
    test = fit.bootstrap_test("x0", n_resamples=index + 1, double=False, rng=1)
    return test.null_distribution[index], data.replace(y=fit.simulate(index + 1, rng=1, null="x0")[index])


def redrawn(seed, index):
    data = datasets.Data(**hard_searches.similar_clusters(seed))
    return data.replace(y=data.fit().simulate(index + 1, rng=1)[index])


def assert_global_maximum(data):
    fit, best = data.fit(), oracles.maximum(data)
    assert fit.loglik == pytest.approx(best.loglik, abs=1e-7)
    assert fit.tau == pytest.approx(best.tau, rel=0.01)


def ordinal_limit(data):
    """The supremum at infinite tau, where a level is seen for an interval of z. Its ends are variables."""
    m, n_clusters = data.n_levels - 1, data.groups.max() + 1
    size, rows, bounded = m + data.X.shape[1], [], np.zeros((2, n_clusters), bool)
    unit = np.eye(size + 2 * n_clusters)
    for y, x, cluster in zip(data.y, data.X, data.groups, strict=True):
        if data.family == "adjacent":
            cuts = [(k > y, unit[min(k, y) : max(k, y)].mean(axis=0)) for k in range(m + 1) if k != y]
        else:
            cuts = [(k == y, unit[k]) for k in range(min(y + 1, m))]
        for above, cut in cuts:
            bounded[int(above), cluster] = True
            rows.append((2 * above - 1) * (cut - x @ unit[m:size] - unit[size + above * n_clusters + cluster]))
    if data.family == "cumulative":
        rows.extend(np.diff(unit[:m], axis=0))

    def loss(point):
        ends = np.where(bounded, point[size:].reshape(2, -1), [[-np.inf], [np.inf]])
        mass = np.maximum(special.ndtr(ends[1]) - special.ndtr(ends[0]), 1e-100)
        slopes = [[1], [-1]] * np.exp(-(ends**2) / 2) / np.sqrt(2 * np.pi) / mass
        return -np.log(mass).sum(), np.r_[np.zeros(size), slopes.ravel()]

    widths = unit[size + n_clusters :] - unit[size : size + n_clusters]
    start = optimize.linprog(
        np.zeros(len(unit)), -np.r_[rows, widths], np.r_[np.zeros(len(rows)), -np.ones(n_clusters)], bounds=(None, None)
    ).x
    ordered = optimize.LinearConstraint(np.array(rows), lb=0)
    options = {"ftol": 1e-13, "maxiter": 500}
    start /= np.abs(start[size:]).max()
    return -optimize.minimize(loss, start, jac=True, method="SLSQP", constraints=ordered, options=options).fun


@pytest.mark.parametrize("seed", [pytest.param(21, id="downward"), pytest.param(121, id="upward")])
def test_a_fit_walks_both_ways_over_tau(seed):
    data = datasets.unequal_clusters(seed)
    fit = data.fit()
    assert fit.loglik == pytest.approx(oracles.loglik(data, fit.params, fit.tau), abs=1e-7)
    assert fit.loglik > max(oracles.maximum_at(data, tau).loglik for tau in (0, 0.9, 2)) - 1e-7


@pytest.mark.parametrize(
    ("seed", "index"),
    [
        pytest.param(29, 21, id="downward"),
        pytest.param(69, 33, id="upward, in the full fit"),
        pytest.param(80, 1, id="a hill between falling stations"),
        pytest.param(27, 5, id="the null has one peak and the full fit two"),
    ],
)
def test_a_replicate_walks_over_tau(seed, index):
    statistic, data = replicate(datasets.unequal_clusters(seed), index)
    assert statistic == pytest.approx(2 * (data.fit().loglik - without_arm(data).fit().loglik), abs=1e-4)


def test_a_sharp_peak_can_have_a_rival_if_clusters_differ_in_size():
    statistic, data = replicate(datasets.Data(**hard_searches.dissimilar_clusters(47)), 35)
    assert statistic == pytest.approx(2 * (data.fit().loglik - without_arm(data).fit().loglik), abs=1e-4)


def test_steps_lengthen_only_far_below_any_cutoff():
    data = datasets.Data(**hard_searches.rival_clusters(4045))
    fit = data.fit()
    high = fit.confidence_interval(0.999, names="tau")[1][0]
    assert 2 * (fit.loglik - oracles.maximum_at(data, 0.9).loglik) < special.chdtri(1, 0.001)
    assert high > 0.9


def test_a_hill_is_climbed_between_the_stations_that_bracket_it():
    _, data = replicate(datasets.Data(**hard_searches.similar_clusters(44)), 146)
    assert_global_maximum(without_arm(data))


def test_the_limit_can_be_neared_from_above():
    assert_global_maximum(redrawn(62, 9))


@pytest.mark.parametrize(
    ("seed", "index"),
    [
        pytest.param(7, 3, id="a stride passes over a hill"),
        pytest.param(87, 7, id="a narrow plateau puts a hill far out"),
        pytest.param(11, 56, id="the limit beats a hill at small tau"),
    ],
)
def test_a_replicate_takes_the_better_of_a_hill_and_the_limit(seed, index):
    def supremum(data):
        start = np.r_[np.linspace(-2, 2, data.n_levels - 1), np.zeros(data.X.shape[1])]
        return max(ordinal_oracles.climb(data, start, 3.0, steps=100).loglik, ordinal_limit(data))

    statistic, data = replicate(ratings(hard_searches.small_ordinal_trial(seed)), index)
    assert statistic == pytest.approx(2 * (supremum(data) - supremum(without_arm(data))), abs=2e-5)


def test_a_fit_finds_a_hill_between_the_limit_and_the_first_station_below_it():
    data = ratings(hard_searches.small_ordinal_trial(52059))
    data = data.replace(y=data.fit().simulate(349, rng=3, null="x0")[-1])
    fit = data.fit()
    assert fit.tau < np.inf
    assert fit.loglik == pytest.approx(ordinal_oracles.loglik(data, fit.params, fit.tau), abs=1e-7)
    assert fit.loglik > ordinal_limit(data) + 1e-3


def test_a_climb_turns_back_where_the_slope_has_turned_after_a_stride():
    statistic, data = replicate(ratings(hard_searches.small_ordinal_trial(142)), 2)
    data = data.without_levels([1, 2])
    full, null = (
        ordinal_oracles.climb(d, np.r_[-9.5, [-9] * (d is data), -0.6], 8.0) for d in (data, without_arm(data))
    )
    assert statistic == pytest.approx(2 * (full.loglik - null.loglik), abs=2e-5)


@pytest.mark.parametrize(("seed", "index"), [(532, 1), (62, 5)])
def test_a_hill_no_higher_than_the_error_of_the_integrals_ties_with_infinite_tau(seed, index):
    data = redrawn(seed, index)
    assert oracles.maximum(data).loglik == pytest.approx(oracles.infinite_tau_limit(data).loglik, abs=1e-8)
    assert data.fit().tau == np.inf


def test_a_flat_profile_gives_tau_zero():
    """All but two rows are separated, and those two have probability 1/2 at any tau."""
    fit = ratings(hard_searches.small_ordinal_trial(311)).fit()
    assert (fit.loglik, fit.tau) == (pytest.approx(2 * np.log(0.5)), 0)


@pytest.mark.parametrize("seed", [59, 160, 377])
def test_an_offset_or_a_held_slope_can_put_the_maximum_at_a_huge_tau(seed):
    rng = np.random.default_rng([7, seed])
    n_clusters = rng.integers(4, 12)
    groups = np.repeat(np.arange(n_clusters), rng.integers(2, 5))
    X = rng.normal(size=(len(groups), 2)).round(1)
    y = X[:, 0] + rng.choice([0, 1]) * X[:, 1] + rng.normal(size=n_clusters)[groups] > 0
    slope = rng.choice([3, 10, 30, 100]) * rng.choice([-1, 1])
    data = datasets.Data(y * 1, X[:, :1], groups, offset=slope * X[:, 1])
    fit, free = data.fit(), rf.logistic(y, X, groups=groups)
    assert fit.loglik == pytest.approx(oracles.loglik(data, fit.params, fit.tau), abs=1e-6)
    assert fit.loglik > oracles.infinite_tau_limit(data).loglik + 1e-4
    assert free.lr_test(f"x1 = {slope}").statistic == pytest.approx(2 * (free.loglik - fit.loglik), abs=1e-5)


@pytest.mark.parametrize("seed", [8, 100, 140, 172, 242])
def test_the_binary_limit_at_infinite_tau(seed):
    data = datasets.Data(**hard_searches.similar_clusters(seed))
    fit = data.fit()
    assert (fit.loglik, fit.tau) == (pytest.approx(oracles.infinite_tau_limit(data).loglik, abs=1e-6), np.inf)


@pytest.mark.parametrize(("family", "link"), ordinal_oracles.MODELS)
def test_the_ordinal_limit_at_infinite_tau(family, link):
    """Within each cluster the level rises with x, at cuts of the cluster's own."""
    rng, groups = np.random.default_rng(1), np.repeat(np.arange(10), 3)
    x = rng.normal(size=30)
    y = np.searchsorted([-1, 0.2, 1.5], x + 1.5 * rng.normal(size=10)[groups])
    data = ordinal_oracles.Ratings(y, x[:, None], 4, family, link, groups)
    fit = data.fit()
    assert (fit.loglik, fit.tau) == (pytest.approx(ordinal_limit(data), abs=1e-6), np.inf)


def test_the_cache_tells_two_events_in_one_cluster_from_two_in_clusters_alike():
    arm, events = np.arange(60) % 2, np.r_[2, 1, np.zeros(58)]
    data = datasets.Data(events, arm[:, None], np.arange(60), trials=np.full(60, 50))
    fit = data.fit()
    statistics = fit.bootstrap_test("x0", n_resamples=200, double=False, rng=1).null_distribution
    outcomes = fit.simulate(200, rng=1, null="x0")
    pairs = np.flatnonzero(outcomes.sum(axis=1) == 2)
    assert set(outcomes[pairs].max(axis=1)) == {1, 2}
    refits = [data.replace(y=y).fit().lr_test("x0").statistic for y in outcomes[pairs]]
    assert statistics[pairs] == pytest.approx(refits, abs=1e-4)


def test_a_firth_limit_takes_in_the_hills_that_only_long_moves_reach():
    data = datasets.Data(*penalty_oracles.hard_set(113))
    limit = data.fit(penalty="firth").confidence_interval(method="profile").low[3]
    search = penalty_oracles.FirthSearch(data)
    assert 2 * (search.maximum().loglik - search.profile(3, [limit])[0]) == pytest.approx(3.8415, abs=1e-3)


@pytest.mark.parametrize("seed", [10, 40, 82, 166])
def test_a_climb_ends_where_rounding_hides_what_is_left(seed):
    """With such weights the decrement stalls, or no step shows a gain."""
    data = hard_searches.heavy_rows(seed, most=1e10)
    fit, null = (rf.ordinal(**data | {"X": X}) for X in (data["X"], {"x": data["X"]["x"]}))
    assert fit.lr_test("t").statistic == pytest.approx(2 * (fit.loglik - null.loglik), abs=1e-3)


def test_a_failed_line_search_is_not_convergence():
    """Without its bound the spread turns negative, where the derivatives do not describe the value."""
    data = datasets.Data(np.tile([0, 1, 1, 0, 0, 0], 5), np.tile([0, 0, 1, 1, 0, 1], 5)[:, None], np.arange(30) // 6)
    solver = Newton(data.fit()._estimate.model.kernels().objective, True)
    assert np.isnan(Search(solver).run(np.zeros(3))[1])
    solver.bound(2, 0, np.inf)
    assert Search(solver).run(np.zeros(3))[1] == pytest.approx(oracles.maximum(data).loglik)


@pytest.mark.parametrize("shifts", [(1, 0, 0), (0, -1, 0), (0, 0, 1), (-1, 1, 0), (1, -1, -1)])
def test_any_parameters_can_be_bounded(shifts):
    likelihood = datasets.unequal_clusters(2).replace(groups=None).fit()._estimate.model.kernels().objective
    solver = Newton(likelihood, True)
    free, _ = Search(solver).run(np.zeros(3))
    bounds = [
        sorted(at + shift * np.array([0.3, 5])) if shift else (-9, 9) for at, shift in zip(free, shifts, strict=True)
    ]
    for j in np.flatnonzero(shifts):
        solver.bound(j, *bounds[j])
    theta, value = Search(solver).run(np.zeros(3))
    best = optimize.minimize(lambda at: -likelihood.derivatives(at)[0], free, bounds=bounds, tol=1e-13)
    assert theta == pytest.approx(best.x, abs=1e-5)
    assert value == pytest.approx(-best.fun, abs=1e-9)


def test_a_limit_that_is_neared_from_above_is_followed_to_its_end():
    """At infinite tau a held intercept counts for nothing, so every value that does not favour a finite tau ties."""
    fit = datasets.all_or_none_trial().fit()
    tied = [fit.lr_test(f"Intercept = {value}").statistic for value in (-3, 0, 3)]
    assert tied == pytest.approx([tied[1]] * 3, abs=1e-5)
    assert fit.confidence_interval(method="profile").high[0] < -3


def test_a_hill_is_climbed_from_the_higher_station_beside_it():
    rng = np.random.default_rng(219)
    X, dose = rng.standard_normal((500, 2)), np.zeros(500)
    y = rng.random(500) < special.expit(3 * X.sum(axis=1) - 3)
    carriers = np.argsort(3 * np.abs(X[:, 0]) + rng.gumbel(size=500))[-3:]
    dose[carriers] = rng.uniform(0.02, 1, 3)
    fit = rf.logistic(y, np.c_[dose, X], penalty="firth")
    assert fit.params[1] == pytest.approx(5.707, abs=1e-3)  # A hill at -9.19 is 0.09 lower.
