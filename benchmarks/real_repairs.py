"""Default repairs of models with real shortcuts, with and without the true columns, scored on the test rows.

python benchmarks/real_repairs.py DATA WORK [TRIAL ...]

DATA is the folder of VITSPUR_TEST_DATA. A trial may be a pattern, such as 'trap*'. Each row is written to WORK as it
ends, and is not run again unless it is named. `time` runs only if it is named, and starts with an empty cache.
"""

import argparse
import dataclasses
import fnmatch
import functools
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image
from sklearn.metrics import roc_auc_score

sys.path.insert(0, str(Path(__file__).with_name("scoreboard")))
import models
import trials
from trials import Row, Trial

import vitspur
from vitspur import files

BRIEF = ("trap2", "trap3", "trap4", "trap5")
FEW_TEST_ROWS = 12
TIMED_IMAGES = 1500
VALIDATION = 0.2  # of the birds' training rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("trials", nargs="*")
    args = parser.parse_args()
    work = args.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    jobs = all_jobs(args.data.resolve(), work)
    stored = {name: work / f"repair_{name}.json" for name in jobs}
    for name, path in stored.items():
        is_named = any(fnmatch.fnmatch(name, pattern) for pattern in args.trials)
        if is_named or not (args.trials or path.exists() or name == "time"):
            folder = work / f"repair_{name}"
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            files.write_json(path, jobs[name](folder))
            print(f"{name}: {json.dumps(json.loads(path.read_text()))}", file=sys.stderr, flush=True)
    print(table({name: json.loads(path.read_text()) for name, path in stored.items() if path.exists()}))


def all_jobs(data: Path, work: Path) -> dict[str, Callable[[Path], dict]]:
    makers = {
        **{f"trap{n}": functools.partial(trials.lesions, data, work, f"trap{n}", with_test=True) for n in range(1, 6)},
        "faces": functools.partial(trials.faces, data, work),
        "birds": functools.partial(trials.skewed_birds, data, work, VALIDATION),
    }
    jobs = {}
    for name, maker in makers.items():
        is_brief = name in BRIEF
        jobs[name] = functools.partial(repaired, maker, is_brief=is_brief)
        jobs[f"{name}_columns"] = functools.partial(repaired, maker, with_columns=True, is_brief=is_brief)
    jobs["styles"] = functools.partial(repaired, functools.partial(trials.styles, data, work))
    jobs["sound"] = functools.partial(repaired, functools.partial(trials.uncorrelated_birds, data, work))
    jobs |= {f"{name}_tuned": functools.partial(tuned, makers[name]) for name in ("trap1", "faces")}
    return jobs | {"time": functools.partial(timed, makers["trap1"])}


def repaired(maker: Callable[[], Trial], folder: Path, with_columns: bool = False, is_brief: bool = False) -> dict:
    trial = maker()
    table_path, model = (with_few_test_rows(trial) if is_brief else trial).write(folder, with_columns)
    columns = list(trial.rows[0].truth) if with_columns else None
    done = vitspur.repair(str(model), table_path, folder / "repaired", columns, workdir=folder / "repair")
    test = [row for row in trial.rows if row.split == "test"]
    after = done.output / model.name if done.output else model
    return summary(done.results) | {
        "before": scored(by_onnx(model, test), test),
        "after": scored(by_onnx(after, test), test),
    }


def tuned(maker: Callable[[], Trial], folder: Path) -> dict:
    """Trains a head on a frozen DINOv2-S, and repairs that with --tune."""
    trial = maker()
    test = [row for row in trial.rows if row.split == "test"]
    table_path, _ = with_few_test_rows(trial).write(folder)
    settings = {"data.source": table_path, "train.frozen": True, "eval.analyses": "", "eval.slices": "off"}
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    command("train", "--config=own_data", f"--workdir={folder / 'run'}", *flags)
    command("export", f"--workdir={folder / 'run'}", f"--output={folder / 'export'}")
    done = vitspur.repair(folder / "export", table_path, folder / "repaired", workdir=folder / "repair", tune=1)
    exports = {"before": folder / "export", "after": done.output or folder / "export"}
    return summary(done.results) | {name: scored(by_jax(export, test), test) for name, export in exports.items()}


