"""The paper's configs do the paper's experiment with no flag, and the runs of release 8a43239 keep their settings.

That commit made the fixtures, with the flags below.
"""

import copy
import json
import shutil

import numpy as np
import pytest
from helpers import ROOT, config_flags, logits, make_mnist, refused, results, train_flags
from vitspur.configs.common import vit_recipe

from vitspur.commands import study_flags
from vitspur.commands.config_flags import load
from vitspur.stats.groups import Groups
from vitspur.study import planning
from vitspur.study.running import StudyFolder

STORED = ROOT / "tests/fixtures/release_8a43239"
FIGURE_4 = (2, 4, 6, 8, 12, 16, 23)
TINY = {"model__name": "vit_test", "data__image_size": 48, "train__steps": 4, "train__batch_size": 8}
TINY |= {"train__eval_every": 0, "train__checkpoint_every": 0, "eval__analyses": "masked_attention"}


@pytest.mark.parametrize("model", ["vit_b16", "vit_ti16", "deit_s16", "bit_m_r50x1"])
@pytest.mark.parametrize("dataset", ["waterbirds", "celeba", "cmnist"])
def test_the_papers_configs(model, dataset):
    config = load(f"{model}_{dataset}", {})
    is_masked = dataset != "cmnist" and not model.startswith("bit")
    assert config.eval.attention_distances == (FIGURE_4 if is_masked else ())
    assert config.data.test_colours == "paper"


def test_the_distances_are_those_that_fit_the_grid_unless_they_are_given():
    def distances(**flags):
        return load(
            "vit_b16_celeba", {key.replace("__", "."): text for key, text in flags.items()}
        ).eval.attention_distances

    assert [distances(data__image_size=size) for size in ("32", "128", "144")] == [(), (2, 4, 6), (2, 4, 6, 8)]
    assert distances(data__image_size="32", eval__attention_distances="0,23") == (0, 23)
    assert distances(eval__attention_distances="") == ()
    config = vit_recipe("vit_s16", "waterbirds")
    other = copy.deepcopy(config)
    other.data.image_size = 64
    assert (config.eval.attention_distances, other.eval.attention_distances) == (FIGURE_4, (2,))


def test_the_main_command_masks_attention_and_its_counts_are_those_of_its_logits(birds, tmp_path, command, monkeypatch):
    # What the host counts is made wrong, so the right figures can only have come from the jitted step.
    count = Groups.count
    monkeypatch.setattr(Groups, "count", lambda groups, *rows: count(groups, *(np.tile(row, 2) for row in rows)))
    flags = train_flags(birds, tmp_path, data__image_size=80, eval__analyses="masked_attention", train__steps=4)
    assert command(*flags).status == 0
    found = results(tmp_path)
    assert list(found["masked_attention"]) == ["2", "4"]
    rows = [line.split(",") for line in (birds / "metadata.csv").read_text().splitlines()[1:]]
    labels, places = np.array([(row[2], row[4]) for row in rows if row[3] == "2"], int).T
    for result, scores in [
        (found["splits"]["test"], logits(tmp_path)),
        *(
            (found["masked_attention"][d], np.load(tmp_path / f"analyses/test_distance_{d}.npz")["logits"])
            for d in "24"
        ),
    ]:
        members = [(labels == label) & (places == place) for label, place in np.ndindex(2, 2)]
        recounted = [(group.sum(), (scores.argmax(axis=1) == labels)[group].sum()) for group in members]
        assert [(group["count"], group["correct"]) for group in result["groups"].values()] == recounted


@pytest.fixture
def colormnist(tmp_path):
    return config_flags(TINY | {"data__source": make_mnist(tmp_path / "mnist")})


def filled_groups(workdir):
    return sum(group["count"] > 0 for group in results(workdir)["splits"]["test"]["groups"].values())


