"""`vitspur study`, with the tiny models standing in for the paper's."""

import csv
import json
import re
import shutil
import signal
import statistics

import pytest
from helpers import config_flags, make_mnist, refused, results, save_noise, snapshot
from PIL import Image

from vitspur.commands import study_flags
from vitspur.commands.cli import main
from vitspur.config import flatten
from vitspur.config_files import shipped_configs
from vitspur.runs import provenance
from vitspur.runs.experiment import Experiment
from vitspur.stats.bootstrap import Difference
from vitspur.study import comparison, paper, spec
from vitspur.training.stopping import StopRequest

TINY = {"data__image_size": 32, "train__steps": 8, "train__batch_size": 10, "train__eval_every": 8}
SHIPPED = [
    "table2",
    "table3",
    "table4",
    "table5",
    "table6",
    "figure2",
    "figure4",
    "figure5",
    "figure6",
    "figure8",
    "matched",
]


def study(name, workdir, *flags, **settings):
    return "study", f"--config={name}", f"--workdir={workdir}", *flags, *config_flags(settings)


def table(workdir, name):
    return list(csv.DictReader((workdir / "tables" / f"{name}.csv").read_text().splitlines()))


@pytest.fixture(scope="module")
def sources(birds, probes, tmp_path_factory):
    """Small stand-ins for the three datasets, by their scoped keys."""
    folder = make_mnist(tmp_path_factory.mktemp("sources"))
    for number in range(52):
        save_noise(folder / f"img_align_celeba/{number:06d}.jpg", number)
    rows = [f"{number:06d}.jpg,{number % 2},{number // 2 % 2},{number // 16}" for number in range(48)]
    (folder / "celebA_split.csv").write_text("\n".join(["image_id,Male,Gray_Hair,split", *rows]))
    (folder / "celebA_ood.csv").write_text("\n".join(["image_id", *(f"{number:06d}.jpg" for number in range(48, 52))]))
    scoped = {f"waterbirds__{key}": value for key, value in {"data__source": birds, **probes}.items()}
    return scoped | {"celeba__data__source": folder, "cmnist__data__source": folder}


@pytest.fixture(scope="module")
def shared_workdir(tmp_path_factory):
    """Studies in one folder share their runs, which these tests both rely on and check."""
    return tmp_path_factory.mktemp("paper")


@pytest.mark.slow
def test_the_shipped_studies_are_the_papers_recipes():
    assert set(shipped_configs("studies")) == {*SHIPPED, "repair", "fair"}
    counts = {}
    by_name = {}
    for name in SHIPPED:
        runs = spec.runs(study_flags.load(name, {}))
        counts[name] = len(runs) // 3
        for run in runs:
            assert name == "matched" or provenance.recipe_differences(run.config) == []
            training = {key: value for key, value in flatten(run.config).items() if not key.startswith("eval.")}
            assert by_name.setdefault(run.name, training) == training
    assert list(counts.values()) == [6, 6, 12, 18, 12, 6, 2, 12, 1, 6, 6]
    keys = ("data.image_size", "data.augmentation", "model.head_init", "train.select")
    matched = {tuple(settings[key] for key in keys) for name, settings in by_name.items() if "matched" in name}
    assert matched == {(384, "random_resized_crop", "zeros", "last")}


@pytest.mark.parametrize("name", SHIPPED)
@pytest.mark.slow
def test_every_shipped_study_runs_to_its_tables_and_figures(name, sources, shared_workdir, command):
    models = "vit_test" if name in ("figure4", "figure6") else "vit_test,bit_test"
    settings = TINY | sources | {"model__name": models, "seeds": 0}
    settings |= {"data__drop_minority": "0,0.6"} if name == "figure5" else {}
    trained = {path: path.stat().st_mtime_ns for path in shared_workdir.glob("runs/*/checkpoints/*")}
    printed = command(*study(name, shared_workdir, **settings))
    assert printed.status == 0, printed.stderr
    assert trained == {path: path.stat().st_mtime_ns for path in trained}

    rows = table(shared_workdir, name)
    assert len(rows) == {"table5": 6, "figure4": 16, "figure5": 4}.get(name, 2)
    for row in rows:
        lacking = [key for key, value in row.items() if key.endswith("_mean") and not value]
        assert lacking == (["consistency_mean"] if (name, row["data.name"]) == ("figure4", "celeba") else [])
        assert row["seeds"] == "0" and not any(key.endswith("_paper") for key in row)
        assert name in ("figure5", "matched") or row["not the paper's"].startswith("weights, data, recipe")
    Image.open(shared_workdir / f"figures/{name}.png").verify()
    for path in (f"figures/{name}.pdf", f"tables/{name}.md", f"tables/{name}.tex", f"{name}.html"):
        assert (shared_workdir / path).stat().st_size


