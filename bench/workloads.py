"""Seeded inputs for the benchmarks. Design matrices hold no intercept column.

The order of the random draws is part of each workload: changing it changes the data.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse


class Clustered(NamedTuple):
    y: np.ndarray
    X: np.ndarray
    groups: np.ndarray


def draw_events(rng, log_odds):
    """Draw one 0/1 outcome for each log odds."""
    risk = 1 / (1 + np.exp(-log_odds))
    return (rng.random(len(risk)) < risk).astype(np.int64)


def _with_events_in_both_arms(rng, X, groups, *, intercept, slopes, tau):
    """Redraw a random-intercept outcome until each arm (column 0) has an event."""
    fixed = intercept + X @ np.asarray(slopes)
    while True:
        effects = tau * rng.standard_normal(groups.max() + 1)
        y = draw_events(rng, fixed + effects[groups])
        if np.unique(X[y == 1, 0]).size == 2:
            return Clustered(y, X, groups)


def _arm_and_normals(rng, n_rows, n_normals):
    arm = rng.integers(2, size=n_rows)
    return np.c_[arm, rng.standard_normal((n_rows, n_normals))]


def tiny_trial(seed=0):
    """A cluster-randomized trial, 24 clusters of 4, whose 8 events fall in 5 clusters."""
    rng = np.random.default_rng(seed)
    groups = np.arange(96) // 4
    X = (groups[:, None] % 2).astype(float)
    while True:
        data = _with_events_in_both_arms(rng, X, groups, intercept=-3.4, slopes=[1.0], tau=1.2)
        struck = groups[data.y == 1]
        if len(struck) == 8 and len(set(struck)) == 5:
            return data


def multicentre(seed=0, clusters=40):
    """Centres of 5 to 60 patients, with an arm, two measurements and a three-level stage."""
    rng = np.random.default_rng(seed)
    groups = np.arange(clusters).repeat(rng.integers(5, 61, size=clusters))
    stage = rng.integers(3, size=len(groups))
    X = np.c_[_arm_and_normals(rng, len(groups), 2), np.eye(3)[stage, 1:]]
    return _with_events_in_both_arms(rng, X, groups, intercept=-4.2, slopes=[0.5, 0.4, -0.3, 0.2, 0.4], tau=0.8)


def visits(seed=0, subjects=300):
    """Subjects seen seven times, with arm, month and their interaction, and strong clustering."""
    months = np.array([0.0, 1, 2, 3, 6, 9, 12])
    groups, visit = np.divmod(np.arange(subjects * len(months)), len(months))
    arm, month = groups % 2, months[visit]
    X = np.c_[arm, month, arm * month]
    rng = np.random.default_rng(seed)
    return _with_events_in_both_arms(rng, X, groups, intercept=-2.5, slopes=[-0.2, -0.3, -0.1], tau=3.0)


def registry(seed=0, rows=200_000):
    """A large register: clusters of about 50, an arm, nine measurements, and under 1% events."""
    rng = np.random.default_rng(seed)
    groups = np.sort(rng.integers(rows // 50, size=rows))
    X = _arm_and_normals(rng, rows, 9)
    slopes = [0.3, *rng.normal(scale=0.2, size=9)]
    return _with_events_in_both_arms(rng, X, groups, intercept=-5.8, slopes=slopes, tau=0.8)


def few_events(seed=0, events=1):
    """Return ``(y, X, groups)``: twelve small sites, an arm and a covariate, with the events placed at random."""
    rng = np.random.default_rng(seed)
    groups = np.arange(12).repeat(rng.integers(6, 24, 12))
    X = _arm_and_normals(rng, len(groups), 1)
    return np.isin(np.arange(len(groups)), rng.choice(len(groups), events, replace=False)) * 1, X, groups


def _with_several_effects(rng, X, fixed, *effects):
    """Redraw an outcome until each arm has an event. An effect is a pair: each row's unit, and its loading."""
    while True:
        random = sum(rng.standard_normal(units.max() + 1)[units] * loading for units, loading in effects)
        y = draw_events(rng, fixed + random)
        if np.unique(X[y == 1, 0]).size == 2:
            return y


def varying_effect(seed=0, clusters=20):
    """Clinics of 20 to 80, with a measurement and an arm (column 0) whose effect varies by clinic; 4% events."""
    rng = np.random.default_rng(seed)
    groups = np.arange(clusters).repeat(rng.integers(20, 81, size=clusters))
    X = _arm_and_normals(rng, len(groups), 1)
    y = _with_several_effects(rng, X, X @ [0.5, 0.4] - 3.85, (groups, 0.8), (groups, 0.5 * X[:, 0]))
    return Clustered(y, X, groups)


def trajectories(seed=0, subjects=200):
    """Six visits each, with arm, time (column 1) and their interaction; every subject has a trend. 12% events."""
    groups, time = np.divmod(np.arange(6 * subjects), 6)
    X = np.c_[groups % 2, time, groups % 2 * time].astype(float)
    fixed = X @ [-0.2, -0.2, -0.1] - 2.5
    y = _with_several_effects(np.random.default_rng(seed), X, fixed, (groups, 2.0), (groups, 0.3 * time))
    return Clustered(y, X, groups)


def stepped_wedge(seed=0, clusters=12, size=20, effect=-0.5):
    """Return ``(y, X, groups, periods)``: four waves cross over in five periods, which X has as dummies; 3% events."""
    cells = np.arange(clusters * 5 * size) // size
    groups, periods = np.divmod(cells, 5)
    X = np.c_[periods > groups % 4, np.eye(5)[periods, 1:]]
    fixed = effect * X[:, 0] + 0.05 * periods - 3.55
    return _with_several_effects(np.random.default_rng(seed), X, fixed, (groups, 0.6), (cells, 0.3)), X, groups, periods


