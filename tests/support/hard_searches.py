"""Seeded data on which a search is easily misled, as arguments of `rf.logistic` or `rf.ordinal`, and a grid oracle."""

import numpy as np
from scipy.special import expit, log_expit

from ordinal_oracles import MODELS


def _ordinal_model(seed):
    return dict(zip(("family", "link"), MODELS[seed % len(MODELS)], strict=True))


def small_ordinal_trial(seed):
    """20 to 60 rows in small clusters, with 3 to 5 levels of which the upper ones are rare."""
    rng = np.random.default_rng([12, seed])
    size = int(rng.integers(2, 7))
    n_clusters = int(rng.integers(max(4, -(-20 // size)), 60 // size + 1))
    groups = np.repeat(np.arange(n_clusters), size)
    X = {"t": groups % 2 if rng.random() < 0.5 else rng.integers(0, 2, len(groups))}
    if rng.random() < 0.7:
        X["age"] = rng.integers(20, 80, len(groups))
    n_levels = int(rng.integers(3, 6))
    latent = rng.choice([0, 1, 2]) * X["t"] + 0.03 * (X.get("age", 50) - 50)
    latent += rng.choice([0.3, 1, 2, 3]) * rng.normal(size=n_clusters)[groups] + rng.logistic(size=len(groups))
    cuts = rng.choice([0, 2, 3, 4.5]) + np.cumsum(rng.uniform(0.3, 1.5, n_levels - 1)) - 0.5
    y = np.searchsorted(cuts, latent)
    return {"y": y, "X": X, "groups": groups, "levels": range(n_levels), **_ordinal_model(seed)}


def _doses(rng, seed, n_rows, n_carriers):
    """Spread evenly, spread over two decades, or counts."""
    kinds = rng.uniform(0.02, 2, n_carriers), np.exp(rng.uniform(-4.6, 0.7, n_carriers)), rng.integers(1, 3, n_carriers)
    return np.r_[kinds[seed % 3].round(3), np.zeros(n_rows - n_carriers)]


def few_carriers(seed):
    """A covariate, and two to six carriers of unequal dose."""
    rng = np.random.default_rng([21, seed])
    n_rows, n_carriers = int(rng.choice([60, 200])), int(rng.integers(2, 7))
    z = rng.normal(size=n_rows)
    y = rng.random(n_rows) < expit(rng.choice([-1, -3]) + rng.choice([0.5, 1.5, 2.5]) * z)
    if rng.random() < 0.5:
        y[:n_carriers] = rng.random(n_carriers) < 0.5
    return {"y": y, "X": {"z": z, "dose": _doses(rng, seed, n_rows, n_carriers)}, "penalty": "firth"}


def dose_profile(data):
    """A grid over the dose's coefficient, and Firth's objective there, by Fisher scoring of the other two."""
    y, dose = data["y"] * 1.0, data["X"]["dose"]
    X = np.c_[np.ones(len(y)), data["X"]["z"], dose]
    grid = np.geomspace(0.3 / dose.max(), 25 / dose[dose > 0].min(), 45)
    params = np.c_[np.zeros((90, 2)), np.r_[-grid[::-1], grid]]
    for _ in range(25):
        eta = params @ X.T
        risk, weight = expit(eta), expit(eta) * expit(-eta)
        information = (X.T * weight[:, None]) @ X
        value = log_expit((2 * y - 1) * eta).sum(axis=1) + np.linalg.slogdet(information)[1] / 2
        size = np.sqrt(information.diagonal(axis1=1, axis2=2))[:, None]
        hat = weight * np.vecdot(X / size @ np.linalg.pinv(information / size / size.mT), X / size)
        score = (y - risk + hat * (0.5 - risk)) @ X[:, :2]
        step = np.linalg.solve((X[:, :2].T * (weight * (1 + hat))[:, None]) @ X[:, :2], score[..., None])[..., 0]
        if np.vecdot(step, score).max() < 1e-7:
            break
        params[:, :2] += step / np.maximum(1, np.abs(step).max(axis=1, keepdims=True) / 2)
    return params[:, 2], value


def missed_by_firth(data, fit):
    """What the grid finds that the fit does not."""
    grid, profile = dose_profile(data)
    (low,), (high,) = fit.confidence_interval(method="profile", names="dose")
    inside = grid[profile > fit.penalized_loglik - 1.9207 + 1e-4]
    missed = ["a higher maximum"] * bool(profile.max() > fit.penalized_loglik + 1e-4)
    return missed + ["a wider limit"] * (not ((low <= inside) & (inside <= high)).all())


def ordinal_carriers(seed):
    """An ordinal outcome with a skewed or normal covariate, and perhaps a few carriers and an arm."""
    rng = np.random.default_rng([14, seed])
    n_rows, n_levels = int(rng.choice([12, 20, 30, 60, 200])), int(rng.integers(3, 7))
    X = {"z": rng.normal(size=n_rows) if rng.random() < 0.6 else rng.lognormal(0, 1.2, n_rows)}
    n_carriers = int(rng.integers(1, 6))
    dose = _doses(rng, seed, n_rows, n_carriers)
    if rng.random() < 0.7:
        X["dose"] = dose
    if rng.random() < 0.5:
        X["t"] = np.arange(n_rows) % 2
    latent = rng.choice([0.5, 1.5, 4]) * X["z"] + rng.choice([0, 3]) * X.get("t", 0) + rng.logistic(size=n_rows)
    y = np.searchsorted(np.quantile(latent, np.sort(rng.uniform(0.2, 0.98, n_levels - 1))), latent)
    if rng.random() < 0.5:
        y[:n_carriers] = rng.integers(0, n_levels, n_carriers)
    return {"y": y, "X": X, "levels": range(n_levels), "penalty": "firth", **_ordinal_model(seed)}


def heavy_rows(seed, most=1e7):
    """Nearly separated data that mix weights of 1 and of 10,000 to ``most``. Seeds cycle through every model."""
    rng = np.random.default_rng([13, seed])
    n_clusters = int(rng.integers(3, 12))
    groups = np.repeat(np.arange(n_clusters), int(rng.integers(2, 7)))
    n_rows, kind = len(groups), seed % 6
    X = {"t": groups % 2 if rng.random() < 0.3 else rng.permutation(n_rows) % 2, "x": rng.normal(size=n_rows).round(2)}
    latent = rng.choice([0, 2, 6]) * X["t"] + rng.choice([1, 4, 15]) * X["x"]
    latent += rng.choice([0.3, 1, 4]) * rng.normal(size=n_clusters)[groups] + rng.logistic(size=n_rows)
    heavy = rng.random(n_rows) < rng.choice([0.1, 0.3, 0.7])
    weights = np.where(heavy, np.round(10 ** rng.uniform(4, np.log10(most), n_rows)), 1)
    data = {"y": latent > 0, "X": X, "weights": weights, "groups": None if kind in (2, 5) else groups}
    if kind < 3:
        return data | {"penalty": [None, "soft", "firth"][kind]}
    if kind == 3:
        trials = np.round(weights * rng.uniform(1, 3, n_rows)).astype(int)
        y = rng.binomial(trials, expit(latent / 4 - rng.choice([0, 8, 15])))
        return data | {"y": y, "trials": trials, "weights": None, "penalty": [None, "soft"][seed // 6 % 2]}
    data |= {"y": np.searchsorted([-2, 0, 3], latent), "levels": range(4), **_ordinal_model(seed // 6)}
    return data | {"penalty": None if kind == 4 or seed // 42 % 2 else "firth"}


def _two_predictors(rng, sizes, arm_by_cluster, ordinal):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    X = np.c_[groups % 2 if arm_by_cluster else rng.integers(0, 2, groups.size), rng.normal(size=groups.size)]
    latent = rng.choice([-4, -2.5, -1]) + X @ [0.5, rng.choice([0.3, 2.0])]
    latent += rng.choice([0, 0.3, 1, 2, 4]) * rng.normal(size=len(sizes))[groups] + rng.logistic(size=groups.size)
    if ordinal:
        return {"y": np.searchsorted([0, 1], latent), "X": X, "groups": groups, "levels": range(3)}
    return {"y": (latent > 0) * 1, "X": X, "groups": groups}


def _cluster_sizes(rng, n):
    """Equal, uneven, a few huge beside many tiny, and skewed."""
    return [
        np.full(n, rng.integers(2, 12)),
        rng.integers(2, 40, n),
        np.r_[rng.integers(100, 400, rng.integers(1, 6)), rng.integers(1, 5, n)],
        np.ceil(rng.lognormal(1, 1.3, n)).astype(int),
    ]


def similar_clusters(seed):
    """6 to 40 clusters of equal or uneven size. Every third outcome is ordinal."""
    rng = np.random.default_rng([6, seed])
    sizes = _cluster_sizes(rng, rng.choice([6, 8, 12, 24, 40]))[seed % 2]
    return _two_predictors(rng, sizes, seed % 4 < 2, seed % 3 == 0)


def dissimilar_clusters(seed):
    """A few clusters of hundreds of rows, beside many of at most four."""
    rng = np.random.default_rng([5, seed])
    sizes = _cluster_sizes(rng, rng.choice([6, 12, 25, 50, 100]))[2]
    return _two_predictors(rng, sizes, seed % 2, seed % 3 == 0)


def rival_clusters(seed):
    """Counts from huge clusters that are alike, and from many tiny ones that differ widely."""
    rng = np.random.default_rng([77, seed])
    copies = rng.choice([1, 3, 10, 30])
    kinds = [
        (rng.choice([100, 1000, 10_000]), rng.integers(2, 12), rng.choice([0, 0.05, 0.2])),
        (rng.choice([10, 30]), rng.integers(0, 4), rng.choice([0.3, 1])),
        (rng.choice([2, 3, 4, 8]), rng.integers(5, 60), rng.choice([1.5, 3, 6, 15])),
    ]
    trials, tau = (np.repeat([kind[k] for kind in kinds], [copies * kind[1] for kind in kinds]) for k in (0, 2))
    x = rng.integers(0, 2, len(trials)) * 1.0
    y = rng.binomial(trials, expit(rng.choice([0, -1, -3]) + 0.3 * x + tau * rng.normal(size=len(x))))
    return {"y": y, "X": x[:, None], "groups": np.arange(len(x)), "trials": trials}