@pytest.fixture(scope="module")
def small(birds):
    """Two models and two seeds."""
    return TINY | {"data__source": birds, "model__name": "vit_test,bit_test", "seeds": "0,1", "eval__analyses": ""}


@pytest.fixture(scope="module")
def whole(small, tmp_path_factory):
    """Read only."""
    workdir = tmp_path_factory.mktemp("whole")
    assert main(study("table2", workdir, **small)) == 0
    return workdir


def test_the_table_is_of_the_runs(whole):
    means = {}
    for row, selection in zip(table(whole, "table2"), ("last", "best_average"), strict=True):
        model = row["model.name"]
        values = [
            results(whole / f"runs/{model}_waterbirds_seed{seed}")["splits"]["test"]["average"] for seed in (0, 1)
        ]
        means[model] = statistics.mean(values)
        deviation = statistics.stdev(values)
        assert (float(row["average_mean"]), float(row["average_deviation"])) == pytest.approx((means[model], deviation))
        assert (row["seeds"], row["selection"]) == ("0, 1", selection)
        assert f"| {100 * means[model]:.1f} ± {100 * deviation:.1f} |" in (whole / "tables/table2.md").read_text()
        typeset = re.sub(r"\\textbf\{(.*?)\}", r"\1", (whole / "tables/table2.tex").read_text())
        assert rf"& {100 * means[model]:.1f} $\pm$ {100 * deviation:.1f} &" in typeset
    gap = table(whole, "table2_differences")[0]
    assert (gap["model"], gap["minus"], gap["metric"]) == ("vit_test", "bit_test", "average")
    assert float(gap["difference"]) == pytest.approx(means["vit_test"] - means["bit_test"])
    assert float(gap["low"]) <= float(gap["difference"]) <= float(gap["high"])
    assert "beyond the noise" not in (whole / "tables/table2_differences.md").read_text(), "no group has 8 images"


@pytest.mark.parametrize(
    ("low", "counts", "expected"),
    [(0.01, [20, 0], "beyond the noise"), (0.01, [500, 19], "unclear: tiny groups"), (0, [20], "within the noise")],
)
def test_tiny_groups_never_put_a_gap_beyond_the_noise(low, counts, expected):
    assert comparison.verdict(Difference(0.05, low, 0.09), counts) == expected


@pytest.mark.slow
def test_an_interrupted_study_reruns_only_what_is_missing(whole, small, tmp_path, command, monkeypatch):
    workdir = shutil.copytree(whole, tmp_path / "study")
    started = []
    train = Experiment.run
    for name in ("bit_test_waterbirds_seed0", "vit_test_waterbirds_seed1"):
        shutil.rmtree(workdir / "runs" / name)
    done = snapshot(workdir / "runs")

    def counted(experiment):
        started.append(experiment.folder.path.name)
        return train(experiment)

    def stopping(self, step):
        if len(started) == 2 and step == 3:
            signal.raise_signal(signal.SIGTERM)
        check(self, step)

    check = StopRequest.check
    monkeypatch.setattr(Experiment, "run", counted)
    monkeypatch.setattr(StopRequest, "check", stopping)
    assert command(*study("table2", workdir, **small)).status == 143
    states = command(*study("table2", workdir, "--dry-run", **small)).stdout
    assert (states.count("finished"), states.count("begun")) == (3, 1)
    assert command(*study("table2", workdir, **small)).status == 0
    assert started == ["bit_test_waterbirds_seed0", *["vit_test_waterbirds_seed1"] * 2]
    assert results(workdir / "runs/vit_test_waterbirds_seed1")["resumed_from"] == 3
    assert done.items() <= snapshot(workdir / "runs").items()
    assert all(table(workdir, name) == table(whole, name) for name in ("table2", "table2_differences"))


@pytest.mark.slow
def test_a_failed_run_is_passed_over_and_said(whole, small, tmp_path, command):
    workdir = shutil.copytree(whole, tmp_path / "study")
    shutil.rmtree(workdir / "runs/bit_test_waterbirds_seed0")
    shutil.rmtree(workdir / "runs/vit_test_waterbirds_seed1")
    printed = command(*study("table2", workdir, **small, bit_test__model__weights=tmp_path / "gone.npz"))
    assert printed.status == 1
    assert "2 of 4 runs failed" in printed.stderr
    assert [(row["seeds"], bool(row["average_mean"])) for row in table(workdir, "table2")] == [
        ("0, 1", True),
        ("none", False),
    ]
    assert "bit_test_waterbirds_seed0 failed: model.weights: there is no file" in (workdir / "table2.html").read_text()
    assert "2 of 4 runs are finished" in (workdir / "tables/table2.tex").read_text()
    assert not (workdir / "tables/table2_differences.md").exists()
    assert command(*study("table2", workdir, **small)).status == 0
    assert table(workdir, "table2") == table(whole, "table2")


