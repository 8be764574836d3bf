"""gs:// workdirs, on a stand-in that cannot append or rename."""

import json
import re
import signal

import fake_bucket
import numpy as np
import pytest
from helpers import ALL_ANALYSES, STEPS, after_step, assert_identical, config_flags, curves, refused, run, train_flags

from vitspur import buckets, files
from vitspur.results import tensorboard
from vitspur.training.stopping import StopRequest

WORKDIR = "gs://bucket/Bob's run"


@pytest.fixture(autouse=True)
def download(tmp_path, monkeypatch):
    """Gives each test an empty bucket."""
    monkeypatch.setenv("FAKE_BUCKET", str(tmp_path / "objects"))
    (tmp_path / "objects").mkdir()
    monkeypatch.chdir(tmp_path)
    yield lambda name: fake_bucket.download(WORKDIR.removeprefix("gs://"), tmp_path / name)
    assert not list(tmp_path.glob("gs:*"))


@pytest.mark.draws
@pytest.mark.slow
def test_a_preempted_run_goes_on_to_the_local_result(finished, birds, download, command):
    flags = train_flags(birds, WORKDIR)
    stopped = run(*flags, prelude=fake_bucket.PRELUDE + after_step(6, "os.kill(os.getpid(), signal.SIGTERM)"))
    assert stopped.status == 143, stopped.stderr
    assert [step for step, _ in curves(download("stopped"))["train/loss"]] == [1, 2, 3, 4, 5, 6]

    printed = command(*flags)
    assert "Resuming from step 6" in printed.stderr
    assert f"Report: {WORKDIR}/report.html" in printed.stdout
    copy = download("finished")
    assert_identical(copy, finished[0])
    assert sorted(path.name for path in (copy / "checkpoints").iterdir()) == [str(STEPS), "8"]
    assert (copy / "figures/groups.pdf").read_bytes() == (finished[0] / "figures/groups.pdf").read_bytes()
    pages = {re.sub("<code>.*?</code>", "", (folder / "report.html").read_text()) for folder in (copy, finished[0])}
    assert len(pages) == 1  # The next command names the folder.
    assert command(*flags).stdout == printed.stdout
    refused(command(*train_flags(birds, WORKDIR, seed=1)), "seed: 0 there, 1 now")


@pytest.mark.slow
def test_an_upload_that_was_cut_off_is_passed_over(finished, birds, download, command):
    cut = """
import os
from vitspur import buckets
copy = buckets.copy
def dying(source, target):
    copy(source, target)
    if "/8/state/" in str(target):
        os.kill(os.getpid(), 9)
buckets.copy = dying
"""
    assert run(*train_flags(birds, WORKDIR), prelude=fake_bucket.PRELUDE + cut).status == -signal.SIGKILL
    assert (download("cut") / "checkpoints/8/state").exists()
    assert "Resuming from step 4" in command(*train_flags(birds, WORKDIR)).stderr
    assert_identical(download("finished"), finished[0])


@pytest.mark.slow
def test_eval_export_and_study_work_in_a_bucket(birds, probes, download, command, tmp_path):
    settings = {"model__name": "vit_test", "seeds": 0, "data__source": birds, "data__image_size": 32}
    settings |= {"train__steps": 2, "train__batch_size": 10, "eval__analyses": ""}
    study = ("study", "--config=table2", f"--workdir={WORKDIR}", *config_flags(settings))
    assert command(*study).status == 0
    name = "runs/vit_test_waterbirds_seed0"
    local = download("before") / name
    assert "1 of 1 runs are finished" in (tmp_path / "before/table2.html").read_text()

    for index, workdir in enumerate((f"{WORKDIR}/{name}", local)):
        more = config_flags(probes | {"eval__analyses": ALL_ANALYSES})
        assert command("eval", f"--workdir={workdir}", *more).status == 0
        assert command("export", f"--workdir={workdir}", f"--output=model{index}").status == 0
    remote = download("after") / name
    assert json.loads((remote / "results.json").read_text())["rollout"]["object"]["count"] == 23
    assert (remote / "results.json").read_bytes() == (local / "results.json").read_bytes()
    np.testing.assert_array_equal(*(np.load(folder / "analyses/rollout_maps.npy") for folder in (remote, local)))
    assert len({files.sha256(tmp_path / f"model{index}/model.safetensors") for index in (0, 1)}) == 1


def test_a_run_that_is_taken_over_stops_writing(birds, download, command, monkeypatch):
    def taken_at_six(self, step):
        if step == 6:
            buckets.take_over(buckets.locate(WORKDIR) / ".claim")

    monkeypatch.setattr(StopRequest, "check", taken_at_six)
    printed = command(*train_flags(birds, WORKDIR))
    assert printed.status == 1 and "has taken over" in printed.stderr
    assert not {"8", str(STEPS), "results.json"} & {path.name for path in download("copy").rglob("*")}


def test_curves_reach_the_bucket_during_a_run(download, monkeypatch):
    monkeypatch.setattr(tensorboard, "SECONDS_BETWEEN_UPLOADS", -1)
    board = tensorboard.Board(buckets.locate(WORKDIR) / "tensorboard", [])
    for step in range(10):
        board.write({"step": step, "time": 0.0, "scalars": {"loss": step}})
    assert curves(download("open")) == {"loss": [(step, step) for step in range(10)]}


def test_a_write_that_fails_leaves_the_old_file():
    path = buckets.locate(WORKDIR) / "results.json"
    files.write_atomically(path, "whole")
    with pytest.raises(ZeroDivisionError), files.replacing(path) as file:
        file.write(b"ha")
        file.write(1 / 0)
    assert path.read_text() == "whole"


@pytest.mark.parametrize("workdir", ["gs://bucket", "gs://bucket/", "gs:/bucket/run", "gs://bucket/run[1]", "s3://b/r"])
def test_a_bad_address_is_refused(birds, command, workdir):
    refused(command(*train_flags(birds, workdir)), "gs://BUCKET/FOLDER")


def test_a_missing_bucket_is_refused_before_training(birds, command):
    refused(command(*train_flags(birds, "gs://elsewhere/run")), "cannot write to gs://elsewhere/run", "bucket exists")


def test_repairs_work_in_a_bucket(birds, download, command):
    repairs = {"train__frozen": True, "train__sampler": "jtt", "refit__method": "ridge"}
    assert command(*train_flags(birds, WORKDIR, **repairs)).status == 0
    assert [path.name for path in download("run").glob("**/checkpoints/*")] == [str(STEPS)]
    assert "the refitted head, ridge" in command("export", f"--workdir={WORKDIR}", "--output=model").stdout


@pytest.mark.parametrize("name", ["train", "eval"])
def test_missing_credentials_are_named(birds, command, monkeypatch, name):
    monkeypatch.setenv("FAKE_BUCKET_ANONYMOUS", "1")
    flags = train_flags(birds, WORKDIR) if name == "train" else [name, f"--workdir={WORKDIR}"]
    refused(command(*flags), "Anonymous caller", "gcloud auth application-default login")


def test_a_checkpoint_that_cannot_be_fetched_is_not_taken_for_damaged(birds, unfinished, command, monkeypatch):
    from gcsfs.retry import HttpError

    def fail(folder):
        raise HttpError({"code": 503, "message": "Backend Error"})

    monkeypatch.setattr(buckets, "on_disk", fail)
    done = command(*train_flags(birds, unfinished))
    refused(done, "Cannot use the bucket", "Backend Error")
    assert "damaged" not in done.stderr
