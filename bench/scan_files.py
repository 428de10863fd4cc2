"""A whole scan as a user would write it: from PREFIX.bed, .bim, .fam and .tsv to PREFIX.rarefit.tsv."""

import sys

import numpy as np
import pandas as pd
from bed_reader import open_bed

import rarefit as rf

BLOCK = 500


def main(prefix):
    with open_bed(f"{prefix}.bed", num_threads=1) as bed:
        people = pd.read_csv(f"{prefix}.tsv", sep="\t", index_col="IID").reindex(bed.iid)
        complete = np.flatnonzero(people.notna().all(axis=1))
        people = people.iloc[complete]
        blocks = (bed.read(np.s_[complete, j : j + BLOCK], dtype="int8") for j in range(0, bed.sid_count, BLOCK))
        found = rf.scan(people.Y, blocks, people.drop(columns="Y"), event=2, names=bed.sid, progress=False)
    found.to_frame().to_csv(f"{prefix}.rarefit.tsv", sep="\t", float_format="%.6g")


if __name__ == "__main__":
    main(sys.argv[1])
