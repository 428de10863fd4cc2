"""Do anti-infective central venous catheters prevent bloodstream infections?

Eighteen randomized trials, each a cluster with its own baseline risk. Most arms saw three infections or fewer.

Data: Niel-Weise, Stijnen and van den Broek (2007), "Anti-infective-treated central venous catheters: a systematic
review of randomized controlled trials", Intensive Care Medicine 33, 2058-2068, as tabulated in the R package metadat.
"""

import pandas as pd

import rarefit as rf

# (infections, patients) with standard catheters, then with treated ones.
STUDIES = {
    "Bach 1996": ((3, 117), (0, 116)),
    "George 1997": ((3, 35), (1, 44)),
    "Maki 1997": ((9, 195), (2, 208)),
    "Raad 1997": ((7, 136), (0, 130)),
    "Heard 1998": ((6, 157), (5, 151)),
    "Collin 1999": ((4, 139), (1, 98)),
    "Hannan 1999": ((3, 177), (1, 174)),
    "Marik 1999": ((2, 39), (1, 74)),
    "Pierce 2000": ((19, 103), (1, 97)),
    "Sheng 2000": ((2, 122), (1, 113)),
    "Chatzinikolaou 2003": ((7, 64), (0, 66)),
    "Corral 2003": ((1, 58), (0, 70)),
    "Brun-Buisson 2004": ((5, 175), (3, 188)),
    "Leon 2004": ((11, 180), (6, 187)),
    "Yucel 2004": ((0, 105), (0, 118)),
    "Moretti 2005": ((1, 262), (0, 252)),
    "Rupp 2005": ((3, 362), (1, 345)),
    "Osma 2006": ((1, 69), (4, 64)),
}

data = pd.DataFrame(
    [(study, treated, *arm) for study, arms in STUDIES.items() for treated, arm in enumerate(arms)],
    columns=["study", "treated", "infections", "patients"],
)

fit = rf.formula.logistic("infections ~ treated + (1 | study)", data, trials="patients")
print(fit.summary())
print()
print(fit.test("treated", rng=1))
