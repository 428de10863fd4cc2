"""How often fit.influence has a finding: on data drawn from the model, and with one cluster that makes an effect."""

import argparse

import harness

harness.pin_blas()

import numpy as np  # noqa: E402

import rarefit as rf  # noqa: E402

# Clusters, their smallest and largest size, the intercept, and whether whole clusters are treated.
DESIGNS = [
    (8, 30, 30, -1.0, False),
    (12, 20, 20, -1.0, True),
    (20, 5, 60, -1.5, False),
    (24, 20, 20, -2.0, True),
    (40, 5, 60, -3.5, False),
    (100, 6, 6, -1.0, True),
]


def simulate(rng, design, effect, ordinal=False, planted=False):
    n_clusters, smallest, largest, intercept, by_cluster = design
    sizes = rng.integers(smallest, largest + 1, n_clusters)
    sizes[0] *= 4 if planted else 1
    groups = np.arange(n_clusters).repeat(sizes)
    arm = groups % 2 if by_cluster else rng.integers(2, size=len(groups))
    X = np.c_[arm, rng.normal(size=len(groups))]
    latent = intercept + X @ [effect, 0.3] + rng.normal(0, 0.7, n_clusters)[groups] + rng.logistic(size=len(groups))
    if planted:
        latent += 4 * (groups == 0) * (arm - 0.25)
    if ordinal:
        return rf.ordinal(np.digitize(latent, [-1.5, 0, 1]), X, levels=range(4), groups=groups)
    return rf.logistic(latent > 0, X, groups=groups)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng, runs = np.random.default_rng(args.seed), range(args.simulations)
    print(
        harness.markdown_header(
            "clusters", "size", "treated", "no effect", "effect", "ordinal", "no h", "planted, found"
        )
    )
    for design in DESIGNS:
        rates = [
            f"{np.mean([bool(simulate(rng, design, *options).influence(h).findings) for _ in runs]):.1%}"
            for h, *options in [("x0", 0.0), ("x0", 0.6), ("x0", 0.6, True), (None, 0.6)]
        ]
        found = ""
        if not design[4]:
            results = (simulate(rng, design, 0.0, planted=True).influence("x0") for _ in runs)
            carried = [0 in each.influential for each in results if each.test.pvalue <= 0.05 < each.pvalues[0]]
            found = f"{sum(carried)} of {len(carried)}"
        size = design[1] if design[1] == design[2] else f"{design[1]} to {design[2]}"
        print(harness.markdown_row(design[0], size, "clusters" if design[4] else "people", *rates, found), flush=True)


if __name__ == "__main__":
    main()
