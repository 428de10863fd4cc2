"""Scans beside firthmodels and plink2; their threads, scaling, forms of input and memory."""

import shutil
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy import sparse, special

import rarefit as rf
import scan_files
import workloads
from firth import PEER, STANDARD_ERROR_FRACTION, STATISTIC_TOLERANCE, peer_fit
from harness import best_times, cost, megabytes, speedup
from system import fresh_process, resident_bytes, tenfold_time

N_PEER_VARIANTS = 20
N_COMMON_VARIANTS = 100
PLINK_CASE_CARRIERS = 50
PLINK_FRACTION = 0.25  # Of a standard error: it has no penalty, and holds the covariates' coefficients fixed.
FROM_FILES = sys.executable, Path(__file__).resolve().with_name("scan_files.py")

variants = cache(workloads.variants)


def scan(y, genotypes, X, workers=1):
    found = rf.scan(y, genotypes, X, workers=workers)
    return found, found.pvalue, found.firth_pvalue


def peer_rows(y, genotypes, X):
    fits = [peer_fit(y, np.c_[doses, X]).lrt(0) for doses in genotypes.T]
    return np.array([(fit.coef_[0], special.chdtri(1, fit.lrt_pvalues_[0])) for fit in fits]).T


def beside_firthmodels(y, genotypes, X, first, goal):
    """The peer fits and tests only the variants in ``first``."""
    ours, theirs, n = partial(scan, y, genotypes, X), partial(peer_rows, y, first, X), first.shape[1]
    found, (beta, statistic) = ours()[0], theirs()
    np.testing.assert_allclose((beta - found.beta[:n]) / found.se[:n], 0, atol=STANDARD_ERROR_FRACTION)
    np.testing.assert_allclose(statistic, found.firth_statistic[:n], rtol=STATISTIC_TOLERANCE, atol=STATISTIC_TOLERANCE)
    our_time, their_time = best_times(ours, theirs)
    return speedup(our_time / len(found), their_time / n, PEER, goal)


def rare(seed):
    y, genotypes, X = variants(seed)
    return beside_firthmodels(y, genotypes, X, genotypes[:, :N_PEER_VARIANTS].toarray(), 400)


def common(seed, frequency):
    y, _, X = variants(seed)
    genotypes = np.random.default_rng([seed, 1]).binomial(2, frequency, (N_COMMON_VARIANTS, len(y))).astype(np.int8).T
    return beside_firthmodels(y, genotypes, X, genotypes[:, :N_PEER_VARIANTS], None)


def beside_plink(seed, goal, **shape):
    """Two whole processes, from the same files to a results file. This is plink2's fastest mode, with a Wald test.

    Debian's plink2 uses the system's BLAS, so install libopenblas0-serial with it.
    """
    import pandas as pd

    options = "plink2 --bfile exome --pheno exome.tsv --pheno-name Y --covar exome.tsv --covar-col-nums 3-15"
    options += " --glm cc-residualize hide-covar --threads 1 --memory 2000"
    commands = [*FROM_FILES, "exome", "Y"], options.split()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        workloads.exome(folder / "exome", seed, **shape)
        runs = [partial(subprocess.run, command, cwd=folder, check=True, capture_output=True) for command in commands]
        # Not in turns: while plink2 runs for minutes, the system may evict the files that our process reads.
        times = [best_times(run, seconds=10, min_rounds=0)[0] for run in runs]
        ours, theirs = (pd.read_table(folder / file) for file in ("exome.Y.tsv", "plink2.Y.glm.logistic.hybrid"))
    # Only with many case carriers does Firth's estimate come near that of maximum likelihood.
    compared = (ours.expected_case_carriers > PLINK_CASE_CARRIERS) & ~ours.flipped & (theirs.A1 == theirs.ALT)
    assert compared.any(), "no variant is common enough to compare"
    np.testing.assert_allclose(
        ((np.log(theirs.OR) - ours.firth_beta) * ours.score_variance**0.5)[compared], 0, atol=PLINK_FRACTION
    )
    peer = " ".join(subprocess.check_output(["plink2", "--version"], text=True).split()[:2])
    return speedup(*times, f"{peer}, cc-residualize", goal)


def ten_outcomes(seed, as_processes):
    """From files to results files. Each further outcome is a shuffle of the first, with its gaps."""
    import pandas as pd

    outcomes, rng = [f"Y{k}" for k in range(10)], np.random.default_rng([seed, 1])
    with tempfile.TemporaryDirectory() as name:
        workloads.exome(prefix := Path(name) / "exome", seed)
        table = pd.read_table(f"{prefix}.tsv")
        table = table.assign(**{outcome: rng.permutation(table.Y) for outcome in outcomes[1:]}, Y0=table.Y)
        table.to_csv(f"{prefix}.tsv", sep="\t", index=False, na_rep="NA")

        def run(*groups):
            for group in groups:
                if as_processes:
                    subprocess.run([*FROM_FILES, prefix, *group], check=True)
                else:
                    scan_files.main(prefix, *group)

        run(outcomes)
        together = pd.read_table(f"{prefix}.Y9.tsv").pvalue
        times = best_times(partial(run, outcomes), partial(run, *zip(outcomes)), seconds=0, min_rounds=1)
        np.testing.assert_allclose(pd.read_table(f"{prefix}.Y9.tsv").pvalue, together, rtol=1e-3)
    return speedup(*times, "ten scans", 2)


