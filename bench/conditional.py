"""Conditional logistic fits beside the exact method of R's clogit. Without Rscript, there are no rows."""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import rarefit as rf
import workloads
from harness import best_times, speedup

GOAL = 20
SHAPES = {"2,000 sets of 5 with 1 case": (2000, 5, 1), "50 sets of 200 with 20 cases": (50, 200, 20)}
# R times itself, so neither its start nor its reading counts. Its time includes the model frame.
SCRIPT = """
library(survival)
d <- read.csv(commandArgs(TRUE), header = FALSE)
run <- function() clogit(V1 ~ V3 + V4 + V5 + V6 + V7 + strata(V2), d, method = "exact")
fit <- run()
seconds <- replicate(10, { start <- Sys.time(); run(); as.numeric(Sys.time() - start, units = "secs") })
cat(format(c(min(seconds), coef(fit), sqrt(diag(vcov(fit)))), digits = 12))
"""


def exact_fit(seed, shape):
    y, X, strata = workloads.matched_sets(seed, *shape)

    def ours():
        fit = rf.logistic(y, X, strata=strata)
        return *fit.params, *fit.se

    with tempfile.TemporaryDirectory() as folder:
        script, table = Path(folder, "clogit.R"), Path(folder, "sets.csv")
        script.write_text(SCRIPT)
        np.savetxt(table, np.c_[y, strata, X], delimiter=",")
        seconds, *theirs = map(float, subprocess.check_output(["Rscript", script, table]).split())
    np.testing.assert_allclose(ours(), theirs, rtol=0, atol=1e-5)
    return speedup(*best_times(ours), seconds, "R's clogit", GOAL)


def cases(seed):
    for name, shape in SHAPES.items() if shutil.which("Rscript") else ():
        yield f"conditional fit, {name}", partial(exact_fit, seed, shape)
