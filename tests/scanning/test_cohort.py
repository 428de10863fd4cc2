import numpy as np
from scipy import special

import rarefit as rf
from rarefit.data.inputs import read_binary
from rarefit.models.families.binomial import Binomial
from rarefit.models.model import Model
from rarefit.scanning.cohort import cohorts


def test_log_odds_include_the_offset():
    rng = np.random.default_rng(0)
    X, offset = rng.integers(0, 2, (400, 2)), rng.integers(-1, 2, 400) * 1.5
    y = rng.random(400) < special.expit(X[:, 0] + offset - 1)
    firth, plain = cohorts(Model(Binomial(read_binary(y, X, offset=offset)), "firth"))
    for cohort, penalty in (firth, "firth"), (plain, None):
        params = np.asarray(rf.logistic(y, X, offset=offset, penalty=penalty).params)
        np.testing.assert_allclose(cohort.people[:, -3], params[0] + X @ params[1:] + offset, atol=1e-6)