def case_control(seed=0, rows=100, columns=5):
    """Return ``(y, X)``: about a tenth are cases, and column 0 flags a few carriers."""
    rng = np.random.default_rng(seed)
    X = np.zeros((rows, columns))
    X[rng.choice(rows, size=max(3, rows // 200), replace=False), 0] = 1
    X[:, 1:] = rng.standard_normal((rows, columns - 1))
    slopes = np.array([1.5, *rng.normal(scale=0.3, size=columns - 1)])
    return draw_events(rng, X @ slopes - 2.5), X


def variants(seed=0, people=50_000, count=5_000):
    """Return ``(y, genotypes, X)``: 2% cases, sparse flags of under 300 carriers, most far fewer; ten covariates."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((people, 10))
    y = draw_events(rng, X @ rng.normal(scale=0.2, size=10) - 4.1)
    n_carriers = np.exp(rng.uniform(high=np.log(300), size=count)).astype(int)
    carriers = np.concatenate([rng.choice(people, size=n, replace=False) for n in n_carriers])
    places = carriers, np.arange(count).repeat(n_carriers)
    return y, sparse.csc_array((np.ones(len(carriers)), places), shape=(people, count)), X


def exome(prefix, seed=0, people=50_000, count=20_000, common=False):
    """Write PREFIX.bed, .bim and .fam, and PREFIX.tsv: IID, Y (2 for the 2% of cases, else 1) and 13 covariates.

    Nearly half the variants are singletons, and 1.4% have a frequency of 1% or more; with ``common``, all do. A
    variant lacks 0.3% of its calls on average, and 10% at most. The table is shuffled, and 3% of its rows have a gap.
    """
    import pandas as pd
    from bed_reader import create_bed

    rng = np.random.default_rng(seed)
    ids = pd.Index([f"person{i}" for i in range(people)], name="IID")
    age, sex = rng.standard_normal(people), rng.integers(2, size=people)
    table = pd.DataFrame({"age": age, "sex": sex, "age2": age**2}, ids)
    table[[f"PC{k + 1}" for k in range(10)]] = rng.standard_normal((people, 10))
    log_odds = 0.4 * age + 0.5 * sex + 0.15 * table.PC1.to_numpy() - 4.3

    possible = np.arange(people // 50 if common else 1, people + 1)
    weights = possible**-1.65 + 0.0045 / possible  # A growing population's excess of rare alleles, and a neutral tail.
    allele_counts = rng.choice(possible, count, p=weights / weights.sum())
    gap_rates = rng.lognormal(np.log(0.001), 1.5, count).clip(max=0.1)
    causal = (rng.random(count) < 0.01) & (allele_counts > 30) & (allele_counts < 400)

    labels = {"iid": table.index, "chromosome": ["1"] * count, "bp_position": np.arange(count) + 1}
    with create_bed(f"{prefix}.bed", people, count, labels, num_threads=1) as bed:
        for allele_count, gap_rate, is_causal in zip(allele_counts, gap_rates, causal, strict=True):
            calls = np.zeros(people, np.int8)
            np.add.at(calls, rng.choice(2 * people, allele_count, replace=False) % people, 1)
            if is_causal:
                log_odds += 2.0 * calls
            calls[rng.choice(people, rng.binomial(people, gap_rate), replace=False)] = -127
            bed.write(calls)

    table.insert(0, "Y", 1.0 + draw_events(rng, log_odds))
    for column, gap_rate in ("Y", 0.02), ("PC3", 0.01):
        table.loc[rng.random(people) < gap_rate, column] = np.nan
    table.iloc[rng.permutation(people)].to_csv(f"{prefix}.tsv", sep="\t", na_rep="NA", float_format="%.6g")


def tables(seed=0, count=200_000, rare=True):
    """Return a batch of case-by-carrier tables, for rare or common variants."""
    rng = np.random.default_rng(seed)
    totals = np.array([rng.integers(1_000, 5_000, size=count), rng.integers(5_000, 50_000, size=count)])
    low, high = np.log((2e-5, 2e-3) if rare else (0.02, 0.4))
    carriers = rng.binomial(totals, np.exp(rng.uniform(low, high, size=count)))
    return np.stack([carriers.T, (totals - carriers).T], axis=-1).copy()


def ratings(seed=0, clusters=100, size=10):
    """Clustered ratings from 0 to 4, the top one rare, with an arm and three measurements."""
    rng = np.random.default_rng(seed)
    groups = np.arange(clusters * size) // size
    X = _arm_and_normals(rng, len(groups), 3)
    latent = X @ np.array([0.4, 0.5, -0.3, 0.1]) + rng.standard_normal(clusters)[groups]
    latent += rng.logistic(size=len(groups))
    return Clustered(np.digitize(latent, [0.0, 1.5, 3.0, 5.2], right=True), X, groups)


BOOTSTRAP_WORKLOADS = (tiny_trial, multicentre, visits)


def matched_sets(seed=0, n_sets=2000, size=5, n_cases=1):
    """Sets with equal numbers of cases; an exposure of 5% and four normal covariates."""
    rng = np.random.default_rng(seed)
    n_rows = n_sets * size
    X = np.c_[rng.random(n_rows) < 0.05, rng.standard_normal((n_rows, 4))]
    liability = X @ [0.7, 0.3, -0.2, 0.1, 0] + rng.gumbel(size=n_rows)
    ranks = liability.reshape(n_sets, size).argsort().argsort()
    return (ranks.ravel() >= size - n_cases).astype(np.int64), X, np.arange(n_rows) // size
