"""A sweep chooses on validation, and a study's tables and figures fit a two-column page."""

import csv
import re
import shutil
import subprocess

import pytest
from helpers import refused, results, run, snapshot

from vitspur.study import Study, labels, latex, plots, spec
from vitspur.study.tables import StudyTable, best_rows

STUDY = """
from vitspur.config import defaults, update
from vitspur.study import Study, Sweep


def get_config():
    base = defaults()
    update(base, {"model.name": "vit_test", "data.image_size": 32, "train.steps": 40, "train.batch_size": 10})
    update(base, {"train.eval_every": 0, "train.clip_norm": 0.0, "eval.analyses": (), "data.augmentation": "none"})
    rates = {"sgd": {"train.learning_rate": [1e30, 0.03]}, "adamw": {"train.learning_rate": [0.0, 0.02]}}
    return Study(base=base, vary={"train.optimizer": ["sgd", "adamw"]}, seeds=[0], sweep=Sweep(scoped=rates))
"""
PAGE = r"""
\documentclass[twocolumn,10pt]{article}
\usepackage[textwidth=6.75in,textheight=9in,columnsep=0.25in]{geometry}
\usepackage{booktabs,graphicx}
\begin{document}
Text.
%s
\end{document}
"""


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def swept(birds, tmp_path_factory):
    folder = tmp_path_factory.mktemp("swept")
    (folder / "rates.py").write_text(STUDY)
    flags = ["study", f"--config={folder / 'rates.py'}", f"--config.data.source={birds}"]
    first = run(*flags, f"--workdir={folder / 'study'}", "--shard=1/2")
    assert first.status == 0 and "run each shard again" in first.stdout, first
    assert not list(folder.glob("study/runs/*seed0")), "no row has all its trials yet"
    done = run(*flags, f"--workdir={folder / 'study'}", draws=True)
    assert done.status == 0, done.stderr
    return folder / "study", flags


def test_the_best_on_validation_is_tested_on_fresh_seeds_and_no_other_is_tested(swept):
    workdir, _ = swept
    trials = {path.parent.name: results(path.parent) for path in workdir.glob("runs/*trial_seed100/results.json")}
    assert len(trials) == 3
    assert all(list(trial["splits"]) == ["val"] for trial in trials.values())
    of_adamw = {name: trial["splits"]["val"] for name, trial in trials.items() if "adamw" in name}
    best = max(of_adamw, key=lambda name: (of_adamw[name]["worst_group"], of_adamw[name]["group_mean"]))
    assert "rate=0.02_" in best, "a rate of 0 learns nothing"

    table = rows(workdir / "tables/results.csv")
    assert [(row["train.learning_rate"], row["seeds"]) for row in table] == [("0.03", "0"), ("0.02", "0")]
    winner = results(workdir / "runs" / best.replace("trial_seed100", "seed0"))
    assert float(table[1]["worst_group_mean"]) == winner["splits"]["test"]["worst_group"]
    candidates = [(row["state"], row["chosen"]) for row in rows(workdir / "tables/rates_sweep.csv")]
    assert candidates == [("diverged", "False"), ("finished", "True"), ("finished", "False"), ("finished", "True")]
    for form in ("md", "tex"):
        text = (workdir / f"tables/results.{form}").read_text()
        assert "highest worst-group accuracy on validation with seed 100" in text
        assert "Grid for AdamW: learning rate 0.0, 0.02." in text


def test_a_finished_sweep_trains_nothing_again_and_a_wider_one_waits(swept, command, tmp_path):
    workdir = shutil.copytree(swept[0], tmp_path / "study")
    before = snapshot(workdir / "runs")
    assert command(*swept[1], f"--workdir={workdir}").status == 0
    assert snapshot(workdir / "runs") == before
    wider = command(
        *swept[1], f"--workdir={workdir}", "--report-only", "--config.sweep.adamw.train.learning_rate=0,0.02,0.01"
    )
    assert "1 of 2 runs are finished. 1 wait" in wider.stdout
    assert rows(workdir / "tables/results.csv")[1]["average_mean"] == ""


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("seeds=0,100", "fresh seeds"),
        ("train.learning_rate=0.1", "--config.sweep.train.learning_rate="),
        ("sweep.by=test_worst_group", "worst_group"),
        ("sweep.data.split_seed=0,1", "one validation split"),
        ("sweep.train.steps=5,5", "twice"),
        ("sweep.train.freeze=embedding,nonsense", "nonsense"),
    ],
)
def test_a_sweep_that_would_mislead_is_refused(swept, command, tmp_path, flag, message):
    refused(command(*swept[1], f"--workdir={tmp_path / 'study'}", f"--config.{flag}"), message)
    assert not (tmp_path / "study").exists()


def test_a_list_of_frozen_parts_can_be_varied():
    study = Study(
        vary={"model.name": ["vit_test"], "data.name": ["digits"], "train.freeze": [[], ["embedding", "norms"]]}
    )
    first, second, *_ = spec.runs(study)
    assert (first.config.train.freeze, second.config.train.freeze) == ((), ("embedding", "norms"))
    assert labels.of_rows([first.keys, second.keys]) == ["freeze none", "freeze embedding+norms"]


def test_the_best_is_found_within_each_contest():
    means = [0.5, 0.7, 0.70004, None, 0.1, 0.2, 0.9]
    assert best_rows(means, "aaaabbc") == [1, 2, 5]
    assert best_rows(means, "aaaabbc", lowest=True) == [0, 4]


def test_only_the_best_figure_is_bold():
    lines = [["vit_s16", "birds", "50.0 ± 1.0"], ["convnext_t", "birds", "60.0 ± 2.0"]]
    text = latex.table(StudyTable("T", ["model", "dataset", "average"], lines, [], [], 2, frozenset({(1, 2)})), "t")
    assert re.findall(r"\\textbf\{(.*)\}", text) == [r"60.0 $\pm$ 2.0"]
    assert "ViT-S/16 & 50.0" in text and "dataset: birds" in text
    assert r"\toprule" in text and "resizebox" not in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_tables_and_figures_fit_a_two_column_page(swept, tmp_path):
    header = ["model", "note", *(f"metric number {column}" for column in range(12))]
    lines = [[f"[m]_{row} \\input & 5%", "a long remark " * 4, *["100.0 ± 10.0"] * 12] for row in range(30)]
    (tmp_path / "large.tex").write_text(latex.table(StudyTable("Large & wide", header, lines), "large"))
    inputs = [rf"\input{{{path}}}\clearpage" for path in [*swept[0].glob("tables/*.tex"), tmp_path / "large.tex"]]
    inputs.append(rf"\begin{{figure}}\includegraphics{{{swept[0]}/figures/results.pdf}}\end{{figure}}")
    (tmp_path / "page.tex").write_text(PAGE % "\n".join(inputs))
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "page.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert not re.findall(r"Overfull.*|Float too large.*", done.stdout)


def test_a_figures_series_differ_without_colour_and_its_type_is_readable():
    series = {f"model {n}": [plots.Point(x, n / 20, 0.01, None) for x in (1, 2)] for n in range(12)}
    figure = plots.plot([plots.Panel("accuracy", True, series)], "distance")
    assert figure.get_figwidth() == 3.25
    assert len({(line.get_marker(), line.get_linestyle()) for line in figure.axes[0].lines}) == 12
    assert {text.get_fontsize() for text in (*figure.axes[0].get_xticklabels(), *figure.legends[0].get_texts())} == {8}