def test_a_stopped_colormnist_run_keeps_its_four_colours(colormnist, tmp_path, command):
    workdir = shutil.copytree(STORED / "stopped_cmnist", tmp_path / "run")
    flags = ["train", "--config=vit_s16_cmnist", *colormnist]
    refused(command(*flags, f"--workdir={workdir}", "--config.data.test_colours=paper"), "'all' there, 'paper' now")
    done = command(*flags, f"--workdir={workdir}")
    assert done.status == 0 and "keeps its data.test_colours=all" in done.stderr
    assert (results(workdir)["resumed_from"], filled_groups(workdir)) == (2, 8)
    assert command("eval", f"--workdir={workdir}").status == 0 and filled_groups(workdir) == 8
    assert (workdir / "config.json").read_bytes() == (STORED / "stopped_cmnist/config.json").read_bytes()

    assert command(*flags, f"--workdir={tmp_path / 'new'}").status == 0 and filled_groups(tmp_path / "new") == 4
    np.testing.assert_allclose(logits(workdir, "val"), logits(tmp_path / "new", "val"), atol=1e-5)


def test_a_new_run_on_four_colours_is_not_resumed_on_two(colormnist, tmp_path, command):
    flags = ["train", "--config=vit_s16_cmnist", *colormnist, f"--workdir={tmp_path / 'run'}"]
    assert command(*flags, "--config.data.test_colours=all").status == 0
    refused(command(*flags), "'all' there, 'paper' now")


def test_a_study_that_began_on_four_colours_ends_on_them(colormnist, tmp_path, command):
    runs = tmp_path / "study/runs"
    shutil.copytree(STORED / "stopped_cmnist", runs / "vit_test_cmnist_seed0")
    done = command("study", "--config=vit_s16_cmnist", *colormnist, "--config.seeds=0,1", f"--workdir={runs.parent}")
    assert done.status == 0, done.stderr
    assert [filled_groups(runs / f"vit_test_cmnist_seed{seed}") for seed in (0, 1)] == [8, 8]


def test_a_stopped_run_gains_no_distances_until_eval_is_given_some(tmp_path, command):
    workdir = shutil.copytree(STORED / "stopped_without_distances", tmp_path / "run")
    assert json.loads((workdir / "config.json").read_text())["eval"]["attention_distances"] == []
    flags = ["train", "--config=vit_b16_waterbirds", *config_flags(TINY | {"data__name": "digits"})]
    assert command(*flags, f"--workdir={workdir}").status == 0
    assert (results(workdir)["resumed_from"], results(workdir)["masked_attention"]) == (2, None)
    assert command("eval", f"--workdir={workdir}", "--config.eval.attention_distances=2").status == 0
    assert list(results(workdir)["masked_attention"]) == ["2"]


def test_a_stored_run_keeps_the_rows_splits_and_pixels_that_todays_reading_would_change(command, tmp_path, monkeypatch):
    """Its table has patients, an id_test split, a resized copy of a test image and a DICOM file of 12 bits."""
    pytest.importorskip("pydicom")
    monkeypatch.chdir(shutil.copytree(STORED / "table", tmp_path / "table"))
    run = tmp_path / "table/run"
    before = results(run)
    stored_logits = logits(run)
    shutil.rmtree(run / "predictions")
    (run / "images.csv").write_text("mine")
    printed = command("eval", "--workdir=run")
    assert (run / "images.changed1.csv").read_text() == "mine"
    assert printed.status == 0 and "keeps its reading" in printed.stderr
    assert results(run)["splits"]["test"]["groups"] == before["splits"]["test"]["groups"]
    np.testing.assert_allclose(logits(run), stored_logits, atol=1e-4)


def test_own_datas_rate_follows_its_optimiser():
    def recipe(**flags):
        train = copy.deepcopy(load("own_data", {f"train.{key}": text for key, text in flags.items()})).train
        return train.optimizer, train.learning_rate

    assert recipe() == ("adamw", 1e-5)
    assert recipe(optimizer="sgd") == ("sgd", 0.001)
    assert recipe(frozen="True") == ("sgd", 0.01)
    assert recipe(learning_rate="1e-4") == ("adamw", 1e-4)


def test_a_study_of_own_data_that_began_with_sgd_gives_it_to_a_further_seed_too(tmp_path):
    folder = StudyFolder(shutil.copytree(STORED / "scenes/study", tmp_path / "study"))
    study = study_flags.load("own_data", {"model.name": "vit_test", "seeds": "0,1"})
    runs = planning.plan(study, folder).runs
    assert [(run.config.train.optimizer, run.config.train.learning_rate) for run in runs] == [("sgd", 0.001)] * 2