def scan_exome(prefix):
    scan_files.main(prefix, "Y")
    return resident_bytes("VmHWM")


def exome_memory(seed):
    with tempfile.TemporaryDirectory() as name, fresh_process() as process:
        workloads.exome(prefix := Path(name) / "exome", seed)
        return cost(process.submit(scan_exome, prefix).result(), 1e9, "the limit", 1, megabytes)


def hard_cohort(seed, trouble):
    """A further rare variant's time, beside its time in the usual cohort."""
    usual = y, genotypes, X = variants(seed)
    rng = np.random.default_rng([seed, 1])
    if trouble == "5% missing calls":
        genotypes = genotypes[:, :1000].toarray()
        genotypes[rng.random(genotypes.shape) < 0.05] = np.nan
        genotypes = sparse.csc_array(genotypes)
    elif trouble == "100 cases":
        y = np.isin(np.arange(len(y)), rng.choice(np.flatnonzero(y), 100, replace=False))
    else:
        centre = rng.integers(22, size=len(y))
        y, X = y * (centre != 1), np.c_[X, centre[:, None] == np.arange(1, 22)]
    cohorts = (y, genotypes, X), usual
    times = best_times(*(partial(scan, y, part, X) for y, whole, X in cohorts for part in (whole, whole[:, :1])))
    ours, base = (times[0] - times[1]) / genotypes.shape[1], (times[2] - times[3]) / usual[1].shape[1]
    return cost(ours, base, "without", 10)


def two_threads(seed):
    two, one = (partial(scan, *variants(seed, count=50_000), workers) for workers in (2, 1))
    np.testing.assert_array_equal(two()[1], one()[1])
    return speedup(*best_times(two, one), "one thread", 1.8)


def tenfold(seed, **larger):
    return tenfold_time(partial(scan, *variants(seed, **larger)), partial(scan, *variants(seed)))


def tenfold_people_per_variant(seed):
    """Without the set-up, which is the time of a scan of one variant."""
    cohorts = [variants(seed, people=people, count=20_000) for people in (500_000, 50_000)]
    times = best_times(*(partial(scan, y, part, X) for y, whole, X in cohorts for part in (whole, whole[:, :1])))
    return cost((times[0] - times[1]) / 20_000, (times[2] - times[3]) / 20_000, "a tenth the people", 1.5)


def dense(seed, order, missing=0.0):
    y, genotypes, X = variants(seed)
    calls = genotypes.astype(np.int8).toarray(order=order)
    places = np.random.default_rng([seed, 1]).integers(calls.size, size=int(missing * calls.size))
    calls.flat[places] = -127
    times = np.array(best_times(partial(scan, y, calls, X), partial(scan, y, genotypes, X))) / calls.shape[1]
    return cost(*times, "sparse, none missing", None)


def scan_many(seed, streamed):
    """Return the peak size of the whole process, with its interpreter and data."""
    y, genotypes, X = workloads.variants(seed, count=100_000)
    blocks = (genotypes[:, j : j + 1000].astype(np.int8).toarray() for j in range(0, 100_000, 1000))
    assert np.isfinite(scan(y, blocks if streamed else genotypes, X)[1]).all(), "a variant was not tested"
    return resident_bytes("VmHWM")


def memory(seed, streamed):
    with fresh_process() as process:
        return cost(process.submit(scan_many, seed, streamed).result(), 1e9, "the limit", 1, megabytes)


def cases(seed):
    yield "scan, per variant", partial(rare, seed)
    if shutil.which("plink2"):
        yield "exome of 20,000 variants, files to results, beside plink2", partial(beside_plink, seed, 50)
        common_only = partial(beside_plink, seed, 2, count=2_000, common=True)
        yield "2,000 common variants, files to results, beside plink2", common_only
    yield "peak memory, exome from files to results", partial(exome_memory, seed)
    yield "ten outcomes from files to results, as processes", partial(ten_outcomes, seed, True)
    yield "ten outcomes from files to results, in one process", partial(ten_outcomes, seed, False)
    for trouble in "5% missing calls", "100 cases", "a case-free centre among 22":
        yield f"scan, per rare variant, with {trouble}", partial(hard_cohort, seed, trouble)
    for frequency in 0.05, 0.3:
        yield f"scan, per variant of allele frequency {frequency}", partial(common, seed, frequency)
    yield "scan of 50,000 variants on two threads", partial(two_threads, seed)
    yield "scan of ten times the variants", partial(tenfold, seed, count=50_000)
    yield "scan of ten times the people", partial(tenfold, seed, people=500_000)
    yield "scan of ten times the people, per further variant", partial(tenfold_people_per_variant, seed)
    yield "scan, per variant, dense int8 by variants", partial(dense, seed, "F")
    yield "scan, per variant, dense int8 by people", partial(dense, seed, "C")
    yield "scan, per variant, dense int8 with 1% missing calls", partial(dense, seed, "F", 0.01)
    yield "peak memory, scan of 100,000 sparse variants", partial(memory, seed, False)
    yield "peak memory, scan of 100,000 variants in dense blocks", partial(memory, seed, True)
