"""Several attributes, units, and tables as they come, in training and in `eval`."""

import collections
import csv
import shutil

import numpy as np
import pytest
from helpers import as_before_the_keys, predictions, prepare_flags, refused, results, save_noise, train_flags

from vitspur import files
from vitspur.data import readers, splitting
from vitspur.data.formats import attributes, rules
from vitspur.data.formats.faults import Faults
from vitspur.data.records import Record
from vitspur.errors import InputError
from vitspur.results.run_folder import RunFolder
from vitspur.stats.heads import Sample
from vitspur.study import comparison
from vitspur.study.summary import Finished


@pytest.fixture
def table(tmp_path):
    def write(rows, header="path,label,age,view,patient"):
        for seed, row in enumerate(rows):
            if row[0].endswith(".png") and not (tmp_path / row[0]).exists():
                save_noise(tmp_path / row[0], seed)
        with (tmp_path / "t.csv").open("w", newline="") as file:
            csv.writer(file).writerows([header.split(","), *rows])
        return tmp_path / "t.csv"

    return write


def patients(count=60):
    return [(f"{n}.png", "ab"[n // 3 % 2], 20 + n, ("PA", "AP", "")[n % 3], f"P{n // 3}") for n in range(count)]


def built(cells, text="x"):
    wanted = attributes.parse(text, lambda name: False)
    (column,), warnings = attributes.build(wanted, {wanted[next(iter(wanted))][0].column: cells}, 4, "t", Faults())
    return dict(collections.Counter(column.values[code] for code in column.codes)), " ".join(warnings)


def test_numbers_are_binned_and_codes_are_not():
    ages = [str(age) for age in range(20, 40)]
    assert built([*ages, "", "NA"])[0] == {"20 to 24": 5, "25 to 29": 5, "30 to 34": 5, "35 to 39": 5, "(missing)": 2}
    assert "missing in 2 of 22 rows (1 empty and 1 NA)" in built([*ages, "", "NA"])[1]
    assert built([f"{age},5" for age in ages], "x:2")[0] == {"20,5 to 29,5": 10, "30,5 to 39,5": 10}
    assert built(["0"] * 100 + ages)[0] == {"0": 100, "20 to 39": 20}
    for cells, text in [(ages, "x:0"), (ages, "site_id"), (ages[:10], "x"), ([str(n) for n in range(50)], "x")]:
        assert built(cells, text) == (dict.fromkeys(cells, 1), "")
    assert "was not binned, as it holds what is no plain number: 90+" in built([*ages, "90+"])[1]
    with pytest.raises(InputError, match="1,200"):
        built(["950", "1,200"], "x:2")


@pytest.mark.parametrize("text", ["COVID-19, ARDS=covid;covid-19=covid;*=other", "COVID*=covid,*=other"])
def test_rules_take_commas_in_names(text):
    labels = {name: [name] for name in ("COVID-19", "COVID-19, ARDS", "[a]?")}
    assert list(rules.renamed(labels, rules.renamings(text, "k"), "k").values()) == ["covid", "covid", "other"]


def test_all_faults_are_named_in_one_attempt(table, tmp_path, command):
    rows = [
        *patients(9),
        ("0.png", "a"),
        ("gone.jpg", "a"),
        ("cut.jpg", "b"),
        ("x.png", ""),
        ("y.png", "A"),
        ("z.png", *"abcde"),
    ]
    (tmp_path / "cut.jpg").write_bytes(save_noise(tmp_path / "whole.jpg", 0).read_bytes()[:-40])
    phrases = (
        "0.png is on line 2 too",
        "gone.jpg",
        "cut.jpg",
        "line 14: label is empty",
        "letter case",
        "6 cells under 5",
    )
    refused(command(*prepare_flags(table(rows), "own_data")), "has 6 faults", *phrases)
    refused(command(*prepare_flags(table(rows[1:12]), "own_data")), "gone.jpg", "cut.jpg", "data.skip=unreadable")


def test_rows_are_kept_mapped_and_skipped_on_request(table):
    extra = [
        ("0.png", "a", 1, "PA", "p1"),
        ("3.png", "a", 1, "PA", ""),
        ("gone.jpg", "a", 1, "AP"),
        ("x.png", "", 1, "AP"),
    ]
    path = str(table([*patients(9), *extra, ("y.png", "junk", 1, "AP")]))
    options = {"keep": "View!=", "label_map": "junk=;a=yes", "skip": ("unreadable", "repeated", "unlabelled")}
    source = readers.read("table", path, unit_column="patient", **options)
    assert [(one.id, source.classes[one.label]) for one in source.records] == [
        ("0.png", "yes"), ("1.png", "yes"), ("4.png", "b"), ("6.png", "yes"), ("7.png", "yes")
    ]  # fmt: skip
    assert [row.line for row in source.skipped] == [4, 5, 7, 10, 11, 12, 13, 14, 15]
    assert source.records[0].unit == source.records[2].unit != source.records[3].unit, "0.png joins two patients"
    unlabelled = str(table([*patients(9), ("y.png", "NA")]))
    assert readers.read("table", unlabelled, label_map="NA=other;a=*;*=other").classes == ("a", "other")
    with pytest.raises(InputError, match="would rename the label NA to other"):
        readers.read("table", unlabelled, label_map="a=*;*=other")
    with pytest.raises(InputError, match="no row has view=lateral"):
        readers.read("table", path, keep="view=PA|lateral")


@pytest.mark.parametrize("seed", range(10))
def test_what_belongs_together_stays_together(seed):
    rng = np.random.default_rng(seed)
    records = [
        Record(
            str(n),
            None,
            *rng.integers(2, size=2),
            "train",
            unit=f"u{rng.integers(150)}" if n % 9 else "",
            same_as=f"f{n // 2}" if n < 30 else "",
        )
        for n in range(400)
    ]
    drawn = [one.split for one in splitting.draw_from_train(records, {"test": 0.3, "val": 0.2}, seed)]
    folds = splitting.folds(records, 5, seed)
    for places in (drawn, folds):
        for key in ("unit", "same_as"):
            met = {(getattr(one, key), place) for one, place in zip(records, places, strict=True) if getattr(one, key)}
            assert len(met) == len(dict(met))
    assert abs(drawn.count("test") - 120) < 25 and np.ptp(np.bincount(folds)) < 12
    assert np.array_equal(splitting.folds(records[::-1], 5, seed)[::-1], folds)


def test_a_refits_folds_keep_units_whole():
    rng = np.random.default_rng(0)
    sample = Sample(np.zeros((200, 1)), *rng.integers([[3], [2], [60]], size=(3, 200)))
    folds = sample.folds(5, rng)
    assert (np.sum(folds, axis=0) == 1).all()
    assert not any(set(sample.units[fold]) & set(sample.units[~fold]) for fold in folds)


def with_copies(table, tmp_path):
    path = table(patients())
    for n in range(20):
        shutil.copy(tmp_path / f"{n}.png", tmp_path / f"{n + 30}.png")
    return path


def test_copies_of_a_file_share_a_split(table, tmp_path):
    path = str(with_copies(table, tmp_path))
    joined, apart = ([one.split for one in readers.read("table", path, join_copies=on).records] for on in (True, False))
    assert joined[:20] == joined[30:50] and apart[:20] != apart[30:50]


def test_training_with_empty_cells_and_units_and_eval_with_other_attributes(table, tmp_path, command):
    path = table([*patients(), ("gone.jpg", "a")])
    run = tmp_path / "run"
    settings = {"data__attribute_column": "view", "data__unit_column": "patient", "data__skip": "unreadable"}
    done = command(*train_flags(path, run, "own_data", **settings))
    before = results(run)
    ids = [row["id"] for row in predictions(run)]
    assert done.status == 0 and "not the paper" not in done.stdout and "view is missing in 20 of 60" in done.stderr
    assert before["splits"]["test"]["count"] == 3 * before["splits"]["test"]["units"]
    assert "a/(missing)" in before["splits"]["test"]["groups"] and before["verdict"] == "inconclusive"
    assert "62,gone.jpg,unreadable: No such file" in (run / "skipped_rows.csv").read_text()
    assert str(tmp_path) not in (run / "report.html").read_text()

    refused(command("eval", f"--workdir={run}", "--config.data.attribute_column=sex"), "has no column sex")
    assert command("eval", f"--workdir={run}", "--config.data.attribute_column=age:2,view").status == 0
    after = results(run)
    assert after["attributes"].keys() == {"age", "view"} and after["splits"] == before["splits"]
    young = sum(int(name.partition(".")[0]) < 30 for name in ids)
    assert after["attributes"]["age"]["splits"]["test"]["values"]["20 to 49"]["count"] == young


def test_a_studys_intervals_widen_with_units(tmp_path):
    def run(name, right, units):
        folder = RunFolder(tmp_path / name)
        rows = "".join(f"{n},a,,{'ba'[mark]}\n" for n, mark in enumerate(right))
        files.write_atomically(folder.predictions / "test.csv", "id,label,attribute,prediction\n" + rows)
        listed = "".join(f"{n},u{n // 4}\n" for n in range(80))
        files.write_atomically(folder.analyses / "attributes_test.csv", "id,unit\n" + listed)
        return [
            Finished(
                None, folder, {"splits": {"test": {"count": 80, "groups": {"a": {"correct": sum(right)}}} | units}}
            )
        ]

    alone, together = (
        comparison._differences(run("x", [1] * 80, units), run("y", [1] * 40 + [0] * 40, units))["average"]
        for units in ({}, {"units": 20})
    )
    assert together.value == 0.5 and together.high - together.low == pytest.approx(2 * (alone.high - alone.low))


def test_a_run_from_before_bins_and_copies_keeps_its_groups_and_splits(table, tmp_path, command):
    flags = train_flags(with_copies(table, tmp_path), run := tmp_path / "run", "own_data", data__attribute_column="age")
    table([(*row[:2], 20 + n % 12, *row[3:]) for n, row in enumerate(patients())])
    flags = [*flags, "--config.data.unit_column=none"]  # No release took a column for the unit unasked.
    assert command(*flags, "--config.data.bins=0", "--config.data.join_copies=False").status == 0
    before = results(run)
    as_before_the_keys(run, "bins", "join_copies")
    assert command(*flags).status == 0 and command("eval", f"--workdir={run}").status == 0
    assert results(run)["splits"] == before["splits"]
    assert len(results(run)["attributes"]["age"]["splits"]["test"]["values"]) == 4
