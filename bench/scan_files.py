"""A whole scan as a user would write it: from PREFIX.bed, .bim, .fam and .tsv to PREFIX.OUTCOME.tsv."""

import sys

import pandas as pd

import rarefit as rf

COVARIATES = " + ".join(["age", "sex", "age2", *(f"PC{k}" for k in range(1, 11))])


def main(prefix, *outcomes):
    data, genotypes = pd.read_table(f"{prefix}.tsv"), rf.read_plink(prefix)
    formula = f"{' + '.join(outcomes)} ~ {COVARIATES}"
    found = rf.formula.scan(formula, data, genotypes, event=2, missing="drop", progress=False)
    for outcome in outcomes:
        (found[outcome] if len(outcomes) > 1 else found).write(f"{prefix}.{outcome}.tsv")


if __name__ == "__main__":
    main(*sys.argv[1:])