@pytest.mark.parametrize("shards", [["1/5", "2/5", "3/5", "4/5", "5/5"], ["0/2", "1/2"]])
@pytest.mark.slow
def test_shards_share_out_every_run_and_a_dry_run_writes_nothing(shards, tmp_path, command):
    lines = [command(*study("table4", tmp_path / "study", "--dry-run", f"--shard={shard}")).stdout for shard in shards]
    names = [line.split()[0] for line in "".join(lines).splitlines() if "not started" in line]
    assert len(names) == len(set(names)) == 36
    assert not (tmp_path / "study").exists()


def test_a_shard_runs_its_share_and_the_tables_need_no_data(whole, small, tmp_path, command):
    assert command(*study("table2", tmp_path, "--shard=3/4", **small)).status == 0
    assert [path.name for path in (tmp_path / "runs").iterdir()] == ["vit_test_waterbirds_seed1"]
    shutil.copytree(
        whole / "runs", tmp_path / "runs", ignore=lambda *_: ["vit_test_waterbirds_seed1"], dirs_exist_ok=True
    )
    assert command(*study("table2", tmp_path, "--report-only", **small | {"data__source": "elsewhere"})).status == 0
    assert table(tmp_path, "table2") == table(whole, "table2")

    stored = tmp_path / "runs/vit_test_waterbirds_seed1/config.json"
    config = json.loads(stored.read_text())
    config["provenance"]["data"]["fingerprint"] = "another"
    stored.write_text(json.dumps(config))
    (tmp_path / "tables/table2.md").write_text("my own caption")
    command(*study("table2", tmp_path, "--report-only", **small))
    assert (tmp_path / "tables/table2.changed1.md").read_text() == "my own caption"
    assert "did not all have the same files as data.source" in (tmp_path / "tables/table2.md").read_text()


def test_the_papers_value_needs_its_weights_data_and_recipe_in_every_seed(whole, small, tmp_path, command, monkeypatch):
    workdir = shutil.copytree(whole, tmp_path / "study")
    published = paper.value
    monkeypatch.setattr(paper, "value", lambda dataset, _, metric: published(dataset, "vit_b16", metric))
    flags = dict.fromkeys(("weights", "data", "recipe"), True)

    def matches_paper(config, _):
        return flags | {"recipe": (config.model.name, config.seed) != ("bit_test", 1)}

    monkeypatch.setattr(provenance, "matches_paper", matches_paper)
    assert "89.3 ± 1.9" in command(*study("table2", workdir, "--report-only", **small)).stdout
    shown = [(row["worst_group_paper"], row["not the paper's"]) for row in table(workdir, "table2")]
    assert shown == [("0.893", ""), ("", "recipe")]
    other_pairs = {"paper": flags, "consistency": {"joint": 1}, "analyses": {"consistency": {"paper": False}}}
    assert "pairs" in paper.differences(other_pairs, "consistency")
    assert published("celeba", "vit_ti16", "worst_group") == [0.886, 0.0392]  # Table 3, where Table 6 has 84.6


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("table7", {}, "neither a file nor a shipped config"),
        ("table2", {"seeds": "1,1"}, "twice"),
        ("table2", {"seeds": ""}, "one value or more"),
        ("table2", {"seed": 1}, "--config.seeds"),
        ("table2", {"baseline": "vit_b17"}, "baseline cannot be"),
        ("table2", {"model__name": "vit_test,dinov2_s14"}, "Use 28 or 42"),
        ("table2", {"waterbirds__data__sorce": "x"}, "Did you mean data.source?"),
        ("figure5", {"waterbirds__data__drop_minority": 0.1}, "tells the study's runs apart"),
        ("table2", {"data__name": "waterbirds,table"}, "--config.table.data.source=PATH"),
        ("table2", {"seeds": ",".join(map(str, range(6000)))}, "over the limit"),
    ],
)
def test_a_bad_study_fails_before_its_first_run(small, tmp_path, command, name, settings, message):
    refused(command(*study(name, tmp_path / "study", **small | settings)), message)
    assert not (tmp_path / "study").exists()


def test_other_settings_are_refused_in_the_same_folder(whole, small, command):
    before = snapshot(whole)
    refused(command(*study("table2", whole, **small | {"train__steps": 9})), "train.steps: 8 there, 9 now")
    assert snapshot(whole) == before


def test_a_runs_config_is_a_base_whose_schedule_still_scales():
    runs = spec.runs(study_flags.load("own_data", {"model.name": "resnet50,vit_b16", "resnet50.train.steps": "100"}))
    assert [(run.config.train.steps, run.config.train.warmup_steps) for run in runs[:2]] == [(100, 10), (300, 30)]
