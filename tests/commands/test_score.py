"""`vitspur score`."""

import json

import numpy as np
import pytest
from helpers import refused, results, run_afresh
from scipy import stats


@pytest.fixture
def score(tmp_path, command):
    def call(text, *flags):
        (tmp_path / "p.csv").write_text(text, newline="")
        return command("score", tmp_path / "p.csv", *flags)

    return call


def test_a_runs_own_predictions_give_its_result(finished, command):
    stored = results(finished[0])["splits"]["test"] | {"train_weighted_average": None}
    del stored["loss"]
    found = json.loads(command("score", finished[0] / "predictions/test.csv", "--json").stdout)
    assert {key: found[key] for key in stored} == stored and found["verdict"] == results(finished[0])["verdict"]
    assert f"worst group: {stored['worst_group_name']}" in command("score", finished[0] / "predictions/test.csv").stdout


@pytest.mark.parametrize("seed", range(10))
def test_random_tables_against_counting(score, seed):
    rng = np.random.default_rng(seed)
    rows = [(f"c{y}", f"a{a}", f"c{p}") for y, a, p in rng.integers(rng.integers(2, 5), size=(rng.integers(20, 60), 3))]
    found = json.loads(score("label,attribute,prediction\n" + "\n".join(map(",".join, rows)), "--json").stdout)
    marks = {f"{y}/{a}": [row[2] == y for row in rows if row[:2] == (y, a)] for y, a, _ in rows}
    assert found["average"] == pytest.approx(np.mean([y == p for y, _, p in rows]))
    assert found["worst_group"] == pytest.approx(min(map(np.mean, marks.values())))
    assert found["group_mean"] == pytest.approx(np.mean([*map(np.mean, marks.values())]))
    for name, right in marks.items():
        n = len(right)
        p = np.mean(right)
        z = stats.norm.ppf(0.975)
        ends = (p + z * z / 2 / n + np.array([-z, z]) * np.sqrt(p * (1 - p) / n + z * z / 4 / n / n)) / (1 + z * z / n)
        assert found["groups"][name]["interval"] == pytest.approx(ends, abs=1e-9)


CLEAN = "label,attribute,prediction\n1,NA,1\n0,None,1\n0,NA,0\n"


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("\ufeffMy results\r\n\r\n Label ;ATTRIBUTE;Prediction\r\n1;NA;1,0\r\n;;\r\n0;None;1\r\n0;NA;0\r\n", []),
        (",prediction,label,attribute\n0,1.0,1,NA\n1,1.0,0,None\n2,0.0,0,NA\n", []),
        (
            "y,place,guess\n1,NA,1\n0,None,1\n0,NA,0\n",
            ["--label-column=y", "--attribute-column=place", "--prediction-column=guess"],
        ),
        ("label,attribute,prediction,split\n1,NA,1,test\n1,NA,0,val\n0,None,1,Test\n0,NA,0,2\n", ["--split=test"]),
    ],
)
def test_other_forms_give_the_clean_result(score, text, flags):
    assert json.loads(score(text, "--json", *flags).stdout.replace("place", "attribute")) == json.loads(
        score(CLEAN, "--json").stdout
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label,attribute,prediction\ncat,in,0\ndog,in,1\n", "not among the labels"),
        ("label,attribute,prediction\n0,in,0.2\n1,in,1\n1,in,0.7\n", "no probabilities"),
        ("label,attribute,prediction\ncat,in,cat\nCat,in,cat\n", "letter case"),
        ("label,prediction\ncat,cat\n,dog\ndog,\n", "has 2 faults"),
        ("label,attribute,prediction\ncat,in,\n", "line 2: prediction is empty"),
        ("label,prediction,split\ncat,cat,train\ndog,dog,test\n", "--split=test"),
        ("label,attribute,prediction\n", "has no rows"),
        ("label,prediction\n#N/A,0\n0,0\n", "a spreadsheet's error"),
        ("y,prediction\n1,1\n", "--label-column"),
    ],
)
def test_refusals(score, text, message):
    refused(score(text), message)


def test_what_is_odd_is_said(score):
    done = score("label,place,prediction\ncat,in,cat\ndog,in,fox\n", "--json")
    assert "gives no attribute" in done.stderr and "No row has the label fox" in done.stderr
    assert "No row predicts dog" in done.stderr
    assert json.loads(done.stdout)["average"] == 0.5


@pytest.mark.parametrize("cell", ["", "NA", "nan"])
def test_a_missing_value_is_never_the_worst_group_unannounced(score, cell):
    done = score(f"label,attribute,prediction\n0,a,0\n1,a,1\n1,{cell},0\n")
    assert done.status == 0 and "attribute is missing in 1 of 3 rows" in done.stderr
    assert "is one whose attribute is missing. Of the others it is 0/a, at 100.0%" in done.stderr


def test_several_attributes_with_units_and_scores(score):
    rows = [
        f"{n % 2},{n // 2 % 2},{'ab'[n // 2 % 2]},{'FM'[n // 4 % 2]},p{n % 8},{n // 2 % 2 / 2 + 0.2}" for n in range(80)
    ]
    text = "\n".join(["label,prediction,view,sex,Patient ID,prob_1", *rows])
    flags = ["--attribute-column=sex,view", "--json"]
    done = score(text, *flags, "--threshold=0.2", "--unit-column=none")
    found = json.loads(done.stdout)
    assert list(found["attributes"]) == ["view", "sex"]
    assert (found["verdict"], found["auroc"], found["sensitivity"], found["specificity"]) == ("shortcut", 0.5, 1, 0)
    assert json.loads(score(text, *flags).stdout)["verdict"] == "inconclusive"


def test_scores_that_go_against_the_predictions_and_one_hot_columns_are_not_read(score):
    for columns, cells in [("logit_0,logit_1", ("0,2", "2,0")), ("cat,dog", ("1,0", "0,1"))]:
        done = score(f"label,prediction,{columns}\ncat,cat,{cells[0]}\ndog,dog,{cells[1]}\n", "--json")
        assert json.loads(done.stdout)["auroc"] is None


def test_a_terminal_that_lacks_a_names_letters(tmp_path):
    (tmp_path / "p.csv").write_text("label,attribute,prediction\nzoë,a,zoë\nb,a,b\n")
    done = run_afresh("score", tmp_path / "p.csv", env={"PYTHONIOENCODING": "ascii"})
    assert done.status == 0 and r"zo\xeb/a" in done.stdout, done.stderr
