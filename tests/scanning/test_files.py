"""Scans from PLINK files and tables, with offsets and several outcomes."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pgenlib
import pytest
from bed_reader import to_bed
from numpy.testing import assert_allclose, assert_array_equal

import rarefit as rf

N = 603
IDS = [f"s{i}" for i in range(N)]
SEX = 1 + np.arange(N) % 2
FREQUENCIES = [0.002, 0.01, 0.05, 0.3, 0.5, 0.7, 0.99, 0, 0.004, 0.02]
CHROMOSOMES = ["1"] * 6 + ["2"] * 4


@pytest.fixture
def calls():
    rng = np.random.default_rng(0)
    calls = rng.binomial(2, FREQUENCIES, (N, len(FREQUENCIES))).astype(float)
    calls[rng.random(calls.shape) < 0.01] = np.nan
    return calls


@pytest.fixture
def data():
    rng = np.random.default_rng(1)
    columns = {name: rng.standard_normal(N) for name in ("age", "loco1", "loco2")}
    columns |= {name: 1 + (rng.random(N) < 0.3) for name in "YZ"}
    return pd.DataFrame({"IID": IDS, "sex": SEX, "centre": rng.choice(list("abc"), N), **columns})


def write(folder, calls, kind="pgen", chromosomes=CHROMOSOMES, ids=IDS, fids=None):
    prefix, fids = folder / "a.study", fids or ["0"] * N
    if kind == "bed":
        to_bed(folder / "a.study.bed", calls)
    else:
        with pgenlib.PgenWriter(bytes(folder / "a.study.pgen"), N, calls.shape[1], dosage_present=True) as file:
            file.append_dosages_batch(np.nan_to_num(calls.T, nan=-9).copy())
    (folder / "a.study.bim").write_text("".join(f"{c} v{j} 0 {j + 1} T C\n" for j, c in enumerate(chromosomes)))
    (folder / "a.study.fam").write_text(
        "".join(f"{f} {i} 0 0 {s} -9\n" for f, i, s in zip(fids, ids, SEX, strict=True))
    )
    return rf.read_plink(prefix)


def assert_same(found, expected):
    for name in "beta", "se", "logpvalue", "score", "score_variance", "allele_count", "allele_frequency", "n":
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-6, atol=1e-8, err_msg=name)
    for name in "flipped", "case_carriers", "control_carriers", "status":
        assert_array_equal(getattr(found, name), getattr(expected, name), err_msg=name)


def by_arrays(data, calls, rows=slice(None), outcome="Y", **options):
    return rf.scan(data[outcome].to_numpy()[rows] == 2, calls[rows], data[["age"]].to_numpy()[rows], **options)


@pytest.mark.parametrize("kind", ["bed", "pgen"])
def test_people_are_matched_by_id_and_those_left_out_are_counted(tmp_path, calls, data, kind):
    table = data.astype({"Y": float})
    table.loc[[3, 4, 5], "Y"], table.loc[[5, 6, 7], "age"] = [0, -9, np.nan], [np.nan, -9, np.nan]
    table.loc[8, "centre"], table.loc[9, "sex"] = "NONE", 0
    strangers = data[:4].assign(IID=["w", "x", "y", None], centre="elsewhere", Y=7)
    table = pd.concat([table[2:], strangers]).sample(frac=1, random_state=0).rename(columns={"IID": "#IID"})
    genotypes, formula = write(tmp_path, calls, kind), "Y ~ age + sex + C(centre)"
    found = rf.formula.scan(formula, table, genotypes, event=2, missing="drop")
    rows = np.r_[2, 10:N]
    X = np.column_stack([data.age, data.sex, data.centre == "b", data.centre == "c"])
    assert_same(found, rf.scan(data.Y.to_numpy()[rows] == 2, calls[rows], X[rows]))
    counts = {"not in data": 2, "no genotypes": 4, "missing outcome": 3, "missing covariate or offset": 4}
    assert found.left_out == counts
    assert "3 missing outcome" in repr(found)
    assert_allclose(found.allele_count, np.nansum(calls[rows], axis=0))
    assert_allclose(found.allele_frequency, np.nanmean(calls[rows], axis=0) / 2)
    assert_array_equal(found.n, np.isfinite(calls[rows]).sum(axis=0))
    assert found.to_frame().loc["v6"].tolist()[:4] == ["2", 7, "T", "C"]
    with pytest.raises(ValueError, match=r'3 have a missing outcome and 4 .*missing="drop"'):
        rf.formula.scan(formula, table, genotypes, event=2)


def test_dosages_are_read_as_stored(tmp_path, calls, data):
    doses = np.where(calls == 1, 0.75, calls)
    assert_same(rf.formula.scan("Y ~ age", data, write(tmp_path, doses), event=2), by_arrays(data, doses))


def test_each_alt_allele_has_a_row(tmp_path, data):
    codes = np.random.default_rng(2).choice(3, (N, 2), p=[0.8, 0.15, 0.05]).astype(np.int32)
    with pgenlib.PgenWriter(bytes(tmp_path / "m.pgen"), N, 1, allele_ct_limit=3) as file:
        file.append_alleles(codes.ravel(), allele_ct=3)
    (tmp_path / "m.pvar").write_text("##source=test\n#CHROM\tPOS\tID\tREF\tALT\nchr1\t5\trs1\tA\tC,G\n")
    (tmp_path / "m.psam").write_text("#IID\n" + "\n".join(IDS) + "\n")
    found = rf.formula.scan("Y ~ age", data, rf.read_plink(tmp_path / "m.pgen"), event=2)
    assert_same(found, by_arrays(data, np.column_stack([(codes == k).sum(axis=1) for k in (1, 2)])))
    assert [*found.chromosome, *found.allele, *found.other_allele] == ["1", "1", "C", "G", "A,G", "A,C"]


@pytest.mark.parametrize("kind", ["bed", "pgen"])
def test_males_have_one_copy_of_x_and_females_none_of_y(tmp_path, data, kind):
    male, early = SEX == 1, np.arange(N) < 100
    calls = np.column_stack([np.where(male, 2.0 * ~early, early), 2.0 * (np.arange(N) == 0), 2.0 * (male & early)])
    calls[:300, 0] += ~male[:300] & ~early[:300]
    calls[2, 1] = 1  # A heterozygous male.
    genotypes = write(tmp_path, calls, kind, ["23", "23", "24"])
    found = rf.formula.scan("Y ~ age", data, genotypes, event=2)
    copies = calls[male, 0].sum() / 2 + calls[~male, 0].sum()
    assert_allclose(found.allele_count, [copies, 1, 50])
    assert_allclose(found.allele_frequency, [copies / 904, 1 / 903, 50 / 302])
    assert calls[:, 0].mean() > 1  # Counting males twice would make the allele the commoner.
    assert not found.flipped.any()
    assert found.n.tolist() == [N, N - 1, 302]
    calls[2, 1] = calls[~male, 2] = np.nan
    assert_allclose(found.beta, by_arrays(data, calls / [1, 1, 2]).beta, atol=1e-3)
    assert rf.formula.scan("Y ~ age", data, genotypes, event=2, min_count=2).status[1] == "below_min_count"
    assert rf.read_plink(tmp_path / "a.study", autosomes=29).chromosome.tolist() == ["23", "23", "24"]


def test_offsets_match_the_fit_and_may_differ_by_chromosome(tmp_path, calls, data):
    genotypes = write(tmp_path, calls)
    found = rf.formula.scan("Y ~ age", data[::-1], genotypes, event=2, offset={1: "loco1", "chr2": "loco2"})
    for j, column in (2, "loco1"), (9, "loco2"):
        frame = data.assign(dose=calls[:, j])
        fit = rf.formula.logistic("Y ~ dose + age", frame, event=2, offset=column, missing="drop", penalty="firth")
        assert found.beta[j] == pytest.approx(fit.params[1], abs=1e-3)
        assert rf.formula.scan("Y ~ age", data, genotypes, event=2, offset=column).beta[j] == found.beta[j]
    indexed = data.set_index("IID")
    offsets = indexed[["loco1", "loco2"]].set_axis([1, 2], axis=1)
    assert_same(rf.scan(indexed.Y, genotypes, indexed[["age"]], event=2, offset=offsets), found)
    with pytest.raises(ValueError, match="nothing for chromosome '2'"):
        rf.formula.scan("Y ~ age", data, genotypes, event=2, offset={1: "loco1"})
    with pytest.raises(ValueError, match="needs genotypes from read_plink"):
        by_arrays(data, calls, offset={1: data.loco1})


def test_each_outcome_has_its_own_people_and_its_own_rarer_allele(tmp_path, calls, data):
    calls[:, 4] = np.where(SEX == 1, 2, 0) * (np.arange(N) % 3 > 0)
    data = data.assign(Z=data.Z.where(SEX == 1))
    genotypes = write(tmp_path, calls, "bed")
    by_formula = rf.formula.scan("Y + Z ~ age + C(sex)", data, genotypes, event=2)
    by_frame = rf.scan(data[["Y", "Z"]], calls, data[["age", "sex"]], event=2)
    by_array = rf.scan(data[["Y", "Z"]].to_numpy() - 1, calls, data[["age", "sex"]])
    for first, second in by_formula.values(), (by_frame["Y"], by_frame["Z"]), (by_array[0], by_array[1]):
        assert_same(first, rf.scan(data.Y, calls, data[["age", "sex"]], event=2))
        assert_same(second, by_arrays(data, calls, SEX == 1, "Z"))
        assert (first.flipped[4], second.flipped[4], second.left_out) == (False, True, {"missing outcome": 301})


def test_variants_below_min_count_are_counted_but_not_tested(calls, data):
    found, every = by_arrays(data, calls, min_count=15), by_arrays(data, calls)
    rarer = np.minimum(every.allele_count, 2 * every.n - every.allele_count)
    assert_array_equal(found.status == "below_min_count", (rarer > 0) & (rarer < 15))
    assert_array_equal(found.pvalue, np.where(rarer < 15, np.nan, every.pvalue))
    for name in "case_carriers", "control_carriers", "n", "allele_count", "fisher_pvalue":
        assert_array_equal(getattr(found, name), getattr(every, name))


def test_workers_elsewhere_get_a_path_and_read_their_own_blocks(tmp_path, calls, data):
    genotypes = write(tmp_path, calls)[:, 2:][:, ::2]
    sent = pickle.dumps(genotypes)
    assert len(sent) < 1000
    with ThreadPoolExecutor(2) as pool:
        found = rf.formula.scan("Y ~ age", data, pickle.loads(sent), event=2, workers=pool)
    assert_same(found, by_arrays(data, calls[:, 2::2]))
    assert found.names == ("v2", "v4", "v6", "v8")


def test_the_written_file_has_scores_and_no_standard_errors(tmp_path, calls, data):
    found = rf.formula.scan("Y ~ age", data, write(tmp_path, calls), event=2)
    found.write(tmp_path / "out.tsv.gz")
    table = pd.read_table(tmp_path / "out.tsv.gz", index_col="variant")
    assert tuple(table.index) == found.names
    assert not {"beta", "se"} & set(table)
    assert_allclose(table[["score", "pvalue", "firth_beta"]].T, [found.score, found.pvalue, found.beta], rtol=1e-6)


def test_ids_as_numbers_and_within_families(tmp_path, calls, data):
    expected = by_arrays(data, calls)
    padded = write(tmp_path, calls, ids=[f"{i:04}" for i in range(N)])
    assert_same(rf.formula.scan("Y ~ age", data.assign(IID=np.arange(N) * 1.0)[::-1], padded, event=2), expected)
    data = data.assign(FID=np.arange(N) // 3, IID=np.arange(N) % 3)
    families = write(tmp_path, calls, ids=data.IID.tolist(), fids=data.FID.tolist())
    assert_same(rf.formula.scan("Y ~ age", data[::-1], families, id=["FID", "IID"], event=2), expected)
    with pytest.raises(ValueError, match=r"id=\['FID', 'IID'\]"):
        rf.formula.scan("Y ~ age", data, families, event=2)


def test_genes_keep_the_ids_of_the_files(tmp_path, calls, data):
    genes = {"A": ["v0", "v1"], "B": ["v8", "v9"]}
    found = rf.formula.scan("Y ~ age", data[::-1], rf.collapse_variants(write(tmp_path, calls), genes), event=2)
    assert_same(found, by_arrays(data, rf.collapse_variants(calls, {"A": [0, 1], "B": [8, 9]})))


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("Y ~ age", {"IID": ["s0", *IDS[:-1]]}, "data repeats 1 ID: 's0'"),
        ("Y ~ age", {"IID": np.arange(N)}, "No ID in 'IID'"),
        ("Y ~ age", {"age": np.arange(N) % 40 - 20}, "plink_codes=False"),
        ("Y ~ age + (1 | centre)", {}, "fixed covariates"),
        ("Y ~ age + loco1", {"loco1": lambda data: 2 * data.age}, "redundant"),
        ("Y ~ agee", {}, "Did you mean 'age'"),
        ("Y ~ `age", {}, "Cannot use the formula"),
        ("Y + Z ~ age + Z", {}, "also a predictor"),
    ],
)
def test_ambiguous_tables_are_refused(tmp_path, calls, data, formula, change, message):
    with pytest.raises(ValueError, match=message):
        rf.formula.scan(formula, data.assign(**change), write(tmp_path, calls), event=2)


def test_files_that_are_absent_or_disagree_are_refused(tmp_path, calls, data):
    with pytest.raises(FileNotFoundError, match=r"none\.pgen or \.bed"):
        rf.read_plink(tmp_path / "none")
    with pytest.raises(ValueError, match="as 9 variants of 603 people"):
        write(tmp_path, calls, "bed", CHROMOSOMES[1:])
    with pytest.raises(ValueError, match="different pandas indexes"):
        rf.scan(data.Y, write(tmp_path, calls), event=2)
    with pytest.raises(TypeError, match="id=None"):
        rf.formula.scan("Y ~ age", data, calls, event=2)
    assert_same(rf.formula.scan("Y ~ age", data, calls, id=None, event=2), by_arrays(data, calls))


def test_a_list_of_files_is_one_scan(tmp_path, calls, data):
    genotypes, options = write(tmp_path, calls), {"event": 2, "offset": {1: "loco1", 2: "loco2"}}
    found = rf.formula.scan("Y ~ age", data.assign(IID=data.IID + " "), [genotypes[:, :6], genotypes[:, 6:]], **options)
    assert_same(found, rf.formula.scan("Y ~ age", data, genotypes, **options))
    assert found.chromosome.tolist() == CHROMOSOMES
    assert "Y = 2" in repr(found)


def test_an_offset_in_another_order_is_refused(tmp_path, calls, data):
    with pytest.raises(ValueError, match="different pandas indexes"):
        rf.formula.scan("Y ~ 1", data, write(tmp_path, calls), event=2, offset=data.loco1[::-1])


@pytest.mark.parametrize("held", [lambda y: y.astype("Int64"), lambda y: y.map("{:g}".format).replace("nan", "NA")])
def test_gaps_in_integers_and_in_numbers_left_as_text(tmp_path, calls, data, held):
    table = data.assign(Y=held(data.Y.mask(data.index < 5)))
    found = rf.formula.scan("Y ~ age", table, write(tmp_path, calls), event=2, missing="drop")
    assert_same(found, by_arrays(data, calls, slice(5, None)))


def test_a_dot_stands_for_no_id_offset_or_outcome(tmp_path, calls, data):
    table, genotypes = data[["IID", "Y", "Z", "age", "loco1"]], write(tmp_path, calls)
    found = rf.formula.scan("Y + Z ~ .", table, genotypes, event=2, offset="loco1")
    assert_same(found["Y"], by_arrays(data, calls, offset=data.loco1.to_numpy()))


def test_the_default_min_count_tests_dosages_that_add_up_to_less_than_a_copy(data):
    doses = np.append([0.4, 0.3], np.zeros(N - 2))[:, None]
    assert_allclose(by_arrays(data, doses).beta, by_arrays(data, 2 * doses).beta * 2, rtol=1e-3, equal_nan=False)
    assert by_arrays(data, doses, min_count=2).status[0] == "below_min_count"


@pytest.mark.parametrize("chromosome", ["Y", "MT"])
def test_a_haploid_chromosome_has_estimates_for_its_one_copy(tmp_path, data, chromosome):
    copies = np.random.default_rng(2).binomial(1, [0.05, 0.9], (N, 2)).astype(float)
    genotypes = write(tmp_path, 2 * copies, chromosomes=[chromosome] * 2)
    found = rf.formula.scan("Y ~ age", data, genotypes, event=2, confidence_level=0.95)
    expected = by_arrays(data, copies, (SEX == 1) | (chromosome == "MT"), confidence_level=0.95)
    for name in "beta", "se", "low", "high", "score", "score_variance":
        assert_allclose(getattr(found, name), getattr(expected, name), atol=2e-3, err_msg=name)


def test_an_offset_of_minus_nine_is_missing(tmp_path, calls, data):
    data.loc[:4, "loco1"] = -9
    found = rf.formula.scan("Y ~ age", data, write(tmp_path, calls), event=2, offset="loco1", missing="drop")
    assert found.left_out == {"missing covariate or offset": 5}


def test_a_zero_that_may_be_missing_is_not_made_a_control_by_an_expression(tmp_path, calls, data):
    data.loc[:4, "Y"] = 0
    genotypes = write(tmp_path, calls)
    with pytest.raises(ValueError, match="If 0 is missing"):
        rf.formula.scan("I(Y == 2) ~ age", data, genotypes, missing="drop")
    assert not rf.formula.scan("I(Y == 2) ~ age", data, genotypes, plink_codes=False).left_out


def test_scans_of_different_outcomes_are_not_combined(tmp_path, calls, data):
    genes = rf.collapse_variants(write(tmp_path, calls), CHROMOSOMES, how="sum")
    with pytest.raises(ValueError, match="different outcomes, 'Y' and 'Z'"):
        rf.combine_scans(rf.formula.scan("Y + Z ~ age", data, genes, event=2))
