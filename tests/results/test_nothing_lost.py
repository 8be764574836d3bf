"""vitspur deletes or replaces only what it wrote and nobody has changed, and keeps what it does not compute again."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pets
import pytest
from helpers import prepare_flags, printed_counts, refused, results, run, save_pixels, snapshot, train_flags
from joblib.externals.loky.backend.process import LokyProcess

from vitspur import processes
from vitspur.annotators.objects import ObjectFinder

HASH = "0123456789abcdef" * 2


def put(path, text="mine"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return Path(path)


def test_clearing_the_cache_spares_what_is_not_its_own(command, here, monkeypatch):
    monkeypatch.setenv("VITSPUR_CACHE", str(here / "cache"))
    archive = shutil.make_archive("photos", "zip", pets.folders())
    assert command(*prepare_flags(archive, "own_data")).status == 0
    (unpacked,) = (path for path in Path("cache/unpacked").iterdir() if path.is_dir())
    shutil.move("cache/scans", "elsewhere")
    Path("cache/scans").symlink_to(here / "elsewhere")
    mine = [put(unpacked / "notes.txt"), put(unpacked / "cat/0.png"), *Path("elsewhere").iterdir()]
    mine += [put(f"cache/{name}") for name in (f"checked/{HASH}", f"reduced/{HASH}", f"datasets/mine/{HASH}/a.jpg")]
    Path("cache/features").mkdir()
    np.save(f"cache/features/{HASH}.npy", np.arange(3))
    mine.append(Path(f"cache/features/{HASH}.npy"))
    assert command("cache", "--clear").status == 0
    assert {*snapshot(Path("cache")), *snapshot(Path("elsewhere"))} == set(mine)


def test_a_read_only_cache_is_read_and_left_as_it_is(command, here, monkeypatch):
    monkeypatch.setenv("VITSPUR_CACHE", str(here / "cache"))
    assert command(*prepare_flags(pets.folders(), "own_data")).status == 0
    subprocess.run(["chmod", "-R", "a-w", "cache"], check=True)
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("root may write anywhere")
    as_a_user = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []
    before = snapshot(Path("cache"))
    for source in ("photos", pets.folders("others", seed=1)):
        flags = prepare_flags(source, "own_data")
        done = subprocess.run([*as_a_user, sys.executable, "-m", "vitspur", *flags], capture_output=True, text=True)
        assert done.returncode == 0 and "read-only" in done.stderr, done.stderr
    assert snapshot(Path("cache")) == before
    subprocess.run(["chmod", "-R", "u+w", "cache"], check=True)


def test_another_model_or_dataset_gets_another_default_folder(command, here):
    def folder_of(data, model):
        return command("audit", f"--data={data}", model, "--quick").stdout.split("Report: audits/")[1].split("/")[0]

    data = pets.folders("a/photos")
    name = "photos_model.py_scores"
    assert [folder_of(data, pets.model()) for _ in range(2)] == [name, name]
    before = snapshot(Path("audits", name))
    assert folder_of(pets.folders("b/photos", seed=1), pets.model()) == f"{name}_2"
    assert folder_of(data, pets.model(f"2 * {pets.BY_COLOUR}")) == f"{name}_3"  # Retrained, in the same file
    assert folder_of(pets.folders("a/photos", seed=2), pets.model()) == f"{name}_4"
    assert snapshot(Path("audits", name)) == before


def test_a_second_audit_keeps_what_was_added_and_refuses_what_was_changed(audit):
    flags = f"--data={pets.folders()}", pets.model(), "--quick"
    audit(*flags)
    added = [put("audit/figures/mine.png"), put("audit/analyses/masks/mine.png"), put("audit/notes.txt")]
    assert audit(*flags)[0].status == 0 and all(path.read_text() == "mine" for path in added)
    before = Path("audit/predictions/test.csv").read_text()
    put("audit/predictions/test.csv", f"{before}a note\n")
    refused(audit(*flags)[0], "predictions/test.csv", "changed")
    put("audit/predictions/test.csv", before)
    shutil.move("audit/predictions", "elsewhere")
    Path("audit/predictions").symlink_to(Path("elsewhere").absolute())
    refused(audit(*flags)[0], "predictions")
    assert Path("elsewhere/test.csv").read_text() == before


def test_an_audit_that_lists_no_files_is_replaced_unless_one_is_newer_than_its_results(audit):
    flags = f"--data={pets.folders()}", pets.model(), "--quick"
    for edited in (False, True):
        audit(*flags)
        config = json.loads(Path("audit/config.json").read_text())
        del config["sha256"]
        put("audit/config.json", json.dumps(config | {"format_version": 1}))
        for name in ("images.csv", "cues.csv", "analyses/digests_test.csv"):
            Path("audit", name).unlink()
        finished = Path("audit/results.json").stat().st_mtime
        os.utime("audit/report.html", (finished + 60 * edited,) * 2)
        assert audit(*flags)[0].status == (2 if edited else 0)


@pytest.mark.draws
def test_eval_keeps_results_pictures_and_corrections(command, here, monkeypatch):
    data = pets.table(70, split=lambda n: "test" if n < 40 else "train")
    with monkeypatch.context() as patch:
        centre = np.pad(np.ones((4, 4)), 6)
        patch.setattr(ObjectFinder, "grids", lambda _, images: np.stack([centre] * len(images.records)))
        flags = f"--config.data.source={data}", "--workdir=run", "--config.eval.interventions=background"
        assert command(*pets.TRAIN, *flags).status == 0
        corrected = save_pixels(Path("run/analyses/masks/images/pet0.png"), np.eye(32, dtype=np.uint8)).read_bytes()
        put("run/report.html")
        assert command("eval", "--workdir=run").status == 0
    assert Path("run/analyses/masks/images/pet0.png").read_bytes() == corrected
    assert Path("run/report.changed1.html").read_text() == "mine"

    before = results(Path("run"))
    page = Path("run/report.html").read_text()
    assert command("eval", "--workdir=run").status == 0  # The weights are out of reach now.
    after = results(Path("run"))
    assert before["verdict"] == after["verdict"] == "shortcut" and after["background"] == before["background"]
    assert "earlier evaluation" in after["checks"][1]["reason"] and Path("run/figures/swaps.png").exists()
    assert "Figure: swaps" in Path("run/report.html").read_text() and "Figure: swaps" not in page

    put("run/results.json", json.dumps(after | {"repair": {"groups_from": "words"}}))
    refused(command("eval", "--workdir=run", "--config.refit.method=best"), "repair rests on the check background")


def test_an_export_replaces_no_file_that_was_changed(command, here):
    assert command(*pets.TRAIN, f"--config.data.source={pets.folders()}", "--workdir=run").status == 0
    flags = "export", "--workdir=run", "--output=out", "--format=transformers,npz"
    assert [command(*flags).status for _ in range(2)] == [0, 0]
    changed = put("out/transformers/preprocessor_config.json")
    refused(command(*flags), "preprocessor_config.json")
    assert changed.read_text() == "mine"


@pytest.mark.draws
@pytest.mark.parametrize("workdir", ["photos/runs/first", "photos/cat/first", "photos"])
def test_a_workdir_inside_the_data_is_not_data(command, here, workdir):
    before = printed_counts(command(*prepare_flags(pets.folders(), "own_data")))
    for _ in range(2):
        assert command("audit", "--data=photos", pets.model(), "--quick", f"--workdir={workdir}").status == 0
    assert list(Path(workdir).glob("figures/*.png"))
    assert printed_counts(command(*prepare_flags("photos", "own_data"))) == before


@pytest.mark.parametrize(
    "moment", ["tfds_builders.Builder.write", "run_folder.RunFolder._begin", "trainable.WholeNetwork.__init__"]
)
@pytest.mark.slow
def test_a_run_that_is_stopped_as_it_starts_goes_on_to_the_same_end(birds, finished, tmp_path, monkeypatch, moment):
    monkeypatch.setenv("VITSPUR_CACHE", str(tmp_path / "cache"))
    prelude = f"""
