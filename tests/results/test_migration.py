"""A repaired run, an audit, a study and an export of release 8a43239 open whole, and are never rewritten.

That commit made them of the images of `scenes`, with the flags below. Their pages and most pictures are left out.
"""

import csv
import json
import os
import shutil

import numpy as np
import pytest
import scenes
from helpers import ROOT, config_flags, refused, results, snapshot

import vitspur
from vitspur.config import flatten
from vitspur.results import formats

STORED = ROOT / "tests/fixtures/release_8a43239/scenes"
TINY = {"model__name": "vit_test", "data__image_size": 32, "train__frozen": True, "train__steps": 20}
ON_SCENES = ["--config=own_data", *config_flags(TINY | {"data__source": "scenes.csv"})]
REPAIRED = ["train", *ON_SCENES, *config_flags({"data__masks": "masks", "eval__sample": 40, "refit__method": "best"})]
STUDY = ["study", *ON_SCENES, *config_flags({"seeds": 0, "eval__analyses": "", "eval__slices": "off"})]
AUDIT = ["audit", "--data=scenes.csv", "--model=by_place.py:scores", "--masks=masks", "--attribute-column=place"]
AUDIT += ["--config.eval.interventions=background,properties,names"]
# That release moved a colour cast along one hue only, over the whole image, and did not prove it.
# These figures follow from that.
BY_THE_CAST = ("/properties/", "/cues/", "/leading/", "/refit/combined/", "/refit/transplant/", "/repair/")
BY_THE_CAST += ("/refitted_head",)  # `combined` was level with `swap`.
BEST_CONFIG = """
from vitspur.config import defaults, update

SETTINGS = {}


def get_config():
    config = defaults()
    update(config, SETTINGS)
    return config
"""


@pytest.fixture(autouse=True)
def stored(here):
    shutil.copytree(STORED, here, dirs_exist_ok=True)
    for path in here.rglob("*"):  # As they were when the audit ended, which git does not keep.
        os.utime(path, (1e9, 1e9))
    scenes.write(here)


def figures(content, prefix=""):
    """Every number and verdict, by its place."""
    if isinstance(content, dict | list):
        items = content.items() if isinstance(content, dict) else enumerate(content)
        return {place: value for key, part in items for place, value in figures(part, f"{prefix}/{key}").items()}
    is_figure = isinstance(content, int | float) or prefix.endswith(("/verdict", "/name", "/refitted_head"))
    return {prefix: content} if is_figure and prefix != "/format_version" else {}


def cues_of_places(content):
    described = ("name", "class", "verdict", "where", "evidence")
    return {tuple(cue[key] for key in described) for cue in content["cues"] if cue["labelled_by"] == "model"}


def assert_same_figures(now, then):
    now = figures(now)
    then = {place: value for place, value in figures(then).items() if not place.startswith(BY_THE_CAST)}
    del then["/names/words"]  # The vocabulary has grown.
    assert len(then) > 100
    differing = {
        place: (value, now.get(place))
        for place, value in then.items()
        if now.get(place) != pytest.approx(value, abs=2e-3)
    }
    assert not differing


def test_the_run_is_reprinted_and_exported_without_a_change_to_its_files(command, here):
    before = snapshot(here / "repaired")
    printed = command(*REPAIRED, "--workdir=repaired")
    assert printed.status == 0, printed.stderr
    assert results(here / "repaired")["finding"] in printed.stdout
    assert "With the head refitted by swap, the worst class on test goes from 50.0% to 100.0%" in printed.stdout
    assert command("export", "--workdir=repaired", "--output=again").status == 0
    assert snapshot(here / "repaired") == before
    assert (here / "again/model.safetensors").read_bytes() == (here / "export/model.safetensors").read_bytes()


def test_the_export_gives_the_repaired_heads_answers(command, here):
    expected = list(csv.DictReader((here / "repaired/refit/swap/test.csv").read_text().splitlines()))
    printed = command("predict", "--model=export", *(row["id"] for row in expected))
    answers = [row["prediction"] for row in csv.DictReader(printed.stdout.splitlines())]
    assert answers == [row["prediction"] for row in expected]


def test_eval_gives_the_run_the_same_figures_in_version_2(command, here, colour_words):
    printed = command("eval", "--workdir=repaired")
    assert printed.status == 0, printed.stderr
    assert results(here / "repaired")["format_version"] == 2
    assert_same_figures(results(here / "repaired"), results(STORED / "repaired"))
    assert (here / "repaired/config.json").read_bytes() == (STORED / "repaired/config.json").read_bytes()


def test_an_audit_replaces_the_stored_one_and_has_what_the_migration_gave(command, here, colour_words):
    migrated = formats.read_results(here / "audit/results.json")
    printed = command(*AUDIT, "--workdir=audit")
    assert printed.status == 0, printed.stderr
    today = results(here / "audit")
    assert_same_figures(today, results(STORED / "audit"))
    assert migrated["format_version"] == today["format_version"] == 2
    assert migrated["cues"][0].keys() == today["cues"][0].keys()
    assert cues_of_places(migrated) == cues_of_places(today) != set()
    for key in ("name", "status"):
        assert [check[key] for check in migrated["checks"]] == [check[key] for check in today["checks"]]


def test_a_stored_audit_that_was_changed_since_is_not_replaced(command, here):
    (here / "audit/analyses/words.csv").write_text("corrected")
    refused(command(*AUDIT, "--quick", "--workdir=audit"), "analyses/words.csv")


def test_the_study_is_finished_and_gives_its_tables_again(command, here):
    before = snapshot(here / "study/runs")
    printed = command(*STUDY, "--workdir=study")
    assert printed.status == 0 and "It is finished." in printed.stderr
    assert snapshot(here / "study/runs") == before
    assert (here / "study/tables/results.csv").read_bytes() == (STORED / "study/tables/results.csv").read_bytes()


def test_the_config_that_a_study_wrote_for_its_best_method_still_trains(command, here):
    settings = {key.replace("__", "."): value for key, value in TINY.items()}
    settings |= {"data.name": "table", "data.source": "scenes.csv", "refit.method": "ridge"}
    (here / "best.py").write_text(BEST_CONFIG.format(settings))
    assert command("train", "--config=best.py", "--workdir=best").status == 0
    assert results(here / "best")["refitted_head"] == "ridge"


def test_runs_and_audits_of_both_versions_compare(command, here):
    assert command("audit", "--data=scenes.csv", "--model=export", "--quick", "--workdir=new").status == 0
    for older in ("audit", "repaired"):
        average = vitspur.compare(older, "new")["average"]
        assert (average["first"], average["second"]) == (results(here / older)["splits"]["test"]["average"], 1)
    for name in ("release_0_3_0/finished", "run_version_0_2", "run_version_0_3"):
        run = STORED.parents[1] / name
        np.testing.assert_equal(vitspur.compare(run, run)["average"]["interval"], [0, 0])


def test_compare_holds_each_folder_to_the_version_of_its_own_kind(command, here, monkeypatch):
    monkeypatch.setattr(formats, "AUDIT_VERSION", 3)
    for name, status in (("audit", 0), ("repaired", 2)):
        (here / name / "results.json").write_text(json.dumps(results(here / name) | {"format_version": 3}))
        assert command("compare", name, name).status == status


@pytest.mark.parametrize("config", sorted(STORED.parents[1].glob("**/checkpoints")), ids=lambda path: path.parent.name)
def test_every_stored_config_gets_every_key(config):
    migrated = formats.read_run_config(config.with_name("config.json"))
    assert flatten(migrated).keys() >= flatten(vitspur.config.defaults()).keys()