def with_few_test_rows(trial: Trial) -> Trial:
    """Test rows have no say in a repair. With too few to edit, the audits before and after it take no time."""
    test = random.Random(0).sample([row for row in trial.rows if row.split == "test"], FEW_TEST_ROWS)
    return dataclasses.replace(trial, rows=[*(row for row in trial.rows if row.split != "test"), *test])


def timed(maker: Callable[[], Trial], folder: Path) -> dict:
    trial = maker()
    table_path, model = dataclasses.replace(trial, rows=random.Random(0).sample(trial.rows, TIMED_IMAGES)).write(folder)
    seconds = {}
    for name, *flags in (["audit"], ["repair", f"--output={folder / 'repaired'}"]):
        started = time.perf_counter()
        flags += [f"--model={model}", f"--data={table_path}", f"--workdir={folder / name}"]
        command(name, *flags, cache=folder / "cache")
        seconds[name] = round(time.perf_counter() - started)
    return {"seconds": seconds}


def command(*flags: str, cache: Path | None = None) -> None:
    environment = os.environ | ({"VITSPUR_CACHE": str(cache)} if cache else {})
    subprocess.run([sys.executable, "-m", "vitspur", *flags], check=True, stdout=subprocess.DEVNULL, env=environment)


def summary(results: dict) -> dict:
    return {"chosen": results["refitted_head"], "against": results["repair"]["against"]}


def by_onnx(model: Path, rows: Sequence[Row]) -> np.ndarray:
    """Runs the file with onnxruntime alone."""
    session = onnxruntime.InferenceSession(model)
    batches = (rows[start : start + models.BATCH_SIZE] for start in range(0, len(rows), models.BATCH_SIZE))
    return np.concatenate(
        [models.ResNet.features_of([Image.open(row.path) for row in batch], session) for batch in batches]
    )


def by_jax(export: Path, rows: Sequence[Row]) -> np.ndarray:
    model = vitspur.load(export)
    return model.logits(model.preprocess(row.path for row in rows))


def scored(logits: np.ndarray, rows: Sequence[Row]) -> dict[str, float]:
    """The worst group is of the classes by each true column."""
    labels = np.unique([row.label for row in rows], return_inverse=True)[1]
    right = logits.argmax(axis=1) == labels
    columns = np.array([list(row.truth.values()) for row in rows]).T
    groups = [
        (labels == label) & (column == value) for column in columns for label in (0, 1) for value in (False, True)
    ]
    return {
        "auroc": float(roc_auc_score(labels, logits[:, 1] - logits[:, 0])),
        "worst_group": float(min(right[group].mean() for group in groups if group.any())),
        "accuracy": float(right.mean()),
    }


def table(rows: dict[str, dict]) -> str:
    def cell(figures: dict) -> str:
        return f"{figures['auroc']:.2f}, {100 * figures['worst_group']:.1f}, {100 * figures['accuracy']:.1f}"

    lines = [["Trial", "Before: AUROC, worst group, accuracy", "After", "Chosen", "Against"]]
    lines.append(["---" for _ in lines[0]])
    for name, row in rows.items():
        if "seconds" in row:
            lines.append([name, f"audit {row['seconds']['audit']} s", f"repair {row['seconds']['repair']} s", "", ""])
            continue
        figures = [cell(row["before"]), cell(row["after"])]
        lines.append([name, *figures, str(row["chosen"]), ", ".join(row["against"])])
    for suffix in ("", "_columns"):
        if traps := [row for name, row in rows.items() if fnmatch.fnmatch(name, f"trap?{suffix}")]:
            means = [f"{statistics.fmean(row[side]['auroc'] for row in traps):.3f}" for side in ("before", "after")]
            lines.append([f"mean of {len(traps)} traps{suffix}", *means, "", ""])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


if __name__ == "__main__":
    main()
