"""Write the made-up study of the manual's scan: 5,000 people and 1,000 variants, of which rs700 raises the risk."""

import numpy as np
import pandas as pd
from pgenlib import PgenWriter

rng = np.random.default_rng(0)
frequencies = np.geomspace(0.0002, 0.02, 1000)
genotypes = rng.binomial(2, frequencies, size=(5000, 1000)).astype(np.int8)  # People by variants.
covariates = rng.standard_normal((5000, 2))
log_odds = -3 + covariates @ [0.5, 0.2] + 2 * genotypes[:, 700]
y = rng.random(5000) < 1 / (1 + np.exp(-log_odds))

with PgenWriter(b"study.pgen", 5000, 1000) as file:
    file.append_biallelic_batch(genotypes.T.copy())

ids, j = [f"person{i}" for i in range(5000)], np.arange(1000)
variants = {"#CHROM": 1 + j // 250, "POS": 1 + 1000 * j, "ID": [f"rs{k}" for k in j], "REF": "C", "ALT": "T"}
people = pd.DataFrame(covariates, columns=["age", "PC1"]).assign(IID=ids, Y=1 + y, centre=rng.integers(4, size=5000))
people["Z"] = rng.choice([1, 2, -9], 5000, p=[0.8, 0.1, 0.1])  # A second outcome, which some people lack.
for chromosome in range(1, 5):
    people[f"loco{chromosome}"] = rng.normal(0, 0.3, 5000)  # Stands in for a polygenic prediction.

files = {
    "pvar": pd.DataFrame(variants),
    "psam": pd.DataFrame({"#IID": ids}),
    "tsv": people.sample(4950, random_state=0),
}
for suffix, frame in files.items():
    frame.to_csv(f"study.{suffix}", sep="\t", index=False)
print("Wrote study.pgen, study.pvar, study.psam and study.tsv.")
