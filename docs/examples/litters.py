"""Does a treatment of pregnant mice affect their foetuses?

Twenty litters, half of them treated, have 25 affected foetuses. The data were chosen because calibration
matters here: Wald and chi-square reject at 5%, and the calibrated test in the summary does not.

Data: Kupper and Haseman (1978), Biometrics 34, 69-76, as tabulated in the data set `mice` of the R package aod.
"""

import rarefit as rf

data = {
    "litter": range(20),
    "treated": [0] * 10 + [1] * 10,
    "affected": [0, 2, 0, 0, 0, 0, 0, 1, 2, 1, 0, 2, 1, 0, 2, 3, 0, 4, 1, 6],
    "foetuses": [5, 6, 7, 7, 8, 8, 8, 9, 9, 10, 5, 5, 7, 8, 8, 8, 9, 9, 10, 10],
}

fit = rf.formula.logistic("affected ~ treated + (1 | litter)", data, trials="foetuses")
print(fit.summary())
rf.plot.bootstrap(fit.test("treated", rng=1)).figure.savefig("litters.png")