import os, signal
from vitspur.training import trainable
from vitspur.data import tfds_builders
from vitspur.results import run_folder
original = {moment}
def hooked(*arguments):
    result = original(*arguments)
    os.kill(os.getpid(), signal.SIGTERM)
    return result
{moment} = hooked
"""
    flags = train_flags(birds, tmp_path / "run")
    assert run(*flags, prelude=prelude).status in (143, -15)
    rerun = run(*flags)
    assert rerun.status == 0, rerun.stderr
    assert results(tmp_path / "run")["splits"] == results(finished[0])["splits"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_worker_survives_a_signal_that_comes_as_it_starts(monkeypatch, number):
    start = LokyProcess.start

    def start_and_signal(worker):
        start(worker)
        os.kill(worker.pid, number)

    monkeypatch.setattr(LokyProcess, "start", start_and_signal)
    assert list(processes.in_order(abs, [-1, -2, -3], 2)) == [1, 2, 3]


def test_workers_end_with_a_parent_that_is_killed():
    code = """
import itertools, os
from vitspur import processes
results = processes.in_order(lambda _: os.getpid(), itertools.count(), 2)
print(next(results), flush=True)
os.kill(os.getpid(), 9)
"""
    # The workers share the pipe, so this returns only once they have all ended.
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.returncode == -9 and done.stdout.strip().isdecimal()
